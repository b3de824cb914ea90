"""Schedules, workloads and traces copy and pickle."""

import copy
import pickle

import pytest

import tunesmith as ts
from tunesmith.dlight import default_schedule

WAYS = [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]
WORKLOADS = [ts.ops.matmul(96, 96, 96), ts.ops.softmax(64, 64), ts.ops.resize(1, 9, 9, 40, 40)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_copy_builds_the_same_program(way, workload):
    schedule = default_schedule(workload)
    replayed = ts.Schedule(way(workload))
    way(schedule.trace).apply_to_schedule(replayed)
    for other in way(schedule), way(way(schedule)), replayed:
        assert other.trace == schedule.trace
        assert ts.build(other).llvm_ir == ts.build(schedule).llvm_ir


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_goes_on_by_itself_with_the_same_draws(way):
    sch = ts.Schedule(ts.ops.matmul(720, 720, 8), seed=1)
    i, j, _ = sch.get_loops("C")
    sch.split(i, sch.sample_perfect_tile(i, 3))
    before = str(sch), sch.trace
    other, loop = (way(sch), j) if way is copy.copy else way((sch, j))
    other.split(loop, other.sample_perfect_tile(loop, 3))
    assert (str(sch), sch.trace) == before
    sch.split(j, sch.sample_perfect_tile(j, 3))
    assert (str(sch), sch.trace) == (str(other), other.trace)
