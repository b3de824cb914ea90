"""What makes a buffer or a stage well formed, and the limits on their size."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping, Sequence
from math import prod
from numbers import Integral

from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.ir.dtypes import DTYPES, HALVES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Size, Var, walk
from tunesmith.ir.index import sizes_in
from tunesmith.ir.operators import COMPARISONS, OPERATORS, accepts
from tunesmith.ir.sizes import is_size, is_sized
from tunesmith.ir.stage import Reducer, Stage

MAX_DEPTH = 200  # passes over expressions recurse, and must stay within Python's stack
MAX_NODES = 50_000  # in one stage
MAX_STAGES = 1_000
MAX_RANK = 16  # also the most reduce axes
MAX_ELEMENTS = 2**48  # in one tensor, so that byte offsets are far from overflowing
MAX_POINTS = 2**62  # in one stage, so that all its loops can be fused into an int64
MAX_NAME = 200
MAX_SIZED = 2**40  # a size, and an extent that is made of sizes
MAX_SIZES = 64
DEFAULT_BOUND = 2**31 - 1


def shown(value: object) -> str:
    """What a user gave, short enough for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "(a huge number)"


def check_stage_count(count: int) -> None:
    """Refuse a workload that has at least so many stages, if those are too many."""
    if count > MAX_STAGES:
        raise WorkloadError(f"the workload has more than the limit of {MAX_STAGES} stages")


def check_name(name: object) -> str:
    """`name`, if it can be shown to people."""
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        given = repr(name[:40]) if isinstance(name, str) else f"a {type(name).__name__}"
        raise WorkloadError(f"a name must be 1 to {MAX_NAME} printable characters, not {given}")
    return name


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Refuse a shape that is empty or too large."""
    if len(shape) > MAX_RANK:
        raise WorkloadError(f"{name} has {len(shape)} axes, and the limit is {MAX_RANK}")
    if any(extent < 1 for extent in shape):
        raise WorkloadError(f"the extents of {name} must be at least 1, not {shown(shape)}")
    if _fixed(shape) > MAX_ELEMENTS:
        raise WorkloadError(f"{name} has more than the limit of {MAX_ELEMENTS} elements")


def _fixed(extents: Collection[int]) -> int:
    """The product of those that are no sizes. Each call checks the whole."""
    return prod(extent for extent in extents if not is_sized(extent))


def check_size(size: Size) -> Size:
    """`size`, if it has a name and some values."""
    if not 0 <= size.low <= size.high <= MAX_SIZED:
        raise WorkloadError(
            f"the size {check_name(size.name)} needs 0 <= min <= max <= 2**40, not "
            f"{shown(size.low)} and {shown(size.high)}"
        )
    check_name(size.name)
    return size


def checked_sizes(sizes: Sequence[Size], given: object, least: int = 0) -> dict[str, int]:
    """A user's values for some sizes, in the order of those."""
    names = [size.name for size in sizes]
    if not isinstance(given, Mapping) or given.keys() != set(names):
        raise ConfigError(f"expected a dict with a value for each of {names}, not {shown(given)}")
    for size in sizes:
        value, low = given[size.name], max(size.low, least)
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        if not (is_integer and low <= value <= size.high):
            raise ConfigError(
                f"the size {size.name} must be an integer from {low} to {size.high}, not "
                f"{shown(value)}"
            )
    return {name: int(given[name]) for name in names}


def check_buffer(buffer: Buffer) -> None:
    """Refuse a buffer with a bad name, shape or type."""
    check_shape(buffer.shape, check_name(buffer.name))
    if buffer.dtype not in DTYPES:
        raise WorkloadError(f"{buffer.name} has the unknown type {buffer.dtype!r}")
    if buffer.scalar and buffer.shape:
        raise WorkloadError(f"the scalar {buffer.name} has the shape {buffer.shape}")
    if buffer.constant and is_sized(*buffer.shape):
        raise WorkloadError(f"the constant {buffer.name} needs a fixed shape, not {buffer.shape}")


