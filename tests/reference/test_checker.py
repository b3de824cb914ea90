"""The reference accepts every right answer, and rejects plausible wrong ones."""

import math
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tunesmith as ts
from tunesmith import ops, te
from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.reference import Reference, evaluate, poison


def verdicts(reference, kernel):
    """For each case, whether the kernel passes."""
    found = []
    for number, inputs in enumerate(reference.cases):
        with np.errstate(all="ignore"):
            result = kernel(*inputs)
        results = result if isinstance(result, list | tuple) else [result]
        outputs = [np.asarray(x, out.dtype) for x, out in zip(results, reference.workload.outputs)]
        found.append(reference.mismatch(number, outputs) is None)
    return found


def chain(terms):
    """The sum over the last axis, one term after the other in the terms' own type."""
    return np.cumsum(terms, -1)[..., -1]


def elementwise(function, shape=(200,), dtype="float32"):
    x = te.placeholder(shape, dtype)
    return Workload([x, te.compute(shape, lambda *i: function(x[i]))])


def by_rows(function, shape, dtype="float32"):
    x, k = te.placeholder(shape, dtype), te.reduce_axis((0, shape[1]))
    y = te.compute(shape[:1], lambda i: function(x[i, k], axis=k))
    return Workload([x, *(y if isinstance(y, tuple) else [y])])


def test_a_deep_convolution_in_any_order_but_not_with_a_term_dropped():
    def terms(x, w):
        windows = sliding_window_view(x, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
        return windows.reshape(1, 3, 3, 1, -1) * w.reshape(-1, 8).T

    reference = Reference(ops.conv2d(1, 5, 5, 512, 8, 3))
    assert all(verdicts(reference, lambda x, w: chain(terms(x, w))))
    assert all(verdicts(reference, lambda x, w: chain(np.sort(terms(x, w)))))
    assert all(verdicts(reference, lambda x, w: terms(x.astype("float64"), w).sum(-1)))
    assert not all(verdicts(reference, lambda x, w: chain(terms(x, w)[..., 1:])))


def test_the_smallest_term_of_a_long_sum_shows():
    reference = Reference(ops.gemv(1, 65536))
    assert all(verdicts(reference, lambda a, x: chain(a * x)))
    assert not all(verdicts(reference, lambda a, x: chain(a * x) - 1))
    for side in (256, 1024):
        reference = Reference(ops.norm(1, side, side))
        assert all(verdicts(reference, lambda a: np.sqrt(chain((a * a).reshape(1, -1)))))
        assert not all(verdicts(reference, lambda a: np.sqrt(chain((a * a).reshape(1, -1)) - 1)))


def test_softmax():
    def softmax(a, ulps=0):
        e = np.exp(a - a.max(1, keepdims=True))
        e[:, ::2] += ulps * np.spacing(e[:, ::2])
        return e / chain(e)[:, None]

    def one_wrong(a):
        y = softmax(a)
        y[100, 37] *= 1.001
        return y

    reference = Reference(ops.softmax(256, 256))
    assert all(verdicts(reference, softmax))
    assert all(verdicts(reference, lambda a: softmax(a, ulps=3)))
    assert not any(verdicts(reference, one_wrong))
    assert "Y[100, 37] is" in reference.mismatch(0, [one_wrong(*reference.cases[0])])


def test_ties_go_to_the_first_index():
    reference = Reference(by_rows(te.argmax, (8, 100)))
    assert all(verdicts(reference, lambda x: x.argmax(1)))
    assert not all(verdicts(reference, lambda x: 99 - x[:, ::-1].argmax(1)))


def test_decisions_may_go_either_way_within_the_error():
    x, k = te.placeholder((2, 3)), te.reduce_axis((0, 3))
    row = te.reduce_axis((0, 2))
    total = te.compute((2,), lambda i: te.sum(x[i, k], axis=k))
    best = te.compute((), lambda: te.argmin(total[row], axis=row))
    steps = te.compute((2,), lambda i: te.floor(total[i]).astype("int32") + (total[i] >= 1))
    data = np.array([[0.1, 0.2, 0.7], [0.7, 0.1, 0.2]], "float32")
    reference = Reference(Workload([x, best, steps]), [data])
    assert (
        verdicts(reference, lambda _: (0, [2, 0]))
        == verdicts(reference, lambda _: (1, [0, 2]))
        == [True]
    )
    assert (
        verdicts(reference, lambda _: (2, [2, 0]))
        == verdicts(reference, lambda _: (0, [3, 0]))
        == [False]
    )


def test_products_neither_vanish_nor_hide_a_term():
    reference = Reference(by_rows(te.prod, (6, 1000)))
    assert all(verdicts(reference, lambda x: x.prod(1)))
    assert all(verdicts(reference, lambda x: np.cumprod(np.sort(x), 1)[:, -1]))
    assert not all(verdicts(reference, lambda x: x[:, 1:].prod(1)))


def test_a_users_reducer_in_sequence():
    def combine(a, b):
        peak = te.max(a[0], b[0])
        return peak, sum(te.if_then_else(m == peak, s, s * te.exp(m - peak)) for m, s in (a, b))

    def kernel(x):
        peak, total = np.full(4, -np.inf, "float32"), np.zeros(4, "float32")
        for column in x.T:
            old, peak = peak, np.maximum(peak, column)
            total = total * np.exp(old - peak) + np.exp(column - peak)
        return peak, total

    online = te.comm_reducer(combine, lambda *_: (-math.inf, 0))
    reference = Reference(by_rows(lambda x, axis: online((x, 1.0), axis=axis), (4, 300)))
    assert all(verdicts(reference, kernel))
    assert not all(verdicts(reference, lambda x: kernel(x[:, 1:])))


def test_a_pair_of_sums_is_exact_on_whole_numbers():
    pair = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0))
    reference = Reference(by_rows(lambda x, axis: pair((x, x * x), axis=axis), (2, 50000)))
    assert all(verdicts(reference, lambda x: (chain(x), chain(x * x))))
    assert not all(verdicts(reference, lambda x: (chain(x), chain(x[:, 1:] ** 2))))


