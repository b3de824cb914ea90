"""The steps from a schedule's state to the loop IR that a GPU's emitter takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import NamedTuple

from tunesmith.errors import ScheduleError
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import Index, as_index, has_check, separated, variables
from tunesmith.ir.simplify import FALSE, inequality
from tunesmith.lower.expand import expand
from tunesmith.lower.flatten import flatten
from tunesmith.lower.limits import with_data_limits
from tunesmith.lower.nests import build_nest
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Statement, statements, stores
from tunesmith.lower.repeats import is_repeat, root_nests
from tunesmith.lower.sums import with_blocked_sums
from tunesmith.lower.survey import Tests, survey
from tunesmith.lower.tiles import with_plain_tiles
from tunesmith.schedule.nest import set_kind
from tunesmith.schedule.region import first_reduce_depth
from tunesmith.schedule.state import BLOCK_AXES, State
from tunesmith.schedule.threads import check_threads, reduce_axes
from tunesmith.target import Gpu, Target
from tunesmith.targets.cuda import copies
from tunesmith.targets.cuda.atomics import with_atomics
from tunesmith.targets.cuda.barriers import with_barriers
from tunesmith.targets.cuda.double_buffers import with_double_buffers
from tunesmith.targets.cuda.launches import Launch
from tunesmith.targets.cuda.lifetimes import lay_out, size_of
from tunesmith.targets.cuda.shuffles import is_collective, with_shuffles
from tunesmith.targets.cuda.threads import thread_program, threads_of
from tunesmith.targets.cuda.tiles import with_fragments, with_guarded_tiles
from tunesmith.targets.cuda.unrolling import unrolled_loops
from tunesmith.targets.cuda.whole_tiles import with_whole_tiles

VECTOR_BYTES = 16
# Each tail that a loop tells apart at least doubles its code.
MAX_TAILS = 1
# A kernel lists each launch of a call, in its archive too.
MAX_LAUNCHES = 1 << 16


class Lowered(NamedTuple):
    program: LoopTree  # allocations in the workspace, and a parallel loop for each launch
    shared: dict[Buffer, int]  # where each shared buffer lies in the memory of its launch's blocks


def lower(state: State) -> Lowered:
    """The program of a state: flat, unrolled, and with what each thread does spelt out."""
    program, shared = launches_of(state)
    launches = (each for each in root_nests(program.body) if isinstance(each, For))
    tests = {loop: found for launch in launches for loop, found in _tests(launch).items()}
    tests |= {s: Tests() for s in statements(program.body) if isinstance(s, For) and is_repeat(s)}
    return Lowered(expand(program, tests), shared)


def launches_of(state: State) -> Lowered:
    """That program before it is unrolled, with its memory laid out and its barriers placed."""
    check_threads(state, state.blocks)
    program = build_nest(_prepared(with_plain_tiles(state, lanes=False)))
    program = with_data_limits(with_whole_tiles(program))
    program = with_blocked_sums(with_atomics(program) if state.atomic else program)
    program = flatten(with_guarded_tiles(program) if state.intrinsics else program)
    shared: dict[Buffer, int] = {}
    return Lowered(replace(program, body=_launched(program.body, state.target, shared)), shared)


def _launched(nests: Body, target: Target, shared: dict[Buffer, int]) -> Body:
    """A launch for each root nest. The places of their shared buffers go into `shared`."""
    assert target.gpu
    body: list[Statement] = []
    for nest in nests:
        if isinstance(nest, Allocate):
            body.append(_between_launches(nest))
            continue
        if not isinstance(nest, For):  # It sets the counter of a repeat.
            nest = For((Var("launch", 1),), BLOCK_AXES[0], (nest,))
        if is_repeat(nest):
            body.append(replace(nest, body=_launched(nest.body, target, shared)))
            continue
        allocations, launch = thread_program(nest)
        launch = with_double_buffers(with_shuffles(launch), copies.FEATURE in target.features)
        shared |= (offsets := lay_out(launch.body, "shared", VECTOR_BYTES))
        _check_memory(target.gpu, launch, offsets)
        if prod(axis.extent for axis in threads_of(launch)) > 1:
            launch = with_barriers(launch, offsets)
        body += *allocations, with_fragments(launch)
    return tuple(body)


def unrolled_rounds(body: Body, emit: Callable[[For], Launch]) -> tuple[Launch, ...]:
    """A body's launches in order. Those of a repeat are emitted once, and listed for each round."""
    launches: list[Launch] = []
    for nest in body:
        times, own = 1, tuple[Launch, ...]()
        match nest:
            case For((rounds,), body=inside) if is_repeat(nest):
                times, own = rounds.extent, unrolled_rounds(inside, emit)
            case For():
                own = (emit(nest),)
            case If(condition, inside):  # of the call's sizes
                test = inequality(condition) or as_index(-(condition is FALSE))
                own = tuple(launch.only_if(test) for launch in unrolled_rounds(inside, emit))
        if len(launches) + len(own) * times > MAX_LAUNCHES:
            raise ScheduleError(
                f"a call would take more than the limit of {MAX_LAUNCHES} launches; iterate fewer "
                "steps, and call the kernel again"
            )
        launches += own * times
    return tuple(launches)


