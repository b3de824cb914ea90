"""A stage: one pure computation of every element of its outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tunesmith.ir.expr import Buffer, Const, Expr, Var
from tunesmith.ir.index import Index


@dataclass(frozen=True, slots=True)
class Reducer:
    """A commutative and associative way to fold tuples of n values.

    In `combine`, the `Param`s from 0 to n - 1 are the accumulators and the next n are the terms.
    """

    identity: tuple[Const, ...]
    combine: tuple[Expr, ...]


# The least and the greatest sign of a point's place on an axis, less that of a point that it reads.
Lag = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Scan:
    """How a stage reads its own outputs.

    With a reducer, the stage's values go on with the terms of one reduction over its reduce axes.
    The values before those have the totals as `Param`s.
    """

    reducer: Reducer | None
    reads: frozenset[tuple[Lag, ...]] = frozenset()
    order: tuple[tuple[int, int], ...] = ()  # axes from the outermost in, each with 1 or -1


@dataclass(frozen=True, slots=True, eq=False)
class Rounds:
    """What the marks of one repeat share."""

    count: int


class Mark(NamedTuple):
    """What a stage is to a repeat, which `ir.repeats` describes."""

    rounds: Rounds
    role: Literal["count", "enter", "leave"]
    position: int  # in the state


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    """`outputs[n][axes] = values[n]`, folded over `reduce_axes` if there is a reducer.

    Every output has the axes' extents as its shape. A term of a reduction counts only where all
    the conditions in `where` hold; workloads have none, and `rfactor` adds them. Nothing uses
    a result unless every index in `needed` is `>= 0`, so the terms of the others may be left out.
    """

    name: str
    axes: tuple[Var, ...]
    outputs: tuple[Buffer, ...]
    values: tuple[Expr, ...]
    reduce_axes: tuple[Var, ...] = ()
    reducer: Reducer | None = None
    where: tuple[Expr, ...] = ()
    needed: tuple[Index, ...] = ()
    scan: Scan | None = None
    mark: Mark | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    """A stage as `te` makes it, with the way to all those before it."""

    stage: Stage
    reads: tuple[Definition, ...] = field(repr=False)
    depth: int  # the stages of the longest chain that ends in it
    wide: Definition | None = None  # the same in float64, for a stage of weak floats
