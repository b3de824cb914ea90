"""float16 and bfloat16 are computed in float32, and rounded at casts and at stages' results."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from fuzz.harness import check
from gpu_ir import SM_80
from language import on_both, run

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.ir.dtypes import HALVES
from tunesmith.reference import Reference, evaluate, poison
from tunesmith.space.generation import apply_rules

on_each_half = pytest.mark.parametrize("half", sorted(HALVES))
N = 203


def normal(half, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(half)


def single(array):
    return array.astype("float32")


def assert_equal(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(single(found), single(expected))


@on_both
@on_each_half
def test_where_values_are_rounded(target, half):
    a, b = (te.placeholder((N,), half) for _ in range(2))
    product = te.compute((N,), lambda i: a[i] * b[i])  # The default schedule inlines it.
    outputs = [
        te.compute((N,), lambda i: a[i] * b[i] - b[i]),
        te.compute((N,), lambda i: product[i] - b[i]),
        te.compute((N,), lambda i: (a[i] * b[i]).astype(half) - b[i]),
        te.compute((N,), lambda i: (a[i] * b[i]).astype("float32")),
        te.compute((N,), lambda i: a[i] * 1e5 / 3e5),
        te.compute((N,), lambda i: te.if_then_else(i % 2, a[i], 0.1)),
        te.compute((N,), lambda i: a[i] * te.const(0.1, half)),
    ]
    x, y = normal(half, N), normal(half, N, seed=1)
    p, q = single(x), single(y)
    rounded = single((p * q).astype(half))
    expected = [p * q - q, rounded - q, rounded - q, None, p * 1e5 / 3e5]
    expected += [np.where(np.arange(N) % 2, p, 0.1), p * single(np.array(0.1, half))]
    found = run(target, [a, b, *outputs], x, y)
    for actual, wanted in zip(found, expected, strict=True):
        assert_equal(actual, p * q if wanted is None else wanted.astype(half))
    assert (found[0] != found[1]).any()


@pytest.mark.parametrize(("target", "half"), [(None, "bfloat16"), (SM_80, "float16")])
def test_reductions_are_taken_in_float32(target, half):
    x, k = te.placeholder((3, 5000), half), te.reduce_axis((0, 5000))
    outputs = [
        te.compute((3,), lambda i: te.sum(x[i, k], axis=k)),
        te.compute((3,), lambda i: te.sum(x[i, k], axis=k, dtype="float32")),
        te.compute((3,), lambda i: te.mean(x[i, k] * 100, axis=k)),
        te.compute((3,), lambda i: te.max(x[i, k], axis=k)),
        te.compute((3,), lambda i: te.argmax(x[i, k], axis=k)),
        te.cumsum(x),
        te.scatter((2,), (5000,), lambda j: (j % 2, x[0, j])),
    ]
    ones = np.ones(x.shape, half)
    ones[:, 7] = 2
    total, exact, mean, top, place, running, cells = run(target, [x, *outputs], ones)
    assert_equal(total, np.full(3, 5001, half))
    assert_equal(exact, np.full(3, 5001, "float32"))
    assert_equal(mean, np.full(3, 100.02, half))
    assert_equal(top, np.full(3, 2, half))
    assert place.tolist() == [7] * 3
    assert_equal(running, single(ones).cumsum(-1).astype(half))
    assert_equal(cells, np.array([2500, 2501], half))


@on_each_half
def test_a_scan_rounds_each_of_its_points(half):
    x = te.placeholder((3000,), half)
    y = te.scan(x.shape, lambda y, t: te.if_then_else(t > 0, y[t - 1], 0) + x[t], half)
    assert run(None, [x, y], np.ones(3000, half))[-1] == {"float16": 2048, "bfloat16": 256}[half]


@on_each_half
def test_types(half):
    x, other = te.placeholder((4,), half), te.placeholder((4,), min(HALVES - {half}))
    for function, dtype in [
        (lambda i: te.exp(x[i]) ** 2 + i * 0.5 + i, half),
        (lambda i: x[i] * np.int8(2), half),
        (lambda i: x[i] * np.array(2, half)[()], half),
        (lambda i: x[i] * np.int16(2), "float32"),
        (lambda i: x[i] + other[i], "float32"),
        (lambda i: x[i] < 1, "bool"),
    ]:
        assert te.compute((4,), function).dtype == dtype


@on_each_half
@pytest.mark.parametrize(
    "make",
    [
        lambda t: ops.matmul(9, 20, 70, dtype=t),
        lambda t: ops.dense(9, 20, 70, residual=True, activation="gelu", dtype=t),
        lambda t: ops.transpose_batch_matmul(1, 5, 2, 9, dtype=t),
        lambda t: ops.conv2d_bn_relu(1, 5, 5, 3, 4, 3, padding=1, dtype=t),
        lambda t: ops.conv2d_bias(1, 5, 5, 3, 4, 3, activation="tanh", dtype=t),
        lambda t: ops.conv2d_transpose(1, 4, 4, 3, 4, 3, stride=2, dtype=t),
        lambda t: ops.conv2d_winograd(1, 6, 6, 3, 4, padding=1, dtype=t),
        lambda t: ops.avg_pool2d(1, 6, 6, 3, 3, dtype=t),
        lambda t: ops.max_pool2d(1, 6, 6, 3, 3, padding=1, dtype=t),
        lambda t: ops.norm(2, 30, 40, dtype=t),
        lambda t: ops.softmax(3, 50, dtype=t),
        lambda t: ops.layer_norm(3, 50, dtype=t),
        lambda t: ops.attention(1, 2, 5, 7, 8, causal=True, dtype=t),
        lambda t: ops.resize(2, 5, 5, 7, 9, dtype=t),
        lambda t: ops.harris(9, 9, dtype=t),
        lambda t: ops.einsum("ij,jk,kl->il", (3, 9), (9, 8), (8, 4), dtype=t),
    ],
)
def test_an_operator_rounds_once(half, make):
    workload = make(half)
    arrays = [normal(half, *buffer.shape, seed=n) for n, buffer in enumerate(workload.inputs)]
    (exact,) = evaluate(make("float32"), list(map(single, arrays)))
    assert_equal(evaluate(workload, arrays)[0], exact.astype(half))


@on_each_half
def test_the_checker_finds_an_error_of_two_last_digits_and_what_was_never_written(half):
    workload = ops.dense(8, 24, 40, dtype=half)
    reference, kernel = Reference(workload), ts.compile(workload, database=None)
    for case, arrays in enumerate(reference.cases):
        out = kernel(*arrays)
        assert reference.mismatch(case, [out]) is None
        out.view("uint16").flat[single(abs(out)).argmax()] += 2
        assert "should be" in reference.mismatch(case, [out])
        poison(out)
        assert "never written" in reference.mismatch(case, [out])


@on_each_half
@pytest.mark.parametrize(
    ("rows", "constant", "widened"), [(16, False, 2), (16, True, 1), (96, True, 2)]
)
def test_reused_operands_are_converted_once(half, rows, constant, widened):
    a, b = te.placeholder((rows, 128), half), te.placeholder((128, 96), half, constant=constant)
    k = te.reduce_axis((0, 128))
    c = te.compute((rows, 96), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    plain = ts.Schedule(ts.Workload([a, b, c]), target=ts.Target("haswell", 1))
    packed, *_ = apply_rules(plain, [ts.space.MultiLevelTiling(), ts.space.WidenOperands()])
    (product,) = (block for block in packed.blocks if block.is_reduction)
    assert [buffer.dtype for buffer in product.reads].count("float32") == widened
    check(packed)


@pytest.mark.parametrize(
    "use",
    [
        "print(ts.load('k.tsk')(x).dtype)",
        "print(pickle.load(open('k.pickle', 'rb'))(x).dtype)",
        "print(ts.reference.Reference(ts.ops.gemv(2, 3, dtype='bfloat16')).cases[0][0].dtype)",
    ],
)
def test_ml_dtypes_is_imported_only_when_it_is_needed(use, tmp_path):
    x = te.placeholder((4,))
    kernel = ts.build(ts.Workload([x, te.compute((4,), lambda i: x[i].astype("bfloat16"))]))
    kernel.export(tmp_path / "k.tsk")
    (tmp_path / "k.pickle").write_bytes(pickle.dumps(kernel))
    start = "import pickle, sys, numpy, tunesmith as ts; x = numpy.ones(4, 'float32')"
    script = f"{start}; ts.intrinsics.available(); print('ml_dtypes' in sys.modules); {use}"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["False", "bfloat16"]


@on_each_half
def test_einsum_scalars_and_pytorch(half):
    torch = pytest.importorskip("torch")
    a, b = (np.arange(12).reshape(shape).astype(half) for shape in ((3, 4), (4, 3)))
    tensor = torch.from_numpy(single(a)).to(getattr(torch, half))
    assert_equal(ts.einsum("ij,jk", tensor, b, database=None), (single(a) @ single(b)).astype(half))

    x, scale = te.placeholder((4, 3), half), te.scalar(half)
    workload = ts.Workload([x, scale, te.compute(x.shape, lambda i, j: x[i, j] * scale)])
    kernel, out = ts.compile(workload, database=None), torch.empty_like(tensor).T
    assert kernel(tensor.T, 0.5, out=out) is out and torch.equal(out, tensor.T / 2)
    with pytest.raises(TypeError, match=f"must be {half}, not uint16"):
        kernel(tensor.T.view(torch.uint16), 0.5)
    with pytest.raises(TypeError, match="cannot be used"):
        kernel(tensor.T.to(torch.float8_e5m2), 0.5)
