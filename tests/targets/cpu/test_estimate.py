"""What the formula counts for a schedule."""

import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.targets.cpu.formula.estimate import estimate

TARGET = ts.Target("skylake-avx512", threads=1)
ROWS, COLUMNS = 2048, 1920  # far more than a cache holds
ARRAY_BYTES = ROWS * COLUMNS * 4


def counts(value, tile=COLUMNS, target=TARGET):
    """Those of a stage whose rows are cut into tiles, and the tiles into vectors of 64."""
    x = te.placeholder((ROWS, COLUMNS + 1), name="X")
    y = te.compute((ROWS, COLUMNS), lambda i, j: value(x, i, j), name="Y")
    schedule = ts.Schedule(ts.Workload([x, y], "stage"), target=target)
    _, inside = schedule.split(schedule.get_loops("Y")[1], [None, tile])
    schedule.vectorize(schedule.split(inside, [None, 64])[1])
    return estimate(schedule)


@pytest.mark.parametrize("tile", [COLUMNS, 80])
def test_tails_save_no_traffic(tile):
    traffic = counts(lambda x, i, j: x[i, j] * 2, tile).blocks[0].l2_traffic
    assert traffic == pytest.approx(2 * ARRAY_BYTES, rel=0.1)


def test_the_reads_of_an_interpolation_share_their_lines():
    traffic = counts(lambda x, i, j: x[i, j // 2] + x[i, (j + 1) // 2]).blocks[0].l2_traffic
    assert traffic == pytest.approx(1.5 * ARRAY_BYTES, rel=0.1)


def test_lanes_with_no_fixed_pattern_are_gathered():
    halves = counts(lambda x, i, j: x[i, j // 2] * 2)
    sevenths = counts(lambda x, i, j: x[i, j * 5 // 7] * 2)
    assert sevenths.costs[0].loads_per_op > 5 * halves.costs[0].loads_per_op


def test_neighbours_cost_more_the_more_often_a_vector_straddles_two_lines():
    loads = [
        counts(lambda x, i, j: x[i, j] + x[i, j + 1], target=ts.Target(cpu, threads=1))
        .costs[0]
        .loads_per_op
        for cpu in ("nehalem", "haswell", "skylake-avx512")
    ]
    assert 2 < loads[0] < loads[1] < loads[2]
