"""Draws one schedule, and holds its kernel, its loop IR and its trace to account."""

import json
from math import prod
from unittest import mock

import numpy as np
from fuzz import sized
from fuzz.directed import draw_directed
from fuzz.halves import draw_halves
from fuzz.language import draw_language
from fuzz.patterns import draw_patterned
from fuzz.steps import Walk
from fuzz.workloads import assert_equal, draw_inputs, draw_workload

import tunesmith as ts
from tunesmith.dlight import default_schedule, pipeline
from tunesmith.ir.access import points
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import walk
from tunesmith.ir.simplify import tabulate
from tunesmith.lower import reroll, sums
from tunesmith.lower.expand import expand
from tunesmith.lower.interpreter import interpret
from tunesmith.lower.nests import build_nest
from tunesmith.reference import evaluate
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.schedule.schedule import state_of
from tunesmith.search import make_task
from tunesmith.space import AddRFactor, SkipUnused, StreamRows, default_rules
from tunesmith.targets.cpu.lowering import lower
from tunesmith.targets.cpu.native.loader import load
from tunesmith.targets.cpu.rules import jobs, sweeps

CPUS = ("nehalem", "haswell", "skylake-avx512")
GUARD_BYTES = 256
# The interpreter takes some 20 microseconds a point.
MAX_INTERPRETED_POINTS = 400
# It also steps through the iterations that guards skip, which inexact splits multiply.
MAX_INTERPRETED_ITERATIONS = 200_000


def by_primitives(rng, workload, target, counts):
    walk = Walk(rng, ts.Schedule(workload, target=target, seed=rng.randrange(1 << 16)), counts)
    try:
        walk.run()
    except Exception as error:
        error.add_note(str(walk.sch.trace))
        raise
    return walk.sch


def from_space(rng, workload, target, counts):
    """A sample of the built-in space, at times with Add-RFactor's three spaces in it."""
    rules = [AddRFactor()] * (rng.random() < 0.25) + default_rules(target)
    small = {type(rule): rule for rule in FOR_SMALL_WORKLOADS}
    task = make_task(workload, target, rules=[small.get(type(rule), rule) for rule in rules])
    # The suggested decisions reach what random ones seldom do.
    return task.realize(rng.choice(task.traces)) if rng.random() < 0.4 else task.sample(rng)


def by_default(rng, workload, target, counts):
    sizes = rng.choice([{}, {"MAX_WHOLE": 4, "MIN_PART": 1, "MAX_PART": 5}])
    with mock.patch.dict(vars(pipeline), sizes):
        return default_schedule(workload, target)


FOR_SMALL_WORKLOADS = StreamRows(0, 0), SkipUnused(least_mirrored_terms=2)
MODES = {"primitives": by_primitives, "space": from_space, "default": by_default}
# A default takes the longest to make, and is a point of the space anyway.
MIXTURE = ["primitives"] * 14 + ["space"] * 5 + ["default"]
RESTATING = {
    "unroll_reduction",
    "merge_blocks",
    "cache_common",
    "skip_unused",
    "mirror",
    "narrow_indices",
    "group_axes",
    "compute_with",
}


def restates(schedule):
    return any(step.kind in RESTATING for step in schedule.trace.instructions)


def draw_any(rng):
    return rng.choice([draw_workload, draw_patterned])(rng)


