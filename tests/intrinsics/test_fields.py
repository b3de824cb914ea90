"""Weights of a few bits stay packed, and their spelling does not matter."""

import sys
from pathlib import Path

import pytest
from fuzz.dots import check
from scheduling import matmul, refused

import tunesmith as ts
from tunesmith import ops
from tunesmith.dlight import default_schedule
from tunesmith.runtime.build import emit_source

sys.path.append(str(Path(__file__).parents[2]))  # the benchmarks are not installed

from benchmarks.nibbles import SPELLINGS

TARGET = ts.Target("haswell", threads=1)


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_unpacked_in_registers(name):
    schedule = default_schedule(SPELLINGS[name](2, 40, 64), TARGET)
    assert "repack_bits" in str(schedule.trace)
    check(schedule)


@pytest.mark.parametrize("rows", [1, 64])
def test_the_weights_are_never_unpacked_as_a_whole(rows):
    workload = ops.matmul_nbits(rows, 2048, 2048)
    source = emit_source(default_schedule(workload, TARGET))
    given = sum(buffer.nbytes for buffer in workload.inputs[1:])
    assert given <= source.packing.nbytes < 1.05 * given
    assert source.workspace_bytes - source.packing.nbytes < given / 4


def test_a_sum_without_such_weights_is_refused():
    sch = matmul(4, 8, 16)
    with refused(sch, "no weights of at most 4 bits"):
        sch.repack_bits("C", 4)
