"""Small workloads and assertions that the tests of schedules, rules and searches share."""

import contextlib
import json

import pytest

import tunesmith as ts
from tunesmith import te

TARGET = ts.Target(threads=2)


def schedule_of(*tensors, target=TARGET):
    return ts.Schedule(ts.Workload(tensors), target=target, seed=0)


def chain(*shape, outputs="C"):
    """`B = 2A` and `C = B + 1`."""
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A[i] * 2, name="B")
    C = te.compute(shape, lambda *i: B[i] + 1, name="C")
    return schedule_of(A, *(tensor for tensor in (B, C) if tensor.name in outputs))


def matmul(m, n, depth, relu=False, target=TARGET):
    """`C = AB`, and with `relu` then `D = max(C, 0)`."""
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    D = te.compute((m, n), lambda i, j: te.max(C[i, j], 0), name="D")
    return schedule_of(A, B, D if relu else C, target=target)


def rows(reducer, m, n, dtype="float32", target=TARGET):
    """A block `B` that reduces each row of `A`."""
    A, k = te.placeholder((m, n), dtype, name="A"), te.reduce_axis((0, n), name="k")
    B = te.compute((m,), lambda i: reducer(A[i, k], axis=k), name="B")
    return schedule_of(A, *(B if isinstance(B, tuple) else [B]), target=target)


def window(length, taps=2):
    """`B = 2A`, and `C` sums `taps` neighbours of it."""
    A = te.placeholder((length + taps - 1,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    return schedule_of(A, te.compute((length,), lambda i: sum(B[i + n] for n in range(taps)), "C"))


def blocks(sch):
    """A view of each block, by name and in order."""
    scratch = sch.copy()
    return {view.name: view for view in map(scratch.get, scratch.get_child_blocks("root"))}


def loops(sch, block):
    """A view of each loop around a block."""
    scratch = sch.copy()
    return [scratch.get(loop) for loop in scratch.get_loops(block)]


def extents(sch, block):
    return [loop.extent for loop in loops(sch, block)]


def kinds(sch):
    """The kinds of all the loops that run more than once."""
    return {loop.kind for name in blocks(sch) for loop in loops(sch, name) if loop.extent > 1}


def replayed(trace, like):
    """A fresh schedule of the same workload, after a trace that went through JSON."""
    sch = ts.Schedule(like.workload, target=like.target)
    ts.Trace.from_json(json.loads(json.dumps(trace.as_json()))).apply_to_schedule(sch)
    return sch


@contextlib.contextmanager
def refused(sch, match=None):
    """Expects a `ScheduleError` that leaves the schedule and its trace as they were."""
    before = str(sch), sch.trace
    with pytest.raises(ts.ScheduleError, match=match) as caught:
        yield caught
    assert (str(sch), sch.trace) == before
