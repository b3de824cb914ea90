"""The invariants of a schedule, which a primitive checks before its changes are kept.

1. Each point of a region is visited once per realisation: digits spell each value once, and an
   inexact split has a guard.
2. Each read is covered by a finished, earlier write: `check_block`.
3. Each element of a reduction is initialised once, before its first term: the initialisation lies
   outside the block's reduce loops, and loops cannot be moved across it.
4. Parallel and vector iterations write disjoint or private memory: `check_kinds`. By invariant 2,
   a loop that a block does not own lies outside the block's storage. `threads` adds what loops
   need that are bound to a GPU's blocks and threads.
5. Each access is in bounds: stages are proved so, and a block's axes are clamped to their ranges.
"""

from __future__ import annotations

import functools

from tunesmith.ir.access import Access, accesses
from tunesmith.ir.expr import Expr, Op, Var
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    implied,
    is_structured,
    variables,
)
from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.refusal import Refusal, needs_fixed_extent
from tunesmith.schedule.region import (
    Span,
    Window,
    axis_spans,
    first_reduce_depth,
    index_span,
    joint_loops,
    own_digits,
    sliding,
    storage_depth,
)
from tunesmith.schedule.state import BOUND, VIRTUAL_AXES, Block, Fused, Loop, State, common_depth
from tunesmith.schedule.threads import check_threads

# LLVM's time grows faster than the code does; this many copies of a body take about a second.
MAX_UNROLL = 1024


def check_block(state: State, number: int) -> None:
    """Check what a block reads, and all that is asked of it."""
    block = state.blocks[number]
    for producer in state.producers(number):
        _check_edge(state, producer, number)
    consumers = state.consumers(number)
    for consumer in consumers:
        _check_edge(state, number, consumer)
    if not consumers and block.placed_at is not None and not state.is_output(number):
        raise Refusal(
            f"nothing would read {block.name!r} where it is placed",
            "inline it, or leave it at the root",
        )
    if state.is_output(number) and not _is_whole(block):
        written = _finished(state, number, 0)
        everything = [Span(ZERO, axis.extent) for axis in block.stage.axes]
        if written is None or not all(
            map(_holds, written, everything, block.stage.outputs[0].shape)
        ):
            raise Refusal(
                f"{block.name!r} is an output, and must compute each element just once",
                "keep it outside loops whose regions overlap or leave gaps",
            )
    if block.rolling is not None:
        ring_of(state, number)


def check_all(state: State) -> None:
    """Check every block."""
    for number, block in state.blocks.items():
        if block.init_of is None:
            check_block(state, number)


def awaited_loops(state: State, number: int) -> list[int]:
    """The reduce loops of producers, in whose last iteration alone a block runs."""
    block = state.blocks[number]
    if not any(state.loops[loop].reduce for loop in block.loops[: block.depth_of(block.placed_at)]):
        return []
    found: list[int] = []
    for producer in map(state.blocks.__getitem__, state.producers(number)):
        shared = block.loops[first_reduce_depth(state, producer) : common_depth(producer, block)]
        found += [loop for loop in shared if state.loops[loop].reduce]
    return found


def _is_whole(block: Block) -> bool:
    """Whether a block computes all of its stage in loops of its own, which is the usual case."""
    extents = zip(block.bases, block.digits, block.stage.axes)
    return block.placed_at is None and all(
        b is ZERO and d.extent == a.extent for b, d, a in extents
    )


def _check_edge(state: State, source: int, sink: int) -> None:
    producer, consumer = state.blocks[source], state.blocks[sink]
    order = list(state.blocks)
    if order.index(source) > order.index(sink):
        raise Refusal(
            f"{consumer.name!r} would run before its producer {producer.name!r}",
            "place the producer first",
        )
    depth = common_depth(producer, consumer)
    if depth == 0 and _is_whole(producer):
        return
    _check_complete(state, source, sink, depth)
    written = _finished(state, source, depth)
    if written is not None:
        reads = [a for a in accesses(consumer.stage) if a.buffer in producer.stage.outputs]
        for across in dict.fromkeys((joint_loops(state, source), frozenset())):
            spans = axis_spans(state, consumer, depth, across)
            if all(_covers(state, written, consumer, access, spans) for access in reads):
                return
    raise Refusal(
        f"{consumer.name!r} would read elements that {producer.name!r} has not computed",
        "shape the loops before placing blocks in them",
    )


