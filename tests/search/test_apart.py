"""The search of a long workload, part by part."""

import random

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight.parts import own_steps, parts_of
from tunesmith.search import EvolutionarySearch, MutateTileSize, make_task
from tunesmith.search.apart import shares_of
from tunesmith.targets.cpu.formula.estimate import estimate
from tunesmith.tuning.rebuild import apply

TARGET = ts.Target(cpu="skylake-avx512", threads=2)


def layers(*widths, rows=48):
    X = start = te.placeholder((rows, widths[0]), name="X")
    weights = []
    for n, width in enumerate(widths[1:]):
        W = te.placeholder((X.shape[1], width), name=f"W{n}")
        k = te.reduce_axis((0, X.shape[1]), name="k")
        Y = te.compute((rows, width), lambda i, j: te.sum(X[i, k] * W[k, j], axis=k), name="Y")  # noqa: B023
        X = te.compute((rows, width), lambda i, j: te.max(Y[i, j], 0), name="X")  # noqa: B023
        weights.append(W)
    return ts.Workload([start, *weights, X])


LONG = layers(64, 96, 64, 128, 32, 160, 64)


def measured(trace):
    """This machine is at its best with six accumulators, which the formula cannot know."""
    guess = estimate(apply(trace, LONG, TARGET))
    slowed = (
        cost.cycles * (1 + 0.2 * abs(block.accumulators - 6) * block.reduces)
        for block, cost in zip(guess.blocks, guess.costs)
    )
    return ts.Record(trace=trace, program=str(trace), latency=sum(slowed) * 1e-9)


def run(trials, earlier=()):
    search = EvolutionarySearch().start(make_task(LONG, TARGET), earlier, random.Random(0))
    records = []
    while len(records) < trials:
        new = [measured(candidate.trace) for candidate in search.propose(trials - len(records))]
        search.update(new)
        records += new
    return records


def tilings(record):
    """Those of each part."""
    parts = parts_of(ts.Schedule(LONG, target=TARGET))
    traces = (own_steps(record.trace, part) for part in parts)
    return [
        [d for n, d in trace.decisions.items() if trace.instructions[n].kind == "sample_tile"]
        for trace in traces
    ]


@pytest.fixture(scope="module")
def records():
    return run(40)


def test_it_starts_at_the_default_and_adds_up_the_gains_of_several_parts(records):
    default, best = records[0], min(records, key=lambda record: record.latency)
    assert default.trace == ts.dlight.default_schedule(LONG, TARGET).trace
    assert len({record.trace for record in records}) == len(records)
    assert best.latency < 0.8 * default.latency
    assert sum(a != b for a, b in zip(tilings(best), tilings(default))) >= 2


def test_a_round_varies_one_part(records):
    varied = [len({str(each) for each in part}) > 1 for part in zip(*map(tilings, records[1:7]))]
    assert len(varied) > 1
    assert sum(varied) == 1


def test_it_resumes_from_the_best_of_each_part(records):
    more = run(4, records)
    assert {record.trace for record in more}.isdisjoint(record.trace for record in records)
    assert min(record.latency for record in more) < 0.85 * records[0].latency


def test_it_resumes_from_records_whose_loops_span_parts():
    task, rng = make_task(LONG, TARGET), random.Random(0)
    earlier = [measured(schedule.trace) for _ in range(3) if (schedule := task.sample(rng))]
    assert earlier
    assert len(run(3, earlier)) == 3


def test_only_long_workloads_with_the_built_in_parts_are_searched_apart():
    assert make_task(LONG, TARGET).apart
    assert not make_task(layers(64, 96, 64), TARGET).apart
    assert not make_task(LONG, TARGET, mutators=[MutateTileSize()]).apart


def test_terms_are_inferred_from_their_sums():
    truth, groups = np.array([4.0, 3.0, 2.0, 2.6]), np.array([0, 0, 1, 1])
    used = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [0, 1, 0, 1]] * 4)
    found = shares_of(used @ truth, used, np.array([30.0, 31.0, 21.0, 20.0]), groups)
    assert found[0] - found[1] == pytest.approx(1, rel=0.15)
    assert found[3] - found[2] == pytest.approx(0.6, rel=0.15)


def test_a_long_workload_is_tuned_and_is_right():
    workload = layers(8, 16, 8, 24, 8, 16, 8, rows=5)
    result = ts.tune(workload, trials=5, database=None, progress=False)
    assert (result.trials, result.failures) == (5, 0)
    x, *weights = (np.random.default_rng(0).random(b.shape, "float32") for b in workload.inputs)
    np.testing.assert_allclose(result.kernel(x, *weights), np.linalg.multi_dot([x, *weights]), 1e-4)
