"""One budget over several workloads, on a simulated machine."""

import math

import pytest
from tuning.simulation import TARGET, Labeller, doubling

import tunesmith as ts
from tunesmith.search import GradientBased, RandomReplay, RoundRobin, Standing

SMALL, LARGE = doubling(500), doubling(5000)


class BySize:
    """A runner whose kernels take a nanosecond for each element."""

    def check(self, binary, reference, limit):
        return reference.cases[0][0].size * 1e-9

    def time(self, binaries, reference, rounds, limit):
        return [[self.check(binary, reference, limit)] * rounds for binary in binaries]


def any_split(schedule):
    factor = schedule.sample_categorical(list(range(2, 202)), [1] * 200)
    schedule.split(schedule.get_loops("B")[0], [None, factor])


def tune(workloads, database=None, **options):
    parts = {"builder": Labeller(), "runner": BySize(), "strategy": RandomReplay(4)}
    options = parts | {"space": any_split, "target": TARGET, "progress": False} | options
    return ts.tune_many(workloads, database=database, **options)


def trials(results):
    return [result.trials for result in results]


def test_round_robin_shares_evenly_and_the_same_call_resumes():
    database = ts.MemoryDatabase()
    assert trials(tune([SMALL, LARGE], database, trials=16, scheduler=RoundRobin())) == [8, 8]
    results = tune([SMALL, LARGE], database, trials=24, scheduler=RoundRobin())
    assert (trials(results), [result.new_trials for result in results]) == ([12, 12], [4, 4])


def test_the_gradient_follows_the_weighted_time():
    small, large = trials(tune([SMALL, LARGE], trials=48))
    assert (small + large, large > 3 * small) == (48, True)
    small, large = trials(tune([SMALL, LARGE], weights=[100, 1], trials=48))
    assert small > 3 * large


def test_equal_workloads_are_tuned_once_with_their_weights_added():
    seen = []

    class Spy:
        def pick(self, standings):
            seen.append([standing.weight for standing in standings])
            return 0

    first, _, again = tune([SMALL, LARGE, SMALL], weights=[1, 2, 4], trials=12, scheduler=Spy())
    assert (first.record, seen[0]) == (again.record, [5, 2])


def test_a_workload_that_fails_leaves_the_others_their_results():
    class NotSmall:
        def apply(self, schedule):
            return schedule.workload != SMALL

    with pytest.warns(UserWarning, match="NotSmall rejected it"):
        small, large = tune([SMALL, LARGE], trials=8, postprocs=[NotSmall()])
    assert (small, large.trials) == (None, 8)


def test_a_plateau_ends_the_search_early():
    (result,) = tune([SMALL], trials=100, plateau=6)
    assert (result.reason, result.trials) == ("plateau", 7)


def test_cold_and_warm_timings_are_never_mixed():
    database, cold = ts.MemoryDatabase(), BySize()
    cold.cold = True
    tune([SMALL], database, trials=2, runner=cold, cold=True)
    with pytest.raises(ts.ConfigError, match="cold caches"):
        tune([SMALL], database, trials=4)
    with pytest.raises(ts.ConfigError, match="needs a runner that times cold"):
        tune([SMALL], cold=True)


def test_a_kernel_is_checked_and_timed_with_cold_caches():
    record = ts.measure(ts.Schedule(LARGE), cold=True)
    assert (record.error, record.versions["caches"]) == (None, "cold")


def test_a_recent_gain_draws_the_next_round():
    def standing(*curve):
        return Standing(SMALL, 1, len(curve), curve)

    assert GradientBased().pick([standing(2, 2, 2), standing(9, 5, 2)]) == 1
    assert GradientBased().pick([standing(2, 2), standing(math.inf, math.inf)]) == 1


@pytest.mark.parametrize(
    ("workloads", "options", "message"),
    [
        ([], {}, "no workload"),
        ([SMALL], {"weights": [1, 2]}, "an item for each workload"),
        ([SMALL], {"weights": [0]}, "positive"),
        ([SMALL], {"scheduler": RoundRobin}, r"an object with pick\(\)"),
        ([SMALL], {"plateau": 0}, "at least 1"),
    ],
)
def test_a_bad_argument_is_named(workloads, options, message):
    with pytest.raises(ts.ConfigError, match=message):
        tune(workloads, **options)


def test_a_notebook_shows_names_as_text():
    (result,) = tune([ts.Workload.from_json(SMALL.as_json() | {"name": "<i>"})], trials=2)
    assert "&lt;i&gt;(float32[500])" in result._repr_html_()
    assert "for i" in result.schedule._repr_html_()
    assert "sch.split(" in result.trace._repr_html_()