def _check_complete(state: State, source: int, sink: int, depth: int) -> None:
    """Check that a consumer does not see a reduction's partial results."""
    producer, consumer = state.blocks[source], state.blocks[sink]
    kept = producer.depth_of(producer.accumulator)
    if kept and depth > kept:
        raise Refusal(
            f"{consumer.name!r} would run inside the accumulator of {producer.name!r}",
            "place it at the loop of accumulate_at, or further out",
        )
    if not set(awaited_loops(state, source)).isdisjoint(consumer.loops):
        raise Refusal(
            f"{producer.name!r} runs only in the last step of a reduction",
            f"inline it into {consumer.name!r}, or keep that outside the reduce loops",
        )
    if depth <= first_reduce_depth(state, producer):
        return
    if depth != kept or consumer.stage.reducer:
        raise Refusal(
            f"{consumer.name!r} would read {producer.name!r} before its reduction has ended",
            "only an elementwise block may lie in a reduce loop, at the loop of accumulate_at",
        )
    awaited = set(state.leaves(awaited_loops(state, sink)))
    if any(variables(guard) & awaited for guard in state.guards(consumer.loops[:depth])):
        raise Refusal(
            f"an inexact split would skip the last step, in which {consumer.name!r} runs",
            "use a factor that divides, or leave the outermost factor None",
        )


def _finished(state: State, number: int, depth: int) -> list[Span] | None:
    """The box that a block fills in one iteration of `depth` loops, if it fills one just once."""
    block = state.blocks[number]
    if depth < block.depth_of(block.placed_at):
        awaited, own = awaited_loops(state, number), own_digits(state, block)
        leaves = state.leaves(loop for loop in block.loops[depth:] if loop not in awaited)
        if any(leaf.extent > 1 and leaf not in own for leaf in leaves):
            return None
    spans = axis_spans(state, block, depth)
    box = [spans[axis] for axis in block.stage.axes]
    return box if all(span.exact for span in box) else None


def _holds(written: Span, read: Span, extent: int) -> bool:
    """Whether `written`, caps aside, holds all of `read` that lies in the buffer."""
    low, high = bounds(read.start - written.start)
    if low >= 0 and high + read.size <= written.size:
        return True
    first, last = bounds(written.start)
    return (low >= 0 or last <= 0) and (
        high + read.size <= written.size or first + written.size >= extent
    )


def _covers(
    state: State, written: list[Span], consumer: Block, access: Access, spans: dict[Var, Span]
) -> bool:
    for span, index, extent in zip(written, access.indices, access.buffer.shape):
        read = index_span(index, spans)
        if not _holds(span, read, extent):
            # Axes that were cut from one fused loop may add up to it again.
            if not any(type(state.derived.get(d)) is Fused for d in own_digits(state, consumer)):
                return False
            read = index_span(index.substitute(state.bindings(consumer)), {})
            if not _holds(span, read, extent):
                return False
        for cap in span.caps:
            if bounds(cap)[0] < extent and bounds(cap - read.start)[0] < read.size:
                exact = index.substitute(state.bindings(consumer))
                if not implied(cap - 1 - exact, state.guards(consumer.loops)):
                    return False
    return True


