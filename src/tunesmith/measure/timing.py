"""How long to time a kernel, and how to rank kernels on a machine whose speed drifts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low
from time import perf_counter

from tunesmith.database import Failure
from tunesmith.measure.kernel_host import LONG_CALL_SECONDS, SAMPLE_SECONDS
from tunesmith.measure.runner import Runner
from tunesmith.reference import Reference
from tunesmith.runtime.binary import Binary

# Each step is (rounds, ratio): time that many more rounds, and go on only while the candidate is
# under that ratio to the yardstick. So precision goes where it can change the outcome.
STEPS = ((2, 1.5), (1, 1.2), (2, 1.05), (2, 0.97), (6, 0.0))

# A kernel leads clearly if it is under this ratio in three rounds of four. It may then become
# the yardstick, and its error passes into every later latency: so luck must not be enough. Yet a
# yardstick far behind the best would spend long timings on middling candidates.
CLEAR_RATIO = 0.95

# A candidate this far behind in its checking run is not timed again, provided that the run took
# too long for a hiccup of the machine to explain it.
HOPELESS_RATIO = 3.0
HICCUP_SECONDS = 0.1

# A trial takes no further step after this much timing: slow kernels are steady without it.
TRIAL_SECONDS = 0.25

# A call is killed at 10 times the yardstick's time plus this, which is about what a new worker
# costs, so that killing sooner would gain nothing.
KILL_RATIO = 10.0
KILL_SECONDS = 0.5

# With no yardstick, a call gets this long plus the time of its arithmetic in the poorest code.
PATIENCE_SECONDS = 10.0
POOREST_FLOPS = 1e8

# A heat goes this many rounds at a time.
HEAT_STEP = 4


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds per call in each round, of a kernel and of the yardstick if there was one."""

    seconds: tuple[float, ...]
    yardstick_seconds: tuple[float, ...] = ()

    @property
    def typical(self) -> float:
        return _typical(self.seconds)

    @property
    def ratios(self) -> list[float]:
        """The kernel's time over the yardstick's in each round, lowest first.

        A core that another process takes or frees doubles or halves both, so only times from the
        same round can be compared.
        """
        return sorted(mine / theirs for mine, theirs in zip(self.seconds, self.yardstick_seconds))

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    @property
    def leads_clearly(self) -> bool:
        return self.ratios[3 * len(self.seconds) // 4] < CLEAR_RATIO


def _typical(seconds: Sequence[float]) -> float:
    """The lower quartile: interruptions only add time, and the minimum rewards one lucky round."""
    return sorted(seconds)[len(seconds) // 4]


def patience(flops: int) -> float:
    """The limit on one call of a kernel that has nothing to be compared with."""
    return PATIENCE_SECONDS + flops / POOREST_FLOPS


def limit_beside(seconds: float) -> float:
    """The limit on one call of a kernel, when another is known to take `seconds`."""
    return KILL_SECONDS + KILL_RATIO * seconds


def hopeless(seconds: float, yardstick_seconds: float) -> bool:
    """Whether one call that took `seconds` says all that is worth knowing of a kernel."""
    return seconds > HICCUP_SECONDS + HOPELESS_RATIO * yardstick_seconds


def sample_cost(seconds: float) -> float:
    """About how long one round takes for a kernel that runs for `seconds`."""
    return seconds if seconds >= LONG_CALL_SECONDS else seconds + max(seconds, SAMPLE_SECONDS)


@dataclass(frozen=True, slots=True)
class Stopwatch:
    """Times the kernels of one workload with a runner, and distrusts what the runner says."""

    runner: Runner
    reference: Reference

    def check(self, binary: Binary, limit: float) -> float | Failure:
        """Whether a kernel is right: roughly what a call takes, or why not."""
        seconds = self.runner.check(binary, self.reference, limit)
        return seconds if isinstance(seconds, Failure) else _implausible([seconds]) or seconds

    def rounds(
        self, binaries: Sequence[Binary], rounds: int, limit: float
    ) -> Sequence[Sequence[float]] | Failure:
        """Each kernel's seconds per call in each of so many rounds."""
        samples = self.runner.time(binaries, self.reference, rounds, limit)
        if isinstance(samples, Failure):
            return samples
        if [len(row) for row in samples] != [rounds] * len(binaries):
            return Failure("timing", "the runner did not report each kernel in each round")
        return _implausible([seconds for row in samples for seconds in row]) or samples

    def time(self, binary: Binary, yardstick: Binary | None, limit: float) -> Timing | Failure:
        """Times a kernel beside the yardstick, for as long as it stays in the running."""
        binaries = [binary, yardstick] if yardstick else [binary]
        rows: list[list[float]] = [[] for _ in binaries]
        for rounds, bar in STEPS:
            samples = self.rounds(binaries, rounds, limit)
            if isinstance(samples, Failure):
                return samples
            for row, more in zip(rows, samples):
                row.extend(map(float, more))
            timing = Timing(*map(tuple, rows))
            if sum(map(sum, rows)) > TRIAL_SECONDS or (
                yardstick and median_low(timing.ratios) >= bar
            ):
                break
        return timing

    def play_off(
        self, binaries: Sequence[Binary], seconds: Sequence[float], budget: float
    ) -> list[tuple[int, float]] | Failure:
        """Ranks kernels that take about `seconds` each, by halving the field after each heat.

        The first kernel is the holder, and stays in until the final. Returns each kernel's
        position in `binaries` and its time, winner first.
        """
        limit = limit_beside(max(seconds))
        heats = max(1, math.ceil(math.log2(len(binaries))))
        rows: list[list[float]] = [[] for _ in binaries]
        field = list(range(len(binaries)))
        out: list[int] = []
        for heat in range(heats):
            share, start = budget / heats, perf_counter()
            cost = sum(sample_cost(seconds[number]) for number in field)
            for _ in range(math.ceil(share / cost / HEAT_STEP)):
                samples = self.rounds([binaries[number] for number in field], HEAT_STEP, limit)
                if isinstance(samples, Failure):
                    return samples
                for number, more in zip(field, samples):
                    rows[number].extend(map(float, more))
                if perf_counter() - start > share:  # A busy machine makes rounds longer.
                    break
            field = _by_pace(field, rows)
            if heat < heats - 1:
                through = field[: math.ceil(len(field) / 2)]
                if 0 not in through:
                    through[-1] = 0
                out += [number for number in field if number not in through]
                field = through
        winner = rows[field[0]]
        times = [(n, _typical(winner) * _paired(rows[n], winner)) for n in field + out]
        return times[:1] + sorted(times[1:], key=lambda placing: placing[1])


def _by_pace(field: list[int], rows: list[list[float]]) -> list[int]:
    """The field, fastest first. Each round is judged by itself, which cancels the drift."""
    pace = [median(seconds) for seconds in zip(*(rows[number] for number in field))]
    return sorted(field, key=lambda number: _paired(rows[number], pace))


def _paired(seconds: Sequence[float], others: Sequence[float]) -> float:
    return median(mine / theirs for mine, theirs in zip(seconds, others))


def _implausible(samples: Sequence[float]) -> Failure | None:
    for seconds in samples:
        if not 0 < seconds < math.inf:
            return Failure("timing", f"the runner reported {seconds} s")
    return None
