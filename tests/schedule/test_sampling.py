"""Samplers: what they draw, and what they make of a decision that was meant for another shape."""

from collections import Counter
from math import prod

import pytest
from scheduling import blocks, chain, extents, refused, replayed

import tunesmith as ts


def draws(sch, sample, count):
    return Counter(tuple(map(sch.get, sample())) for _ in range(count))


def test_a_categorical_follows_its_probabilities():
    sch = chain(8)
    seen = draws(sch, lambda: [sch.sample_categorical([5, 6, 7], [0.8, 0, 0.2])], 500)
    assert set(seen) == {(5,), (7,)}
    assert 360 < seen[5,] < 440


@pytest.mark.parametrize(
    "arguments", [([1, 2], [1]), ([1], [0]), ([1, 2], [2, -1]), ([], []), ([1, 2], [1, 1], 2)]
)
def test_a_bad_categorical(arguments):
    sch = chain(8)
    with refused(sch, "^sample_categorical"):
        sch.sample_categorical(*arguments)


def test_perfect_tilings_within_the_cap_are_equally_likely():
    sch = chain(12)
    (loop,) = sch.get_loops("B")
    seen = draws(sch, lambda: sch.sample_perfect_tile(loop, 3, max_innermost_factor=3), 1300)
    assert all(prod(factors) == 12 and factors[-1] <= 3 for factors in seen)
    assert len(seen) == 6 + 4 + 3
    assert 65 < min(seen.values()) <= max(seen.values()) < 135


@pytest.mark.parametrize(("extent", "wanted"), [(96, [3, 2, 16]), (100, [5, 2, 10]), (1, [1] * 3)])
def test_a_perfect_tiling_is_repaired_for_another_extent(extent, wanted):
    sch = chain(128)
    (loop,) = sch.get_loops("B")
    sch.split(loop, sch.sample_perfect_tile(loop, 3, decision=[4, 2, 16]))
    assert extents(replayed(sch.trace, chain(extent)), "B") == wanted


def test_a_tile_is_whole_units_within_the_budget_and_need_not_divide():
    sch = chain(13, 45)
    loops = sch.get_loops("B")
    seen = draws(sch, lambda: sch.sample_tile(loops, units=[1, 8], max_units=12), 300)
    assert all(n % 8 == 0 or n == 45 for _, n in seen)
    assert all(m * -(-n // 8) <= 12 for m, n in seen)
    assert (6, 16) in seen
    assert list(map(sch.get, sch.sample_tile(loops, decision=[64, 8]))) == [13, 8]


@pytest.mark.parametrize(
    ("decision", "taken", "loops_of_b"),
    [(-2, -2, None), (-1, -1, [4, 8]), (0, 0, [4, 1, 8]), (9, 1, [4, 8, 1, 1])],
)
def test_a_location_is_inline_or_the_root_or_the_nearest_legal_loop(decision, taken, loops_of_b):
    sch = chain(4, 8)
    sch.compute_at("B", sch.sample_compute_location("B", decision), preserve_unit_loops=True)
    assert list(sch.trace.decisions.values()) == [taken]
    assert (extents(sch, "B") if "B" in blocks(sch) else None) == loops_of_b


def test_a_seed_fixes_the_draws():
    def trace(seed):
        sch = ts.Schedule(chain(720).workload, seed=seed)
        sch.sample_perfect_tile(*sch.get_loops("B"), 6)
        return sch.trace

    assert trace(1) == trace(1) != trace(2)
