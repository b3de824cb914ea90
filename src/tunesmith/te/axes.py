"""Reduce axes, whose ends are numbers, or depend on other axes or on data."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Const, Expr, Load, Op, Var, walk
from tunesmith.ir.index import ZERO, Index, as_index, bounds, extreme, sizes_in, variables
from tunesmith.ir.proofs import not_empty, proves
from tunesmith.ir.simplify import simplify
from tunesmith.ir.sizes import ends, extent_of, is_sized
from tunesmith.ir.validate import MAX_SIZED, check_name, check_shape, shown
from tunesmith.te.folds import Fold
from tunesmith.te.sizes import as_extent, size_value
from tunesmith.te.stages import replaced
from tunesmith.te.value import Operand, Symbolic, Value, binary, cast

# The most values of an axis whose ends come from data. They all fit an int32.
MAX_RAGGED = 2**31 - 1
# A range along a size that is never longer than this is a band, whatever the size.
MAX_BAND = 1 << 16


@dataclass(frozen=True, slots=True, eq=False)
class ReduceAxis(Symbolic):
    """An axis to reduce over, whose values are `start` plus those of `var`."""

    var: Var
    start: int | Value
    ends: tuple[Value, Value] | None = None  # if only the values between these count
    is_open: bool = False  # its extent is left to the tensors that it indexes

    def as_value(self) -> Value:
        position = Value(self.var, weak=True)
        return position + self.start if isinstance(self.start, Value) or self.start else position


Axes: TypeAlias = ReduceAxis | Sequence[ReduceAxis]


def is_integer(number: object) -> bool:
    """Whether `number` can be a fixed extent."""
    return isinstance(number, int | np.integer) and not isinstance(number, bool)


def is_index(operand: object) -> bool:
    """Whether `operand` is an integer, or an expression of one."""
    if isinstance(operand, Symbolic):
        return DTYPES[operand.as_value().dtype].kind in ("signed", "unsigned")
    return is_integer(operand)


def reduce_axis(dom: tuple[Operand, Operand], name: str = "k") -> ReduceAxis:
    """An axis to reduce over, which runs through `range(*dom)`.

    Either end may have sizes. Inside `compute`, it may be an expression of its axes or of data.
    """
    if not (isinstance(dom, tuple | list) and len(dom) == 2 and all(map(is_index, dom))):
        raise WorkloadError(f"a reduce axis takes two integers (start, stop), not {shown(dom)}")
    check_name(name)
    start, stop = map(as_extent, dom)
    if start is None or stop is None:
        return _ragged(name, *(cast(end, "int64") for end in dom))
    if (extent := extent_of(as_index(stop) - as_index(start), MAX_SIZED)) < 1:
        raise WorkloadError(f"the range {shown(dom)} of the reduce axis {name} is empty")
    check_shape((extent,), name)
    return ReduceAxis(Var(name, extent), size_value(start))


def _ragged(name: str, start: Value, stop: Value) -> ReduceAxis:
    first, end = normal(start.node), normal(stop.node)
    (low, _), (_, high), (shortest, longest) = bounds(first), bounds(end), bounds(end - first)
    if (length := _added(start, stop)) is not None:
        shortest = longest = length
    if shortest == longest > 0:
        return ReduceAxis(Var(name, longest), start)
    if start.weak and stop.weak and any(map(_is_sized, (first, end))) and longest > MAX_BAND:
        return _between(name, ends(first)[0], ends(end)[1], (start, stop))
    if not (start.weak and stop.weak) or (high - low > MAX_RAGGED and longest > MAX_BAND):
        return ReduceAxis(Var(name, MAX_RAGGED), 0, (start, stop), is_open=True)
    if longest < high - low:  # a band
        return ReduceAxis(Var(name, max(longest, 1)), start, (start, stop))
    return ReduceAxis(Var(name, max(high - low, 1)), low, (start, stop))


def _is_sized(index: Index) -> bool:
    return bool(sizes_in(index)) or is_sized(*(axis.extent for axis in variables(index)))


def _between(name: str, low: Index, high: Index, limits: tuple[Value, Value]) -> ReduceAxis:
    """An axis from `low` up to `high`, on which only the values between two limits count."""
    extent = extent_of(high - low, MAX_SIZED)
    return ReduceAxis(Var(name, extent if extent > 0 else 1), size_value(extent_of(low)), limits)


def normal(node: Expr) -> Index:
    """An integer in normal form. It does not recurse, as its depth is unchecked."""
    done: dict[Expr, Expr] = {}
    for part in walk([node]):
        done[part] = simplify(part.with_operands(tuple(done[x] for x in part.operands)))
    return as_index(done[node])


def _added(start: Value, stop: Value) -> int | None:
    """The `n` of a `stop` that is spelt `start + n`, in any type of integer."""
    a, b = (x.args[0] if type(x) is Op and x.name == "cast" else x for x in (start.node, stop.node))
    match b:
        case Op("add", (x, Const(n)) | (Const(n), x)) if x is a and isinstance(n, int):
            return n
    return None


def listed(axis: object) -> tuple[ReduceAxis, ...]:
    """The axes that were given as `axis=`."""
    axes = tuple(axis) if isinstance(axis, list | tuple) else (axis,)
    if not axes or not all(isinstance(item, ReduceAxis) for item in axes):
        raise WorkloadError("axis= takes an axis from te.reduce_axis, or a list of them")
    if len({item.var for item in axes}) < len(axes):
        raise WorkloadError("axis= lists a reduce axis twice")
    for position, item in enumerate(axes):
        used = set(walk(end.node for end in item.ends or ()))
        if later := [other.var.name for other in axes[position:] if other.var in used]:
            raise WorkloadError(
                f"the range of {item.var.name} depends on {later[0]}, so axis= must list that first"
            )
    return axes


def checked(index: Value, extent: int) -> Value:
    """An index that wraps if it is negative, and raises `IndexError` if it is out of range."""
    position = normal(index.node)
    if is_sized(extent):
        facts = not_empty(axis.extent for axis in variables(position))
        inside = proves(position, facts) and proves(as_index(extent) - 1 - position, facts)
    else:
        inside = bounds(position)[0] >= 0 and bounds(position)[1] < extent
    if inside:
        return index
    return Value(Op("checked", (index.node, cast(size_value(extent)).node), "int64"), index.reads)


def only_if(test: Value, terms: Sequence[Value], identity: Sequence[Expr]) -> list[Value]:
    """Terms that count only where a test holds."""
    return [
        Value(Op("select", (test.node, term.node, other), other.dtype), term.reads | test.reads)
        for term, other in zip(terms, identity)
    ]


def within_ranges(
    axes: Sequence[ReduceAxis], terms: Sequence[Value], identity: Sequence[Expr]
) -> tuple[tuple[Var, ...], Sequence[Value]]:
    """The variables of some axes, and terms that count only between their ends."""
    variables = [axis.var for axis in axes]
    for position, axis in reversed(list(enumerate(axes))):
        if axis.is_open:
            axis = _closed(axis, terms)
            change: dict[Expr, Expr] = {variables[position]: axis.as_value().node}
            nodes, variables[position] = replaced([x.node for x in terms], change), axis.var
            terms = [Value(node, term.reads) for node, term in zip(nodes, terms)]
        if axis.ends:
            start, stop = axis.ends
            terms = only_if((start <= axis) & (axis < stop), terms, identity)
    return tuple(variables), terms


def _closed(axis: ReduceAxis, terms: Sequence[Value]) -> ReduceAxis:
    """An open axis with its extent, and with its ends checked against the tensors' extents."""
    assert axis.ends
    (start, stop), name = axis.ends, axis.var.name
    (low, _), (_, high) = (bounds(normal(end.node)) for end in axis.ends)
    rooms = [*_rooms(axis.var, terms, guarded=False)] or [*_rooms(axis.var, terms, guarded=True)]
    if rooms:
        least = functools.reduce(functools.partial(extreme, "min"), rooms, as_index(MAX_RAGGED))
        room = extreme("max", least, ZERO)
        lag = 0 if start.weak or least.terms else _lag(axis.var, terms)
        first = _end(start - lag if lag else start, room)
        limits = first + lag if lag else first, _end(stop, room)
        return _between(name, as_index(lag), extreme("min", as_index(high), room), limits)
    if high - low > MAX_RAGGED:
        raise WorkloadError(
            f"nothing tells how far the reduce axis {name} can go: use it by itself as an index of "
            "a tensor, or te.clip its ends"
        )
    return ReduceAxis(Var(name, max(high - low, 1)), low, (start, stop))