def fuzz_once(rng, mode, counts, cpus=CPUS, announce=lambda text: None, only=None):
    """Draw a schedule and check it. `announce` gets its trace first, in case the process dies.

    With `only="restated"`, it draws until a schedule restates its workload or shares a pass. With
    `only="language"`, the workloads are those of `fuzz.language`, and likewise for "halves".
    """
    mode = rng.choice(MIXTURE) if mode == "mixed" else mode
    target = ts.Target(cpu=rng.choice(cpus), threads=rng.randint(1, 3))
    if only == "sized":
        _fuzz_sized(
            rng, lambda workload: MODES[mode](rng, workload, target, counts), counts, announce
        )
        return
    draw = {"restated": draw_patterned, "language": draw_language, "halves": draw_halves}.get(
        only, draw_any
    )
    with (
        mock.patch.multiple(sweeps, MIN_TERMS=0, SIDE=1, PLAIN_SIDE=1),
        mock.patch.object(jobs, "MIN_PARALLEL_WORK", 0),
    ):
        if only == "language" and mode == "primitives" and rng.random() < 0.2:
            schedule = draw_directed(rng, target, counts)
        else:
            schedule = MODES[mode](rng, draw(rng), target, counts)
    while only == "restated" and not (schedule and restates(schedule)):
        schedule = MODES[mode](rng, draw(rng), target, counts)
    counts[f"drawn: {mode}", schedule is not None] += 1
    if schedule is None:
        return
    try:
        announce(f"{target}\n{schedule.trace}")
        # The workloads are small, so tails are rerolled and sums blocked whatever their size.
        with (
            mock.patch.object(reroll, "LARGE_STEP", rng.choice([1, 1, reroll.LARGE_STEP])),
            mock.patch.object(sums, "MAX_CHAIN", rng.choice([2, 8, 16, *[sums.MAX_CHAIN] * 3])),
        ):
            check(schedule, rng.randrange(1 << 16))
    except Exception as error:
        if isinstance(error, ts.ScheduleError) and "local buffers may take" in str(error):
            counts["built", False] += 1
            return
        error.add_note(f"{target}\n{schedule.trace}")
        error.add_note(str(schedule))
        raise
    counts["built", True] += 1
    counts["restated", restates(schedule)] += 1
    counts["held to the plain nest's bits", target.runs_here and not regroups(schedule)] += 1
    counts[f"ran on {target.cpu}", target.runs_here] += 1


def _fuzz_sized(rng, scheduled, counts, announce):
    kind, schedule, variants, points = sized.draw_schedules(rng, scheduled)
    counts[f"drawn: {kind}", schedule is not None] += 1
    if schedule is None:
        return
    try:
        announce(f"{schedule.target}\n{schedule.trace}")
        with mock.patch.object(sums, "MAX_CHAIN", rng.choice([8, 16, *[sums.MAX_CHAIN] * 3])):
            binary, program = (
                compile_source(emit_source(schedule, variants)),
                lower(state_of(schedule)),
            )
        for seed, sizes in enumerate(points):
            if case := sized.case_at(schedule.workload, sizes, seed):
                inputs, expected = case
                counts["sizes checked", True] += 1
                sized.compare(_run(binary.at(sizes), inputs, poison=0xFF), expected, sizes)
                if (
                    not seed
                    and sum(array.size for array in inputs + expected) < MAX_INTERPRETED_POINTS // 4
                ):
                    sized.compare(interpret(expand(program), inputs, sizes), expected, sizes)
    except Exception as error:
        if isinstance(error, ts.ScheduleError) and "local buffers may take" in str(error):
            counts["built", False] += 1
            return
        error.add_note(f"{schedule.workload}\n{schedule.target}\n{schedule.trace}\n{schedule}")
        raise
    counts["built", True] += 1


def check(schedule, seed=0):
    """Assert that a schedule computes its workload. A foreign target is only interpreted."""
    workload, state = schedule.workload, state_of(schedule)
    inputs = draw_inputs(workload, seed)
    expected = evaluate(workload, inputs)
    source = emit_source(schedule)
    assert str(schedule)
    work = sum(points(block.stage) for block in state.blocks.values())
    nests = (state.leaves(block.loops) for block in state.blocks.values())
    iterations = sum(prod(digit.extent for digit in nest) for nest in nests)
    limit = MAX_INTERPRETED_POINTS * (1 if schedule.target.runs_here else 10)
    if work <= limit and iterations <= MAX_INTERPRETED_ITERATIONS:
        for program in (build_nest(state), expand(lower(state))):
            _compare(interpret(program, inputs), expected)
    binary = compile_source(source)
    if schedule.target.runs_here:
        _compare(_run(binary, inputs, poison=(0x7B, 0xFF)[seed % 2]), expected)
        if not regroups(schedule):
            _compare_bits(schedule, binary, seed)

    from_json, from_python = (ts.Schedule(workload, target=schedule.target) for _ in range(2))
    data = json.loads(json.dumps(schedule.trace.as_json()))
    ts.Trace.from_json(data).apply_to_schedule(from_json)
    exec(from_json.trace.as_python(), names := {})
    names["apply_trace"](from_python)
    assert emit_source(from_python).llvm_ir == source.llvm_ir, "the trace changed the program"


