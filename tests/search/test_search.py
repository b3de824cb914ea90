"""The strategies, models and mutators, on a machine that the formula describes badly."""

import math
import random
import statistics
from statistics import median

import pytest

import tunesmith as ts
from tunesmith import ops
from tunesmith.dlight import default_schedule
from tunesmith.measure import LocalBuilder
from tunesmith.search import (
    EvolutionarySearch,
    MutateComputeLocation,
    MutateParallel,
    MutateTileSize,
    MutateUnroll,
    RandomModel,
    RandomReplay,
    XGBModel,
    breeding,
    evolution,
    make_task,
)
from tunesmith.search.evolution import _related_samples
from tunesmith.search.features import Program, featurize
from tunesmith.search.mutators import MutateSpace
from tunesmith.search.picking import pick, unexplored
from tunesmith.search.scoring import finished, score
from tunesmith.search.transfer import carried_over
from tunesmith.targets.cpu.formula.estimate import estimate

TARGET = ts.Target(cpu="skylake-avx512", threads=2)
MATMUL = ops.matmul(96, 128, 80)


def seconds(schedule):
    """This machine is at its best with six accumulators, which the formula cannot know."""
    guess = estimate(schedule)
    return guess.cycles * 1e-9 * (1 + 0.2 * abs(guess.blocks[0].accumulators - 6))


def measured(trace, workload=MATMUL):
    schedule = ts.Schedule(workload, target=TARGET)
    trace.apply_to_schedule(schedule)
    return ts.Record(trace=trace, program=str(trace), latency=seconds(schedule))


def run(strategy, trials, seed=0, earlier=(), **parts):
    task = make_task(MATMUL, TARGET, **parts)
    search, records = strategy.start(task, earlier, random.Random(seed)), []
    while len(records) < trials:
        new = [measured(candidate.trace) for candidate in search.propose(trials - len(records))]
        search.update(new)
        records += new
    return records


def best(records):
    return min(record.latency for record in records)


@pytest.fixture(scope="module")
def evolved():
    return [run(EvolutionarySearch(candidates_per_trial=8), 48, seed) for seed in range(8)]


def test_evolution_starts_at_the_default_and_gets_far_from_it_where_the_formula_is_wrong(evolved):
    default = ts.dlight.default_schedule(MATMUL, TARGET).trace
    assert all(records[0].trace == default for records in evolved)
    shares = [best(records) / records[0].latency for records in evolved]
    assert median(shares) < 0.45
    assert max(shares) < 0.5


def test_evolution_beats_three_times_as_many_random_draws(evolved):
    """Not on every seed: in a space this small, 144 draws now and then hit the best tile.

    At 32 trials, of which the model needs 12 to start, it wins on only two seeds in three.
    """
    drawn = [run(RandomReplay(), 3 * 48, seed) for seed in range(len(evolved))]
    ratios = [best(ours) / best(theirs) for ours, theirs in zip(evolved, drawn)]
    assert median(ratios) < 0.95
    assert statistics.geometric_mean(ratios) < 0.95


def test_exploring_takes_new_values_of_the_decision_that_has_the_most_left():
    def program(*values):
        return Program(ts.Trace((), dict(enumerate(values))), 1, 1, ())

    unrolled, tiled, retiled = program([4, 16], 1), program([2, 32], 0), program([1, 64], 0)
    pool, measured = [(1.0, unrolled), (2.0, tiled), (3.0, retiled)], [program([4, 16], 0)]
    assert unexplored(pool, measured) == pool[1:]
    assert unexplored(pool, [*measured, tiled]) == pool[:1]
    assert unexplored(pool, [*measured, unrolled, tiled, retiled]) == pool


def test_only_possible_parents_keep_a_trace_of_their_own():
    records = sorted(run(RandomReplay(), 20), key=lambda record: record.latency)
    search = EvolutionarySearch().start(make_task(MATMUL, TARGET), records, random.Random(0))
    own = [kept.trace is not record.trace for kept, record in zip(search._fastest(20), records)]
    assert own == [True] * evolution.PARENTS + [False] * (20 - evolution.PARENTS)


def test_the_descent_takes_the_least_tried_decisions_first():
    def counts(seed):
        records = run(EvolutionarySearch(descent=False), 32, seed)
        search = EvolutionarySearch().start(make_task(MATMUL, TARGET), records, random.Random(0))
        tried = [step for record in records for step in record.trace.decisions.items()]
        return [min(map(tried.count, p.trace.decisions.items())) for p in search._neighbours(99)]

    orders = [counts(seed) for seed in range(6)]
    assert all(order == sorted(order) for order in orders)
    assert sum(len(set(order)) > 1 for order in orders) >= 3  # The others are sorted in any order.


