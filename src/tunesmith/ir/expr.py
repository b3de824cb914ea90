"""The nodes of scalar expressions.

Equal expressions are one object, so comparing and hashing cost nothing, and a sub-expression that
is used many times is visited once.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from tunesmith.ir.dtypes import DTYPES

Number = bool | int | float


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A dense row-major array. Two buffers are the same only if they are one object."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    constant: bool = False  # an input that holds weights
    scalar: bool = False  # an input of rank 0 that takes a Python number

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].size


class Expr:
    """A scalar expression."""

    __slots__ = ("__weakref__",)
    dtype: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self


class _Interned(type):
    """Makes a class return the live instance with the same arguments, if there is one."""

    _live: ClassVar[weakref.WeakValueDictionary[Any, Any]] = weakref.WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        # As keys 0.0 and -0.0 are equal and NaN is not itself, so numbers go by their text.
        key = (cls, repr(fields) if cls is Const else fields)
        node = cls._live.get(key)
        if node is None:
            node = cls._live[key] = super().__call__(*fields)
        return node


@dataclass(frozen=True, slots=True, eq=False)
class Var(Expr):
    """An axis or a loop variable, which runs from 0 up to `extent`."""

    name: str
    extent: int
    dtype = "int64"


@dataclass(frozen=True, slots=True, eq=False)
class Size(Expr, metaclass=_Interned):
    """An integer from `low` to `high`, which is the same throughout a call."""

    name: str
    low: int
    high: int
    dtype = "int64"

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.name, self.low, self.high)


@dataclass(frozen=True, slots=True, eq=False)
class Const(Expr, metaclass=_Interned):
    """A Python number that `dtype` holds exactly."""

    value: Number
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Param(Expr, metaclass=_Interned):
    """An operand of a reducer."""

    position: int
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Load(Expr, metaclass=_Interned):
    """An element of a buffer. The indices are int64."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Load(self.buffer, operands)


@dataclass(frozen=True, slots=True, eq=False)
class Op(Expr, metaclass=_Interned):
    """An operation of `ir.operators`, whose result has type `dtype`."""

    name: str
    args: tuple[Expr, ...]
    dtype: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Op(self.name, operands, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.name, self.args, self.dtype)


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every distinct node under `roots`, operands before their users. `stop` makes one a leaf."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not (stop and stop(node)):
                stack.extend((operand, False) for operand in reversed(node.operands))


def rebuilt(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """A node with each of its operands changed."""
    old = node.operands
    new = tuple(map(change, old))
    return node if new == old else node.with_operands(new)


def rewriter(rule: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that rebuilds an expression from its leaves up, passing each node to `rule`."""
    done: dict[Expr, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        result = done.get(node)
        if result is None:
            result = done[node] = rule(rebuilt(node, rewrite))
        return result

    return rewrite
