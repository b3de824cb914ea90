"""Budgets, resuming and failures, on a simulated machine."""

import math

import numpy as np
import pytest
from tuning.simulation import (
    TARGET,
    WORKLOAD,
    Labeller,
    Listed,
    Machine,
    program,
    simulate,
    split_by,
)

import tunesmith as ts
from tunesmith import ops
from tunesmith.database import (
    Failure,
    History,
    JSONDatabase,
    MemoryDatabase,
    Placing,
    Pruned,
    Verdict,
)
from tunesmith.errors import ConfigError, NoRecordError
from tunesmith.schedule import Schedule
from tunesmith.tuning import loop, measure, measurer, time_log, tune, tuner

FACTORS = range(2, 22)


@pytest.fixture
def database():
    return MemoryDatabase()


def records(database):
    return database.records(WORKLOAD, target=TARGET)


def alias(factor, look_ups):
    """Another trace for the program of `split_by(factor)`."""
    schedule = split_by(factor)
    for _ in range(look_ups):
        schedule.get_block("B")
    return schedule.trace


def test_the_fastest_candidate_wins_and_its_kernel_is_right(database):
    result = simulate(FACTORS, database, Machine({7: 2e-4}), trials=10)
    assert result.trace == result.schedule.trace == split_by(7).trace
    assert (result.trials, result.new_trials, result.reason) == (10, 10, "trials")
    assert result.latency == pytest.approx(2e-4)
    assert database.best(WORKLOAD, target=TARGET) == result.record
    assert result.kernel.origin == "tuned"
    np.testing.assert_array_equal(result.kernel(np.ones(1000, "float32")), np.full(1000, 2))
    assert tuple(result.timings) == time_log.PHASES


def test_trials_is_a_total_and_more_trials_adds_to_it(database):
    counts = [
        (result.trials, result.new_trials)
        for budget in ({"trials": 5}, {"trials": 8}, {"trials": 3}, {"more_trials": 2})
        for result in [simulate(FACTORS, database, **budget)]
    ]
    assert counts == [(5, 5), (8, 3), (8, 0), (10, 2)]


def test_a_finished_run_measures_and_writes_nothing(database):
    simulate(FACTORS, database, trials=5)
    before, machine = database.entries(WORKLOAD, TARGET), Machine({})
    simulate(FACTORS, database, machine, trials=5)
    assert (machine.checked, machine.samples) == ([], [])
    assert database.entries(WORKLOAD, TARGET) == before


def test_the_default_budget_applies_only_without_a_time_limit(monkeypatch):
    monkeypatch.setattr("tunesmith.tuning.arguments.DEFAULT_TRIALS", 6)
    assert simulate(FACTORS, None).trials == 6
    assert simulate(FACTORS, None, time_limit=600).trials == len(FACTORS)


def test_a_time_limit_ends_the_run_with_a_verdict(database, monkeypatch):
    machine = Machine({})
    monkeypatch.setattr(time_log, "perf_counter", lambda: float(len(machine.checked)))
    result = simulate(FACTORS, database, machine, time_limit=10)
    assert (result.trials, result.reason) == (9, "time_limit")
    assert database.history(WORKLOAD, target=TARGET).settled


def test_slow_builds_do_not_pass_a_time_limit(monkeypatch):
    built = []

    class Slow(Labeller):
        def build(self, sources):
            built.extend(sources := list(sources))
            return super().build(sources)

    monkeypatch.setattr(time_log, "perf_counter", lambda: 5.0 * len(built))
    assert simulate(FACTORS, None, builder=Slow(), time_limit=11).reason == "time_limit"
    assert len(built) == 2


def test_the_shortest_time_limit_still_gives_a_kernel():
    assert simulate(FACTORS, None, time_limit=1e-9).trials == 1


