"""Each pass works in proportion to the distinct operations, however often those are used."""

import random
import sys

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.dlight import default_schedule
from tunesmith.ir.validate import MAX_STAGES
from tunesmith.reference import evaluate
from tunesmith.runtime.build import emit_source

N = 256

# Each takes the value so far, and uses it more than once.
STEPS = {
    "guarded tap": lambda x, A, T, i, c: te.if_then_else(i + c < N, x + A[i + c], x),
    "shared arm": lambda x, A, T, i, c: te.if_then_else(A[i] > c, x + A[T[i]], x),
    "two paths": lambda x, A, T, i, c: (
        te.if_then_else(i >= c, x + A[i - c], 1) - te.if_then_else(A[i] > 2, x, 0)
    ),
    "own condition": lambda x, A, T, i, c: te.if_then_else(x > c, x - A[T[i] - c], 2),
    "lookup": lambda x, A, T, i, c: A[(x + x).astype("int32") % N],
}
INDEX_STEPS = {
    "permutation": lambda j, c: (j % 3 * 85 + j // 3) % N,
    "fold": lambda j, c: te.min((j + c) % N, N - 1 - j // 2),
}


def chain(names, length):
    A, T = te.placeholder((N,)), te.placeholder((N,), "int32")

    def body(i):
        x, j, holds = A[T[i]], i, i > 1
        for c in range(1, length + 1):
            name = names[c % len(names)]
            if name in STEPS:
                x = STEPS[name](x, A, T, i, c)
            elif name in INDEX_STEPS:
                j = INDEX_STEPS[name](j, c)
            else:
                holds = te.all(holds, holds)
        return x + A[j] + te.if_then_else(holds, A[i - 2], 0)

    return ts.Workload([A, T, te.compute((N,), body, "Y")])


def calls(function, limit=2_000_000):
    """The result of a function, and how many Python functions it calls."""
    count = 0

    def note(frame, event, arg):
        nonlocal count
        count += event == "call"
        assert count < limit, "the work is out of all proportion"

    sys.setprofile(note)
    try:
        return function(), count
    finally:
        sys.setprofile(None)


def work(names, length):
    workload, defining = calls(lambda: chain(names, length))
    sch = ts.Schedule(workload)
    sch.vectorize(sch.split(*sch.get_loops("Y"), [None, 8])[1])
    rng = np.random.default_rng(0)
    inputs = [rng.integers(1, 9, N).astype("float32"), rng.integers(0, 9, N, "int32")]
    passes = {
        "JSON": lambda: ts.Workload.from_json(workload.as_json()),
        "printing": lambda: str(sch),
        "tables": lambda: sch.copy().cache_index("Y", "global"),
        "emitting": lambda: emit_source(sch),
        "the default": lambda: emit_source(default_schedule(workload)),
        "the reference": lambda: evaluate(workload, inputs),
    }
    found = {"defining": defining} | {name: calls(each)[1] for name, each in passes.items()}
    np.testing.assert_array_equal(ts.build(sch)(*inputs), evaluate(workload, inputs)[0])
    return found | {"text": len(str(sch)), "IR": len(emit_source(sch).llvm_ir)}


NAMES = [*STEPS, *INDEX_STEPS, "repeated condition"]
MIXTURES = [random.Random(seed).sample(NAMES, 3) for seed in range(4)]


@pytest.mark.parametrize("names", [*([name] for name in NAMES), *MIXTURES], ids=", ".join)
def test_twice_the_steps_take_about_twice_the_work(names):
    short, long = work(names, 12), work(names, 24)
    assert {name: long[name] / n for name, n in short.items() if long[name] > 2.5 * n} == {}


def test_a_chain_of_stages_that_permute():
    def compiled(length):
        A = X = te.placeholder((N,))
        for _ in range(length):
            X = te.compute((N,), lambda i, X=X: X[INDEX_STEPS["permutation"](i, 0)] + 1)
        return emit_source(default_schedule(ts.Workload([A, X])))

    short, long = (calls(lambda n=n: compiled(n))[1] for n in (20, 40))
    assert long < 2.5 * short


def test_too_many_stages_are_refused_at_once():
    X = A = te.placeholder((4,))
    for _ in range(MAX_STAGES):
        X = te.compute((4,), lambda i, X=X: X[i] + 1)
    data = ts.Workload([A, X]).as_json()
    data["stages"] *= 20
    beside = te.compute((4,), lambda i: A[i])
    for mistake in (
        lambda: te.compute((4,), lambda i: X[i] + 1),
        lambda: ts.Workload([A, X, beside]),
        lambda: ts.Workload.from_json(data),
    ):
        with pytest.raises(ts.WorkloadError, match=f"limit of {MAX_STAGES} stages"):
            calls(mistake, limit=5 * MAX_STAGES)
