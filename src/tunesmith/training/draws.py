"""The random choices that generated workloads share."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from tunesmith import te

FLOATS = {"float32": 14, "float64": 4, "float16": 1, "bfloat16": 1}
INTEGERS = {"int8": 2, "uint8": 1, "int16": 1, "int32": 1}

_FUNCTIONS: list[Callable[[Any], Any]] = [
    lambda x: x * 0.5 + 1,
    lambda x: te.max(x, 0),
    lambda x: te.clip(x * x, 0.1, 0.9),
    lambda x: te.if_then_else(x > 0.25, x, x * 0.1),
    lambda x: x / (te.abs(x) + 1),
    lambda x: te.sqrt(te.abs(x) + 1),
    lambda x: te.log(te.abs(x) + 2),
    te.tanh,
    te.sigmoid,
    te.erf,
    te.sin,
]


class Draws(random.Random):
    def extent(self, low: int, high: int) -> int:
        """As likely in each octave. About half are round, and the others seldom are."""
        n = round(math.exp(self.uniform(math.log(low), math.log(high))))
        step = 1 << max(n.bit_length() - self.choice((1, 2, 3)), 0)
        return max(n // step * step, low) if self.chance(0.45) else n

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def dtype(self, weights: dict[str, int] = FLOATS) -> str:
        return self.choices(list(weights), list(weights.values()))[0]

    def function(self) -> Callable[[Any], Any]:
        """Of one float. The cheap ones are the likelier."""
        return _FUNCTIONS[int(len(_FUNCTIONS) * self.random() ** 2)]

    def order(self, items: Sequence[Any]) -> list[Any]:
        return self.sample(list(items), len(items))

    def grid(self, rank: int) -> tuple[int, ...]:
        """The shape of a signal, an image or a volume."""
        low, high = {1: (4000, 4_000_000), 2: (40, 2400), 3: (8, 200)}[rank]
        return tuple(self.extent(low, high) for _ in range(rank))