def ring_of(state: State, number: int) -> tuple[Window, Var, Index]:
    """A rolling block's window, the digit that moves it, and where it starts."""
    block = state.blocks[number]
    depth = block.depth_of(block.rolling)
    loop = state.loops[block.loops[depth - 1]]
    digits = [digit for digit in loop.digits if digit.extent > 1]
    if len(digits) != 1 or loop.kind not in ("serial", "unrolled"):
        raise Refusal(
            f"{block.name!r} can roll only along a serial loop that is not fused",
            "place it under such a loop, and keep that as it is",
        )
    (digit,) = digits
    guards = state.guards(block.loops)
    box = _finished(state, number, depth) or []
    if (
        not (window := sliding(box, digit))
        or any(span.caps for span in box)
        or digit in own_digits(state, block)
        or not _rises(box[window.axis].start, digit)
        or not all(_rises(guard * -1, digit) for guard in guards)
        or any(common_depth(block, state.blocks[c]) < depth for c in state.consumers(number))
    ):
        raise Refusal(
            f"loop {loop.name} does not slide a window of {block.name!r} along one axis",
            "place it under a loop that steps one axis of its consumers forwards",
        )
    span = box[window.axis]
    if span.start.terms.get(digit, 0) >= window.size or window.size == 1:
        raise Refusal(
            f"the windows of {block.name!r} under loop {loop.name} do not overlap",
            "compute_at alone repeats no work there",
        )
    return window, digit, span.start


@functools.lru_cache(maxsize=1 << 10)
def _rises(index: Index, digit: Var) -> bool:
    """Whether `index` never falls as `digit` grows."""

    def rises(atom: Expr) -> bool:
        if isinstance(atom, Op) and is_structured(atom) and atom.name != "mod":
            return all(_rises(as_index(arg), digit) for arg in atom.args)
        return atom is digit

    return all(n > 0 and rises(a) for a, n in index.terms.items() if digit in variables(a))


def check_kinds(state: State, numbers: list[int]) -> None:
    """Check the marked loops around some blocks, and on a GPU all of their launches."""
    check_nesting(state, numbers)
    if state.target.gpu:
        roots = dict.fromkeys(loop for n in numbers for loop in state.blocks[n].loops[:1])
        check_threads(state, [number for root in roots for number in state.under(root)])


def check_nesting(state: State, numbers: list[int]) -> None:
    """Check how the parallel, vector and unrolled loops around some blocks lie in each other."""
    for number in numbers:
        block = state.blocks[number]
        copies = 1
        parallel: Loop | None = None
        vector: Loop | None = None
        for depth, loop in enumerate(map(state.loops.__getitem__, block.loops)):
            if vector and loop.kind in BOUND:
                raise Refusal(
                    f"bound loop {loop.name} would lie inside vector loop {vector.name}",
                    "reorder them",
                )
            if loop.kind == "unrolled" or loop.kind in VIRTUAL_AXES:
                copies *= loop.extent
            elif loop.kind == "parallel":
                if outer := parallel or vector:
                    raise Refusal(
                        f"parallel loop {loop.name} would lie inside {outer.kind} {outer.name}",
                        "fuse the loops that should share the threads",
                    )
                parallel = loop
            elif loop.kind == "vectorized":
                if vector:
                    raise Refusal(
                        f"vector loops {vector.name} and {loop.name} would nest",
                        "fuse them first, or unroll the outer one",
                    )
                vector = loop
                _check_vector(state, number, depth)
            if copies > MAX_UNROLL and is_sized(loop.extent):
                raise needs_fixed_extent(loop.name, loop.extent)
        if copies > MAX_UNROLL:
            raise Refusal(
                f"{block.name!r} would be unrolled {copies} times",
                f"the limit is {MAX_UNROLL}, so split the loop and unroll the inner piece",
            )


def _check_vector(state: State, number: int, depth: int) -> None:
    block = state.blocks[number]
    loop = state.loops[block.loops[depth]]
    if loop.reduce and (depth + 1 < len(block.loops) or len(state.under(block.loops[depth])) > 1):
        raise Refusal(
            f"the vector loop {loop.name} reduces, so it must hold one statement alone",
            "keep it innermost, or rfactor it first",
        )
    shared = block.init_of is None and len(state.under(block.loops[depth])) > 1
    if block.depth_of(block.accumulator) > depth or (
        shared and storage_depth(state, number) > depth
    ):
        raise Refusal(
            f"the lanes of loop {loop.name} would share the storage of {block.name!r}",
            "place the block outside the vector loop, or inline it",
        )
