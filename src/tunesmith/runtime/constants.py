"""Binds a kernel's constant inputs, and packs them once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tunesmith.backend import backend_of
from tunesmith.ir.operators import Array
from tunesmith.lower.constants import Packing
from tunesmith.runtime.arrays import aligned_copy
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.calls import input_label


@dataclass(frozen=True, slots=True)
class Bound:
    """The constants that a kernel holds, by their position among the binary's inputs."""

    arrays: Mapping[int, Array | None] = field(default_factory=dict)  # None if packing replaced it
    packed: Array | None = None

    def free(self, binary: Binary) -> list[int]:
        """The positions of the inputs that a call still gives."""
        return [position for position in range(len(binary.inputs)) if position not in self.arrays]

    def covers(self, packing: Packing) -> bool:
        """Whether it holds all that packing reads."""
        return self.arrays.keys() >= set(packing.sources)


def bind(binary: Binary, bound: Bound, constants: Mapping[Any, Any]) -> Bound:
    """`bound` with more constants, which are packed as soon as all that packing reads are there."""
    if not isinstance(constants, Mapping):
        raise TypeError(
            f"bind takes a dict of arrays by position or name, not {type(constants).__name__}"
        )
    free, backend = bound.free(binary), backend_of(binary.target)
    given: dict[int, Array] = {}
    for key, value in constants.items():
        place = _place(key, [binary.inputs[position].name for position in free])
        buffer = binary.inputs[free[place]]
        label = input_label(place, buffer)
        if not buffer.constant:
            raise ValueError(f"{label} cannot be bound: its placeholder lacks constant=True")
        if free[place] in given:
            raise ValueError(f"{label} is given twice")
        given[free[place]] = backend.host_array(value, buffer, label)

    arrays, packed, packing = {**bound.arrays, **given}, bound.packed, binary.packing
    if packing and packed is None and Bound(arrays).covers(packing):
        packed = backend.pack(binary, arrays)
        arrays |= dict.fromkeys(() if packed is None else packing.replaced)
    # With copies, later changes to the caller's arrays have no effect, whatever was packed.
    arrays |= {n: aligned_copy(array) for n, array in given.items() if arrays[n] is not None}
    return Bound(arrays, packed)


def _place(key: object, names: list[str]) -> int:
    places = [n for n, name in enumerate(names) if key in (n, name) and not isinstance(key, bool)]
    if len(places) > 1:
        raise ValueError(f"{len(places)} inputs are named {key!r}, so bind them by position")
    if not places:
        known = ", ".join(f"{place} ({name})" for place, name in enumerate(names)) or "none"
        raise ValueError(f"the kernel has no input {key!r}; it has {known}")
    return places[0]
