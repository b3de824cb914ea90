"""What the passes make of a graph: its workloads, their layouts and their sizes."""

import numpy as np
import pytest
from model import random_graphs
from onnx_models import Builder, assert_agrees, encoder, expected, layer_norm, unscheduled

import tunesmith as ts
from tunesmith.model.arena import Tenant, slots_of


def kernels(model):
    return [layer.workload for layer in model.plan.layers]


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    random_graphs.check(seed)


def test_an_encoder_is_a_few_workloads_that_its_layers_share():
    calls = {"batch": 1, "length": 1}, {"batch": 3, "length": 40}
    model = assert_agrees(encoder(layers=2), *calls)
    assert model.inputs[0] == ("ids", ("batch", "length"), "int64")
    assert model.outputs[0].shape == ("batch", "length", 16)
    # The embedding and the mask; then attention, a projection and a norm; and Q, K and V.
    assert sorted(model.workloads.values()) == [1, 1, 2, 2, 2, 6]
    (dense,) = (workload for workload, count in model.workloads.items() if count == 6)
    assert len(dense.sizes) == 1 and len(dense.outputs[0].shape) == 2


def test_attention_is_one_kernel_whatever_makes_its_mask():
    b = Builder()
    q, k, v, mask = (b.input(name, [2, 6, 6]) for name in "qkvm")
    for _ in range(8):
        mask = b.Sub(mask, b.ReduceMax(mask, [1]))
    y = b.MatMul(b.Softmax(b.Add(b.MatMul(b.Mul(q, 0.5), k), mask)), v)
    plan = assert_agrees(b.model(y)).plan
    assert {plan.inputs[name] for name in "qkv"} <= set(plan.layers[-1].inputs)


def test_a_norm_is_one_kernel_however_it_is_spelt():
    for spell in (layer_norm, lambda b, x, n: b.LayerNormalization(x, b.random(n), b.random(n))):
        b = Builder()
        assert len(kernels(assert_agrees(b.model(spell(b, b.input("x", [2, 3, 8]), 8))))) == 1


def test_equal_layers_of_two_models_have_one_key():
    a, b = Builder(), Builder()
    x = a.Reshape(a.input("image", [2, 3, 8]), [6, 8])
    first = a.model(a.Gemm(x, a.random(5, 8), a.random(5), transB=1))
    second = b.model(b.Add(b.MatMul(b.input("x", [3, 2, 8]), b.random(8, 5)), b.random(5)))
    assert ts.from_onnx(first).workloads == ts.from_onnx(second).workloads


def test_images_stay_channels_last_and_batch_norms_are_folded():
    b = Builder()
    x = b.input("x", [1, 3, 9, 7])
    for channels in ((8, 3), (12, 8)):
        n, x = channels[0], b.Conv(x, b.random(*channels, 3, 3), pads=[1] * 4)
        x = b.Relu(b.BatchNormalization(x, *(b.random(n) for _ in "abc"), b.Exp(b.random(n))))
    y = b.Gemm(b.Flatten(b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])), b.random(144, 5))
    found = kernels(assert_agrees(b.model(y)))
    assert [w.outputs[0].shape for w in found] == [(9, 7, 8), (9, 7, 12), (4, 3, 12), (5,)]
    assert [len(w.inputs) for w in found[:2]] == [3, 3]  # an image, weights and a bias


@pytest.mark.parametrize(("side", "square"), [(25, 6), (13, 4), (3, None)])
def test_winograd_is_used_where_its_weights_serve_enough_tiles(side, square):
    b = Builder()
    y = b.Conv(b.input("x", [1, 16, side, side]), b.random(16, 16, 3, 3), pads=[1] * 4)
    model = ts.from_onnx(b.model(b.Relu(y)))
    stages = {stage.name: stage for workload in model.workloads for stage in workload.stages}
    assert (stages["weights"].outputs[0].shape[0] if "weights" in stages else None) == square


