"""The GPU's formula, against measured times and against the emulator's counts."""

import csv
from pathlib import Path

import numpy as np
import pytest
from gpu_ir import SM_80
from gpu_scheduling import X, launches, normal_inputs, samples, tiled_matmul
from scheduling import schedule_of

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.runtime.build import emit_source
from tunesmith.search.features import featurize
from tunesmith.targets.cuda.formula.estimate import estimate
from tunesmith.targets.cuda.target import of_architecture


@pytest.mark.parametrize("size", [4096, 1024, 256])
def test_it_ranks_measured_tilings(size):
    """Each time is of a kernel that was written by hand with those tiles, over the best's."""
    with Path(__file__).with_name("h200_matmuls.csv").open() as file:
        rows = [row for row in list(csv.reader(file))[1:] if int(row[0]) == size]
    workload, h200 = ops.matmul(size, size, size), of_architecture("sm_90", "nvidia-h200", 132)
    times = np.array([float(row[-1]) for row in rows])
    guesses = [estimate(tiled_matmul(workload, h200, *map(int, row[1:-1]))).cycles for row in rows]
    ranks = [np.argsort(np.argsort(each)) for each in (times, guesses)]
    assert np.corrcoef(*ranks)[0, 1] > 0.7
    assert times[np.argsort(guesses)[:5]].min() < 1.1 * times.min()


def turned(threads_on, padding=None):
    A = te.placeholder((32, 32), name="A")
    sch = schedule_of(A, te.compute(A.shape, lambda i, j: A[j, i] + A[j, 0], "B"), target=SM_80)
    loops = sch.get_loops("B")
    if padding is not None:
        sch.compute_at(tile := sch.cache_read("B", "A", "shared"), sch.add_unit_loop(loops[0]))
        sch.bind(sch.get_loops(tile)[-1], X)
        sch.storage_align(tile, 0, 0, 32, padding)
    sch.bind(loops[threads_on], X)
    return sch


@pytest.mark.parametrize("case", [(0,), (1,), (1, 0), (1, 1), (1, 4)], ids=str)
def test_its_sectors_and_conflicts_are_the_emulators(case):
    sch = turned(*case)
    run = ts.cuda.emulate(emit_source(sch), *normal_inputs(sch.workload))
    (counts,) = estimate(sch).launches
    assert (counts.sectors, counts.conflicts) == (run.sectors, run.bank_conflicts)


def test_it_prefers_padding_and_a_full_device():
    assert estimate(turned(1, 1)).cycles < estimate(turned(1, 0)).cycles
    workload = ops.matmul(256, 256, 256)
    few, many = (estimate(tiled_matmul(workload, SM_80, n, n, 8, 4, 4, 1)) for n in (128, 32))
    assert many.cycles < few.cycles / 2 and many.costs[0].waves > few.costs[0].waves


def test_it_knows_the_launches_and_gives_as_many_features_for_any():
    lengths = set()
    for workload in (ops.matmul(100, 60, 900), ops.softmax(3, 100_000), ops.harris(40, 40)):
        for schedule in samples(workload, SM_80, 3):
            known = [(each.blocks, each.threads) for each in estimate(schedule).launches]
            assert known == [
                (np.prod(each.grid), np.prod(each.block)) for each in launches(schedule)
            ]
            lengths.add(len(featurize(schedule).features))
    assert len(lengths) == 1


def test_it_takes_a_layout_that_divides_an_index_read_from_data():
    A, T = te.placeholder((9,), name="A"), te.placeholder((32,), "int32", name="T")
    B = te.compute((32,), lambda i: A[(T[i] % 9).astype("int64") // 2 + i % 2], "B")
    sch = schedule_of(A, T, B, target=SM_80)
    sch.bind(loop := sch.get_loops("B")[0], X)
    sch.compute_at(copy := sch.cache_read("B", "A", "shared"), loop)
    sch.transform_layout(copy, ("write", 0), lambda i: (i % 3, i // 3))
    assert estimate(sch).launches[0].shared_accesses > 0
