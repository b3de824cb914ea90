"""Short axes whose values are best taken case by case, and the work that is left when they are.

The three channels of a pixel, or the even and odd points of a row, often choose among expressions
or have much in common. Written out side by side, the choices vanish and the rest is done once.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from math import lcm, prod
from typing import NamedTuple

from tunesmith.ir.access import Operations, counted, divisors
from tunesmith.ir.expr import Buffer, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, combination, reads_memory, variables
from tunesmith.ir.simplify import substitution
from tunesmith.ir.stage import Stage

# The most cases of an axis that is tested or divided, of one that only shares work, and of all.
MAX_TESTED = 8
MAX_SHARING = 4
MAX_CASES = 64


class Digit(NamedTuple):
    """A loop that steps an axis."""

    step: int
    extent: int
    unrolled: bool


Spelling = tuple[tuple[Var, int, tuple[Digit, ...]], ...]  # axes, each a constant plus digits


class Body(NamedTuple):
    """All that some neighbouring points of a stage do."""

    points: int
    operations: Operations
    reads: Mapping[Buffer, int]


@functools.lru_cache(maxsize=1 << 10)
def periods(stage: Stage) -> dict[Var, int]:
    """The spatial axes that have cases, and how many."""
    nodes = list(walk(stage.values))
    tests = (n for n in nodes if type(n) is Op and n.name in ("eq", "ne", "le"))
    tested = {(n.name == "le", variables(n)) for n in tests if not reads_memory(n)}
    # Work in common counts only if the innermost loops change it.
    inner = stage.reduce_axes or [axis for axis in stage.axes if axis.extent > MAX_SHARING][-1:]
    data = {used for n in nodes if reads_memory(n) and not (used := variables(n)).isdisjoint(inner)}
    found: dict[Var, int] = {}
    most = MAX_SHARING if stage.reducer else MAX_CASES  # Each case needs its own accumulators.
    for axis in reversed(stage.axes):
        alone = frozenset([axis])
        shares = any(axis not in used for used in data) or (True, alone) in tested
        period = lcm(*(d for d in divisors(stage).get(axis, ()) if d <= MAX_TESTED))
        longest = MAX_TESTED if (False, alone) in tested else MAX_SHARING * shares
        if period == 1 and axis.extent <= longest:
            period = axis.extent
        if 1 < period <= min(MAX_TESTED, axis.extent, most // prod(found.values())):
            found[axis] = period
    return found


@functools.lru_cache(maxsize=1 << 10)
def by_cases(stage: Stage) -> Body:
    """One period of each axis."""
    return unrolled(
        stage,
        tuple(
            (axis, 0, (Digit(period, -(-axis.extent // period), False), Digit(1, period, True)))
            for axis, period in periods(stage).items()
        ),
    )


@functools.lru_cache(maxsize=1 << 10)
def unrolled(stage: Stage, spelling: Spelling) -> Body:
    """The points that the unrolled digits reach."""
    options = [[(axis, at) for at in _values(const, digits)] for axis, const, digits in spelling]
    copies = [substitution(dict(point)) for point in itertools.product(*options)] if options else []
    values = [bind(value) for bind in copies for value in stage.values] or stage.values
    nodes = [node for node in walk(values) if reads_memory(node)]
    operations = counted(node for node in nodes if type(node) is Op)
    for node in walk(stage.reducer.combine if stage.reducer else ()):
        if type(node) is Op:
            operations[node.name, node.dtype] += len(copies) or 1
    reads = Counter(node.buffer for node in nodes if type(node) is Load)
    return Body(len(copies) or 1, operations, reads)


def _values(const: int, digits: tuple[Digit, ...]) -> Iterator[Index]:
    running = ((as_index(Var("i", d.extent)), d.step) for d in digits if not d.unrolled)
    start = combination(running, const)
    steps = ([d.step * n for n in range(d.extent)] for d in digits if d.unrolled)
    return (start + sum(offsets) for offsets in itertools.product(*steps))
