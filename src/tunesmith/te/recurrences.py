"""Tensors that depend on their own earlier points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from numpy.typing import DTypeLike

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import DTYPES, HALVES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, walk
from tunesmith.ir.sizes import greatest, is_sized
from tunesmith.ir.stage import Reducer
from tunesmith.ir.validate import MAX_NAME, shown
from tunesmith.te.axes import is_integer, only_if
from tunesmith.te.folds import Fold
from tunesmith.te.functions import const
from tunesmith.te.reducers import as_tuple
from tunesmith.te.sizes import size_value
from tunesmith.te.stages import Hoisting, define_scan, replaced
from tunesmith.te.tensor import Shape, Tensor, axis_names, compute, extents_of
from tunesmith.te.value import Value, cast, dtype_name, if_then_else, is_weak, stored

# A running sum of this length or more is taken in blocks, unless so many others run beside it.
LONG_SUM, MANY_SUMS = 1 << 14, 64
BLOCK = 250  # no power of two, so that blocks side by side fall on different sets of a cache


def scan(
    shape: Shape,
    function: Callable[..., Any],
    dtype: DTypeLike | Sequence[DTypeLike] = "float32",
    name: str = "scan",
) -> Any:
    """The tensor `Y` whose element at each index is `function(Y, *index)`.

    The function may read `Y` at earlier points, and the direction of each axis follows from those
    reads. With a tuple of types, `Y`, the function's value and the result are tuples.
    """
    extents, several = extents_of(shape, name), isinstance(dtype, tuple | list)
    given: tuple[Any, ...] = as_tuple(dtype)
    dtypes = list(map(dtype_name, given))
    names = [f"{name}.v{n}" for n in range(len(dtypes))] if several else [name]
    own = tuple(Tensor(Buffer(label, extents, each)) for label, each in zip(names, dtypes))
    axes = tuple(map(Var, axis_names(function, len(extents), name, itself=True), extents))
    items = as_tuple(function(own if several else own[0], *(Value(a, weak=True) for a in axes)))
    if not dtypes or len(items) != len(dtypes):
        raise WorkloadError(f"{name} has {len(dtypes)} types, but {len(items)} values")
    for item, wanted in zip(items, dtypes):
        if not is_weak(item) and cast(item).dtype != wanted:
            raise WorkloadError(
                f"{name} is {wanted}, but its function gives {cast(item).dtype}: use astype, or "
                "give te.scan that dtype"
            )
    outputs, values = tuple(x.buffer for x in own), list(map(stored, items, dtypes))
    definition = define_scan(name, outputs, axes, *_with_one_reduction(name, outputs, axes, values))
    tensors = tuple(Tensor(output, definition) for output in outputs)
    return tensors if several else tensors[0]


def _reads_any(fold: Fold, buffers: Sequence[Buffer]) -> bool:
    nodes = walk(term.node for term in fold.terms)
    return any(isinstance(node, Load) and node.buffer in buffers for node in nodes) or any(
        _reads_any(inner, buffers) for inner in _folds(fold.terms)
    )


def _folds(values: Sequence[Value]) -> set[Fold]:
    return {each for value in values for each in value.reads if isinstance(each, Fold)}


def _with_one_reduction(
    name: str, outputs: Sequence[Buffer], axes: tuple[Var, ...], values: list[Value]
) -> tuple[list[Value], tuple[Var, ...], Reducer | None]:
    """The values and the terms of all reductions that read the scan, their axes and reducer."""
    recurring = {b: f for f in _folds(values) if _reads_any(f, outputs) for b in f.results}
    nodes = walk(value.node for value in values)
    loads = [node for node in nodes if isinstance(node, Load) and node.buffer in recurring]
    folds = list(dict.fromkeys(recurring[load.buffer] for load in loads))
    if not folds:
        return values, (), None
    if any(_reads_any(inner, outputs) for fold in folds for inner in _folds(fold.terms)):
        raise WorkloadError(
            f"reductions that read {name} may not lie inside each other: list both axes in one"
        )
    shared = tuple(
        _longest([fold.axes[n] if n < len(fold.axes) else Var("unit", 1) for fold in folds])
        for n in range(max(len(fold.axes) for fold in folds))
    )
    count = sum(len(fold.terms) for fold in folds)
    hoisting = Hoisting(name, axes, values)
    totals: dict[Expr, Expr] = {}
    terms: list[Value] = []
    combine: list[Expr] = []
    for fold in folds:
        start, size = len(terms), len(fold.terms)
        own = [load for load in loads if recurring[load.buffer] is fold]
        totals |= {x: Param(start + fold.results.index(x.buffer), x.dtype) for x in own}
        params = (p for p in walk(fold.reducer.combine) if isinstance(p, Param))
        combine += replaced(
            fold.reducer.combine,
            {
                p: Param(start + p.position % size + count * (p.position // size), p.dtype)
                for p in params
            },
        )
        terms += _terms_over(fold, shared, hoisting.condition(own))
    identity = tuple(item for fold in folds for item in fold.reducer.identity)
    reads = frozenset().union(*(value.reads for value in values)).difference(folds)
    roots = replaced([value.node for value in (*values, *terms)], totals)
    found = [
        Value(node, reads | value.reads.difference(folds))
        for node, value in zip(roots, values + terms)
    ]
    return found, shared, Reducer(identity, tuple(combine))


def _longest(axes: Sequence[Var]) -> Var:
    name = max(axes, key=lambda axis: axis.extent).name
    return Var(name, greatest(axis.extent for axis in axes))


def _terms_over(fold: Fold, shared: tuple[Var, ...], needed: Expr) -> list[Value]:
    """A fold's terms over axes that may be more and longer than its own."""
    nodes = replaced([term.node for term in fold.terms], dict(zip(fold.axes, shared)))
    terms = [Value(node, term.reads) for node, term in zip(nodes, fold.terms)]
    extents = [axis.extent for axis in fold.axes] + [1] * len(shared)
    tests = [
        Op("lt", (axis, cast(size_value(extent), "int64").node), "bool")
        for axis, extent in zip(shared, extents)
        if extent != axis.extent
    ]
    for test in (*tests, *([] if isinstance(needed, Const) else [needed])):
        terms = only_if(Value(test), terms, fold.reducer.identity)
    return terms


