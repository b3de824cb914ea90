"""Joins a model's kernels into one program: it packs the weights, and gives every array a place."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from tunesmith.backend import backend_of
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import Index, as_index, extreme, sizes_in
from tunesmith.ir.operators import Array
from tunesmith.ir.sizes import extent_of, normal_size, value_at
from tunesmith.ir.workload import Workload
from tunesmith.model.arena import Tenant, slots_of
from tunesmith.model.graph import Constant, Node
from tunesmith.model.planning import Plan
from tunesmith.model.sizes import as_size, conditions_of, size_of, symbols_of, typical_sizes
from tunesmith.model.workloads import Layer
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.program import Part, Place, Program, Step, aligned
from tunesmith.target import Target


def link(name: str, plan: Plan, parts: Mapping[Workload, Part], target: Target) -> Program:
    """The program of a model, given a kernel for each of its workloads."""
    numbers = {workload: number for number, workload in enumerate(parts)}
    binaries = [parts[layer.workload].binary for layer in plan.layers]
    places, slots = _arena(plan, binaries)
    places |= {
        node: Place("array", n) for n, node in enumerate([*plan.inputs.values(), *plan.written])
    }
    weights, steps = _Weights(plan.layers, binaries), []
    for step, (layer, binary) in enumerate(zip(plan.layers, binaries)):
        held, packed = weights.hold(layer, binary)
        inputs = (held[n] if n in held else places[node] for n, node in enumerate(layer.inputs))
        arrays = *inputs, *map(places.__getitem__, layer.outputs)
        sizes = tuple(as_size(layer.sizes[size.name]) for size in binary.sizes)
        steps.append(Step(numbers[layer.workload], arrays, places[step], packed, sizes))
    return Program(
        name,
        target,
        tuple(map(size_of, symbols_of(plan))),
        conditions_of(plan),
        tuple(_buffer(*pair) for pair in plan.inputs.items()),
        tuple(_buffer(*pair) for pair in plan.outputs),
        tuple(parts.values()),
        tuple(steps),
        slots,
        weights.memory[: weights.used],
    )


def _buffer(name: str, node: Node) -> Buffer:
    return Buffer(name, tuple(extent_of(as_size(dim)) for dim in node.shape), node.dtype)


def _arena(
    plan: Plan, binaries: Sequence[Binary]
) -> tuple[dict[Hashable, Place], tuple[tuple[Index, ...], ...]]:
    """The slot of each activation and of each step's workspace, and the bytes that each holds."""
    nbytes: dict[Hashable, Index] = {}
    lives: dict[Hashable, list[int]] = {}
    written, workspace = set(plan.written), functools.cache(_workspace)
    for step, (layer, binary) in enumerate(zip(plan.layers, binaries)):
        nbytes[step] = workspace(
            binary.scratch_bytes, *((n, as_size(d)) for n, d in layer.sizes.items())
        )
        lives[step] = [step, step]
        for node in (node for node in layer.outputs if node not in written):
            nbytes[node], lives[node] = (
                as_size(node.elements * DTYPES[node.dtype].size),
                [step, step],
            )
        for node in filter(lives.__contains__, layer.inputs):
            lives[node][1] = step
    usual = typical_sizes(plan)[0]
    tenants = [
        Tenant(first, last, value_at(nbytes[key], usual)) for key, (first, last) in lives.items()
    ]
    numbers = dict(zip(lives, slots_of(tenants)))
    slots: list[dict[Index, None]] = [{} for _ in set(numbers.values())]
    for key, number in numbers.items():
        slots[number][nbytes[key]] = None
    return {key: Place("slot", n) for key, n in numbers.items()}, tuple(map(tuple, slots))


def _workspace(nbytes: int, *sizes: tuple[str, Index]) -> Index:
    """A kernel's workspace in terms of the model's sizes. Its variants see them within bounds."""
    given = dict(sizes)
    leaves: dict[Size, Index] = {
        size: extreme("min", given[size.name], as_index(size.high))
        for size in sizes_in(as_index(nbytes))
    }
    return normal_size(as_index(nbytes), leaves)


class _Weights:
    """One block of memory, which holds each constant once, in the form that kernels read."""

    def __init__(self, layers: Sequence[Layer], binaries: Sequence[Binary]) -> None:
        packs = {_key(layer, b): b.packed_bytes for layer, b in zip(layers, binaries)}
        constants = {
            node for layer in layers for node in layer.inputs if isinstance(node, Constant)
        }
        most = sum(map(aligned, [*packs.values(), *(node.array.nbytes for node in constants)]))
        self.memory, self.used = aligned_empty((most,), "uint8"), 0  # Only what is used is touched.
        self._places: dict[Hashable, Place] = {}

    def hold(self, layer: Layer, binary: Binary) -> tuple[dict[int, Place | None], Place | None]:
        """The places of a layer's constants by their positions, and of what is packed of them."""
        constants = {n: node for n, node in enumerate(layer.inputs) if isinstance(node, Constant)}
        key = _key(layer, binary)
        if binary.packing and key not in self._places:
            sources = {
                n: np.require(constants[n].array, None, ["C", "A"]) for n in binary.packing.sources
            }
            if (packed := backend_of(binary.target).pack(binary, sources)) is not None:
                self._place(key, packed)
        replaced = binary.packing.replaced if binary.packing and key in self._places else ()
        held = {n: None if n in replaced else self._place(c, c.array) for n, c in constants.items()}
        return held, self._places.get(key)

    def _place(self, key: Hashable, array: Array) -> Place:
        if key not in self._places:
            self._places[key], room = Place("weights", self.used), self.memory[self.used :]
            room[: array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
            room[array.nbytes : aligned(array.nbytes)] = 0
            self.used += aligned(array.nbytes)
        return self._places[key]


def _key(layer: Layer, binary: Binary) -> Hashable:
    """Layers that have the same share what is packed."""
    sources = binary.packing.sources if binary.packing else ()
    return layer.workload, *(layer.inputs[n] for n in sources)
