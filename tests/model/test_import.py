"""What ONNX's operators mean, and how a model that cannot be read or run is refused."""

import importlib
import random
import warnings

import numpy as np
import onnx
import pytest
from model import node_cases
from onnx import TensorProto, helper
from onnx_models import Builder, assert_agrees, perceptron, unscheduled

import tunesmith as ts

QUICK_OPERATORS = """
    add argmax cast concat convinteger convtranspose cumsum depthtospace div dynamicquantizelinear
    einsum gathernd gemm layernormalization logsoftmax matmul maxpool mod pow qlinearconv
    quantizelinear reducemean reshape rmsnormalization scatternd slice split topk trilu
""".split()  # noqa: SIM905


def test_a_share_of_onnxs_node_tests_pass_or_are_refused():
    with warnings.catch_warnings(action="ignore"):
        for name in QUICK_OPERATORS:  # Importing one of these makes its cases.
            importlib.import_module(f"onnx.backend.test.case.node.{name}")
    made = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    cases = [case for case in made if "_expanded" not in case.name and "test_cast" not in case.name]
    refusals = []
    for case in random.Random(0).sample(cases, 80):
        try:
            node_cases.check(case, unscheduled, constants=True)
        except ts.ModelError as error:
            refusals.append(str(error))
    assert len(refusals) < 10, refusals


def run(b, output, *arrays):
    return unscheduled(ts.from_onnx(b.model(output)))(*arrays)


@pytest.mark.parametrize(
    ("opset", "axis", "share"),
    [(11, {}, 15), (11, {"axis": 1}, 15), (13, {}, 5), (13, {"axis": 1}, 3)],
)
def test_softmax_means_what_its_opset_says(opset, axis, share):
    b = Builder(opset)
    y = run(b, b.Softmax(b.input("x", [2, 3, 5]), **axis), np.zeros((2, 3, 5), "float32"))
    np.testing.assert_allclose(y, np.full((2, 3, 5), 1 / share), rtol=1e-6)


@pytest.mark.parametrize("opset", [18, 19, 22])
def test_no_window_starts_in_the_padding_at_the_end(opset):
    b = Builder(opset)
    x = b.input("x", [1, 1, 5])
    y = b.AveragePool(x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    assert run(b, y, np.arange(5, dtype="float32")[None, None]).tolist() == [[[0, 1.5, 3.5]]]


def test_padding_that_a_rule_adds_is_counted():
    b = Builder(19)
    x = b.input("x", [1, 1, 4])
    y = b.AveragePool(x, kernel_shape=[3], auto_pad="SAME_LOWER", count_include_pad=1)
    np.testing.assert_allclose(run(b, y, np.ones((1, 1, 4), "f"))[0, 0], [2 / 3, 1, 1, 2 / 3], 1e-6)


def test_an_old_opset_is_converted():
    b = Builder(9)
    x = b.Slice(b.input("x", [4, 6]), starts=[1], ends=[5], axes=[1])
    assert_agrees(b.model(b.Clip(b.Pad(x, pads=[0, 1, 0, 1], value=3.0), min=-0.5, max=2.0)))


def test_a_models_own_functions_are_inlined():
    b, inner = Builder(), Builder()
    y = inner.Mul(inner.Sigmoid("a"), "a")
    proto = b.model(b.Swoosh(b.input("x", [5]), domain="mine"))
    proto.functions.append(
        helper.make_function("mine", "Swoosh", ["a"], [y], inner.nodes, proto.opset_import[:1])
    )
    assert_agrees(proto)


def test_a_branch_that_shapes_decide_is_taken():
    b, arms = Builder(), {}
    x = b.input("x", [1, 5])
    for arm, kind in (("then_branch", "Neg"), ("else_branch", "Abs")):
        result = helper.make_tensor_value_info(arm, TensorProto.FLOAT, [1, 5])
        arms[arm] = helper.make_graph([helper.make_node(kind, [x], [arm])], arm, [], [result])
    assert_agrees(b.model(b.If(b.Equal(b.Gather(b.Shape(x), 0), 1), **arms)))


def quantized(b, x, zero):
    return b.DequantizeLinear(b.QuantizeLinear(x, 0.02, zero), 0.02, zero)


def quantized_weights(b, shape, axis):
    levels, scales = b.rng.integers(-127, 128, shape, "int8"), b.rng.random(shape[axis], "float32")
    return b.DequantizeLinear(levels, scales / 99, np.zeros(shape[axis], "int8"), axis=axis)


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(-3)])
def test_products_of_dequantised_values_are_taken_in_integers(zero):
    b = Builder()
    x = quantized(b, b.input("x", [1, 4, 5, 5]), zero)
    y = b.Conv(x, quantized_weights(b, (6, 4, 3, 3), 0), b.random(6), pads=[1] * 4)
    z = b.Gemm(quantized(b, b.input("z", [3, 9]), zero), quantized_weights(b, (7, 9), 0), transB=1)
    weights = [x for w in assert_agrees(b.model(y, z)).workloads for x in w.inputs if x.constant]
    assert {x.dtype for x in weights if len(x.shape) > 1} == {"int8"}


