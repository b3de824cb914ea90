"""Nested regions of a function, each with its lines and the values that it has computed."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tunesmith.codegen.text import Value, Writer
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Var
from tunesmith.ir.index import Index, reads_memory, variables

T = TypeVar("T")


@dataclass(slots=True)
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)


class Scopes:
    """Computes each value once, and index arithmetic outside the loops that do not change it."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.stack = [_Scope(writer.lines)]
        self.variables: dict[Var, tuple[int, Value]] = {}  # those in scope, with their depths
        self.pointers: dict[Buffer, str] = {}

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[str]]:
        """A region whose lines the caller then puts in place."""
        outer = dict(self.variables)
        self.stack.append(_Scope())
        self.writer.lines = self.stack[-1].lines
        yield self.writer.lines
        self.stack.pop()
        self.writer.lines, self.variables = self.stack[-1].lines, outer

    def bind(self, variable: Var, value: Value) -> None:
        self.variables[variable] = len(self.stack) - 1, value

    def once(self, key: Hashable, make: Callable[[], T], hoist: Expr | None = None) -> T:
        """The result of `make`, unless it is known. It is made where `hoist` is first defined."""
        for scope in reversed(self.stack):
            if key in scope.known:
                return scope.known[key]  # type: ignore[no-any-return]
        stack = self.stack
        if hoist is not None and not reads_memory(hoist):
            self.stack = stack[: self._depth(hoist) + 1]
        self.writer.lines = self.stack[-1].lines
        result = self.stack[-1].known[key] = make()
        self.stack, self.writer.lines = stack, stack[-1].lines
        return result

    def _depth(self, node: Expr) -> int:
        return max(
            (self.variables[v][0] for v in variables(node) if v in self.variables), default=0
        )

    def ordered(self, index: Index) -> list[tuple[Expr, int]]:
        """An index's terms from the outermost in, in an order that is the same in any process."""
        return sorted(index.terms.items(), key=lambda t: (self._depth(t[0]), self._spelling(t[0])))

    def _spelling(self, node: Expr) -> str:
        match node:
            case Var():
                return self.variables[node][1].name if node in self.variables else "lane"
            case Index():
                terms = sorted(f"{n}*{self._spelling(atom)}" for atom, n in node.terms.items())
                return f"({'+'.join(terms)}+{node.const})"
            case Const(value):
                return repr(value)
        name = self.pointers[node.buffer] if isinstance(node, Load) else getattr(node, "name", "")
        parts = (self.once((str, x), partial(self._spelling, x)) for x in node.operands)
        return hashlib.md5(f"{name}({','.join(parts)})".encode(), usedforsecurity=False).hexdigest()
