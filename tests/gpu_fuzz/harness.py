"""Draws one GPU schedule, runs it in the emulator, and holds it to the reference evaluator."""

import json
from functools import partial
from unittest import mock

from fuzz import sized
from fuzz.halves import draw_halves
from fuzz.patterns import draw_patterned
from fuzz.workloads import assert_equal, draw_inputs, draw_workload
from gpu_fuzz.attention import check_attention
from gpu_fuzz.steps import GpuWalk
from gpu_fuzz.tensor_cores import TileWalk, draw_contraction

import tunesmith as ts
from tunesmith.dlight import default_schedule
from tunesmith.lower import sums
from tunesmith.reference import evaluate
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.search import make_task
from tunesmith.targets.cuda.formula.estimate import estimate
from tunesmith.targets.cuda.target import of_architecture

# The workloads are small, so only a small device makes the rules use all that they have.
TARGETS = [of_architecture("sm_75", "small", 1), of_architecture("sm_90", "small", 4)]
TARGETS.append(ts.Target.cuda(arch="sm_80"))


def by_primitives(rng, workload, target, counts, walker=GpuWalk):
    walk = walker(rng, ts.Schedule(workload, target=target, seed=rng.randrange(1 << 16)), counts)
    try:
        walk.run()
    except Exception as error:
        error.add_note(str(walk.sch.trace))
        raise
    return walk.sch


def from_space(rng, workload, target, counts):
    return make_task(workload, target).sample(rng)


def by_default(rng, workload, target, counts):
    return default_schedule(workload, target)


MODES = {"primitives": by_primitives, "space": from_space, "default": by_default}
KINDS = {"halves": draw_halves, "tensor_cores": draw_contraction}
MIXTURE = ["primitives"] * 15 + ["space"] * 4 + ["default"]


def fuzz_once(rng, mode, counts, only=None):
    """Draw a schedule and check it. `only` names one of `KINDS` of workload."""
    mode = (
        rng.choice(MIXTURE[-10:] if only == "tensor_cores" else MIXTURE)
        if mode == "mixed"
        else mode
    )
    if mode == "attention":
        counts["attention in one launch", check_attention(rng, rng.choice(TARGETS))] += 1
        return
    if only == "sized":
        target = rng.choice(TARGETS)
        _fuzz_sized(rng, lambda workload: MODES[mode](rng, workload, target, counts), counts)
        return
    workload = KINDS.get(only, draw_patterned if rng.random() < 0.2 else draw_workload)(rng)
    draw = MODES[mode]
    if only == "tensor_cores" and mode == "primitives":
        draw = partial(by_primitives, walker=TileWalk)
    schedule = draw(rng, workload, rng.choice(TARGETS), counts)
    counts[f"drawn: {mode}", schedule is not None] += 1
    if schedule is None:
        return
    try:
        with mock.patch.object(sums, "MAX_CHAIN", rng.choice([2, 8, *[sums.MAX_CHAIN] * 6])):
            source = check(schedule, rng.randrange(1 << 16), thorough=rng.random() < 0.2)
    except Exception as error:
        refused = isinstance(error, ts.ScheduleError) and "a launch needs" in str(error)
        if refused and mode == "primitives":
            counts["emulated", False] += 1
            return
        error.add_note(f"{schedule.target}\n{schedule.trace}\n{schedule}")
        raise
    shared = any(launch["shared_bytes"] for launch in source.plan["compute"])
    shuffles = "shfl" in source.llvm_ir
    counts["emulated", True] += 1
    counts["with shared memory", shared] += 1
    counts["with shuffles", shuffles] += 1
    for instruction in ("mma", "ldmatrix", "cp.async"):
        counts[f"with {instruction}", f"nvvm.{instruction}" in source.llvm_ir] += 1
    counts["with either", shared or shuffles] += 1
    counts["with vector accesses", " x " in "".join(_accesses(source.llvm_ir))] += 1


def _fuzz_sized(rng, scheduled, counts):
    kind, schedule, variants, points = sized.draw_schedules(rng, scheduled)
    counts[f"drawn: {kind}", schedule is not None] += 1
    try:
        source = schedule and emit_source(schedule, variants)
        for seed, sizes in enumerate(points if source else ()):
            if case := sized.case_at(schedule.workload, sizes, seed):
                found = ts.cuda.emulate(
                    source.with_code(b"").at(sizes), *case[0], seed=seed
                ).outputs
                sized.compare(found if isinstance(found, tuple) else (found,), case[1], sizes)
                counts["sizes checked", True] += 1
    except Exception as error:
        if isinstance(error, ts.ScheduleError) and "a launch needs" in str(error):
            counts["emulated", False] += 1
            return
        error.add_note(f"{schedule.workload}\n{schedule.target}\n{schedule.trace}\n{schedule}")
        raise
    counts["emulated", True] += 1


def _accesses(llvm_ir):
    return (line for line in llvm_ir.splitlines() if "load " in line or "store " in line)


def check(schedule, seed=0, thorough=True):
    """Assert that a schedule computes its workload. If `thorough`, it must replay and give PTX."""
    workload, source = schedule.workload, emit_source(schedule)
    inputs = draw_inputs(workload, seed)
    found = ts.cuda.emulate(source, *inputs, seed=seed).outputs
    found = found if isinstance(found, tuple) else (found,)
    for actual, wanted in zip(found, evaluate(workload, inputs), strict=True):
        assert_equal(actual, wanted)
    assert estimate(schedule).cycles > 0
    if thorough:
        assert str(schedule) and b".entry" in compile_source(source).object_code
        again = ts.Schedule(workload, target=schedule.target)
        trace = json.loads(json.dumps(schedule.trace.as_json()))
        ts.Trace.from_json(trace).apply_to_schedule(again)
        assert emit_source(again).llvm_ir == source.llvm_ir, "the trace changed the program"
    return source
