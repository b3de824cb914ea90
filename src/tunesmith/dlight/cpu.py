"""The built-in default schedules: the points of design spaces that the formula likes best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tunesmith.dlight.base import ApplyDefaultSchedule, ScheduleRule
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.space import (
    AddRFactor,
    MultiLevelTiling,
    RandomComputeLocation,
    VectorizeReduction,
    default_postprocs,
    default_rules,
    generate,
)
from tunesmith.space.estimate import estimate
from tunesmith.space.generation import DesignSpace
from tunesmith.space.moves import changes
from tunesmith.space.patterns import Nest, handle_of, has_reuse, nest_of, work
from tunesmith.space.reductions import contiguous_reduce_axis
from tunesmith.target import Target

# The descent may replay this many instructions in all, which takes about a third of a second.
DESCENT_BUDGET = 6000
# The formula is rough, so it must promise this much before a rule's suggestion is given up.
MIN_GAIN = 0.985
# A pipeline can be at its best with many stages inlined, which no single step leads to.
EAGER = RandomComputeLocation(inline_cost=32)


class _FromSpace(ScheduleRule):
    """Takes its schedules from the built-in design space, less the rules in `without`."""

    without: tuple[type, ...] = ()

    def matches(self, nest: Nest, reuse: bool) -> bool:
        """Whether this rule suits a workload whose costliest stage has these loops."""
        return True

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Sequence[Schedule] | None:
        stages, plain = workload.indexed, Schedule(workload, target=target)
        number = max(range(len(stages)), key=lambda n: (bool(stages[n].reducer), work(stages[n])))
        block = handle_of(plain, number)
        if not self.matches(
            nest_of(plain, block, plain.get_loops(block)), has_reuse(stages[number])
        ):
            return None
        rules = [rule for rule in default_rules(target) if not isinstance(rule, self.without)]
        space = DesignSpace(workload, target, [], default_postprocs(target))
        starts = generate(workload, target, rules)
        if len(stages) > 2 and not stages[number].reducer:
            eager = [EAGER if type(rule) is RandomComputeLocation else rule for rule in rules]
            starts += generate(workload, target, eager)
        finished = filter(None, map(space.finish, starts))
        ranked = sorted(finished, key=lambda schedule: estimate(schedule).cycles)
        return [_descend(space, ranked[0]), *ranked] if ranked else None


def _descend(space: DesignSpace, best: Schedule) -> Schedule:
    """Change one decision at a time while the formula improves, within a fixed amount of work.

    A change that failed may pay once another is made, so it comes again, after the less tried ones.
    """
    cycles, budget = estimate(best).cycles, DESCENT_BUDGET // len(best.trace)
    tries: Counter[str] = Counter()
    while budget > 0:
        trace = best.trace.without_postproc()
        tries |= Counter(map(str, trace.decisions.items()))
        near = changes(trace)
        options = sorted(changes(trace, reach=2), key=lambda c: (tries[str(c)], c not in near))
        for change in options[:budget]:
            tries[str(change)] += 1
            budget -= 1
            other = space.realize(trace.with_decision(*change))
            if other and (guess := estimate(other).cycles) < MIN_GAIN * cycles:
                best, cycles = other, guess
                break
        else:
            break
    return best


def _is_gemv(nest: Nest) -> bool:
    """Whether a contiguous reduction has an operand that no two outputs share."""
    wide = [axis for axis in nest.spatial if axis.extent > 1]
    unshared = any(all(read) for read in zip(*(axis.reads for axis in wide)))
    return unshared and contiguous_reduce_axis(nest) is not None


class Contraction(_FromSpace):
    """Matmuls, convolutions and the like: register tiles, packed panels and fused epilogues."""

    def matches(self, nest: Nest, reuse: bool) -> bool:
        return reuse and not _is_gemv(nest)


class GEMV(_FromSpace):
    """A matrix that is read once, along its rows: several rows at a time, in vector lanes."""

    def matches(self, nest: Nest, reuse: bool) -> bool:
        return reuse and _is_gemv(nest)


class Reduction(_FromSpace):
    """Sums, norms, softmax and the like: fused a few rows at a time, with vector accumulators."""

    def matches(self, nest: Nest, reuse: bool) -> bool:
        return bool(nest.reducing) and not reuse


class Transpose(_FromSpace):
    """Elementwise stages that read across the rows that they write: squares turned in registers."""

    without = (AddRFactor, MultiLevelTiling, VectorizeReduction)

    def matches(self, nest: Nest, reuse: bool) -> bool:
        wide = [axis for axis in nest.axes if axis.extent > 1]
        return not nest.reducing and bool(wide) and any(abs(n) > nest.lanes for n in wide[-1].reads)


class Fallback(_FromSpace):
    """Any workload: inlined or fused by tiles, vectorised and threaded."""


def default_pass() -> ApplyDefaultSchedule:
    """The built-in rules, in their order."""
    return ApplyDefaultSchedule(Contraction(), GEMV(), Reduction(), Transpose(), Fallback())


def default_schedule(workload: Workload, target: Target | None = None) -> Schedule:
    """The schedule that `compile` serves when there is no record."""
    return default_pass()(workload, target)
