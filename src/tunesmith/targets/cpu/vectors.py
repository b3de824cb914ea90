"""Cuts vector loops to the target's width, and unrolls the loops that a pragma asks for."""

from __future__ import annotations

from math import prod

from tunesmith.ir.access import Access, accesses
from tunesmith.ir.expr import Var
from tunesmith.ir.index import as_index, variables
from tunesmith.ir.sizes import is_sized, volume
from tunesmith.rewrite.shrinking import in_16_bits
from tunesmith.schedule.legality import MAX_UNROLL
from tunesmith.schedule.nest import reorder_loops, replace_loops, set_kind, split_loop
from tunesmith.schedule.primitives.annotations import AUTO_UNROLL
from tunesmith.schedule.state import Fused, State
from tunesmith.schedule.views import BlockView
from tunesmith.targets.cpu.costs import lanes_for

# Up to this many vectors of one loop are written out, so that a local tile can stay in registers.
# A longer loop would gain nothing by it, and costs compile time.
MAX_WRITTEN_VECTORS = 16


def with_native_vectors(state: State) -> State:
    """A copy of a state in which each vector loop has one digit, and fits a register.

    Its integers are as narrow as they can be.
    """
    state = state.copy()
    for number, block in state.blocks.items():
        if number not in state.intrinsics:
            state.edit(number, stage=in_16_bits(block.stage))
    live = dict.fromkeys(loop for block in state.blocks.values() for loop in block.loops)
    for number in live:
        if budget := state.loops[number].annotations.get(AUTO_UNROLL):
            _auto_unroll(state, number, min(budget, MAX_UNROLL))
    for number in live:
        if state.loops[number].kind == "vectorized":
            _narrow(state, number)
    return state


def _auto_unroll(state: State, top: int, budget: int) -> None:
    """Unroll each serial loop at or under `top` whose whole nest takes at most `budget` steps."""
    steps: dict[int, int] = {}
    for block in map(state.blocks.__getitem__, state.under(top)):
        count = 1
        for number in reversed(block.loops[block.loops.index(top) :]):
            count *= 1 if state.loops[number].kind == "vectorized" else state.loops[number].extent
            steps[number] = steps.get(number, 0) + count
    for number, count in steps.items():
        if (
            count * _copies(state, top, inside=False) <= budget
            and state.loops[number].kind == "serial"
        ):
            set_kind(state, number, "unrolled")


def _copies(state: State, number: int, inside: bool = True) -> int:
    """How often the unrolled loops around a loop, and those inside it, repeat a statement."""
    paths = [state.blocks[n].loops for n in state.under(number)]
    loops = (
        [state.loops[n] for n in path[: None if inside else path.index(number)]] for path in paths
    )
    return max(prod(loop.extent for loop in path if loop.kind == "unrolled") for path in loops)


def _narrow(state: State, number: int) -> None:
    loop = state.loops[number]
    digits = [digit for digit in loop.digits if digit.extent > 1] or [loop.digits[-1]]
    joined = digits[-1:]
    while len(joined) < len(digits) and _is_contiguous(state, number, digits[-len(joined) - 1 :]):
        joined = digits[-len(joined) - 1 :]
    lane = joined[0]
    if len(joined) > 1:
        lane = Var("_".join(part.name for part in joined), volume(part.extent for part in joined))
        for part in joined:
            state.derive(part, Fused(lane, tuple(joined)))

    outer = [state.add_loop((digit,), loop.role) for digit in digits[: -len(joined)]]
    inner = state.add_loop((lane,), loop.role)
    replace_loops(state, [number], [*outer, inner])
    width = min(lanes_for(BlockView(state, n), state.target) for n in state.under(inner))
    if lane.extent > width:
        chunks, inner = split_loop(state, inner, [-(-lane.extent // width), width])
        outer.append(chunks)
    set_kind(state, inner, "vectorized")
    vectors = _trips(state, outer)
    if vectors <= MAX_WRITTEN_VECTORS and vectors * _copies(state, inner) <= MAX_UNROLL:
        for each in outer:
            set_kind(state, each, "unrolled")
        if outer:
            order_register_tile(state, outer)
    first = (*outer, inner)[0]
    state.loops[first] = state.loops[first]._replace(annotations=loop.annotations)


def order_register_tile(state: State, vectors: list[int]) -> None:
    """Put a register tile's vectors outside its rows, if there are more of them.

    What the inner side loads stays in registers throughout, so it should be the shorter side.
    """
    block, *others = map(state.blocks.__getitem__, state.under(vectors[0]))
    if others or not block.stage.reducer or state.loops[vectors[0]].reduce:
        return
    top = max(map(block.depth_of, (block.placed_at, block.accumulator, block.rolling)))
    rows: list[int] = []
    for number in reversed(block.loops[top : block.loops.index(vectors[0])]):
        loop = state.loops[number]
        if loop.kind != "unrolled" or loop.reduce or len(state.under(number)) > 1:
            break
        rows.insert(0, number)
    if 1 < _trips(state, rows) < _trips(state, vectors):
        reorder_loops(state, [*vectors, *rows])


def _trips(state: State, loops: list[int]) -> int:
    return prod(state.loops[number].extent for number in loops)


def _is_contiguous(state: State, number: int, digits: list[Var]) -> bool:
    """Whether every access steps through these digits as it would through a single one."""
    if is_sized(digits[1].extent):
        return False
    for block in map(state.blocks.__getitem__, state.under(number)):
        stage, bindings = block.stage, state.bindings(block)
        written = Access(stage.outputs[0], tuple(map(as_index, stage.axes)))
        for access in (written, *(accesses(stage) if block.init_of is None else ())):
            terms = access.offset.substitute(bindings).terms
            if any(type(a) is not Var and not variables(a).isdisjoint(digits) for a in terms):
                return False
            if terms.get(digits[0], 0) != terms.get(digits[1], 0) * digits[1].extent:
                return False
    return True
