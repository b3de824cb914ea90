"""A model's sizes: those to be fast at, and what a call's must meet."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

from tunesmith.errors import ConfigError
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import Index
from tunesmith.ir.sizes import Values, extent_of, normal_size
from tunesmith.ir.validate import MAX_ELEMENTS, shown
from tunesmith.model.folding import tabulated
from tunesmith.model.planning import Plan
from tunesmith.model.polynomials import MAX_SIZE, Dim, Poly, Symbol, atoms, nonnegative, sole_atom
from tunesmith.model.workloads import in_te
from tunesmith.runtime.by_size import Given, read_sizes
from tunesmith.runtime.program import Condition
from tunesmith.te.value import Value, cast

# Where the user lists none: a batch and a length for a short call, a usual one and a large one.
TYPICAL = (1, 16), (1, 128), (4, 256)


def symbols_of(plan: Plan) -> list[Symbol]:
    dims = (dim for node in plan.inputs.values() for dim in node.shape)
    return list({atom: None for dim in dims for atom in atoms(dim) if isinstance(atom, Symbol)})


def size_of(symbol: Symbol) -> Size:
    return Size(symbol.name, 0, symbol.most)


@functools.lru_cache(maxsize=1024)
def as_size(dim: Dim) -> Index:
    """A polynomial in the form that kernels hold their sizes in."""
    values = {a: Value(size_of(a), weak=True) for a in atoms(dim) if isinstance(a, Symbol)}
    return normal_size(cast(in_te(dim, values), "int64").node)


def evaluated(dim: Dim, sizes: Values) -> int:
    return int(tabulated(dim, {a: sizes[a.name] for a in atoms(dim) if isinstance(a, Symbol)}))


def _demands(plan: Plan) -> Iterator[tuple[Dim, str]]:
    for a, b in plan.equal:
        yield from ((gap, f"{a} to equal {b}") for gap in (a - b, b - a))
    for layer in plan.layers:
        for dim in layer.extents:
            yield dim, f"{dim} not to be negative"
        for dim in layer.sizes.values():
            yield MAX_SIZE - dim, f"{dim} to be at most {MAX_SIZE}"
        for dim in layer.volumes:
            yield MAX_ELEMENTS - dim, f"{dim} to be at most {MAX_ELEMENTS}"


def conditions_of(plan: Plan) -> tuple[Condition, ...]:
    """Those that the bounds of the sizes leave in doubt."""
    demands = dict(_demands(plan))
    return tuple(Condition(as_size(d), text) for d, text in demands.items() if not nonnegative(d))


def _flaw(plan: Plan, sizes: Values) -> str | None:
    return next((text for dim, text in _demands(plan) if evaluated(dim, sizes) < 0), None)


def listed_sizes(plan: Plan, sizes: object) -> list[Values]:
    """An argument `sizes=`, checked, with a value for each symbol."""
    if not plan.names:
        raise ConfigError("the model has fixed shapes, so it takes no sizes=")
    symbols = symbols_of(plan)
    example = {symbol.name: 1 for symbol in symbols}
    if not (
        isinstance(sizes, list | tuple) and sizes and all(isinstance(s, Mapping) for s in sizes)
    ):
        raise ConfigError(f"sizes must be a list of dicts such as [{example}], not {shown(sizes)}")
    listed: list[Values] = []
    for given in sizes:
        for name, value in given.items():
            if name not in plan.names:
                raise ConfigError(f"the model has no size {shown(name)}, but {list(plan.names)}")
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
                raise ConfigError(f"the size {name} must be a whole number, not {shown(value)}")
        # A name may stand for a sum of others, so they are solved for as a call's shapes are.
        arrays = [
            Given(name, Buffer(name, (extent_of(as_size(plan.names[name])),), "bool"), (int(n),))
            for name, n in given.items()
        ]
        try:
            told = read_sizes(list(map(size_of, symbols)), arrays)
        except ValueError as error:
            raise ConfigError(f"the model cannot take the sizes {dict(given)}: {error}") from None
        if missing := [name for name in example if name not in told]:
            raise ConfigError(f"the sizes {dict(given)} lack a value for {' and '.join(missing)}")
        if flaw := _flaw(plan, told):
            raise ConfigError(f"the model needs {flaw}, so it cannot take the sizes {dict(given)}")
        listed.append(told)
    return listed


def typical_sizes(plan: Plan) -> list[Values]:
    """The sizes to be fast at where the user lists none. The usual call comes first."""
    symbols = symbols_of(plan)
    batches = {sole_atom(node.shape[0]) for node in plan.inputs.values() if len(node.shape) > 1}
    short, usual, large = (
        {s.name: min(batch if s in batches else length, s.most) for s in symbols}
        for batch, length in TYPICAL
    )
    # A decoder takes one new token at a time, beside a long cache.
    lengths = [symbol.name for symbol in symbols if symbol not in batches]
    steps = [usual | {name: 1} for name in lengths[:1] if len(lengths) > 1]
    distinct = {tuple(each.values()): each for each in (usual, *steps, short, large)}
    return [each for each in distinct.values() if not _flaw(plan, each)] or [usual]


def layer_sizes(sizes: Mapping[str, Poly], listed: Sequence[Values]) -> list[dict[str, int]]:
    """A layer's own sizes, at each of the model's. Nothing is planned for an empty tensor."""
    return [{name: max(evaluated(dim, each), 1) for name, dim in sizes.items()} for each in listed]
