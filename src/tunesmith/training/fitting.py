"""Fits the formula's prices, and then trees that correct each block's cycles."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tunesmith.search.models import Floats, group_means
from tunesmith.targets.cpu.formula.pricing import PRICES, Prices
from tunesmith.targets.cpu.formula.tally import Bill, bill
from tunesmith.targets.cpu.formula.traits import traits
from tunesmith.training.samples import Group

KEPT_PRICES = (
    *("ports", "latency"),  # facts of the hardware
    *("predicted_trips", "cached_statements"),  # thresholds, which have no gradient
    *("spill", "spilled_share"),  # A search measures only the spills that look harmless.
)
# Moving a price by a factor of e costs as much as this many samples that are off by one. That holds
# the prices which the records hardly touch.
PRICE_PRIOR = 2.0
PRICE_STEPS = 10
# An error past this, in the logarithm of the time, pulls no harder. It is often a timing's.
LARGE_ERROR = 0.25
# A search needs the order within a workload. An error that all its programs share counts for this.
SHARED_ERROR = 0.03
TREES, DEPTH = 300, 6
BOOSTING = {
    "max_depth": DEPTH,
    "eta": 0.06,
    "min_child_weight": 8,
    "colsample_bylevel": 0.25,
    "tree_method": "exact",  # Its thresholds lie between values, so they can be rounded.
    "base_score": 0.0,
}
DIGITS = 5


class _Errors:
    """Says how far guesses are off, for all samples in a row. Fast programs count the most."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._group = np.repeat(np.arange(len(groups)), [len(each.samples) for each in groups])
        self._target = np.unique([each.target.key for each in groups], return_inverse=True)[1]
        seconds = [np.array([sample.seconds for sample in each.samples]) for each in groups]
        self._logs = np.log(np.concatenate(seconds))
        self.weights: Floats = np.concatenate([each.min() / each for each in seconds])

    def __call__(self, cycles: Floats) -> Floats:
        errors: Floats = np.log(cycles) - self._logs
        # Each target has its own clock.
        errors -= group_means(errors, self._target[self._group], self.weights)
        return errors - (1 - SHARED_ERROR) * group_means(errors, self._group, self.weights)


def fit(groups: Sequence[Group]) -> dict[str, Any]:
    """The data of a `Trained`."""
    prices = fit_prices(groups)
    return {"prices": asdict(prices), **fit_trees(groups, prices)}


def fit_prices(groups: Sequence[Group]) -> Prices:
    errors = _Errors(groups)
    start = {name: value for name, value in asdict(PRICES).items() if name not in KEPT_PRICES}

    def prices_at(logs: Floats) -> Prices:
        values = np.exp(logs) * list(start.values())
        return replace(PRICES, **dict(zip(start, values.tolist())))

    def residuals(logs: Floats) -> Floats:
        bills = _bills(groups, prices_at(logs))
        found = errors(np.array([each.total for each in bills]))
        softened = found / (1 + (found / LARGE_ERROR) ** 2) ** 0.25
        return np.concatenate([softened * errors.weights**0.5, logs * PRICE_PRIOR**0.5])

    best = prices_at(least_squares(residuals, np.zeros(len(start)), max_nfev=PRICE_STEPS).x)
    return Prices(**{name: _rounded(value, 3) for name, value in asdict(best).items()})


def fit_trees(groups: Sequence[Group], prices: Prices) -> dict[str, Any]:
    """Only a call's time is known, so each of its blocks takes the error by its share of that."""
    errors, bills = _Errors(groups), _bills(groups, prices)
    tallies = (sample.tally for group in groups for sample in group.samples)
    rows = [list(row.values()) for pair in zip(tallies, bills) for row in traits(*pair)]
    owner = np.repeat(np.arange(len(bills)), [len(each.cycles) for each in bills])
    plain = np.concatenate([each.cycles for each in bills])
    overheads = np.array([each.overhead for each in bills])

    def gradients(logs: NDArray[Any], _: object) -> tuple[Floats, Floats]:
        cycles = plain * np.exp(logs)
        totals = np.bincount(owner, cycles) + overheads
        shares = cycles * (errors.weights / totals)[owner]
        return shares * errors(totals).clip(-LARGE_ERROR, LARGE_ERROR)[owner], shares

    booster = xgboost.train(BOOSTING, xgboost.DMatrix(np.array(rows)), TREES, obj=gradients)
    trees = [_complete(json.loads(text)) for text in booster.get_dump(dump_format="json")]
    return dict(zip(("asked", "thresholds", "leaves"), map(list, zip(*trees))))


def _bills(groups: Sequence[Group], prices: Prices) -> list[Bill]:
    return [bill(sample.tally, prices) for group in groups for sample in group.samples]


def _complete(root: dict[str, Any]) -> tuple[list[int], list[float], list[float]]:
    """A tree of XGBoost's, level by level. An early leaf is both of its own children."""
    level, inner = [root], []
    for _ in range(DEPTH):
        inner += level
        level = [child for node in level for child in node.get("children", [node, node])]
    return (
        [int(node.get("split", "f0")[1:]) for node in inner],
        [_rounded(node.get("split_condition", 0), DIGITS) for node in inner],
        [round(node["leaf"], DIGITS) for node in level],
    )


def _rounded(number: float, digits: int) -> Any:
    return number if isinstance(number, int) else float(f"{number:.{digits}g}")