def test_optimism_passes_over_twins_for_unknown_programs_but_not_for_hopeless_ones():
    a, twin, far, hopeless = (Program(None, 0, 0, (x,) * 60) for x in (0, 0.01, 3, 50))
    pool = [(1.0, a), (1.05, twin), (1.2, far), (9.0, hopeless)]
    assert pick(pool, [], [0, 0]) == [a, twin]
    assert pick(pool, [], [1, 1]) == [a, far]
    assert pick(pool, [a], [3] * 5) == [far, twin, hopeless]


def test_breeding_slows_once_a_small_space_is_known(monkeypatch):
    def space(sch):
        (loop,) = sch.get_loops(sch.get_output_blocks()[0])
        sch.split(loop, sch.sample_perfect_tile(loop, 2))

    x = ts.te.placeholder((16,))
    task = make_task(
        ts.Workload([x, ts.te.compute((16,), lambda i: x[i] + 1)]), TARGET, space=space
    )
    replays = []
    monkeypatch.setattr(breeding, "score", lambda *args: replays.extend(args[1]) or score(*args))
    breeder = breeding.Breeder(task, random.Random(0))
    assert breeder.children({(): 1}, 200)
    for _ in range(3):
        breeder.children({(): 1}, 200)
    replays.clear()
    assert breeder.children({(): 1}, 200) == []
    assert 0 < len(replays) < 20


@pytest.mark.parametrize("strategy", [EvolutionarySearch(candidates_per_trial=2), RandomReplay()])
def test_a_search_repeats_with_its_seed_and_proposes_nothing_twice(strategy):
    first, again = (run(strategy, 16, cost_model=RandomModel()) for _ in range(2))
    assert [record.trace for record in first] == [record.trace for record in again]
    resumed = run(strategy, 16, earlier=first, cost_model=RandomModel())
    assert len({record.trace for record in first + resumed}) == 32


@pytest.mark.parametrize("formula", [True, False])
def test_the_model_ranks_programs_that_it_has_not_seen(formula):
    task, rng = make_task(MATMUL, TARGET), random.Random(0)
    schedules = list(filter(None, (task.sample(rng) for _ in range(160))))
    programs, times = list(map(featurize, schedules)), list(map(seconds, schedules))
    model = XGBModel(formula=formula)
    model.fit(programs[:100], [None, *times[1:100]])
    guesses, times = model.predict(programs[100:]), times[100:]
    ranks = ([sorted(values).index(value) for value in values] for values in (guesses, times))
    assert statistics.correlation(*ranks) > 0.8


@pytest.mark.parametrize(("truth", "expected"), [(1, 1), (0.5, 0.5), (-1, 0.3)])
def test_the_model_believes_as_much_of_the_formulas_gaps_as_it_has_seen(truth, expected):
    seen = [Program(None, 1.2**n, 1, (0,)) for n in range(40)]
    model = XGBModel()
    model.fit(seen, [program.cycles**truth for program in seen])
    near, far = model.predict([Program(None, cycles, 1, (0,)) for cycles in (1, 100)])
    assert far / near == pytest.approx(100**expected, rel=0.05)


def test_the_best_record_of_another_shape_starts_the_search():
    other = ops.matmul(120, 192, 64)
    source = make_task(other, TARGET).sample(random.Random(3))
    related = [(other, TARGET, [measured(source.trace, other)])]
    first, *_ = run(EvolutionarySearch(seeding=False), 4, related=related)
    tile = min(source.trace.decisions)
    assert first.trace.decisions[tile] == source.trace.decisions[tile]


@pytest.mark.parametrize(
    ("mutator", "kind"),
    [
        (MutateTileSize(), "sample_tile"),
        (MutateComputeLocation(), "sample_compute_location"),
        (MutateParallel(), "sample_categorical"),
        (MutateUnroll(), "sample_categorical"),
    ],
)
def test_a_mutator_changes_one_decision_of_its_kind(mutator, kind):
    trace = ts.space.generate(ops.conv2d(1, 16, 16, 8, 32, 3, padding=1), TARGET)[0].trace
    for seed in range(5):
        changed = mutator.apply(trace, random.Random(seed))
        (position,) = (n for n, old in trace.decisions.items() if changed.decisions[n] != old)
        assert trace.instructions[position].kind == kind
    assert mutator.apply(ts.Trace(), random.Random(0)) is None