def cumsum(
    tensor: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str = "cumsum"
) -> Tensor:
    """The running sums of a tensor along an axis, in its own type unless given `dtype`."""
    if not isinstance(tensor, Tensor):
        raise WorkloadError(f"te.cumsum takes a tensor, not a {type(tensor).__name__}")
    shape, extents = tensor.shape, tensor.buffer.shape
    kind = tensor.dtype if dtype is None else dtype_name(dtype)
    if not (is_integer(axis) and -len(shape) <= axis < len(shape)):
        raise WorkloadError(f"{tensor.name} has {len(shape)} axes, so it has no axis {shown(axis)}")
    if kind in HALVES:
        wide = cumsum(tensor, axis, "float32", f"{name[: MAX_NAME // 2]}.sum")
        return compute(shape, lambda *i: wide[i].astype(kind), name)
    if kind == "bool" or (dtype is None and DTYPES[kind].size < 4):
        raise WorkloadError(
            f"a running sum of {kind} would soon overflow: give te.cumsum a dtype=, such as 'int32'"
        )
    axis, length = int(axis) % len(shape), shape[axis]

    def at(index: Sequence[Any], *places: Any, span: int = 1) -> tuple[Any, ...]:
        return (*index[:axis], *places, *index[axis + span :])

    if extents[axis] < LONG_SUM or prod(extents) >= MANY_SUMS * extents[axis]:
        return _running(shape, axis, lambda i: tensor[i], kind, name)

    def term(i: tuple[Value, ...]) -> Value:
        place = i[axis] * BLOCK + i[axis + 1]
        return if_then_else(place < length, tensor[at(i, place, span=2)], const(0, tensor.dtype))

    count, stem = (length + (BLOCK - 1)) // BLOCK, name[: MAX_NAME // 2]
    within = _running(at(shape, count, BLOCK), axis + 1, term, kind, f"{stem}.within")
    totals = compute(
        at(shape, count), lambda *i: within[at(i, i[axis], BLOCK - 1)], f"{stem}.block"
    )
    if is_sized(extents[axis]):  # Blocks of blocks would pay only near the size's bound.
        before = _running(totals.shape, axis, totals.__getitem__, kind, f"{stem}.blocks")
    else:
        before = cumsum(totals, axis, kind, f"{stem}.blocks")

    def total(*i: Value) -> Value:
        block = i[axis] // BLOCK
        earlier = if_then_else(block > 0, before[at(i, block - 1)], 0)
        return earlier + within[at(i, block, i[axis] % BLOCK)]

    return compute(shape, total, name)


def _running(
    shape: tuple[Any, ...], axis: int, term: Callable[[Any], Value], dtype: str, name: str
) -> Tensor:
    def total(Y: Tensor, *i: Value) -> Value:
        earlier, new = Y[(*i[:axis], i[axis] - 1, *i[axis + 1 :])], term(i).astype(dtype)
        return if_then_else(i[axis] > 0, earlier + new, new)

    result: Tensor = scan(shape, total, dtype, name)
    return result