def test_latencies_are_free_of_drift_across_runs(database):
    truth = {factor: 1e-3 * (1 + (factor * 7 % 10 - 5) / 10) for factor in FACTORS}
    simulate(FACTORS, database, Machine(truth, drift=0.3), trials=10)
    slower = {factor: 2 * seconds for factor, seconds in truth.items()}
    result = simulate(FACTORS, database, Machine(slower, drift=0.3), trials=20)
    found = np.array([record.latency for record in records(database)])
    np.testing.assert_allclose(found / found[0] * truth[2], list(truth.values()), rtol=0.02)
    assert result.record.program in (program(10), program(20))


def test_the_yardstick_moves_only_to_a_clearly_faster_kernel(database):
    simulate([2, 3, 4, 5], database, Machine({3: 0.99e-3, 4: 0.5e-3}))
    first, _, third, _ = found = records(database)
    assert [record.yardstick for record in found] == [None, first.id, first.id, third.id]


@pytest.mark.parametrize("trials_a_run", [20, 3])
def test_kernels_that_lead_by_turns_do_not_lower_latencies_without_end(database, trials_a_run):
    states = [{program(f): 0.8e-3 for f in FACTORS[parity::2]} for parity in (0, 1)]

    class Fickle(Machine):
        def time(self, binaries, *rest):
            self.seconds = states[len(records(database)) % 2]
            return super().time(binaries, *rest)

    for trials in range(trials_a_run, len(FACTORS) + 1, trials_a_run):
        simulate(FACTORS, database, Fickle({}), trials=trials)
    latencies = [record.latency for record in records(database)]
    assert min(latencies) > 0.5 * latencies[0]


@pytest.mark.parametrize("trials_a_run", [20, 2])
def test_the_yardstick_follows_real_gains_past_its_anchor(database, trials_a_run):
    truth = {factor: 1e-2 * 0.8**factor for factor in FACTORS}
    for trials in range(trials_a_run, len(FACTORS) + 1, trials_a_run):
        simulate(FACTORS, database, Machine(truth), trials=trials)
    found = records(database)
    assert [record.yardstick for record in found[1:]] == [record.id for record in found[:-1]]
    assert [record.latency for record in found] == pytest.approx(list(truth.values()))


def test_a_lucky_timing_loses_the_play_off(database):
    machine = Machine({3: 0.8e-3, 4: 0.9e-3})

    def luck_ends(status):
        if status.trials == 3:
            machine.seconds[program(3)] = 1.1e-3

    machine.seconds[program(2)] = 0.82e-3
    result = simulate([2, 3, 4], database, machine, callbacks=[luck_ends])
    assert min(records(database), key=lambda r: r.latency).program == program(3)
    assert result.record.program == program(2)


def test_lucky_timings_of_slow_kernels_do_not_crowd_out_the_first(database):
    lucky = range(3, 9)
    machine = Machine({2: 0.065} | dict.fromkeys(lucky, 0.04))

    def luck_ends(status):
        if status.trials == 7:
            machine.seconds |= dict.fromkeys(map(program, lucky), 0.07)

    result = simulate([2, *lucky], database, machine, callbacks=[luck_ends])
    assert result.record.program == program(2)


def test_the_next_best_beats_the_anchor_when_the_only_finalist_fails(database):
    simulate([2, 3, 4], earlier := MemoryDatabase(), Machine({3: 0.6e-3, 4: 0.3e-3}))
    for record in records(earlier):  # as a run leaves them if it is killed before its play-off
        database.append(WORKLOAD, TARGET, record)
    machine = Machine({3: 0.6e-3, 4: Failure("wrong", "no longer right")})
    assert simulate([2, 3, 4, 5], database, machine).record.program == program(3)


def test_a_hopeless_candidate_runs_once_under_a_limit_set_by_the_best(database):
    machine = Machine({3: 0.4})
    simulate([2, 3], database, machine)
    assert program(3) not in machine.samples
    assert machine.limits[1] == pytest.approx(0.51)
    assert records(database)[1].latency == pytest.approx(0.4)


def test_a_space_of_three_programs_ends_after_three_and_says_so(capsys):
    items = [2, alias(2, 1), 3, 4, alias(3, 1), alias(4, 2)]
    result = simulate(items, None, trials=100, progress=True)
    assert (result.trials, result.reason) == (3, "exhausted")
    printed = capsys.readouterr()
    assert "exhausted after 3 trials: the list has ended" in printed.err
    assert "3/100" in printed.err
    assert "best 1 ms, 0.0 GFLOP/s, 0 failed" in printed.err
    assert not printed.out


