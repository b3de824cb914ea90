"""Short bursts of calls, and rounds in which the contenders take turns."""

import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path

from benchmarks import arrays

ROUNDS, PLACINGS = 15, 3
# In seconds. Longer bursts average more noise away, but the machine drifts more within a round.
WARM_UP = 0.012
BURST = 0.025
BATCH = 0.0005  # between readings of the clock
PAUSE = 0.003
LISTEN = 0.1  # for other programs, whose time is counted in ticks of 10 ms


def burst(call: Callable[[], object]) -> float:
    """Seconds a call, as the median of the batches that start after the warm-up.

    A call that outlasts the whole burst is made only once, since it warms the caches itself.
    """
    samples, calls = [], 1
    start = now = time.perf_counter()
    while now - start < WARM_UP + BURST:
        before = time.perf_counter()
        for _ in repeat(None, calls):
            call()
        now = time.perf_counter()
        each = (now - before) / calls
        if before - start >= WARM_UP:
            samples.append(each)
        calls = max(1, min(4 * calls, int(BATCH / each)))
    return statistics.median(samples or [each])


def machine_is_busy() -> bool:
    """Whether other programs keep our CPUs at work while we sleep. Only Linux can tell."""
    if sys.platform != "linux":
        return False
    cpus = {f"cpu{number}" for number in os.sched_getaffinity(0)}

    def seconds_worked() -> float:
        lines = map(str.split, Path("/proc/stat").read_text().splitlines())
        ticks = sum(sum(map(int, line[1:4])) for line in lines if line[0] in cpus)
        return ticks / os.sysconf("SC_CLK_TCK")

    before = seconds_worked()
    time.sleep(LISTEN)
    return seconds_worked() - before > LISTEN / 2


def alternate(
    bursts: dict[str, Callable[[], float]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Each contender's result in each round. The order changes, so none always follows another."""
    rng, results = random.Random(0), {name: [] for name in bursts}
    for _ in range(rounds):
        for name in rng.sample(list(bursts), len(bursts)):
            time.sleep(PAUSE)
            results[name].append(bursts[name]())
    return results


def over_placings(
    enter: Callable[[int], dict[str, Callable[[], float]]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """The same, with the rounds shared among placings. `enter` makes the arrays and bursts of each.

    A contender that misses a placing is left out.
    """
    parts = []
    for placing in range(min(PLACINGS, rounds)):
        arrays.place(placing)
        parts.append(alternate(enter(placing), len(range(placing, rounds, PLACINGS))))
    whole = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: [seconds for part in parts for seconds in part[name]] for name in whole}
