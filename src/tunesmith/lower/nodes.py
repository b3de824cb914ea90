"""The loop IR: a small tree of loops, conditions, allocations and stores."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Expr, Load, Size, Var
from tunesmith.ir.index import Index, as_index, buffers_in
from tunesmith.ir.sizes import volume
from tunesmith.ir.stage import Reducer
from tunesmith.schedule.state import Kind
from tunesmith.target import Target


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    """Writes `values` to `places` at once, or folds them in, where every guard is `>= 0`."""

    places: tuple[Load, ...]
    values: tuple[Expr, ...]
    guards: tuple[Index, ...] = ()
    reducer: Reducer | None = None
    term: tuple[Index, ...] = ()  # which term of its reduction this is, for the interpreter
    atomic: bool = False  # other threads may fold into the same places meanwhile
    spare: tuple[Index, ...] = ()  # those of the guards that only keep it from cells past a size


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """Runs over every value of its variables, or over `limits` if it has one variable and those.

    A variable stops at its size, if it has one. Only the lanes of a vector may go past it.
    """

    variables: tuple[Var, ...]
    kind: Kind
    body: Body
    reduce: bool = False
    annotations: Mapping[str, Any] = field(default_factory=dict)
    limits: tuple[Index, Index] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True, eq=False)
class Allocate:
    """A buffer that starts with no contents, and lives to the end of the body that this is in."""

    buffer: Buffer
    scope: str
    strides: tuple[int, ...]
    contents: Hashable = None  # equal in all programs for equal copies of constants

    @property
    def nbytes(self) -> int:
        """Its size, padding included."""
        return volume((*self.buffer.shape[:1], *self.strides[:1], DTYPES[self.buffer.dtype].size))


@dataclass(frozen=True, slots=True, eq=False)
class AllReduce:
    """Folds each element of local buffers across the threads along some axes. All get the total."""

    buffers: tuple[Buffer, ...]
    reducer: Reducer
    axes: tuple[Kind, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Barrier:
    """No thread of a block goes on until all are here, and each sees what the others wrote."""


Statement = Store | For | If | Allocate | AllReduce | Barrier
Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class LoopTree:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: Body
    target: Target
    sizes: tuple[Size, ...] = ()


def children(statement: Statement) -> Body:
    """The statements directly inside one."""
    if not isinstance(statement, For | If):
        return ()
    return statement.body + statement.otherwise if isinstance(statement, If) else statement.body


def statements(body: Body) -> Iterator[Statement]:
    """Every statement of a body, each before those inside it."""
    for statement in body:
        yield statement
        yield from statements(children(statement))


def stores(body: Body) -> Iterator[Store]:
    return (statement for statement in statements(body) if isinstance(statement, Store))


def rewritten(body: Body, change: Callable[[Statement], Body]) -> Body:
    """A body in which `change` has replaced each statement, after those inside it."""
    done: list[Statement] = []
    for statement in body:
        if isinstance(statement, If):
            arms = (rewritten(arm, change) for arm in (statement.body, statement.otherwise))
            statement = If(statement.condition, *arms)
        elif isinstance(statement, For):
            statement = replace(statement, body=rewritten(statement.body, change))
        done += change(statement)
    return tuple(done)


def substituted(body: Body, bind: Callable[[Expr], Expr]) -> Body:
    """A copy of a body, with `bind` applied to each of its expressions."""

    def one(statement: Statement) -> Statement:
        match statement:
            case Store(places, values, guards):
                return replace(
                    statement,
                    places=cast(tuple[Load, ...], tuple(map(bind, places))),
                    values=tuple(map(bind, values)),
                    guards=cast(tuple[Index, ...], tuple(map(bind, guards))),
                )
            case If(condition, inside, otherwise):
                return If(bind(condition), substituted(inside, bind), substituted(otherwise, bind))
            case For(body=inside, limits=limits):
                limits = limits and (as_index(bind(limits[0])), as_index(bind(limits[1])))
                return replace(statement, body=substituted(inside, bind), limits=limits)
        return replace(statement)

    return tuple(map(one, body))


def expressions(body: Body) -> list[Expr]:
    """The values, guards, places, conditions and limits of a body."""
    roots: list[Expr] = []
    for statement in statements(body):
        match statement:
            case Store(places, values, guards):
                roots += (*values, *guards, *places)
            case If(condition):
                roots.append(condition)
            case For(limits=limits):
                roots += limits or ()
    return roots


def buffers_used(body: Body) -> list[Buffer]:
    """The buffers that a body reads or writes, in the order of their first use."""
    return list(dict.fromkeys(b for root in expressions(body) for b in buffers_in(root)))
