"""Kernels copy and pickle, with all that they hold."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from native import TARGETS

import tunesmith as ts
from tunesmith import te

X, W, BIAS = (np.arange(n, n + 4, dtype="float32") for n in range(3))
COPIES = {"copy": copy.copy, "deepcopy": copy.deepcopy} | {
    f"pickle {n}": lambda value, n=n: pickle.loads(pickle.dumps(value, n)) for n in (0, 2, 5)
}
each_way = pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)


def build(target=None):
    x = te.placeholder((4,), name="x")
    w, bias = (te.placeholder((4,), name=name, constant=True) for name in ("w", "bias"))
    squares = te.compute((4,), lambda i: w[i] * w[i])
    y = te.compute((4,), lambda i: x[i] * squares[i] + bias[i])
    return ts.build(ts.Workload([x, w, bias, y]), target)


@pytest.fixture(scope="module")
def kernel():
    return build()


class Layer(ts.Kernel):
    pass


@each_way
@pytest.mark.parametrize("bound", [[], ["w"], ["bias"], ["w", "bias"]], ids=str)
def test_a_copy_runs_and_binds_the_rest(kernel, duplicate, bound):
    assert kernel.binary.packing
    rest = {"w": W, "bias": BIAS}
    other = duplicate(kernel.bind({name: rest.pop(name) for name in bound}))
    assert type(other) is ts.Kernel
    assert (other(X, *rest.values()) == X * W * W + BIAS).all()
    assert (duplicate(other.bind(rest))(X) == X * W * W + BIAS).all()


@each_way
def test_a_copy_keeps_its_class_and_attributes(kernel, duplicate):
    layer = Layer(kernel.binary, "tuned")
    layer.tags = ["first"]
    other = duplicate(layer)
    assert (type(other), other.origin, other.tags) == (Layer, "tuned", ["first"])
    assert (other(X, W, BIAS) == X * W * W + BIAS).all()


@each_way
def test_a_kernel_for_another_cpu_copies_too(duplicate):
    foreign = build(next(target for target in TARGETS.values() if not target.runs_here))
    assert duplicate(foreign).binary.object_code == foreign.binary.object_code


def test_a_pickle_runs_in_another_process(kernel):
    code = (
        "import pickle, sys; kernel, x = pickle.load(sys.stdin.buffer); print(kernel(x).tolist())"
    )
    data = pickle.dumps((kernel.bind({"w": W, "bias": BIAS}), X))
    printed = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert printed.decode().strip() == str((X * W * W + BIAS).tolist())