def test_a_sample_holds_the_edges_and_the_poison_covers_the_rest():
    reference = pickle.loads(pickle.dumps(Reference(ops.matmul(700, 600, 40))))
    right = np.matmul(*reference.cases[0])
    assert reference.mismatch(0, [right]) is None
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        wrong = right.copy()
        wrong[corner] += 0.01
        assert "should be between" in reference.mismatch(0, [wrong])
    for row in range(300, 310):
        wrong = right.copy()
        poison(wrong[row, 333:334])
        assert f"C[{row}, 333] was never written" in reference.mismatch(0, [wrong])


def test_a_sample_reaches_through_every_stage():
    for workload in (ops.harris(300, 500), ops.resize(1, 300, 300, 700, 450)):
        assert all(verdicts(Reference(workload), lambda x, w=workload: evaluate(w, [x])))


@pytest.mark.parametrize("check", [None, lambda inputs, outputs: True])
def test_an_integer_may_really_equal_the_poison(check):
    reference = Reference(elementwise(lambda x: x + 1, (700, 700), "uint8"), check=check)
    right = reference.cases[0][0] + 1
    assert (right == 0xA5).any()
    assert reference.mismatch(0, [right]) is None
    for column in range(350, 355):
        wrong = right.copy()
        poison(wrong[300:303, column])
        assert reference.mismatch(0, [wrong])


def test_a_float_input_may_hold_the_poison():
    data = np.ones(200, "float32")
    poison(data[:3])
    assert verdicts(Reference(elementwise(lambda x: x), [data]), lambda x: x) == [True]


def test_inputs_suit_the_workload():
    logs = Reference(elementwise(te.log))
    assert all(x.min() > 0 for (x,) in logs.cases)
    assert verdicts(logs, np.log) == [True, True]

    table, index = te.placeholder((50, 4)), te.placeholder((300,), "int32")
    pairs = te.compute((300, 4), lambda i, j: table[2 * index[i] + j, j])
    gather = Reference(Workload([table, index, pairs]))
    assert all(10 < indices.max() <= 23 for _, indices in gather.cases)
    assert all(verdicts(gather, lambda t, i: t[2 * i[:, None] + np.arange(4), np.arange(4)]))

    hopeless = elementwise(lambda x: te.sqrt(x - 1000))
    with pytest.raises(WorkloadError, match="inputs="):
        Reference(hopeless)
    assert verdicts(Reference(hopeless, [np.full(200, 1004, "float32")]), lambda x: x * 0 + 2) == [
        True
    ]