@pytest.mark.parametrize("zero_points", [False, True])
def test_four_bit_weights_with_a_last_group_that_is_half_full(zero_points):
    b = Builder()
    levels, zeros = (b.rng.integers(0, 256, shape, "uint8") for shape in [(3, 3, 16), (3, 2)])
    inputs = b.input("x", [2, "n", 80]), levels, b.random(3, 3), *[zeros] * zero_points
    y = b.MatMulNBits(*inputs, domain="com.microsoft", K=80, N=3, block_size=32, bits=4)
    assert_agrees(b.model(y), {"n": 1}, {"n": 5})


def test_every_unsupported_operator_is_named_with_its_node():
    b = Builder()
    x, shape = b.input("x", [4, 4]), b.input("shape", [2], "int64")
    first = b.NonZero(x, name="where")
    y = b.Det(b.Cast(first, to=TensorProto.FLOAT), name="after_it")
    z = b.Warp(b.Reshape(x, shape, name="bend"), domain="vendor", name="theirs")
    with pytest.raises(ts.ModelError) as caught:
        ts.from_onnx(b.model(y, z, b.Unheard(x, name="odd")))
    for words in ("NonZero ('where')", "Det ('after_it')", "vendor.Warp ('theirs')", "('odd')"):
        assert words in str(caught.value)
    assert "Reshape ('bend'): its input 'shape' decides a shape" in str(caught.value)


def test_shapes_that_do_not_fit_are_refused():
    b = Builder()
    with pytest.raises(ts.ModelError, match=r"MatMul \('bad'\): the extents 4 and 5 differ"):
        ts.from_onnx(b.model(b.MatMul(b.input("x", [3, 4]), b.random(5, 2), name="bad")))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(tmp_path, share):
    data = perceptron().SerializeToString()
    (path := tmp_path / "cut.onnx").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ts.ModelError, match=r"cannot read .*cut\.onnx: it is cut short"):
        ts.from_onnx(path)


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, x = folder / "net.onnx", np.ones((4, 24), "float32")
    onnx.save(perceptron(), path, save_as_external_data=True, location="weights")
    wanted = unscheduled(ts.from_onnx(perceptron()))(x)
    np.testing.assert_array_equal(unscheduled(ts.from_onnx(path))(x), wanted)

    bare = onnx.load(path, load_external_data=False)
    with pytest.raises(ts.ModelError, match="give the model's path"):
        ts.from_onnx(bare)
    (folder / "weights").rename(tmp_path / "weights")
    with pytest.raises(ts.ModelError, match=r"cannot read .*weights"):
        ts.from_onnx(path)
    for location in ("../weights", str(tmp_path / "weights")):
        for entry in (entry for tensor in bare.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(bare.SerializeToString())
        with pytest.raises(ts.ModelError, match=r"outside|relative|absolute"):
            ts.from_onnx(path)


def test_the_proto_that_was_given_is_left_as_it_was():
    proto = perceptron()
    ts.from_onnx(proto)
    assert proto == perceptron()
