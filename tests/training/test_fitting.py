"""The trained model that ships, and its fit on a machine with known quirks."""

import json
import random
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import ops
from tunesmith.search import make_task
from tunesmith.targets.cpu.formula.pricing import PRICES
from tunesmith.targets.cpu.formula.tally import bill, tally
from tunesmith.targets.cpu.formula.trained import PATH, Trained
from tunesmith.training import fitting
from tunesmith.training.__main__ import main
from tunesmith.training.probes import TARGET, probes, traits_of
from tunesmith.training.samples import Group, Sample

SHIPPED = json.loads(PATH.read_text())


def test_the_model_is_small_and_has_every_price():
    assert PATH.stat().st_size < 10**6
    assert SHIPPED["prices"].keys() == asdict(PRICES).keys()
    assert len(SHIPPED["probes"]) >= 12


@pytest.mark.parametrize("probe", SHIPPED["probes"], ids=lambda probe: probe["workload"]["name"])
def test_the_traits_are_those_that_the_model_was_fitted_on(probe):
    """If this fails, fit the model again: benchmarks/README.md says how."""
    np.testing.assert_allclose(traits_of(probe, SHIPPED["prices"]), probe["traits"], rtol=2e-3)


def test_a_tree_is_walked_level_by_level():
    tree = {"asked": [[0, 1, 1]], "thresholds": [[5, 2, 7]], "leaves": [np.log([1, 2, 3, 4])]}
    rows = [[4, 1], [4, 2], [5, 6], [9, 7]]
    assert Trained({"prices": {}, **tree}).factors(rows) == pytest.approx([1, 2, 3, 4])


def plain(counted, prices):
    return bill(counted, prices).total


@pytest.fixture(scope="module")
def programs():
    def of(workload):
        task, rng = make_task(workload, TARGET), random.Random(0)
        return workload, [(s.trace, tally(s)) for s in filter(None, map(task.sample, [rng] * 40))]

    return [of(ops.matmul(30 + 17 * n, 200 - 23 * n, 40 + 9 * n)) for n in range(5)]


def timed(programs, seconds):
    """Each workload is timed at a pace of its own, as on a shared machine."""
    return [
        Group(workload, TARGET, [Sample(t, c, seconds(c) * 1e-9 * (1 + n / 20)) for t, c in own])
        for n, (workload, own) in enumerate(programs)
    ]


def test_the_prices_move_towards_the_machines(programs, monkeypatch):
    monkeypatch.setattr(fitting, "PRICE_PRIOR", 0.01)  # The usual one outweighs so few samples.
    truth = replace(PRICES, tile=10 * PRICES.tile, l2_rate=PRICES.l2_rate / 4)
    fitted = fitting.fit_prices(timed(programs[:4], lambda counted: plain(counted, truth)))

    def error(prices):
        return np.std([np.log(plain(c, prices) / plain(c, truth)) for _, c in programs[4][1]])

    assert error(fitted) < error(PRICES) / 2


def test_the_trees_learn_what_the_formula_cannot_know(programs, monkeypatch):
    def seconds(counted):
        return plain(counted, PRICES) * (2 if counted.blocks[0].vectors == 1 else 1)

    monkeypatch.setitem(fitting.BOOSTING, "min_child_weight", 1)
    model = Trained({"prices": {}, **fitting.fit_trees(timed(programs[:4], seconds), PRICES)})
    unseen = [counted for _, counted in programs[4][1]]
    before = np.std([np.log(plain(c, PRICES) / seconds(c)) for c in unseen])
    after = np.std([np.log(model.cycles(c, bill(c, PRICES)) / seconds(c)) for c in unseen])
    assert after < before / 2


def test_the_script_writes_a_model_from_a_database(programs, tmp_path, monkeypatch, capsys):
    output = tmp_path / "model.json"
    monkeypatch.setattr(sys, "argv", ["training", str(tmp_path / "db"), "-o", str(output)])
    with pytest.raises(SystemExit):
        main()
    assert "no workload with two timed programs" in capsys.readouterr().err

    workload, own = programs[0]
    for n, (trace, _) in enumerate(own[:6]):
        record = ts.Record(trace=trace, program=str(n), latency=1e-5 * (n + 1))
        ts.JSONDatabase(tmp_path / "db").append(workload, TARGET, record)
    main()
    data = json.loads(output.read_text())
    assert (data["targets"], data["workloads"], data["programs"]) == ([TARGET.key], 1, 6)
    model = Trained(data)
    assert model.cycles(own[0][1], bill(own[0][1], model.prices)) > 0


def test_a_winner_with_instructions_that_the_probes_cpu_lacks_is_passed_over():
    workload, target = ops.quantized_dense(32, 64, 64), ts.Target("cascadelake", threads=2)
    schedules = ts.dlight.default_schedule(workload, target), ts.Schedule(workload, target=target)
    assert "vnni" in str(schedules[0].trace)
    group = Group(workload, target, [Sample(s.trace, tally(s), 1e-5) for s in schedules])
    assert [probe["trace"] for probe in probes([group], {})] == [ts.Trace().as_json()]
