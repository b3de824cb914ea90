"""An arm that is not chosen reads nothing, in the index of a store too."""

import ctypes
import mmap
import multiprocessing

import numpy as np
import pytest
from gpu_ir import SM_80

import tunesmith as ts
from tunesmith import te

CELLS = np.arange(mmap.PAGESIZE // 4, dtype="int32") % 8
COUNTS = np.bincount([0, *CELLS, 0])


def histogram(target, how):
    """Of indices that are padded at both ends."""
    cells, n = te.placeholder(CELLS.shape, "int32"), len(CELLS)

    def send(i):
        return te.if_then_else(te.all(i >= 1, i <= n), cells[i - 1], 0), 1

    workload = ts.Workload([cells, te.scatter((8,), (n + 2,), send, dtype="int32", name="H")])
    if how == "default":
        return ts.compile(workload, target=target, database=None)
    sch = ts.Schedule(workload, target=target)
    if how == "atomic":
        sch.update_atomically(block := sch.get_block("H"))
        cell, term = sch.get_loops(block)
        sch.reorder(term, cell)
    else:
        sch.reorder(*sch.get_loops("H")[::-1])
    return ts.build(sch)


def between_guard_pages():
    memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), "int32").reshape(3, -1)
    memory[1] = CELLS
    for page in memory[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    assert (histogram(ts.Target.host(1), "default")(memory[1]) == COUNTS).all()


def test_a_scatters_index_on_a_cpu():
    child = multiprocessing.get_context("fork").Process(target=between_guard_pages)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("how", ["default", "plain", "atomic"])
def test_a_scatters_index_on_a_gpu(how):
    assert (ts.cuda.emulate(histogram(SM_80, how), CELLS).outputs == COUNTS).all()
