"""Tails run their reduction as a plain loop, which keeps the code small."""

import pytest
from fuzz.harness import check
from scheduling import matmul

import tunesmith as ts
from tunesmith.lower import reroll


def tiled(depth, unroll):
    sch = matmul(19, 22, depth, target=ts.Target(cpu="nehalem", threads=2))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, k1) = map(sch.split, (i, j, k), ([None, n] for n in (4, 16, unroll)))
    sch.reorder(i0, j0, k0, k1, i1, j1)
    sch.unroll(k1)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.accumulate_at("C", j0)
    return sch


@pytest.mark.parametrize(("depth", "unroll"), [(16, 8), (21, 8), (9, 4)])
def test_tails_are_smaller_and_still_count_each_term_once(depth, unroll, monkeypatch):
    sch = tiled(depth, unroll)
    check(sch)
    rolled = ts.build(sch).llvm_ir.count("fmul")
    monkeypatch.setattr(reroll, "LARGE_STEP", 1000)
    assert rolled < 0.7 * ts.build(sch).llvm_ir.count("fmul")
