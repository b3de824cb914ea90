"""The rule that samples limits on threads, vectors and unrolling, for a postprocessor to apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.annotations import PARALLEL, UNROLL, VECTORIZE
from tunesmith.targets.cpu.rules.jobs import JOBS_PER_THREAD


@dataclass(frozen=True, slots=True)
class ParallelizeVectorizeUnroll:
    """Samples the jobs of a nest, the vectors of a loop's step, and the unrolling."""

    jobs_per_core: Sequence[int] = (0, 1, JOBS_PER_THREAD, 32)
    vectors: Sequence[int] = (1, 2, 4)
    unroll_max_steps: Sequence[int] = (0, 128, 320)

    def apply(self, schedule: Schedule, block: Handle) -> list[Schedule]:
        if not schedule.get(block).is_root:
            return [schedule]

        def choose(key: str, candidates: Sequence[int], suggested: int) -> None:
            nearest = min(range(len(candidates)), key=lambda n: abs(candidates[n] - suggested))
            probs = [1 / len(candidates)] * len(candidates)
            schedule.annotate(block, key, schedule.sample_categorical(candidates, probs, nearest))

        if (threads := schedule.target.threads) > 1:
            choose(PARALLEL, [n * threads for n in self.jobs_per_core], JOBS_PER_THREAD * threads)
        choose(VECTORIZE, self.vectors, 2)
        if any(map(_has_short_loops, Schedule(schedule.workload, target=schedule.target).blocks)):
            choose(UNROLL, self.unroll_max_steps, 128)
        return [schedule]


def _has_short_loops(block: BlockView) -> bool:
    short = len(block.reduce_shape) > 1 or block.points < 64 * block.writes[0].nbytes
    return block.is_reduction and short
