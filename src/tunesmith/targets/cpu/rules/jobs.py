"""How loops are cut into jobs for the threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.targets.cpu.costs import work

# Jobs for each thread: enough that one slow thread does not hold the others up for long.
JOBS_PER_THREAD = 4
# The same where jobs differ in length, as ragged rows do.
UNEVEN_JOBS_PER_THREAD = 8
# Waking the pool takes about a microsecond, in which one thread does this much scalar work.
MIN_PARALLEL_WORK = 50_000


def job_counts(extents: Iterable[int], threads: int) -> Iterator[int]:
    """Cuts for each extent in turn, into enough jobs that threads share evenly."""
    jobs, total = 1, JOBS_PER_THREAD * threads
    for extent in extents:
        wanted = -(-total // jobs)
        even = [n for n in range(wanted, 2 * wanted + threads) if jobs * n % threads == 0]
        cuts = next((n for n in even if extent % n == 0), even[0]) if jobs < total else 1
        count = -(-extent // -(-extent // cuts))
        jobs *= count
        yield count


def threads_for(schedule: Schedule, view: BlockView) -> int:
    return schedule.target.threads if work(view) >= MIN_PARALLEL_WORK else 1


def shared_out(schedule: Schedule, loops: Sequence[Handle], threads: int) -> Handle:
    """Give runs of some outer loops to the threads. Returns the innermost loop that is left."""
    if threads == 1:
        return loops[-1]
    first = next((n for n, loop in enumerate(loops) if schedule.get(loop).extent > 1), 0)
    if schedule.get(loops[first]).extent < UNEVEN_JOBS_PER_THREAD * threads:
        loops, first = [schedule.fuse(*loops)], 0
    extent = schedule.get(loops[first]).extent
    jobs, run = schedule.split(loops[first], [min(UNEVEN_JOBS_PER_THREAD * threads, extent), None])
    schedule.parallel(jobs)
    return [run, *loops[first + 1 :]][-1]