def _rooms(var: Var, terms: Sequence[Value], guarded: bool) -> Iterator[Index]:
    """The greatest stop for each read at `var`, or at a constant distance from it."""

    def guards(node: Expr) -> bool:
        test = list(walk(node.operands[:1])) if type(node) is Op and node.name == "select" else []
        return var in test and not any(isinstance(part, Load) for part in test)

    folds = {each for term in terms for each in term.reads if isinstance(each, Fold)}
    pending = {buffer for fold in folds for buffer in fold.results}
    for node in walk((term.node for term in terms), stop=None if guarded else guards):
        if isinstance(node, Load) and node.buffer not in pending:
            for index, extent in zip(map(normal, node.indices), node.buffer.shape):
                if index.terms == {var: 1} and not (guarded and index.const):
                    yield as_index(extent) - index.const
    for fold in folds:
        yield from _rooms(var, fold.terms, guarded)


def _lag(var: Var, terms: Sequence[Value]) -> int:
    """The least start: how far behind `var` the terms read, where no test of it guards them."""

    def guards(node: Expr) -> bool:
        test = node.operands[:1] if type(node) is Op and node.name == "select" else ()
        return var in walk(test, stop=lambda part: isinstance(part, Load))

    loads = (x for x in walk((term.node for term in terms), stop=guards) if isinstance(x, Load))
    indices = (normal(index) for load in loads for index in load.indices)
    return max([0, *(-index.const for index in indices if index.terms == {var: 1})])


def _end(end: Value, room: Index) -> Value:
    """An end that raises `IndexError` unless it lies from 0 to `room`."""
    extent = extent_of(room + 1)
    if bounds(normal(end.node))[0] < 0:  # It does not count from the back, as an index does.
        past = cast(size_value(extent), "uint64")
        end = binary("min", end.astype("uint64"), past).astype("int64")
    return checked(end, extent)
