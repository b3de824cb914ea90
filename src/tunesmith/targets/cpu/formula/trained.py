"""The model that ships: the formula's fitted prices, and trees that correct each block's cycles.

`python -m tunesmith.training` writes its file. The trees run in NumPy, since XGBoost takes longer
to import than a kernel does to compile.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunesmith.targets.cpu.formula.pricing import Prices
from tunesmith.targets.cpu.formula.tally import Bill, Tally
from tunesmith.targets.cpu.formula.traits import traits

PATH = Path(__file__).with_name("trained.json")


class Trained:
    """Its trees are complete, and list their nodes level by level.

    A node has the position of a trait and a threshold, under which the way is left. The leaves that
    a block reaches add up to the logarithm of its factor.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.prices = Prices(**data["prices"])
        self._asked = np.array(data["asked"], np.intp)
        self._thresholds = np.array(data["thresholds"], np.float32)
        self._leaves = np.array(data["leaves"])

    def cycles(self, counted: Tally, billed: Bill) -> float:
        """A call's, from its bill at this model's prices."""
        factors = self.factors([list(each.values()) for each in traits(counted, billed)])
        return float(factors @ billed.cycles) + billed.overhead

    def factors(self, rows: Sequence[Sequence[float]]) -> NDArray[np.float64]:
        """The one for each block's traits."""
        values = np.minimum(np.array(rows, float), np.finfo(np.float32).max).astype(np.float32)
        trees, nodes = self._asked.shape
        starts = np.arange(trees) * nodes
        own, node = np.arange(len(values))[:, None], np.zeros((len(values), trees), np.intp)
        for _ in range(nodes.bit_length()):
            at = starts + node
            node = 2 * node + 1 + (values[own, self._asked.take(at)] >= self._thresholds.take(at))
        reached = self._leaves[np.arange(trees), node - nodes]
        factors: NDArray[np.float64] = np.exp(reached.sum(axis=1))
        return factors


@functools.cache
def trained() -> Trained:
    return Trained(json.loads(PATH.read_text()))