def test_no_inputs_and_scalars():
    fill = Reference(Workload([te.compute((28,), lambda i: 1)]))
    assert fill.cases == [[]]
    assert verdicts(fill, lambda: np.ones(28)) == [True]
    assert "should be" in fill.mismatch(0, [np.ones(27, "int64")])
    alpha, flag = te.scalar(), te.scalar("bool")
    scalars = Reference(Workload([alpha, flag, te.compute((), lambda: te.exp(alpha) * flag)]))
    assert all(isinstance(x, np.ndarray) and x.ndim == 0 for case in scalars.cases for x in case)
    assert all(verdicts(scalars, lambda a, f: np.exp(a) * f))
    output = np.zeros((), "float32")
    poison(output)
    assert "never written" in scalars.mismatch(0, [output])


def test_tolerances_and_functions_replace_the_bounds():
    workload = elementwise(te.exp)
    loose = Reference(workload, check={"rtol": 0.01})
    assert all(verdicts(loose, lambda x: np.exp(x) * 1.005))
    assert not any(verdicts(loose, lambda x: np.exp(x) * 1.02))
    positive = Reference(workload, check=lambda inputs, outputs: (outputs[0] > 0).all())
    assert all(verdicts(positive, np.ones_like))
    assert not any(verdicts(positive, np.zeros_like))
    for bad in ({"tol": 1}, {"rtol": -1}, {}, "exact"):
        with pytest.raises(ConfigError, match="rtol"):
            Reference(workload, check=bad)


def test_a_seed_fixes_the_inputs():
    first, again, other = (Reference(ops.gemv(3, 4), seed=seed).cases[0][0] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_wrong_inputs():
    workload = elementwise(te.exp)
    with pytest.raises(TypeError, match="list of 1 inputs"):
        Reference(workload, [])
    with pytest.raises(TypeError, match="must be float32"):
        Reference(workload, [np.ones(200)])
    with pytest.raises(ValueError, match="must have shape"):
        Reference(workload, [np.ones(3, "float32")])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_finite_result_must_be_finite_however_wide_its_bounds(bad):
    x = te.placeholder((8,))
    scaled = te.compute((8,), lambda i: x[i] * 0.3)
    workload = Workload([x, te.compute((8,), lambda i: te.exp(scaled[i] - scaled[0]))])
    reference = Reference(workload, [np.full(8, -1e30, "float32")])
    assert verdicts(reference, np.ones_like) == [True]
    assert "should be finite" in reference.mismatch(0, [np.full(8, bad, "float32")])


def test_nan_is_judged_outside_the_sample_too():
    data = np.ones((700, 700), "float32")
    data[::7, ::5] = -1
    reference = Reference(elementwise(te.sqrt, data.shape), [data])
    assert verdicts(reference, np.sqrt) == [True]
    for row in range(302, 308):
        wrong = np.where(data < 0, np.nan, data)
        wrong[row, 333] = np.nan
        assert f"[{row}, 333] is nan" in reference.mismatch(0, [wrong])


@pytest.mark.parametrize("given", [True, False])
def test_a_true_nan_may_have_the_bits_of_the_poison(given):
    """x86's vector `max` makes such a NaN."""
    x = te.placeholder((64, 64), name="X")
    y = te.compute(
        x.shape,
        lambda i, j: te.max(x[j, i], te.if_then_else(i == 3, te.sqrt(-1 - x[i, j] ** 2), 0)),
    )
    workload = ts.Workload([x, y])
    reference = Reference(workload, inputs=[np.ones(x.shape, "float32")] if given else None)
    (right,) = evaluate(workload, reference.cases[0])
    poison(right[3])
    assert reference.mismatch(0, [right]) is None
    poison(right[4, :1])
    assert "[4, 0] was never written" in reference.mismatch(0, [right])
