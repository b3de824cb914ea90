"""The quantised operators in every form that ONNX Runtime has, with constant weights.

Forms that saturate give wrong results on the full range of bytes, and so drop out.
"""

import itertools

import numpy as np
import onnxruntime as ort
from onnx import helper

from benchmarks.peers.job import channels_first, channels_last, filters_first
from benchmarks.peers.onnxruntime_peer import Graph, variant

VERSION = ort.__version__
_SIGNS = (("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))
# This has it avoid the saturating instruction for unsigned data and signed weights.
_EXACT = {"session.x64quantprecision": "1"}


def variants(job):
    if job.op == "matmul_nbits":
        yield variant(_nbits(job.out, *job.inputs), job.threads)
        return
    for signs, settings in itertools.product(_SIGNS, ({}, _EXACT)):
        for graph in _layers(job, *signs) if not settings or signs == _SIGNS[1] else ():
            yield variant(graph, job.threads, settings)


def _as(levels, dtype):
    """The same numbers about a zero point that moves with them."""
    shift = np.iinfo(dtype).min - np.iinfo(levels.dtype).min
    return (levels.astype(int) + shift).astype(dtype)


def _layers(job, data, weights):
    x, w, x_zero, w_zero, _, scale, y_zero = job.inputs
    one, out = np.float32(1), np.empty(job.out.shape, data)
    constants = {"x_zero": _as(x_zero, data), "w_zero": _as(w_zero[0], weights)}
    constants |= {"w": _as(w if w.ndim == 2 else filters_first(w), weights)}
    scaled = constants | {"one": one, "scale": scale, "y_zero": _as(y_zero, data)}
    linear = ["x", "one", "x_zero", "w", "scale", "w_zero", "one", "y_zero"]
    plain, given = ["x", "w", "x_zero", "w_zero"], {"x": _as(x, data)}

    def graph(op, names, inputs, out, read, constants, label="", **attributes):
        nodes = [helper.make_node(op, names, ["y"], **attributes)]
        return Graph(f"{op}{label} {data} {weights}", nodes, inputs, out, read, constants)

    def levels(y):
        return _as(y, "uint8")

    def requantized(sums):
        return np.clip(np.rint(sums * scale) + y_zero, 0, 255)

    if w.ndim == 2:
        yield graph("QLinearMatMul", linear, given, out, levels, scaled)
        yield graph("MatMulInteger", plain, given, out.astype("int32"), requantized, constants)
        return
    window = {"strides": [job.options["stride"]] * 2, "pads": [job.options["padding"]] * 4}
    last = {"domain": "com.microsoft", "channels_last": 1}
    yield graph("QLinearConv", linear, given, out, levels, scaled, " NHWC", **window, **last)
    first = {"x": channels_first(given["x"])}, channels_first(out)
    yield graph("QLinearConv", linear, *first, lambda y: levels(channels_last(y)), scaled, **window)


def _nbits(out, x, w, scales):
    sizes = {"K": x.shape[1], "N": len(w), "bits": 4, "block_size": 2 * w.shape[2]}
    # Level 1 computes in float32, as we do. Level 4 would round the data to 8 bits.
    node = helper.make_node(
        "MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", accuracy_level=1, **sizes
    )
    return Graph("MatMulNBits", [node], {"x": x}, out, constants={"w": w, "s": scales})