def test_decisions_move_only_to_a_space_whose_tiles_have_as_many_sides():
    def space(sides, extra):
        schedule = ts.Schedule(MATMUL, target=TARGET)
        loops = schedule.get_loops(schedule.get_output_blocks()[0])
        schedule.sample_tile(loops[:sides], [1] * sides, None)
        if extra:
            schedule.parallel(loops[0])
        return schedule.trace

    trace, rng = space(2, False), random.Random(0)
    assert MutateSpace([space(1, True)]).apply(trace, rng) is None
    assert MutateSpace([space(2, True)]).apply(trace, rng).decisions == trace.decisions


class Counting(RandomModel):
    """Notes the programs that it scores, and how many it was last trained on."""

    def __init__(self):
        super().__init__()
        self.scored, self.trained_on = set(), []

    def fit(self, programs, latencies):
        self.trained_on = latencies

    def predict(self, programs):
        self.scored.update(program.features for program in programs)
        return super().predict(programs)


def test_each_trial_is_chosen_among_as_many_new_programs_as_were_asked_for():
    run(EvolutionarySearch(candidates_per_trial=6), 40, cost_model=(model := Counting()))
    assert len(model.scored) >= 6 * 40


def test_a_long_run_keeps_only_its_fastest_and_its_latest_programs(monkeypatch):
    monkeypatch.setattr(evolution, "MAX_MEASURED", 5)
    records = run(EvolutionarySearch(candidates_per_trial=2), 32, cost_model=(model := Counting()))
    latencies = [record.latency for record in records]
    assert len(model.trained_on) <= 10
    assert set(model.trained_on) == {*sorted(latencies)[:5], *latencies[-5:]}


@pytest.mark.parametrize("workload", [MATMUL, ops.softmax(32, 200)], ids=str)
def test_workers_score_as_the_tuner_does(workload):
    task, rng = make_task(workload, TARGET), random.Random(0)
    jobs = [(ts.Trace(rng.choice(task.traces).instructions), seed) for seed in range(15)]

    def outcome():
        programs = [program and finished(task, program) for program in score(task, jobs)]
        return [program and (program.trace, program.features) for program in programs]

    here = outcome()
    with LocalBuilder(workers=2) as task.helpers:
        assert all("enter_postproc" not in str(p.trace) for p in score(task, jobs) if p)
        assert outcome() == here


def test_the_records_of_other_computations_rank_a_new_ones_first_round():
    def drawn(workload, count):
        task, rng = make_task(workload, TARGET), random.Random(0)
        return list(filter(None, (task.sample(rng) for _ in range(count))))

    def error(others):
        task = make_task(MATMUL, TARGET)
        task.neighbours = [
            (w, TARGET, [measured(s.trace, w) for s in drawn(w, 40)]) for w in others
        ]
        EvolutionarySearch().start(task, [], random.Random(0))
        guesses = task.cost_model.predict(list(map(featurize, unseen)))
        return statistics.stdev(math.log(a / seconds(b)) for a, b in zip(guesses, unseen))

    unseen = drawn(MATMUL, 60)
    assert error([ops.dense(70, 160, 64), ops.conv1d(1, 90, 32, 96, 3)]) < 0.75 * error([])


def test_the_model_can_leave_out_the_trained_correction():
    programs = [Program(None, 6, 1, (0,), correction=3), Program(None, 4, 1, (0,))]
    (a, b), (c, d) = (XGBModel(trained=trained).predict(programs) for trained in (True, False))
    assert (a / b, c / d) == pytest.approx((1.5, 0.5))


def test_transfer_takes_records_in_their_order_whatever_their_latencies():
    task, rng = make_task(MATMUL, TARGET), random.Random(0)
    traces = [each.trace for each in filter(None, (task.sample(rng) for _ in range(8)))]
    records = [ts.Record(trace=t, program=str(n), latency=9.0 - n) for n, t in enumerate(traces)]
    (first, _), _ = carried_over(task, [(MATMUL, TARGET, records)])
    assert first.trace == traces[0]


def test_a_neighbour_teaches_beside_a_related_workload():
    def source(workload):
        return workload, TARGET, [measured(default_schedule(workload, TARGET).trace, workload)]

    task = make_task(MATMUL, TARGET, related=[source(ops.matmul(70, 160, 64))])
    task.neighbours = [source(ops.conv1d(1, 90, 32, 96, 3))]
    assert [program.source for program, _ in _related_samples(task)] == [1, 2]
