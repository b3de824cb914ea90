import math

import pytest
from tuning.simulation import Machine, label

from tunesmith.database import Failure
from tunesmith.measure.timing import Stopwatch, Timing


def test_the_closer_a_kernel_is_to_the_yardstick_the_longer_it_is_timed():
    seconds = {"far": 3e-3, "behind": 1.3e-3, "close": 1.1e-3, "level": 1e-3, "ahead": 0.8e-3}
    stopwatch = Stopwatch(Machine(seconds), None)
    timings = [stopwatch.time(label(name), label("yardstick"), 1) for name in seconds]
    assert [len(timing.seconds) for timing in timings] == [2, 3, 5, 7, 13]
    assert [timing.ratio for timing in timings] == pytest.approx([3, 1.3, 1.1, 1, 0.8])


def test_a_core_that_comes_and_goes_does_not_make_a_leader():
    # Two equal threaded kernels, in microseconds, as timed beside a busy process.
    mine = 492, 388, 406, 388, 400, 192, 195, 386, 284, 250, 12422, 256
    theirs = 400, 395, 395, 385, 385, 370, 380, 188, 378, 240, 225, 514
    assert Timing(mine, theirs).ratio == pytest.approx(1, abs=0.03)
    assert not Timing(mine, theirs).leads_clearly


def test_a_slow_kernel_gets_few_rounds():
    timing = Stopwatch(Machine({"slow": 2.0}), None).time(label("slow"), None, 60)
    assert timing.seconds == (2.0, 2.0)


@pytest.mark.parametrize("seconds", [0.0, -1.0, math.nan, math.inf])
def test_an_impossible_time_is_a_failure(seconds):
    stopwatch = Stopwatch(Machine({"odd": seconds}), None)
    failure = Failure("timing", f"the runner reported {seconds} s")
    assert stopwatch.check(label("odd"), 1) == failure
    assert stopwatch.time(label("odd"), None, 1) == failure


@pytest.mark.parametrize("seed", range(10))
def test_the_play_off_finds_a_lead_of_3_percent_on_an_unsteady_machine(seed):
    seconds = {str(n): 1e-4 * (1 + 0.03 * ((n + 5) % 12)) for n in range(12)}
    machine = Machine(seconds, drift=0.3, noise=0.03, spikes=0.15, seed=seed)
    order = Stopwatch(machine, None).play_off([*map(label, seconds)], [*seconds.values()], 1.5)
    assert order[0][0] == 7
    assert sorted(number for number, _ in order) == list(range(12))


def test_the_holder_stays_in_until_the_final():
    seconds = {"holder": 9e-4, "a": 3e-4, "b": 1e-4, "c": 2e-4, "d": 4e-4}
    machine = Machine(seconds)
    order = Stopwatch(machine, None).play_off([*map(label, seconds)], [*seconds.values()], 0.1)
    assert set(machine.samples[-6:]) == {"holder", "b"}
    assert [number for number, _ in order] == [2, 3, 1, 4, 0]
    assert [time for _, time in order] == pytest.approx([1e-4, 2e-4, 3e-4, 4e-4, 9e-4])
