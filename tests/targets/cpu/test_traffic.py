"""The formula's count of the bytes that miss a cache."""

from itertools import pairwise

from tunesmith.ir.expr import Var
from tunesmith.targets.cpu.formula.traffic import Stream, footprints, traffic

CACHE, PASSES = 32 << 10, 10


def fetches(kilobytes):
    """How often an array is fetched, when it is read whole in each of several passes."""
    digits = [Var("pass", PASSES), Var("i", kilobytes * 256)]
    levels = footprints([Stream({digits[1]: 1}, item=4, copies=1)], digits)
    return traffic(digits, levels, CACHE) / levels[0].cost


def test_what_fits_is_fetched_once_and_what_is_far_too_large_in_every_pass():
    assert fetches(16) == 1
    assert 0.99 * PASSES < fetches(1024) <= PASSES


def test_misses_grow_with_no_cliff():
    counts = [fetches(kilobytes) for kilobytes in range(16, 64)]
    assert all(0 <= more - fewer < 1 for fewer, more in pairwise(counts))
