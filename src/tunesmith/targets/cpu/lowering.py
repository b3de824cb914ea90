"""The steps from a schedule's state to the loop IR that a CPU's emitter takes."""

from __future__ import annotations

from dataclasses import replace

from tunesmith.errors import ScheduleError
from tunesmith.ir.expr import Buffer
from tunesmith.lower.flatten import flatten
from tunesmith.lower.limits import with_data_limits
from tunesmith.lower.nests import build_nest
from tunesmith.lower.nodes import Allocate, Body, LoopTree, children, statements
from tunesmith.lower.repeats import root_nests
from tunesmith.lower.sums import with_blocked_sums
from tunesmith.lower.tiles import with_intrinsics, with_plain_tiles
from tunesmith.schedule.state import State
from tunesmith.targets.cpu.peeling import with_peeled_borders
from tunesmith.targets.cpu.vectors import with_native_vectors
from tunesmith.targets.cpu.whole_vectors import with_whole_vectors

# All `local` buffers together. A caller's thread is likely to have at least 512 KB of stack.
MAX_LOCAL_BYTES = 128 << 10


def lower(state: State) -> LoopTree:
    """The flat program of a state, with vectors that fit registers. It is yet to be expanded."""
    nest = build_nest(with_plain_tiles(with_native_vectors(state), lanes=True))
    _check_stack(nest.body)
    flat = flatten(with_intrinsics(with_blocked_sums(with_whole_vectors(with_data_limits(nest)))))
    target = state.target.using([f for each in state.intrinsics.values() for f in each.features])
    return replace(flat, body=with_peeled_borders(flat.body), target=target)


def local_bytes(body: Body) -> dict[Buffer, int]:
    """The size of each `local` buffer."""
    allocations = (s for s in statements(body) if isinstance(s, Allocate))
    return {s.buffer: s.nbytes for s in allocations if s.scope == "local"}


def _check_stack(body: Body) -> None:
    """Root nests never run at once, so only the largest counts."""
    outside = tuple(statement for statement in body if isinstance(statement, Allocate))
    nests = (local_bytes(children(statement)) for statement in root_nests(body))
    sizes = local_bytes(outside) | max(nests, key=lambda each: sum(each.values()), default={})
    if sum(sizes.values()) > MAX_LOCAL_BYTES:
        largest = max(sizes, key=lambda buffer: (sizes[buffer], buffer.name))
        raise ScheduleError(
            f"local buffers may take {MAX_LOCAL_BYTES >> 10} KB in all, but {largest.name!r} takes "
            f"{sizes[largest] >> 10} KB; place it further in with compute_at, or make it global"
        )
