"""A GPU's default schedules: for each kind of workload, the rules that are worth a look.

Each starts from its spaces' suggested points, and descends from the formula's favourite.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from tunesmith.dlight.base import ScheduleRule
from tunesmith.dlight.pipeline import Pipeline
from tunesmith.ir.workload import Workload
from tunesmith.schedule import BlockView, Schedule
from tunesmith.space.descent import MIN_GAIN
from tunesmith.space.generation import DesignSpace, apply_rules
from tunesmith.space.patterns import has_reuse
from tunesmith.space.steps import has_favourite
from tunesmith.target import Target
from tunesmith.targets.cuda.formula.estimate import estimate
from tunesmith.targets.cuda.rules import order
from tunesmith.targets.cuda.rules.attention import OnlineSoftmax
from tunesmith.targets.cuda.rules.reductions import AddRFactorAcrossBlocks, CrossThreadReduction
from tunesmith.targets.cuda.rules.steps import largest_read
from tunesmith.targets.cuda.rules.tensor_cores import TensorCoreTiling
from tunesmith.targets.cuda.rules.tiling import GPUMultiLevelTiling
from tunesmith.targets.cuda.rules.transposing import TileTranspose, crossing_reads

__all__ = ["GEMV", "Fallback", "GeneralReduction", "Matmul", "Reduction", "Transpose"]

# The descent may replay this many instructions in all, which takes about a fifth of a second.
DESCENT_BUDGET = 2000
_TILINGS = (TensorCoreTiling, GPUMultiLevelTiling)


class _FromSpaces(ScheduleRule):
    left_out: ClassVar[tuple[type, ...]] = ()  # of the built-in rules

    def matches(self, blocks: list[BlockView]) -> bool:
        """Whether this rule suits a workload of these stages."""
        raise NotImplementedError

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Sequence[Schedule] | None:
        plain = Schedule(workload, target=target, seed=0)
        if not target.gpu or not self.matches(plain.blocks):
            return None
        space = DesignSpace(workload, target, [], order.postprocs())
        starts = apply_rules(plain, [r for r in order.rules() if not isinstance(r, self.left_out)])
        ranked = sorted(filter(None, map(space.finish, starts)), key=lambda s: estimate(s).cycles)
        return [_descend(space, ranked[0]), *ranked] if ranked else None


def _descend(space: DesignSpace, best: Schedule) -> Schedule:
    """Step each decision up or down while the formula improves. All are among rising sizes."""
    cycles, budget = estimate(best).cycles, DESCENT_BUDGET // len(best.trace)
    free = (n for n in best.trace.decisions if not has_favourite(best.trace, n))
    moves = deque((position, step) for position in free for step in (1, -1))
    failures = 0
    while budget > 0 and failures < len(moves):
        trace, (position, step) = best.trace.without_postproc(), moves[0]
        other, decision = None, trace.decisions[position] + step
        if 0 <= decision < len(trace.instructions[position].args["candidates"]):
            other, budget = space.realize(trace.with_decision(position, decision)), budget - 1
        if other and estimate(other).cycles < MIN_GAIN * cycles:
            best, cycles, failures = other, estimate(other).cycles, 0
        else:
            moves.rotate(-1)
            failures += 1
    return best


def _reductions(blocks: list[BlockView]) -> list[BlockView]:
    return [block for block in blocks if block.is_reduction]


def _streams(block: BlockView) -> bool:
    """Whether a reduction reads each element of its largest operand for one output only."""
    wide = {axis for axis, extent in enumerate(block.shape) if extent > 1}
    read = largest_read(block)
    grouped = any(block.divisors[axis] for axis in wide)
    return not wide.difference(*read.slopes) and not grouped


class Matmul(_FromSpaces):
    """Any contraction, convolutions and attention included: tiles in shared memory."""

    def matches(self, blocks: list[BlockView]) -> bool:
        return any(has_reuse(block) and not _streams(block) for block in blocks)


class GEMV(_FromSpaces):
    """A matrix that is read once: threads along its dense axis, whichever that is."""

    left_out = (OnlineSoftmax, *_TILINGS)

    def matches(self, blocks: list[BlockView]) -> bool:
        found = _reductions(blocks)
        return len(found) == 1 and has_reuse(found[0]) and _streams(found[0])


class Reduction(_FromSpaces):
    """One reduction and what follows it: across threads, and across blocks if it is long."""

    left_out = (OnlineSoftmax, *_TILINGS)

    def matches(self, blocks: list[BlockView]) -> bool:
        found = _reductions(blocks)
        return len(found) == 1 and not has_reuse(found[0])


class GeneralReduction(_FromSpaces):
    """Softmax, norms and other chains of reductions: a row at a time, in one launch."""

    left_out = _TILINGS

    def matches(self, blocks: list[BlockView]) -> bool:
        return bool(_reductions(blocks))


class Transpose(_FromSpaces):
    """Elementwise stages that read across the rows that they write: padded shared tiles."""

    left_out = (OnlineSoftmax, *_TILINGS, AddRFactorAcrossBlocks, CrossThreadReduction)

    def matches(self, blocks: list[BlockView]) -> bool:
        return any(map(crossing_reads, blocks))


class Fallback(_FromSpaces):
    """Any workload: inlining, and then a thread for each point or small tile."""

    left_out = (*Transpose.left_out, TileTranspose)

    def matches(self, blocks: list[BlockView]) -> bool:
        return True

    def apply(self, workload: Workload, target: Target, tunable: bool) -> Sequence[Schedule] | None:
        """A stage that is too large for the registers still gets its threads."""
        if (found := super().apply(workload, target, tunable)) or not target.gpu:
            return found
        return apply_rules(Schedule(workload, target=target, seed=0), order.rules()[-1:])


def rules() -> list[ScheduleRule]:
    return [Pipeline(), Matmul(), GEMV(), Reduction(), GeneralReduction(), Transpose(), Fallback()]