def regroups(schedule):
    """Whether a schedule may take the terms of a sum of floats in another order than written."""
    state = state_of(schedule)
    if state.atomic:
        return True

    def rounds(stage):
        combine = walk(stage.reducer.combine if stage.reducer else ())
        return any(is_float(x.dtype) and getattr(x, "name", "") == "add" for x in combine)

    for stage in filter(rounds, schedule.workload.normalized):
        if prod(axis.extent for axis in stage.reduce_axes) > sums.MAX_CHAIN:
            return True  # The plain nest takes it in blocks.
    # Once a sum is written out, the state no longer shows that it was grouped, or would be blocked.
    kinds = {step.kind for step in schedule.trace.instructions}
    for stage in filter(
        rounds, schedule.workload.normalized if "unroll_reduction" in kinds else ()
    ):
        terms = prod(axis.extent for axis in stage.reduce_axes)
        if kinds & {"group_axes", "rfactor"} or terms > sums.MAX_CHAIN:
            return True

    written = {stage.reduce_axes for stage in schedule.workload.normalized}
    for block in state.blocks.values():
        if block.init_of is None and rounds(block.stage):
            extents = [axis.extent for axis in block.stage.reduce_axes]
            loops = [
                n for n in block.loops[block.depth_of(block.placed_at) :] if state.loops[n].reduce
            ]
            leaves = [leaf for leaf in state.leaves(loops) if leaf.extent > 1]
            if block.stage.reduce_axes not in written:
                return True
            if prod(leaf.extent for leaf in leaves) > sums.MAX_CHAIN:
                return True
            if any(state.loops[n].kind == "vectorized" for n in loops):
                return True
            grid = dict(zip(leaves, np.indices([leaf.extent for leaf in leaves])))
            values = np.broadcast_arrays(
                *(tabulate(state.value(d), grid) for d in block.reduce_digits)
            )
            inside = np.all([value < extent for value, extent in zip(values, extents)], axis=0)
            order = np.ravel_multi_index([value[inside] for value in values], extents)
            if (np.diff(np.ravel(order)) < 0).any():
                return True
    return False


def _compare_bits(schedule, binary, seed):
    """On values that round, a kernel must give what the plain nest gives."""
    rng, inputs = np.random.default_rng(seed), draw_inputs(schedule.workload, seed)
    if not (floats := [array for array in inputs if is_float(array.dtype.name)]):
        return
    for array in floats:
        array[...] = array * rng.random(array.shape)
    plain = compile_source(emit_source(ts.Schedule(schedule.workload, target=schedule.target)))
    _compare(_run(binary, inputs, poison=0xFF), _run(plain, inputs, poison=0xFF))


def _compare(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert_equal(actual.reshape(wanted.shape), wanted)


def _run(binary, inputs, poison):
    """The outputs of a kernel that runs on poisoned memory, with a guard zone around each array."""
    sizes = [buffer.nbytes for buffer in binary.inputs + binary.outputs] + [binary.workspace_bytes]
    arrays, zones = [], []
    for size in sizes:
        memory = np.full(size + 3 * GUARD_BYTES, poison, "uint8")
        start = GUARD_BYTES + -memory.ctypes.data % 64
        arrays.append(memory[start : start + size])
        zones += [memory[:start], memory[start + size :]]
    for array, given in zip(arrays, inputs):
        array[:] = given.reshape(-1).view("uint8")
    *addresses, workspace = (array.ctypes.data for array in arrays)
    values = np.array(binary.values, np.int64)
    assert load(binary).run(addresses + [values.ctypes.data] * bool(binary.sizes), workspace) == 0
    assert all((zone == poison).all() for zone in zones), "a guard zone was written"
    assert all(a.tobytes() == b.tobytes() for a, b in zip(arrays, inputs)), "an input was written"
    return [array.view(out.dtype) for array, out in zip(arrays[len(inputs) :], binary.outputs)]
