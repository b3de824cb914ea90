"""Improves a schedule with no measuring."""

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
# Among the steps that the formula cannot tell from none, the trained model must promise this much.
TRAINED_GAIN = 0.95


def descend(space: DesignSpace, start: Schedule) -> Schedule:
    """Follow the formula, and where it stops let the trained model break its ties once.

    The model ranks better, but a descent by it alone finds its errors as often as faster kernels.
    """
    best, ties = _by_formula(space, start)
    features = backend_of(space.target).features
    guesses = {best: TRAINED_GAIN * features(best).cycles} | {s: features(s).cycles for s in ties}
    favourite = min(guesses, key=guesses.__getitem__)
    return best if favourite is best else _by_formula(space, favourite)[0]


def _by_formula(space: DesignSpace, best: Schedule) -> tuple[Schedule, list[Schedule]]:
    """Change one decision at a time while the formula improves, within a fixed amount of work.

    Returns the best schedule, and its neighbours that are about as good.
    A change that failed may pay once another is made, so it comes again, after the less tried ones.
    A reach of more than two sizes finds the formula's errors about as often as faster kernels.
    """
    cycles_of = backend_of(space.target).cycles
    cycles, budget = cycles_of(best), DESCENT_BUDGET // len(best.trace)
    tries: Counter[str] = Counter()
    ties: list[Schedule] = []
    while budget > 0:
        trace = best.trace.without_postproc()
        tries |= Counter(map(str, trace.decisions.items()))
        near = changes(trace)
        options = [c for c in changes(trace, reach=2) if not has_favourite(trace, c[0])]
        options.sort(key=lambda c: (tries[str(c)], c not in near))
        for change in options[:budget]:
            tries[str(change)] += 1
            budget -= 1
            if not (other := space.realize(trace.with_decision(*change))):
                continue
            if (guess := cycles_of(other)) < MIN_GAIN * cycles:
                best, cycles, ties = other, guess, []
                break
            if MIN_GAIN * guess < cycles:
                ties.append(other)
        else:
            break
    return best, ties