def test_winograd_agrees_with_onnx_runtime():
    b = Builder()
    y = b.Conv(b.input("x", ["n", 16, 13, 14]), b.random(16, 16, 3, 3), b.random(16), pads=[1] * 4)
    assert_agrees(b.model(b.Relu(y)), {"n": 2})


def test_constants_and_arithmetic_on_shapes_leave_no_kernel():
    b = Builder()
    x = b.input("x", ["n", 6])
    rows = b.Mul(b.Gather(b.Shape(x), [0]), [2])
    shape = b.Concat(b.Where(b.Equal(rows, [-1]), [1], rows), [-1], axis=0)
    bias = b.ReduceSum(b.Exp(b.Transpose(b.random(3, 4))), [0])
    model = assert_agrees(b.model(b.Add(b.Reshape(x, shape), bias)), {"n": 1}, {"n": 5})
    assert len(kernels(model)) == 1 and model.outputs[0].shape == ("2*n", 3)


def test_a_cache_may_start_empty():
    b = Builder()
    past, new, mask = b.input("past", ["old", 4]), b.input("x", ["new", 4]), b.input("m", ["all"])
    keys = b.Concat(past, new, axis=0)
    weights = b.Softmax(b.Add(b.MatMul(new, b.Transpose(keys)), mask))
    calls = ({"old": old, "new": new, "all": old + new} for old, new in [(0, 3), (3, 1), (4, 1)])
    assert_agrees(b.model(b.MatMul(weights, keys), keys), *calls)


def test_images_of_any_size():
    b = Builder()
    x = b.Conv(b.input("x", ["n", 2, "h", "w"]), b.random(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4)
    x = b.Resize(b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), "", np.float32([1, 1, 2, 2]))
    calls = {"n": 1, "h": 8, "w": 13}, {"n": 2, "h": 3, "w": 4}
    assert_agrees(b.model(x, b.GlobalAveragePool(x)), *calls)


def test_outputs_that_are_inputs_constants_twins_or_empty():
    b = Builder()
    y = b.Neg(x := b.input("x", [2, 3]))
    nothing = b.Slice(y, [0], [0], [1])
    assert_agrees(b.model(b.Identity(x), b.Identity(b.random(2)), y, b.Flatten(y, axis=0), nothing))


def test_a_long_chain_is_cut_into_equal_workloads():
    b = Builder()
    x = b.input("x", [2, 4])
    for _ in range(200):
        x = b.Transpose(b.Reshape(b.Tanh(b.Add(x, 0.1)), [2, 4]))
    assert len(assert_agrees(b.model(x)).workloads) < 8


def test_no_two_live_arrays_share_a_slot():
    rng = np.random.default_rng(0)
    lives = zip(rng.integers(0, 200, 300), rng.integers(0, 6, 300), rng.integers(0, 99, 300))
    tenants = [Tenant(first, first + length, nbytes) for first, length, nbytes in lives]
    slots = slots_of(tenants)
    live = [[s for s, t in zip(slots, tenants) if t.first <= step <= t.last] for step in range(206)]
    assert all(len(set(each)) == len(each) for each in live)
    assert len(set(slots)) == max(map(len, live))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_picture_of_bytes_is_resized_as_its_floats_are(mode):
    def resized(dtype):
        b = Builder()
        x = b.input("x", [1, 1, 4, 5], dtype)
        return b.model(b.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode))

    x = np.random.default_rng(0).integers(0, 256, (1, 1, 4, 5), "uint8")
    (exact,) = expected(resized("float32"), {"x": x.astype("float32")})
    found = ts.compile(ts.from_onnx(resized("uint8")), database=None)(x)
    np.testing.assert_allclose(found, exact.clip(0, 255), atol=0.501)


def test_half_of_a_size_is_known():
    b = Builder()
    x = b.input("x", ["n", 6])
    half = b.Div(b.Gather(b.Shape(x), [0]), [2])
    assert_agrees(b.model(b.Slice(x, [0], half, [0])), {"n": 5}, {"n": 8})