def test_endless_duplicates_count_as_exhaustion(monkeypatch):
    monkeypatch.setattr(loop, "MAX_DUPLICATES", 8)
    result = simulate([*(alias(2, n) for n in range(20)), 3], None)
    assert (result.trials, result.reason) == (1, "exhausted")
    assert "8 traces in a row" in result.message


def test_failures_are_typed_trials_and_the_run_goes_on(database):
    foreign = Schedule(ops.matmul(4, 4, 4), target=TARGET)
    foreign.reorder(*foreign.get_loops("C")[::-1])
    machine = Machine({2: Failure("crash", "boom"), 3: 0.0, 4: math.nan, 6: 5e-4})
    strategy = Listed([2, 3, 4, foreign.trace, 5, 6])
    result = simulate([], database, machine, strategy=strategy)
    kinds = [record.error and record.error.kind for record in records(database)]
    assert kinds == ["crash", "timing", "timing", "lower", None, None]
    assert (result.trials, result.failures, result.record.program) == (6, 4, program(6))
    assert strategy.told == records(database)


@pytest.mark.parametrize("report", [0.0, math.nan, Failure("wrong", "no")], ids=str)
def test_a_runner_that_fails_every_trial_leaves_no_best(database, report):
    with pytest.raises(NoRecordError, match=r"every trial failed \(3 "):
        simulate([2, 3, 4], database, Machine(dict.fromkeys([2, 3, 4], report)))
    assert len(records(database)) == 3
    assert database.best(WORKLOAD, target=TARGET) is None


def test_a_holder_that_no_longer_passes_its_check_is_thrown_out(database):
    simulate([2, 3], database, Machine({2: 1e-4}))
    result = simulate([2, 3, 4], database, Machine({2: Failure("wrong", "a race"), 4: 9e-4}))
    assert result.record.program == program(4)
    assert program(2) not in [r.program for r in database.top_k(WORKLOAD, 9, target=TARGET)]
    result = simulate([2, 3, 4, 5], database, Machine({2: 1e-4, 4: 9e-4}))  # The race hides.
    assert result.record.program == program(4)
    assert program(2) not in [r.program for r in database.top_k(WORKLOAD, 9, target=TARGET)]


def test_each_record_is_on_disk_before_the_next_is_measured(tmp_path):
    stored = []

    class Watcher(Machine):
        def check(self, *arguments):
            stored.append(len(records(JSONDatabase(tmp_path))))
            return super().check(*arguments)

    simulate(FACTORS, tmp_path, Watcher({}), trials=6)
    assert stored == [0, 1, 2, 3, 4, 5]


def test_a_callback_sees_each_trial_and_may_stop_the_search():
    seen = []
    callbacks = [lambda status: status.trials == 3, seen.append]
    result = simulate(FACTORS, None, Machine({3: 5e-4}), trials=9, callbacks=callbacks)
    assert (result.trials, result.reason) == (3, "callback")
    assert [(s.trials, s.budget) for s in seen] == [(1, 9), (2, 9), (3, 9)]
    assert [s.latency for s in seen] == pytest.approx([1e-3, 5e-4, 5e-4])


def raising(error, at):
    def callback(status):
        if status.trials == at:
            raise error

    return [callback]


def test_ctrl_c_returns_the_best_so_far_and_the_same_call_continues(database):
    machine = Machine({3: 5e-4})
    result = simulate(FACTORS, database, machine, trials=9, callbacks=raising(KeyboardInterrupt, 3))
    assert (result.trials, result.reason, result.record.program) == (3, "interrupted", program(3))
    assert simulate(FACTORS, database, machine, trials=9).new_trials == 6


