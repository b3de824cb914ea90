"""The built-in default schedules: for each kind of workload, the spaces that are worth a look.

Each rule starts from its spaces' suggested points, and descends from the formula's favourite.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.dlight.base import ScheduleRule
from tunesmith.dlight.pipeline import Pipeline
from tunesmith.ir.workload import Workload
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.space.descent import descend
from tunesmith.space.generation import DesignSpace, Rule, apply_rules
from tunesmith.space.patterns import has_reuse
from tunesmith.space.restating import UnrollReductions
from tunesmith.space.rules import AddRFactor, CacheIndex
from tunesmith.target import Target
from tunesmith.targets.cpu.costs import work
from tunesmith.targets.cpu.formula.estimate import estimate
from tunesmith.targets.cpu.rules import order
from tunesmith.targets.cpu.rules.patterns import Nest, nest_of
from tunesmith.targets.cpu.rules.placement import RandomComputeLocation
from tunesmith.targets.cpu.rules.prefetching import PrefetchRows
from tunesmith.targets.cpu.rules.reductions import VectorizeReduction, contiguous_reduce_axis
from tunesmith.targets.cpu.rules.tiling import MultiLevelTiling

# A pipeline can be at its best with many stages inlined, which no single step leads to.
EAGER = RandomComputeLocation(inline_cost=32)


class _FromSpaces(ScheduleRule):
    def matches(self, main: BlockView, nest: Nest) -> bool:
        """Whether this rule suits a workload whose costliest stage is `main`."""
        raise NotImplementedError

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        """Each list makes some of the spaces to start from."""
        raise NotImplementedError

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Sequence[Schedule] | None:
        plain = Schedule(workload, target=target, seed=0)
        (scratch,) = apply_rules(plain.copy(), [UnrollReductions()])  # Those count as stencils.
        main = max(scratch.blocks, key=lambda block: (block.is_reduction, work(block)))
        block = scratch.get_block(main)
        if not self.matches(main, nest_of(scratch, block, scratch.get_loops(block))):
            return None
        space = DesignSpace(workload, target, [], order.postprocs())
        starts = (s for each in self.rule_lists(main) for s in apply_rules(plain.copy(), each))
        ranked = sorted(filter(None, map(space.finish, starts)), key=lambda s: estimate(s).cycles)
        return [descend(space, ranked[0]), *ranked] if ranked else None


def _without(*kinds: type) -> list[Rule]:
    return [rule for rule in order.rules() if not isinstance(rule, kinds)]


@dataclass(frozen=True, slots=True)
class _Sparing:
    """A rule, for all blocks but one."""

    rule: Rule
    spared: BlockView

    def apply(self, schedule: Schedule, block: Handle) -> Sequence[Schedule]:
        return (
            [schedule] if schedule.get(block) == self.spared else self.rule.apply(schedule, block)
        )


def _sparing(main: BlockView, kind: type, rules: list[Rule]) -> list[Rule]:
    return [_Sparing(rule, main) if isinstance(rule, kind) else rule for rule in rules]


def _is_gemv(nest: Nest) -> bool:
    """Whether a contiguous reduction has an operand that no two outputs share."""
    wide = [axis for axis in nest.spatial if axis.extent > 1]
    unshared = any(all(read) for read in zip(*(axis.reads for axis in wide)))
    return unshared and contiguous_reduce_axis(nest) is not None


class Contraction(_FromSpaces):
    """Matmuls, convolutions and the like: register tiles, packed panels and fused epilogues.

    Their time goes into arithmetic, so tables and prefetching are not tried.
    """

    def matches(self, main: BlockView, nest: Nest) -> bool:
        return has_reuse(main) and not _is_gemv(nest)

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        return [_without(CacheIndex, PrefetchRows)]


class GEMV(_FromSpaces):
    """A matrix that is read once, along its rows: several rows at a time, with lanes along them.

    Lanes across the rows would need the matrix transposed, so those tiles are not tried.
    """

    def matches(self, main: BlockView, nest: Nest) -> bool:
        return has_reuse(main) and _is_gemv(nest)

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        return [_sparing(main, MultiLevelTiling, _without(CacheIndex, PrefetchRows))]


class Reduction(_FromSpaces):
    """Sums, norms, softmax and the like: fused a few rows at a time, with the next prefetched."""

    def matches(self, main: BlockView, nest: Nest) -> bool:
        return main.is_reduction and not has_reuse(main)

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        return [_without(CacheIndex)]


class Transpose(_FromSpaces):
    """Elementwise stages that read across the rows that they write: squares turned in registers.

    A table would hide the pattern that the squares need.
    """

    def matches(self, main: BlockView, nest: Nest) -> bool:
        wide = [axis for axis in nest.axes if axis.extent > 1]
        return not nest.reducing and bool(wide) and any(abs(n) > nest.lanes for n in wide[-1].reads)

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        return [
            _without(CacheIndex, AddRFactor, MultiLevelTiling, VectorizeReduction, PrefetchRows)
        ]


class Fallback(_FromSpaces):
    """Any workload: every built-in rule, and for a pipeline a second start with more inlined."""

    def matches(self, main: BlockView, nest: Nest) -> bool:
        return True

    def rule_lists(self, main: BlockView) -> list[list[Rule]]:
        eager = [EAGER if type(rule) is RandomComputeLocation else rule for rule in order.rules()]
        return [order.rules(), eager] if main.producers or main.consumers else [order.rules()]


def rules() -> list[ScheduleRule]:
    return [Pipeline(), Contraction(), GEMV(), Reduction(), Transpose(), Fallback()]
