"""`ops.einsum` and `ts.einsum` agree with NumPy."""

import importlib
import random

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import ops
from tunesmith.cli import config
from tunesmith.reference import evaluate

serving = importlib.import_module("tunesmith.tuning.einsum")
DTYPES = ["float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]


def draw(seed):
    """A specification and its arrays, with repeats, ellipses, broadcasting and mixed dtypes."""
    rng = random.Random(seed)
    extents = {label: rng.choice([1, 2, 3, 5]) for label in "abcYZ"}
    batch = [rng.choice([2, 3]) for _ in range(rng.choice([0, 0, 1, 2]))]
    dtypes = rng.choices(DTYPES, k=rng.choice([1, 1, 2]))
    terms, arrays = [], []
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 6])):
        term = rng.choices(list(extents), k=rng.randint(0, 3))
        own = {label: 1 if rng.random() < 0.1 else n for label, n in extents.items()}
        shape = [own[label] for label in term]
        if batch and rng.random() < 0.7:
            place = rng.randint(0, len(term))
            term.insert(place, "...")
            shape[place:place] = [rng.choice([1, n, n]) for n in batch[rng.randint(0, 1) :]]
        terms.append("".join(term))
        values = np.random.default_rng(rng.getrandbits(32)).choice([0, 1, 1, 2, 2, 3], shape)
        arrays.append(np.asarray(values, rng.choice(dtypes)))
    spec = ", ".join(terms)
    if rng.random() < 0.7:
        labels = sorted(set(spec) & set(extents))
        output = rng.sample(labels, rng.randint(0, len(labels)))
        output.insert(rng.randint(0, len(output)), "..." if batch else "")
        spec += "->" + "".join(output)
    return spec, arrays


def check(found, spec, arrays):
    expected = np.einsum(spec, *arrays)
    np.testing.assert_array_equal(found, expected, err_msg=spec, strict=True)


def test_random_workloads():
    for spec, arrays in map(draw, range(400)):
        workload = ops.einsum(spec, *(x.shape for x in arrays), dtype=[x.dtype for x in arrays])
        check(evaluate(workload, arrays)[0], spec, arrays)


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_random_kernels(seed):
    spec, arrays = draw(seed)
    check(ts.einsum(spec, *arrays, database=None), spec, arrays)


class Tensor:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_whatever_numpy_takes():
    x = np.arange(6.0).reshape(2, 3)
    for spec, *arrays in [
        ("ij,kj", x.T, x.astype(">f8").T),
        ("i,", [1, 2, 3], 2.5),
        ("ij,jk", np.ones((2, 0)), np.ones((0, 3), "int8")),
        ("i->", np.ones(0)),
    ]:
        check(ts.einsum(spec, *arrays, database=None), spec, arrays)
    total = ts.einsum("ij->", Tensor(x), database=None)
    assert (type(total), total) == (np.float64, 15)


def test_a_product_of_two_shares_the_records_of_matmul():
    assert ops.einsum("ik,kj", (4, 6), (6, 5)) == ops.matmul(4, 5, 6)


def test_the_command_line_names_the_shapes():
    (job,) = config.load("einsum", ["spec=ij,j->i", "shapes=[[2,3],[3]]"]).jobs
    assert job.workload == ops.gemv(2, 3)


def test_cheap_orders_are_chosen():
    assert ops.einsum("ij,jk,k", (100, 100), (100, 100), (100,)).flops == 4 * 100 * 100
    assert ops.einsum("ij,kl->", (100, 100), (100, 100)).flops == 2 * 100 * 100 + 1


def test_the_kernel_is_kept_until_there_is_a_better_record(monkeypatch):
    origins, database, x = [], ts.MemoryDatabase(), np.ones((3, 4), "float32")

    def compile(*args, **keywords):
        kernel = ts.compile(*args, **keywords)
        origins.append(kernel.origin)
        return kernel

    monkeypatch.setattr(serving, "compile", compile)
    monkeypatch.setattr(serving, "RECHECK_SECONDS", -1)
    workload = ops.einsum("ij->j", x.shape)
    record = ts.Record(trace=ts.Schedule(workload).trace, program="plain", latency=1e-6)
    for _ in range(2):
        for _ in range(3):
            check(ts.einsum("ij->j", x, database=database), "ij->j", [x])
        database.append(workload, ts.Target.host(), record)
    assert origins == ["default", "tuned"]


@pytest.mark.parametrize(
    ("spec", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "has 2 operands, but 1"),
        ("ij,jk", [(2, 3), (4, 5)], "j has the extents 4 and 3"),
        ("ii", [(1, 3)], "i has the extents 1 and 3"),
        ("...,...", [(2,), (3,)], "an axis of the ellipsis"),
        ("ij", [(2,)], "do not fit the shape"),
        ("i", [(2, 2)], "do not fit the shape"),
        ("i1", [(2, 2)], "must be letters"),
        ("...i...", [(2, 2)], "at most one"),
        ("i->j", [(2,)], "is in no operand"),
        ("i->ii", [(2,)], "is there twice"),
        ("i...->i", [(2, 2)], "needs '...'"),
        (["i"], [(2,)], "subscripts first"),
    ],
)
def test_mistakes(spec, shapes, message):
    with pytest.raises(ts.WorkloadError, match=message):
        ops.einsum(spec, *shapes)
    with pytest.raises(ts.WorkloadError, match=message):
        ts.einsum(spec, *map(np.ones, shapes), database=None)