def test_a_run_that_died_before_its_verdict_only_plays_off(database):
    with pytest.raises(SystemExit):
        simulate(FACTORS, database, trials=4, callbacks=raising(SystemExit, 4))
    assert not database.history(WORKLOAD, target=TARGET).settled
    assert simulate(FACTORS, database, trials=4).new_trials == 0
    assert database.history(WORKLOAD, target=TARGET).settled


def test_a_new_code_generator_re_times_the_finalists_once(database, monkeypatch):
    simulate([2, 3], database, Machine({2: 9e-4}), trials=2)
    for module in (measurer, tuner):
        monkeypatch.setattr(module, "versions", lambda: {"generator": -1})
    with pytest.warns(UserWarning, match="more_trials"):
        result = simulate([2, 3], database, Machine({3: 9e-4}), trials=2)
    assert (result.new_trials, result.record.program) == (0, program(3))
    simulate([2, 3], database, machine := Machine({}), trials=2)
    assert not machine.samples


def test_pruned_programs_count_and_are_not_tried_again(database):
    database.append(WORKLOAD, TARGET, Pruned(programs=(program(2), program(3))))
    assert simulate(FACTORS, database, trials=3).new_trials == 1
    assert [record.program for record in records(database)] == [program(4)]


def test_writers_share_the_total_and_learn_from_each_other(tmp_path):
    def rival(status):
        if status.trials == 1:
            for factor in (3, 20):
                measure(split_by(factor), database=tmp_path, builder=Labeller(), runner=Machine({}))

    strategy = Listed(FACTORS)
    result = simulate([], tmp_path, strategy=strategy, trials=7, callbacks=[rival])
    assert (result.trials, result.new_trials, len(records(JSONDatabase(tmp_path)))) == (7, 5, 7)
    assert program(20) in [record.program for record in strategy.told]


def test_random_numbers_follow_the_seed_and_the_count(database):
    def draw(database, **options):
        simulate([], database, strategy=(strategy := Listed(FACTORS)), more_trials=1, **options)
        return strategy.rng.random()

    assert draw(database) == draw(None)
    assert len({draw(None), draw(None, seed=1), draw(database)}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 4, "more_trials": 4}, "not both"),
        ({"trials": -1}, "trials must be an integer"),
        ({"more_trials": 2.5}, "more_trials must be an integer"),
        ({"time_limit": 0}, "time_limit must be a positive"),
        ({"time_limit": math.nan}, "time_limit must be a positive"),
        ({"seed": "x"}, "seed must be an integer"),
        ({"target": "llvm"}, "target must be a Target"),
        ({"database": 3}, "database must be a path"),
        ({"runner": Machine}, r"runner must be an object with check\(\) and time\(\)"),
        ({"strategy": "evolutionary"}, "strategy must be an object"),
        ({"callbacks": print}, "callbacks must be a list"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        tune(WORKLOAD, **({"database": None} | options))


def test_what_is_shown_does_not_rest_on_a_first_trial_that_was_slowed(database, capsys):
    class BusyAtFirst(Machine):
        def sample(self, name):
            return super().sample(name) * (2 if len(self.checked) == 1 else 1)

    seen, machine = [], BusyAtFirst({1: 4e-3, 2: 5e-3, 3: 3e-3, 4: 6e-3, 5: 7e-3})
    result = simulate([1, 2, 3, 4, 5], database, machine, callbacks=[seen.append], progress=True)
    assert seen[-1].latency == pytest.approx(3e-3) == result.latency
    assert "best 3 ms" in capsys.readouterr().err.split("\r")[-1]
    history = database.history(WORKLOAD, target=TARGET)
    times = [history.seconds(record) for record in history.ranking()]
    assert times == pytest.approx([3e-3, 4e-3, 5e-3, 6e-3, 7e-3])


def test_a_program_that_was_found_wrong_stays_out_under_another_record():
    one, twin, other = (
        ts.Record(trace=ts.Trace(), program=name, latency=latency)
        for name, latency in [("a", 1.0), ("a", 1.1), ("b", 2.0)]
    )
    placings = Placing(other.id, 2.0), Placing(one.id, error=Failure("wrong", "a race"))
    assert History([one, twin, other, Verdict(placings=placings, trials=2)]).ranking() == [other]