def check_stage(stage: Stage) -> None:
    """Refuse a stage that is ill typed, too large, or uses axes that are not its own."""
    name, axes = check_name(stage.name), stage.axes + stage.reduce_axes
    for axis in axes:
        check_name(axis.name)
    check_shape(tuple(axis.extent for axis in stage.reduce_axes), f"the reduction in {name}")
    if _fixed([axis.extent for axis in axes]) > MAX_POINTS:
        raise WorkloadError(f"{name} has more than the limit of {MAX_POINTS} iterations")
    shape = tuple(axis.extent for axis in stage.axes)
    written = [(output.shape, output.dtype) for output in stage.outputs]
    results = stage.values[: len(written)] if stage.scan else stage.values
    if not written or written != [(shape, value.dtype) for value in results]:
        raise WorkloadError(f"the outputs of {name} do not have its shape and its values' types")
    if any(output.constant or output.scalar for output in stage.outputs):
        raise WorkloadError(f"{name} is computed, so it cannot be a constant or scalar input")
    if stage.scan:
        _check_scan(stage, stage.scan.reducer)
        return
    _check_expressions(stage.values, axes, name)
    if stage.reducer and stage.reduce_axes:
        check_reducer(stage.reducer, [value.dtype for value in stage.values], name)
    elif stage.reducer or stage.reduce_axes or len(written) > 1:
        raise WorkloadError(f"{name} needs a reducer and reduce axes, or neither and one output")


def _check_scan(stage: Stage, reducer: Reducer | None) -> None:
    results, terms = stage.values[: len(stage.outputs)], stage.values[len(stage.outputs) :]
    if stage.reducer or not bool(reducer) == bool(terms) == bool(stage.reduce_axes):
        raise WorkloadError(f"{stage.name} needs a reducer, terms and reduce axes, or none of them")
    totals = [Param(position, term.dtype) for position, term in enumerate(terms)]
    _check_expressions(results, [*stage.axes, *totals], stage.name)
    _check_expressions(terms, stage.axes + stage.reduce_axes, stage.name)
    if reducer:
        check_reducer(reducer, [term.dtype for term in terms], stage.name)


def check_reducer(reducer: Reducer, dtypes: list[str], name: str) -> None:
    """Refuse a reducer that is not a function of two tuples of types `dtypes` alone."""
    for part, values in (("identity", reducer.identity), ("result", reducer.combine)):
        found = [value.dtype for value in values]
        if found != dtypes:
            raise WorkloadError(f"{name} reduces {dtypes}, but its reducer's {part} is {found}")
    if any(isinstance(node, Load | Var) for node in walk(reducer.combine)):
        raise WorkloadError(f"the reducer of {name} may use only its operands, no tensor or axis")
    operands = [Param(position, dtype) for position, dtype in enumerate(dtypes * 2)]
    _check_expressions(reducer.combine, operands, name)


def _check_expressions(roots: tuple[Expr, ...], variables: Collection[Expr], name: str) -> None:
    depths: dict[Expr, int] = {}
    for node in walk(roots):
        depths[node] = 1 + max((depths[operand] for operand in node.operands), default=0)
        if depths[node] > MAX_DEPTH or len(depths) > MAX_NODES:
            raise WorkloadError(
                f"{name} is past the limit of {MAX_DEPTH} nested or {MAX_NODES} distinct "
                "operations: use a reduction, or split it into several stages"
            )
        match node:
            case Var() if node not in variables:
                raise WorkloadError(
                    f"{name} uses the axis {node.name}, which is not one of its own and which it "
                    "does not reduce over"
                )
            case Param() if node not in variables:
                raise WorkloadError(f"{name} uses a reducer's operand outside that reducer")
            case Load(buffer, indices):
                if [index.dtype for index in indices] != ["int64"] * len(buffer.shape):
                    raise WorkloadError(f"{name} must index {buffer.name} by one int64 per axis")
            case Op() if not _well_typed(node):
                types = ", ".join(operand.dtype for operand in node.args)
                raise WorkloadError(f"{name}: no operation {node.name}({types}) -> {node.dtype}")


def _well_typed(op: Op) -> bool:
    types = [operand.dtype for operand in op.args]
    operator = OPERATORS.get(op.name)
    if not operator or operator.internal or len(types) != operator.arity:
        return False
    if op.name == "select":
        return types == ["bool", op.dtype, op.dtype]
    if op.name != "cast" and not HALVES.isdisjoint(types):
        return False
    if op.name == "checked":
        extent = op.args[1]
        sized = isinstance(extent, Const) and 0 < extent.value <= MAX_ELEMENTS
        return (sized or (is_size(extent) and bool(sizes_in(extent)))) and {*types, op.dtype} == {
            "int64"
        }
    if op.name in COMPARISONS:
        return types[0] == types[1] and op.dtype == "bool"
    return accepts(op.name, op.dtype) and (op.name == "cast" or set(types) == {op.dtype})
