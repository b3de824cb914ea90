"""Replaying from a snapshot gives what replaying from the start does."""

import json
import random

import pytest
from scheduling import TARGET, replayed

import tunesmith as ts
from tunesmith import ops
from tunesmith.schedule.replay import Replayer, fingerprint
from tunesmith.search import make_task


@pytest.mark.parametrize(
    "workload", [ops.layer_norm(24, 100), ops.conv2d(1, 9, 9, 8, 24, 3, padding=1)], ids=str
)
def test_children_come_out_as_they_do_from_the_start(workload):
    task, rng, replay = make_task(workload, TARGET), random.Random(0), Replayer(workload, TARGET)
    parents, compared = [space.without_postproc() for space in task.traces], 0
    for seed in range(60):
        trace = rng.choice(list(task.mutators)).apply(rng.choice(parents), rng)
        trace = trace or ts.Trace(rng.choice(task.traces).instructions)
        if task.realize(trace, seed):
            plain = ts.Schedule(workload, target=TARGET, seed=seed)
            trace.apply_to_schedule(plain)
            resumed = replay(trace, seed)
            assert (resumed.trace, str(resumed)) == (plain.trace, str(plain))
            parents.append(task.finish(resumed).trace)  # which must leave the snapshots alone
            compared += 1
    assert compared > 40


def test_a_fingerprint_tells_apart_arguments_and_decisions_but_not_postprocessing():
    def trace(most, decision, finish=False):
        sch = ts.Schedule(ops.matmul(32, 32, 32), target=TARGET)
        loop = sch.get_loops("C")[0]
        sch.sample_tile([loop], max_units=most, decision=[decision])
        if finish:
            sch.enter_postproc()
            sch.unroll(loop)
        return sch.trace

    assert fingerprint(trace(8, 4)) == fingerprint(trace(8, 4, finish=True))
    assert len({fingerprint(trace(*choice)) for choice in [(8, 4), (8, 2), (16, 4)]}) == 3


def test_a_sampled_place_is_used_with_the_loops_as_they_are_by_then():
    sch = ts.Schedule(ops.softmax(8, 32), target=TARGET)
    place = sch.sample_compute_location("sum", 0)
    sch.unroll(sch.get_loops("Y")[1])
    sch.compute_at("sum", place, preserve_unit_loops=True)
    assert "unrolled(32)" in str(sch)
    assert str(replayed(sch.trace, sch)) == str(sch)


def test_traces_that_are_read_share_their_instructions():
    task = make_task(ops.matmul(64, 64, 64), TARGET)
    data = json.dumps(task.traces[0].as_json())
    one, two = (ts.Trace.from_json(json.loads(data)) for _ in range(2))
    assert all(a is b for a, b in zip(one.instructions, two.instructions, strict=True))
    assert one.instructions is two.instructions
