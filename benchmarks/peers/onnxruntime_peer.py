"""The operators as graphs for ONNX Runtime, with their inputs and output bound beforehand.

Each function takes the output, the inputs and the options, and yields its graphs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper

from benchmarks.arrays import aligned
from benchmarks.peers.job import Variant, channels_first, channels_last, filters_first

VERSION = ort.__version__
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]


@dataclass(frozen=True, slots=True)
class Graph:
    """Nodes that compute `y`, which has the shape of `out`."""

    label: str
    nodes: list
    inputs: dict[str, np.ndarray]
    out: np.ndarray
    read: Callable[[np.ndarray], np.ndarray] = np.asarray
    constants: dict[str, np.ndarray] = field(default_factory=dict)


def variants(job):
    for graph in OPERATORS[job.op](job.out, *job.inputs, **job.options):
        yield variant(graph, job.threads)


def variant(graph, threads, settings=None):
    inputs, out = {name: aligned(x) for name, x in graph.inputs.items()}, aligned(graph.out)
    out.view("uint8").fill(0xFF)  # NaN, if it holds floats
    proto = helper.make_graph(
        graph.nodes,
        graph.label,
        [_declare(name, x) for name, x in inputs.items()],
        [_declare("y", out)],
        [numpy_helper.from_array(x, name) for name, x in graph.constants.items()],
    )
    model = helper.make_model(proto, opset_imports=_OPSETS, ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    runner = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = runner.io_binding()
    for name, x in inputs.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(x))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(out))

    def call(_keep_alive=(inputs, out)):
        runner.run_with_iobinding(binding)

    return Variant(graph.label, call, lambda _: graph.read(out))


def _declare(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _node(op, inputs, output="y", **attributes):
    return helper.make_node(op, inputs.split(" "), [output], **attributes)


def matmul(out, a, b):
    yield Graph("MatMul", [_node("MatMul", "a b")], {"a": a, "b": b}, out)


def constant_matmul(out, a, b):
    """The only graph that holds the job's weights, which ONNX Runtime then packs once."""
    yield Graph("MatMul", [_node("MatMul", "a b")], {"a": a}, out, constants={"b": b})


def gemv(out, a, x):
    nodes = [_node("Gemm", "x a", transB=1)]
    yield Graph("row major", nodes, {"x": x[None], "a": a}, out[None], np.ravel)
    yield Graph("column major", [_node("MatMul", "x a")], {"x": x, "a": a.T}, out)


def transpose_batch_matmul(out, q, v):
    nodes = [
        _node("Transpose", "q", "left", perm=(0, 2, 1, 3)),
        _node("Transpose", "v", "right", perm=(0, 2, 3, 1)),
        _node("MatMul", "left right"),
    ]
    yield Graph("Transpose and MatMul", nodes, {"q": q, "v": v}, out)


def quantized_gemv(out, w, scale, x):
    (m, k), group = w.shape, w.shape[1] // scale.shape[1]
    node = _node("MatMulNBits", "x w s", domain="com.microsoft", K=k, N=m, bits=8, block_size=group)
    unsigned = (w.view("uint8") ^ 0x80).reshape(m, -1, group)
    yield Graph(
        "MatMulNBits", [node], {"x": x[None], "w": unsigned, "s": scale}, out[None], np.ravel
    )


def _window(rank, stride, padding, dilation=1, groups=1):
    return {
        "strides": [stride] * rank,
        "pads": [padding] * 2 * rank,
        "dilations": [dilation] * rank,
        "group": groups,
    }


def _image_graph(nodes, out, x, **weights):
    inputs = {"x": channels_first(x), **weights}
    return Graph("channels first", nodes, inputs, channels_first(out), channels_last)


def convolution(out, x, w, **options):
    nodes = [_node("Conv", "x w", **_window(x.ndim - 2, **options))]
    yield _image_graph(nodes, out, x, w=filters_first(w))


def conv2d_bn_relu(out, x, w, bias, offset, scale, **options):
    nodes = [
        _node("Mul", "w per_filter", "folded"),
        _node("Mul", "bias scale", "scaled"),
        _node("Add", "scaled offset", "shift"),
        _node("Conv", "x folded shift", "conv", **_window(2, **options)),
        _node("Relu", "conv"),
    ]
    vectors = {"bias": bias, "offset": offset, "scale": scale}
    per_filter = scale.reshape(-1, 1, 1, 1)
    yield _image_graph(nodes, out, x, w=filters_first(w), per_filter=per_filter, **vectors)


def depthwise_conv2d(out, x, w, **options):
    return convolution(out, x, w[0, :, :, None], groups=w.shape[-1], **options)


def conv2d_transpose(out, x, w, **options):
    nodes = [_node("ConvTranspose", "x w", **_window(2, **options))]
    yield _image_graph(nodes, out, x, w=w.transpose(2, 3, 0, 1))


def norm(out, a):
    nodes = [_node("ReduceL2", "a axes", keepdims=0)]
    yield Graph("ReduceL2", nodes, {"a": a}, out, constants={"axes": np.array([1, 2])})


def softmax(out, a):
    yield Graph("Softmax", [_node("Softmax", "a")], {"a": a}, out)


def layer_norm(out, x, scale, shift):
    nodes = [_node("LayerNormalization", "x scale shift")]
    yield Graph("LayerNormalization", nodes, {"x": x, "scale": scale, "shift": shift}, out)


def resize(out, x):
    nodes = [_node("Resize", "x   sizes", mode="linear")]  # with no `roi` and no `scales`
    sizes = {"sizes": np.array(out[None].shape)}
    yield Graph("Resize", nodes, {"x": x[None]}, out[None], lambda y: y[0], sizes)


def harris(out, x):
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype("float32")[None, None]
    constants = {"dx": sobel, "dy": sobel.mT, "box": np.ones_like(sobel), "k": np.float32(0.04)}
    nodes = [_node("Conv", f"x d{axis}", f"g{axis}") for axis in "xy"]
    for a, b in ("xx", "yy", "xy"):
        nodes += [_node("Mul", f"g{a} g{b}", f"p{a}{b}"), _node("Conv", f"p{a}{b} box", a + b)]
    nodes += [
        _node("Mul", "xx yy", "diagonal"),
        _node("Mul", "xy xy", "cross"),
        _node("Sub", "diagonal cross", "determinant"),
        _node("Add", "xx yy", "trace"),
        _node("Mul", "trace trace", "square"),
        _node("Mul", "square k", "penalty"),
        _node("Sub", "determinant penalty"),
    ]
    yield Graph("Conv", nodes, {"x": x[None, None]}, out[None, None], lambda y: y[0, 0], constants)


OPERATORS = {
    "batch_matmul": matmul,
    "constant_matmul": constant_matmul,
    "conv1d": convolution,
    "conv2d": convolution,
    "conv2d_bn_relu": conv2d_bn_relu,
    "conv2d_transpose": conv2d_transpose,
    "conv3d": convolution,
    "depthwise_conv2d": depthwise_conv2d,
    "gemv": gemv,
    "harris": harris,
    "layer_norm": layer_norm,
    "matmul": matmul,
    "norm": norm,
    "quantized_gemv": quantized_gemv,
    "resize": resize,
    "softmax": softmax,
    "transpose_batch_matmul": transpose_batch_matmul,
}
