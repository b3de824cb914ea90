"""Improves a schedule by the formula alone."""

from __future__ import annotations

from collections import Counter

from tunesmith.backend import backend_of
from tunesmith.schedule import Schedule
from tunesmith.space.generation import DesignSpace
from tunesmith.space.neighbours import changes
from tunesmith.space.steps import has_favourite

# The descent may replay this many instructions in all, which takes about a third of a second.
DESCENT_BUDGET = 6000
# The formula is rough, so it must promise this much before a rule's suggestion is given up.
MIN_GAIN = 0.985


def descend(space: DesignSpace, best: Schedule) -> Schedule:
    """Change one decision at a time while the formula improves, within a fixed amount of work.

    A change that failed may pay once another is made, so it comes again, after the less tried ones.
    A reach of more than two sizes finds the formula's errors about as often as faster kernels.
    """
    cycles_of = backend_of(space.target).cycles
    cycles, budget = cycles_of(best), DESCENT_BUDGET // len(best.trace)
    tries: Counter[str] = Counter()
    while budget > 0:
        trace = best.trace.without_postproc()
        tries |= Counter(map(str, trace.decisions.items()))
        near = changes(trace)
        options = [c for c in changes(trace, reach=2) if not has_favourite(trace, c[0])]
        options.sort(key=lambda c: (tries[str(c)], c not in near))
        for change in options[:budget]:
            tries[str(change)] += 1
            budget -= 1
            other = space.realize(trace.with_decision(*change))
            if other and (guess := cycles_of(other)) < MIN_GAIN * cycles:
                best, cycles = other, guess
                break
        else:
            break
    return best
