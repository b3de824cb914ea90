"""Prints the loop IR in the manner of Python."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Size, Var, rewriter, walk
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import inequality
from tunesmith.lower.nodes import Allocate, AllReduce, Barrier, Body, For, If, LoopTree, Store

_INFIX = {
    name: (sign, rank)
    for rank, signs in enumerate(
        [
            {"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
            {"or": "|"},
            {"xor": "^"},
            {"and": "&"},
            {"shl": "<<", "shr": ">>"},
            {"add": "+", "sub": "-"},
            {"mul": "*", UNROUNDED: "*", "div": "/", "floordiv": "//", "mod": "%"},
        ]
    )
    for name, sign in signs.items()
}
_SUM, _PRODUCT, _ATOM = 5, 6, 7
# A part that is used twice and is longer than this gets a name, or text could grow exponentially.
_LONGEST_REPEATED = 60


def print_program(program: LoopTree) -> str:
    """A program as text. It is for reading, and is not meant to run."""
    return "\n".join(_Printer(program.sizes).lines(program.body, ""))


class _Printer:
    def __init__(self, sizes: Iterable[Size]) -> None:
        self.buffers: dict[Buffer, str] = {}
        self.variables: dict[Expr, str] = {}  # those in scope, outermost first
        for size in sizes:
            self.variables[size] = self._unused(size.name)
        self.named: dict[Expr, str] = {}

    def _unused(self, name: str) -> str:
        name = re.sub(r"\W|^(?=\d)|^$", "_", name)
        while name in self.variables.values() or name in self.buffers.values():
            name += "_"
        return name

    def _buffer(self, buffer: Buffer) -> str:
        if buffer not in self.buffers:
            self.buffers[buffer] = self._unused(buffer.name)
        return self.buffers[buffer]

    def lines(self, body: Body, indent: str) -> Iterator[str]:
        inner = indent + "    "
        for statement in body:
            match statement:
                case Allocate(buffer, scope, strides):
                    padded = "" if strides == dense_strides(buffer.shape) else f", {strides=}"
                    arguments = f"{buffer.shape}, {buffer.dtype!r}, {scope!r}{padded}"
                    yield f"{indent}{self._buffer(buffer)} = alloc({arguments})"
                case If(condition, inside, otherwise):
                    yield f"{indent}if {self.text(condition)}:"
                    yield from self.lines(inside, inner) if inside else [f"{inner}pass"]
                    if otherwise:
                        yield f"{indent}else:"
                        yield from self.lines(otherwise, inner)
                case For():
                    outer = dict(self.variables)
                    yield indent + self._header(statement)
                    yield from self.lines(statement.body, inner)
                    self.variables = outer
                case AllReduce(buffers, _, axes):
                    yield f"{indent}all_reduce({', '.join([*map(self._buffer, buffers), *axes])})"
                case Barrier():
                    yield f"{indent}barrier()"
                case Store(guards=guards):
                    if guards:
                        yield f"{indent}if {' and '.join(map(self._inequality, guards))}:"
                    yield from ((inner if guards else indent) + s for s in self._store(statement))

    def _header(self, loop: For) -> str:
        for variable in loop.variables:
            self.variables[variable] = self._unused(variable.name)
        names = ", ".join(self.variables[variable] for variable in loop.variables)
        extents = map(self.text, loop.limits or [as_index(v.extent) for v in loop.variables])
        plain = "grid" if len(loop.variables) > 1 else "range"
        kind = plain if loop.kind == "serial" else loop.kind
        notes = f"  # {dict(loop.annotations)!r}" if loop.annotations else ""
        return f"for {names} in {kind}({', '.join(extents)}):{notes}"

    def _store(self, store: Store) -> Iterator[str]:
        values, sign = store.values, "="
        match store.reducer and store.reducer.combine:
            case (Op("add", (Param(), Param())),):
                sign = "+="
            case tuple(combine):
                operands = store.places + values
                bind = rewriter(lambda n: operands[n.position] if isinstance(n, Param) else n)
                values = tuple(map(bind, combine))
        nodes = list(walk(values))
        uses = Counter(operand for node in nodes for operand in node.operands)
        self.named = {}
        for node in nodes:
            if uses[node] > 1 and len(text := self.text(node)) > _LONGEST_REPEATED:
                self.named[node] = self._unused(f"t{len(self.named)}")
                yield f"{self.named[node]} = {text}"
        left, right = (", ".join(map(self.text, side)) for side in (store.places, values))
        yield f"{'atomic ' * store.atomic}{left} {sign} {right}"
        self.named = {}

    def text(self, node: Expr, context: int = 0) -> str:
        """An expression, in brackets if it binds less tightly than `context`."""
        text, rank = (self.named[node], _ATOM) if node in self.named else self._ranked(node)
        return f"({text})" if rank < context else text

    def _ranked(self, node: Expr) -> tuple[str, int]:
        match node:
            case Var() | Size():
                return self.variables[node], _ATOM
            case Const(value, dtype):
                return str(np.dtype(dtype).type(value)), _ATOM
            case Load(buffer, indices):
                return (
                    f"{self._buffer(buffer)}[{', '.join(map(self.text, indices)) or '()'}]",
                    _ATOM,
                )
            case Index():
                return self._sum(node)
            case Op() if index := inequality(node):
                return self._inequality(index), 0
            case Op("tabled", (lookup, _)):
                return self._ranked(lookup)
            case Op(name, (a, b)) if name in _INFIX:
                sign, rank = _INFIX[name]
                return f"{self.text(a, max(rank, 1))} {sign} {self.text(b, rank + 1)}", rank
        assert isinstance(node, Op)
        function = node.dtype if node.name == "cast" else node.name
        return f"{function}({', '.join(map(self.text, node.args))})", _ATOM

    def _sum(self, index: Index) -> tuple[str, int]:
        places = {variable: n for n, variable in enumerate(self.variables)}
        terms = [
            (
                n < 0,
                places.get(atom, -1),
                self.text(atom, _PRODUCT) + f" * {abs(n)}" * (abs(n) != 1),
            )
            for atom, n in index.terms.items()
        ]
        terms = sorted(terms) + [(index.const < 0, 0, str(abs(index.const)))] * (index.const != 0)
        text = "".join(f" {'+-'[negative]} {term}" for negative, _, term in terms) or " + 0"
        text = text[3:] if text[1] == "+" else f"-{text[3:]}"
        return text, _ATOM if re.fullmatch(r"\w+", text) else _SUM

    def _inequality(self, index: Index) -> str:
        if index.terms and all(n < 0 for n in index.terms.values()):
            return f"{self.text(Index(index.terms) * -1)} < {index.const + 1}"
        return f"{self.text(Index(index.terms))} >= {-index.const}"
