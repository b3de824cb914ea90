"""How loops are cut into jobs for the threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

# Jobs for each thread: enough that one slow thread does not hold the others up for long.
JOBS_PER_THREAD = 4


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
