"""Reads a call's sizes from its arrays, and keeps a function for each set of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import as_index, factors, sizes_in
from tunesmith.ir.sizes import is_sized, value_at
from tunesmith.ir.validate import MAX_ELEMENTS, MAX_SIZED
from tunesmith.runtime import calls
from tunesmith.runtime.arrays import shape_of
from tunesmith.runtime.binary import Binary

Function = Callable[..., Any]

# A kernel keeps the functions for so many sets of sizes, of about 4 KB each, and then starts anew.
MAX_FUNCTIONS = 2048


class Given(NamedTuple):
    """An array of a call."""

    label: str
    buffer: Buffer
    shape: tuple[int, ...]


def read_sizes(sizes: Sequence[Size], arrays: Sequence[Given]) -> dict[str, int]:
    """The sizes that some shapes tell, which need not be all. They must agree, and be in bounds."""
    for label, buffer, shape in arrays:
        if len(shape) != len(buffer.shape):
            raise ValueError(f"{label} must have shape {buffer.shape}, not {shape}")
    pairs = [(a, *p) for a in arrays for p in zip(a.buffer.shape, a.shape) if is_sized(p[0])]
    values: dict[str, int] = {}
    sources: dict[str, Given] = {}
    for _ in sizes:
        for given, extent, length in pairs:
            if found := _solved(extent, length, values):
                size, value = found
                if not size.low <= value <= size.high:
                    raise ValueError(
                        f"{given.label} has shape {given.shape}, so {size.name} is {value}, but "
                        f"it must be from {size.low} to {size.high}"
                    )
                values[size.name], sources[size.name] = value, given
    for given, extent, length in pairs:
        names = [size.name for size in sizes_in(as_index(extent))]
        if values.keys() >= set(names) and (wanted := value_at(extent, values)) != length:
            told = (f"{sources[name].label} makes {name} {values[name]}" for name in names)
            raise ValueError(
                f"{given.label} has shape {given.shape}, where {extent!r} is {length}, but it "
                f"must be {wanted}: {', and '.join(told)}"
            )
    return values


def _solved(extent: int, length: int, known: dict[str, int]) -> tuple[Size, int] | None:
    """The one size in an extent that is not known, and its value, if the extent is a line in it."""
    index = as_index(extent)
    unknown = [size for size in sizes_in(index) if size.name not in known]
    if len(unknown) != 1:
        return None
    (size,) = unknown
    for atom in index.terms:
        if [part for part in factors(atom) if size in sizes_in(part)] not in ([], [size]):
            return None
    start, further = (value_at(extent, known | {size.name: n}) for n in (0, 1))
    return (size, (length - start) // (further - start)) if further != start else None


def direct_readings(
    sizes: Sequence[Size], inputs: Sequence[Buffer]
) -> list[tuple[int, ...]] | None:
    """For each size an input, an axis, and the scale and offset of its extent, if all have one."""
    found: dict[object, tuple[int, ...]] = {}
    for position, buffer in enumerate(inputs):
        for axis, index in enumerate(map(as_index, buffer.shape)):
            for atom, scale in index.terms.items() if len(index.terms) == 1 else ():
                found.setdefault(atom, (position, axis, scale, index.const))
    return [found[size] for size in sizes] if found.keys() >= set(sizes) else None


def binary_for(binary: Binary, arrays: Sequence[Given]) -> Binary:
    """A binary at the sizes of a call's arrays."""
    values = read_sizes(binary.sizes, arrays)
    if missing := [size.name for size in binary.sizes if size.name not in values]:
        raise ValueError(
            f"no shape of this call tells {' or '.join(missing)}: a size must be an extent of an "
            "input or of out=, by itself or in a sum or a product with sizes that are told"
        )
    fixed = binary.at(values)
    for buffer in fixed.inputs + fixed.outputs:
        shape = buffer.shape
        if prod(shape) > MAX_ELEMENTS or not all(0 <= extent <= MAX_SIZED for extent in shape):
            flaw = "a negative extent" if min(shape) < 0 else "too many elements"
            raise ValueError(f"at the sizes {values}, {buffer.name} has {flaw}: {shape}")
    return fixed


def given_arrays(
    inputs: Sequence[Buffer], args: Sequence[Any], outputs: Sequence[Buffer] = (), out: Any = None
) -> list[Given]:
    """Those of a call's arguments whose shapes have sizes."""
    calls.require_inputs(inputs, args)
    labelled = [(calls.input_label(n, b), b, x) for n, (b, x) in enumerate(zip(inputs, args))]
    if out is not None:
        pairs = zip(outputs, calls.given_outputs(outputs, out))
        labelled += [(calls.output_label(buffer), buffer, value) for buffer, value in pairs]
    return [
        Given(label, buffer, shape_of(value, label))
        for label, buffer, value in labelled
        if is_sized(*buffer.shape)
    ]


class BySize:
    """`function(*inputs, out=None, copy=True)`, by way of what `make` gives for fixed shapes."""

    def __init__(self, binary: Binary, free: Sequence[int], make: Callable[[Binary], Function]):
        self._binary, self._make = binary, make
        self._inputs = [binary.inputs[position] for position in free]
        self._functions: dict[Hashable, Function] = {}

    def __call__(self, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
        arrays = given_arrays(self._inputs, args)
        function = self._functions.get(_key(arrays))
        if function is None:
            if len(read_sizes(self._binary.sizes, arrays)) < len(self._binary.sizes):
                arrays = given_arrays(self._inputs, args, self._binary.outputs, out)
            function = self._functions.get(_key(arrays)) or self._added(arrays)
        return function(*args, out=out, **keywords)

    def _added(self, arrays: Sequence[Given]) -> Function:
        function = self._make(binary_for(self._binary, arrays))
        if len(self._functions) >= MAX_FUNCTIONS:
            self._functions.clear()
        self._functions[_key(arrays)] = function
        return function


def _key(arrays: Sequence[Given]) -> Hashable:
    return tuple([given.shape for given in arrays])
