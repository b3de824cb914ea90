"""What loops need that are bound to a GPU's blocks and threads.

Each root nest is one launch. Its blocks cannot wait for each other, and its threads can only
through barriers, which lowering places where all of them pass.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.refusal import Refusal, needs_fixed_extent
from tunesmith.schedule.region import first_reduce_depth, joint_loops, storage_depth, written_region
from tunesmith.schedule.state import (
    BLOCK_AXES,
    BOUND,
    THREAD_AXES,
    Block,
    Kind,
    Loop,
    State,
    common_depth,
)
from tunesmith.target import Gpu


def launch_extents(state: State, numbers: Iterable[int]) -> dict[Kind, int]:
    """For each axis of a launch, the longest loop around some blocks that is bound to it."""
    extents = dict.fromkeys(BLOCK_AXES + THREAD_AXES, 1)
    for number in numbers:
        for loop in map(state.loops.__getitem__, state.blocks[number].loops):
            if loop.kind in extents:
                extents[loop.kind] = max(extents[loop.kind], loop.extent)
    return extents


def reduce_axes(state: State, block: Block) -> tuple[Kind, ...]:
    """The thread axes across which a block reduces."""
    own = map(state.loops.__getitem__, block.loops[block.depth_of(block.placed_at) :])
    if any(state.blocks[number] is block for number in state.atomic):
        return ()
    return tuple(loop.kind for loop in own if loop.reduce and _is_threads(loop))


def check_threads(state: State, numbers: Iterable[int]) -> None:
    """Check the bound loops around some blocks, and the size of their launches."""
    gpu, launches = state.target.gpu, dict[int, list[int]]()
    for number in numbers:
        block = state.blocks[number]
        if not gpu or not any(state.loops[loop].kind in BOUND for loop in block.loops):
            continue
        if (root := block.loops[0]) not in launches:
            launches[root] = state.under(root)
            _check_limits(gpu, launch_extents(state, launches[root]))
        _check_loops(state, number, launches[root])
        writer = number if block.init_of is None else block.init_of
        _check_storage(state, gpu, writer)
        _check_accumulator(state, writer)


def _is_threads(loop: Loop) -> bool:
    return loop.kind in THREAD_AXES and loop.extent > 1


def _check_limits(gpu: Gpu, extents: dict[Kind, int]) -> None:
    for (axis, extent), most in zip(extents.items(), gpu.grid_extents + gpu.block_extents):
        # No size comes near the limit of the grid's first axis, and each call checks that.
        if extent > most and not (axis == BLOCK_AXES[0] and is_sized(extent)):
            if is_sized(extent):
                raise needs_fixed_extent(axis, extent)
            raise Refusal(
                f"{axis} would have extent {extent}, and the device allows {most}",
                "split the loop, or bind it to the axis x",
            )
    if (threads := prod(extents[axis] for axis in THREAD_AXES)) > gpu.threads_per_block:
        raise Refusal(
            f"a block would have {threads} threads, and the device allows {gpu.threads_per_block}",
            "split the loop, and bind a shorter piece",
        )


def _check_loops(state: State, number: int, launch: list[int]) -> None:
    block, joint = state.blocks[number], joint_loops(state, number)
    taken: dict[Kind, Loop] = {}
    for depth, each in enumerate(block.loops):
        loop = state.loops[each]
        if loop.kind in BLOCK_AXES + THREAD_AXES and loop.kind in taken:
            raise Refusal(
                f"loops {taken[loop.kind].name} and {loop.name} would both share out "
                f"{block.name!r} over {loop.kind}",
                "choose another axis, or make it shared and place it after binding the outer loop",
            )
        if loop.kind in BLOCK_AXES and (
            any(each not in state.blocks[other].loops for other in launch)
            or any(state.loops[outer].reduce for outer in block.loops[:depth])
            or 0 < block.depth_of(block.rolling) <= depth
        ):
            raise Refusal(
                f"the blocks of loop {loop.name} would have to wait for each other",
                f"{loop.kind} takes a loop that holds its whole nest, outside all reduce loops",
            )
        if each not in joint:
            taken[loop.kind] = loop


def _check_storage(state: State, gpu: Gpu, number: int) -> None:
    """Check the buffers that a block keeps within a launch. Others are yet to be placed."""
    block = state.blocks[number]
    scopes = {buffer: state.storage_of(buffer).scope for buffer in block.stage.outputs}
    if set(scopes.values()) == {"global"} or not (depth := storage_depth(state, number)):
        return
    points = prod(span.size for span in written_region(state, block, depth))
    init = state.init_block(number)
    for buffer, scope in scopes.items():
        nbytes = points * DTYPES[buffer.dtype].size * (block.rolling is None)
        if scope == "shared" and nbytes > gpu.shared_bytes_per_block:
            raise Refusal(
                f"{buffer.name!r} would take {nbytes} bytes of shared memory, and the device "
                f"allows {gpu.shared_bytes_per_block}",
                "place it further in, or make the tile smaller",
            )
        for writer in [number, *([] if init is None else [init])] if scope == "local" else ():
            if loop := _spreading(state, writer, depth):
                raise Refusal(
                    f"each thread of loop {loop.name} would fill only a part of its own copy of "
                    f"{buffer.name!r}, which is local",
                    "make it shared, or place it and its consumers under that loop",
                )


def _check_accumulator(state: State, number: int) -> None:
    block = state.blocks[number]
    kept = block.depth_of(block.accumulator)
    if reduce_axes(state, block):
        start = first_reduce_depth(state, block)
        if kept > start or state.init_block(number) is not None:
            raise Refusal(
                f"the threads that reduce {block.name!r} would race for its partial results",
                "leave out decompose_reduction, and accumulate outside all its reduce loops",
            )
        kept = kept or start
    if not kept or not (loop := _spreading(state, number, kept)):
        return
    if any(common_depth(block, state.blocks[n]) == kept for n in state.consumers(number)):
        raise Refusal(
            f"the accumulator of {block.name!r} would be read by other threads than those of loop "
            f"{loop.name} that fill it",
            "keep that loop outside the accumulator and the reduce loops",
        )


def _spreading(state: State, number: int, depth: int) -> Loop | None:
    """A loop below `depth` that gives a block's points to different threads."""
    joint, inner = joint_loops(state, number), state.blocks[number].loops[depth:]
    loops = (state.loops[loop] for loop in inner if loop not in joint)
    return next((loop for loop in loops if _is_threads(loop) and not loop.reduce), None)
