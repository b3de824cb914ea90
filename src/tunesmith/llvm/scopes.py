"""Nested regions of a function, each with its lines and the values that it has computed."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tunesmith.forking import cached_property
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Size, Var
from tunesmith.ir.index import Index, buffers_in, reads_memory, variables
from tunesmith.llvm.text import Value, Writer
from tunesmith.lower.nodes import Body, Store, statements

T = TypeVar("T")


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, Any] = field(default_factory=dict)
    loop: Body = ()  # what it holds, if it is a loop
    runs: bool = False  # it is a loop with at least one iteration

    @cached_property
    def written(self) -> set[Buffer]:
        stores = (statement for statement in statements(self.loop) if isinstance(statement, Store))
        return {place.buffer for store in stores for place in store.places}


class Scopes:
    """Computes each value once, and index arithmetic outside the loops that do not change it."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.stack = [_Scope(writer.lines)]
        self.variables: dict[Var | Size, tuple[int, Value]] = {}  # in scope, with their depths
        self.pointers: dict[Buffer, str] = {}

    @contextlib.contextmanager
    def nested(self, loop: Body = (), runs: bool = False) -> Iterator[list[str]]:
        """A branch, or the body of a `loop`. The caller then puts its lines in place."""
        outer = dict(self.variables)
        self.stack.append(_Scope(loop=loop, runs=runs))
        self.writer.lines = self.stack[-1].lines
        yield self.writer.lines
        self.stack.pop()
        self.writer.lines, self.variables = self.stack[-1].lines, outer

    def bind(self, variable: Var | Size, value: Value) -> None:
        self.variables[variable] = len(self.stack) - 1, value

    def once(self, key: Hashable, make: Callable[[], T], hoist: Expr | None = None) -> T:
        """The result of `make`, unless it is known. It is made where `hoist` is first defined."""
        for scope in reversed(self.stack):
            if key in scope.known:
                return scope.known[key]  # type: ignore[no-any-return]
        if hoist is None or reads_memory(hoist):
            result = self.stack[-1].known[key] = make()
        else:
            depth = min(self._depth(hoist), len(self.stack) - 1)
            result = self.stack[depth].known[key] = self._made_at(depth, make)
        return result

    def before_loop(
        self, key: Hashable, make: Callable[[], T], node: Expr, risky: bool = False
    ) -> T | None:
        """The result of `make`, made ahead of the outermost loop that cannot change `node`.

        A `risky` one is made only where it would be anyway.
        """
        read, first = set(buffers_in(node)), self._depth(node) + 1
        if risky:
            first = max([first, *(n + 1 for n, scope in enumerate(self.stack) if not scope.runs)])
        for depth in range(first, len(self.stack)):
            scope = self.stack[depth]
            if scope.loop and read.isdisjoint(scope.written):
                if key not in scope.known:
                    scope.known[key] = self._made_at(depth - 1, make)
                return scope.known[key]  # type: ignore[no-any-return]
        return None

    def is_invariant(self, node: Expr) -> bool:
        """Whether `before_loop` could move an expression at all."""
        inner = self.stack[self._depth(node) + 1 :]
        return any(s.loop and s.written.isdisjoint(buffers_in(node)) for s in inner)

    def _made_at(self, depth: int, make: Callable[[], T]) -> T:
        stack, self.stack = self.stack, self.stack[: depth + 1]
        self.writer.lines = self.stack[-1].lines
        result = make()
        self.stack, self.writer.lines = stack, stack[-1].lines
        return result

    def _depth(self, node: Expr) -> int:
        return max(
            (self.variables[v][0] for v in variables(node) if v in self.variables), default=0
        )

    def outer_part(self, index: Index) -> Index:
        """The terms of an index that its innermost loop does not change."""
        depth = self._depth(index)
        return Index({atom: n for atom, n in index.terms.items() if self._depth(atom) < depth})

    def ordered(self, index: Index) -> list[tuple[Expr, int]]:
        """An index's terms from the outermost in, in an order that is the same in any process."""
        return sorted(index.terms.items(), key=lambda t: (self._depth(t[0]), self._spelling(t[0])))

    def _spelling(self, node: Expr) -> str:
        match node:
            case Var() | Size():
                return self.variables[node][1].name if node in self.variables else "lane"
            case Index():
                terms = sorted(f"{n}*{self._spelling(atom)}" for atom, n in node.terms.items())
                return f"({'+'.join(terms)}+{node.const})"
            case Const(value):
                return repr(value)
        name = self.pointers[node.buffer] if isinstance(node, Load) else getattr(node, "name", "")
        parts = (self.once((str, x), partial(self._spelling, x)) for x in node.operands)
        return hashlib.md5(f"{name}({','.join(parts)})".encode(), usedforsecurity=False).hexdigest()