def _prepared(state: State) -> State:
    """A copy of a state with one loop around each launch, and accumulators for its threads."""
    state = state.copy()
    unrolled = unrolled_loops(state)
    for number, loop in state.loops.items():
        if number in unrolled or loop.kind == "vectorized":
            set_kind(state, number, "unrolled" if number in unrolled else "serial")
    launches: dict[int, int] = {}
    for number, block in state.blocks.items():
        if (root := (*block.loops, number)[0]) not in launches:
            launches[root] = state.add_loop((Var("launch", 1),))
            set_kind(state, launches[root], BLOCK_AXES[0])
        block = state.blocks[number] = block._replace(loops=(launches[root], *block.loops))
        if block.accumulator is None and reduce_axes(state, block):
            state.edit(number, accumulator=block.loops[first_reduce_depth(state, block) - 1])
        # A tuple is written at once, either by each thread for itself or by one for all.
        local = [b for b in block.stage.outputs if state.storage_of(b).scope == "local"]
        for buffer in local if len(local) < len(block.stage.outputs) else ():
            state.edit_storage(buffer, scope="global")
    return state


def _between_launches(allocation: Allocate) -> Allocate:
    if allocation.scope != "global":
        raise ScheduleError(
            f"{allocation.buffer.name!r} is {allocation.scope}, but would have to outlive a "
            "launch; place it with compute_at or its consumer with reverse_compute_at, or make "
            "it global"
        )
    return allocation


def _check_memory(gpu: Gpu, launch: For, shared: dict[Buffer, int]) -> None:
    allocations = (each for each in statements(launch.body) if isinstance(each, Allocate))
    local = [each.buffer for each in allocations if each.scope == "local"]
    for scope, buffers, nbytes, most in (
        ("shared", shared, size_of(shared), gpu.shared_bytes_per_block),
        ("local", local, sum(buffer.nbytes for buffer in local), gpu.local_bytes_per_thread),
    ):
        if nbytes > most:
            largest = max(buffers, key=lambda buffer: buffer.nbytes)
            raise ScheduleError(
                f"a launch needs {nbytes} bytes of {scope} memory, and the device allows {most}; "
                f"{largest.name!r} takes {largest.nbytes}, so place it further in"
            )


def _tests(launch: For) -> dict[For, Tests]:
    """The tests to move out of loops. None may send a block's threads to different barriers.

    Borders get no code of their own, since a warp that straddled one would run both copies.
    """
    threads, found = set(threads_of(launch)), survey((launch,))
    for loop, tests in found.items():
        divergent = threads if is_collective(loop.body) else set()
        entry, needed = (
            {index: None for index in each or () if divergent.isdisjoint(variables(index))}
            for each in (tests.entry, tests.needed)
        )
        if divergent:
            needed |= _wanted(loop, threads)
        tails = [tail for tail in tests.tails if divergent.isdisjoint(variables(tail[0]))]
        found[loop] = Tests(entry, needed, dict.fromkeys(tails[-MAX_TAILS:]))
    return found


def _wanted(loop: For, threads: set[Var]) -> dict[Index, None]:
    """What must be `>= 0` for an iteration to give any thread a result that outlives it."""
    inside = list(statements(loop.body))
    own = {each.buffer for each in inside if isinstance(each, Allocate)}
    inner = threads.union(*(each.variables for each in inside if isinstance(each, For)))
    common: list[Index] | None = None
    for store in stores(loop.body):
        if any(map(has_check, store.values)) or any(p.buffer not in own for p in store.places):
            parts = (separated(guard, inner) for guard in store.guards)
            mine = [fixed + high for fixed, _, high in parts]
            common = [index for index in mine if common is None or index in common]
    return dict.fromkeys(common or ())
