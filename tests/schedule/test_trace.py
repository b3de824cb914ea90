"""Traces: editing, printing, reading damaged ones, and replaying those of earlier releases."""

import copy
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from fuzz.harness import check
from gpu_scheduling import normal_inputs
from scheduling import TARGET, blocks, chain, extents, loops, matmul, refused, replayed

import tunesmith as ts
from tunesmith import te
from tunesmith.reference import evaluate
from tunesmith.schedule.trace import PRIMITIVES

# Users' databases hold traces like these, so they are never edited or made again, only added to.
GOLDEN = {
    path.stem: json.loads(path.read_text())
    for path in sorted((Path(__file__).parents[1] / "golden" / "traces").glob("*.json"))
}


def outline(sch):
    """Each block's loops, as a golden file holds them."""
    return {n: " ".join(f"{x.kind}:{x.extent}" for x in loops(sch, n)) for n in blocks(sch)}


@pytest.mark.parametrize("name", GOLDEN)
def test_a_stored_trace_still_gives_its_loops_and_the_right_answer(name):
    stored = GOLDEN[name]
    target = ts.Target(stored["cpu"], 2) if "cpu" in stored else ts.Target.cuda(arch=stored["gpu"])
    sch = ts.Schedule(ts.Workload.from_json(stored["workload"]), target=target)
    ts.Trace.from_json(stored["trace"]).apply_to_schedule(sch)
    assert list(outline(sch).items()) == list(stored["loops"].items())
    assert sch.trace == ts.Trace.from_json(stored["trace"])
    if target.gpu:
        inputs = normal_inputs(sch.workload)
        found = ts.cuda.emulate(ts.build(sch), *inputs).outputs
        np.testing.assert_allclose(found, *evaluate(sch.workload, inputs), rtol=1e-4, atol=1e-5)
    else:
        check(sch)


def test_every_primitive_is_in_a_stored_trace():
    steps = (step for stored in GOLDEN.values() for step in stored["trace"]["instructions"])
    assert {kind for kind, _, _ in steps} == set(PRIMITIVES)


@pytest.fixture
def sch():
    sch = chain(12)
    sch.sample_categorical([1, 2], [0.5, 0.5], decision=1)
    (loop,) = sch.get_loops("C")
    _, inner = sch.split(loop, sch.sample_perfect_tile(loop, 2, decision=[3, 4]))
    sch.enter_postproc()
    sch.vectorize(inner)
    return sch


def test_as_python(sch):
    assert str(sch.trace.simplified()).splitlines() == [
        "def apply_trace(sch):",
        "    b0 = sch.get_block(1)  # 'C'",
        "    (l1,) = sch.get_loops(b0)",
        "    v2, v3 = sch.sample_perfect_tile(l1, n=2, decision=[3, 4])",
        "    l4, l5 = sch.split(l1, factors=[v2, v3])",
        "    sch.enter_postproc()",
        "    sch.vectorize(l5)",
    ]
    assert str(ts.Trace()) == "def apply_trace(sch):\n    pass"


def test_another_decision_with_or_without_what_postprocessors_added(sch):
    (sampler,) = (step for step in sch.trace.instructions if step.kind == "sample_perfect_tile")
    for remove, kind in (False, "vectorized"), (True, "serial"):
        other = replayed(sch.trace.with_decision(sampler, [2, 6], remove_postproc=remove), sch)
        assert [(loop.extent, loop.kind) for loop in loops(other, "C")][1] == (6, kind)
    assert extents(replayed(sch.trace, sch), "C") == [3, 4]
    with pytest.raises(ts.ScheduleError, match="not a sampler"):
        sch.trace.with_decision(1, 0)


def test_without_decisions_each_replay_draws_its_own(sch):
    found = set()
    for seed in range(40):
        other = ts.Schedule(sch.workload, seed=seed)
        ts.Trace(sch.trace.instructions).apply_to_schedule(other)
        found.add(extents(other, "C")[1])
    assert found == {1, 2, 3, 4, 6, 12}


def test_traces_are_values(sch):
    assert {sch.trace, pickle.loads(pickle.dumps(sch.trace))} == {replayed(sch.trace, sch).trace}
    assert sch.trace != sch.trace.with_decision(0, 0)


def test_a_trace_outlives_its_names_which_stay_text(sch):
    name = "x'\"); raise SystemExit #"
    A = te.placeholder((12,), name=name)
    B = te.compute((12,), lambda i: A[i] * 2, name="C")
    workload = ts.Workload([A, te.compute((12,), lambda i: B[i] + 1, name=name)])
    other = replayed(sch.trace, ts.Schedule(workload, target=TARGET))
    assert extents(other, name) == [3, 4]
    check(other)


def test_a_replay_that_fails_leaves_the_schedule_as_it_was(sch):
    other = matmul(4, 4, 4, relu=True)
    with refused(other, "expects 1 results at instruction 2, but this workload gives 2"):
        sch.trace.apply_to_schedule(other)


def stored(*instructions, decisions=()):
    return {"format": 1, "instructions": list(instructions), "decisions": list(decisions)}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is an object with"),
        ({"format": 2}, "newer Tunesmith"),
        (stored(["__init__", {}, []]), "unknown instruction"),
        (stored(["get_block", {}, ["b0"]]), "wrong arguments"),
        (stored(["unroll", {"loop": "%l0"}, []]), "before defining it"),
        (stored(["get_block", {"name": 0}, ["b0 = exit()"]]), "cannot define a handle"),
        (stored(["enter_postproc", {}, []], decisions=[[0, 1]]), "for no sampler"),
    ],
)
def test_malformed_json(data, message):
    with pytest.raises(ts.ScheduleError, match=message):
        ts.Trace.from_json(data)


def slots(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, list | dict):
            yield from slots(value)


@pytest.mark.parametrize("name", [name for name in GOLDEN if name.startswith("hand")])
def test_a_damaged_trace_is_refused_or_still_a_schedule(name):
    workload, rng, refusals = ts.Workload.from_json(GOLDEN[name]["workload"]), random.Random(0), 0
    for _ in range(150):
        data = copy.deepcopy(GOLDEN[name]["trace"])
        holder, key = rng.choice(list(slots(data)))
        holder[key] = rng.choice([None, -1, 0, 3, 1e300, 1 << 62, "", "%b0", "%l1", [], [0], {}])
        sch = ts.Schedule(workload, target=TARGET)
        try:
            ts.Trace.from_json(data).apply_to_schedule(sch)
        except ts.ScheduleError:
            refusals += 1
        else:
            assert str(sch)
    assert refusals > 75