def test_a_shape_may_be_gathered_in_another_order():
    b = Builder()
    x = b.input("x", ["n", 6])
    assert_agrees(b.model(b.Reshape(x, b.Gather(b.Shape(x), [1, 0]))), {"n": 5})


def test_minus_a_size_of_zero_is_the_start():
    b = Builder()
    x, back = b.input("x", [4]), b.Neg(b.Shape(b.input("p", ["n"])))
    proto = b.model(b.Slice(x, back, [4], [0]), b.Slice(x, [0], back, [0]))
    assert_agrees(proto, {"n": 0}, {"n": 1}, {"n": 6})


def test_more_top_values_than_there_are():
    b = Builder()
    proto = b.model(*b.TopK(b.input("x", ["n"]), [3], outputs=2))
    compiled = ts.compile(ts.from_onnx(proto), database=None, sizes=[{"n": 4}])
    assert compiled(np.float32([1, 3, 2]))[1].tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match="n"):
        compiled(np.float32([1, 2]))


def test_rows_past_the_end_of_a_cache_raise():
    b = Builder(opset=24)
    inputs = b.input("cache", [1, 4, 1]), b.input("rows", [1, 2, 1]), b.input("at", [1], "int64")
    compiled = ts.compile(ts.from_onnx(b.model(b.TensorScatter(*inputs))), database=None)
    cache, rows = np.zeros((1, 4, 1), "float32"), np.ones((1, 2, 1), "float32")
    assert compiled(cache, rows, np.int64([2])).ravel().tolist() == [0, 0, 1, 1]
    with pytest.raises(IndexError):
        compiled(cache, rows, np.int64([3]))


def test_a_transposed_convolution_of_any_length_is_cropped_at_both_ends():
    b = Builder()
    y = b.ConvTranspose(b.input("x", [1, 1, "n"]), b.random(1, 1, 3), strides=[2], output_shape=[7])
    assert_agrees(b.model(y), {"n": 4})


def test_scales_of_float16_are_multiplied_in_float32():
    b, scales = Builder(21), np.float16([1e-4, 2e-4])
    x = b.DequantizeLinear(b.input("x", [2, 64], "int8"), scales[0])
    w = b.DequantizeLinear(np.full((64, 3), 127, "int8"), scales[1])
    found = unscheduled(ts.from_onnx(b.model(b.MatMul(x, w))))(np.full((2, 64), 127, "int8"))
    np.testing.assert_allclose(found, 64 * 127**2 * scales.astype(float).prod(), rtol=1e-3)


def test_float16_keeps_its_type_in_an_old_opset():
    b = Builder(9)
    y = b.Clip(b.Pad(b.input("x", [2], "float16"), pads=[1, 1]), min=0.0, max=6.0)
    found = unscheduled(ts.from_onnx(b.model(y)))(np.float16([3, 9]))
    assert (found.dtype, found.tolist()) == ("float16", [0, 3, 6, 0])


def test_an_exponent_is_not_rounded_to_float16():
    b = Builder()
    proto = b.model(b.Pow(b.input("x", [1], "float16"), np.int64(2049)))
    assert unscheduled(ts.from_onnx(proto))(np.float16([-1])) == -1


def test_one_constant_index_counts_from_the_back():
    b = Builder()
    x = b.input("x", [1, 5])
    assert_agrees(b.model(b.GatherElements(x, [[-1]], axis=1), b.GatherND(x, [[-1]])))


def test_a_total_may_be_gathered_from():
    b = Builder()
    total = b.ReduceSum(b.input("x", [5]), keepdims=1)
    proto = b.model(b.Gather(total, b.input("i", [], "int64")))
    model = ts.from_onnx(proto)
    assert len(model.workloads) == 2  # As one, it would have the same memory as input and output.
    assert unscheduled(model)(np.ones(5, "float32"), np.int64(0)) == 5
