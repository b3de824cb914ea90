"""The steps from a schedule's state to the loop IR that a CPU's emitter takes."""

from __future__ import annotations

from tunesmith.errors import ScheduleError
from tunesmith.lower.expand import expand
from tunesmith.lower.flatten import flatten
from tunesmith.lower.nests import build_nest
from tunesmith.lower.nodes import Allocate, LoopTree, statements
from tunesmith.lower.sums import with_blocked_sums
from tunesmith.schedule.state import State
from tunesmith.targets.cpu.vectors import with_native_vectors

# All `local` buffers together. A caller's thread is likely to have at least 512 KB of stack.
MAX_LOCAL_BYTES = 128 << 10


def lower(state: State) -> LoopTree:
    """The program of a state: flat, unrolled, with vectors that fit registers and tails apart."""
    nest = build_nest(with_native_vectors(state))
    _check_stack(nest)
    return expand(flatten(with_blocked_sums(nest)))


def _check_stack(nest: LoopTree) -> None:
    allocations = (s for s in statements(nest.body) if isinstance(s, Allocate))
    sizes = {s.buffer: s.nbytes for s in allocations if s.scope == "local"}
    if sum(sizes.values()) > MAX_LOCAL_BYTES:
        largest = max(sizes, key=lambda buffer: (sizes[buffer], buffer.name))
        raise ScheduleError(
            f"local buffers may take {MAX_LOCAL_BYTES >> 10} KB in all, but {largest.name!r} takes "
            f"{sizes[largest] >> 10} KB; place it further in with compute_at, or make it global"
        )
