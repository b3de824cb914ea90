"""Builds small ONNX models, and runs them beside ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tunesmith as ts
from tunesmith.model.linking import link
from tunesmith.runtime.program import Part


class Builder:
    """`b.Add(x, y)` adds a node and gives its output's name. Other arguments become constants."""

    def __init__(self, opset=20):
        self.opset, self.rng = opset, np.random.default_rng(0)
        self.nodes, self.inputs, self.weights = [], [], []
        self._names = (f"v{n}" for n in itertools.count())

    def input(self, name, shape, dtype="float32"):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def random(self, *shape, scale=0.3):
        return self._name((self.rng.standard_normal(shape) * scale).astype("float32"))

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, "float32" if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            names = [next(self._names) for _ in range(outputs)]
            self.nodes.append(
                helper.make_node(kind, [*map(self._name, inputs)], names, **attributes)
            )
            return names[0] if outputs == 1 else names

        return add

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(d, 1) for d in {node.domain for node in self.nodes} - {""}]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def unscheduled(model):
    """A model of plain loop nests, which is quick to make."""
    parts = {w: Part(ts.build(w).binary, "default", w.name) for w in model.workloads}
    return ts.CompiledModel(link(model.name, model.plan, parts, ts.Target.host()))


def inputs_of(proto, seed=0, **sizes):
    """Floats are normal, and integers 0 or 1."""
    rng, arrays = np.random.default_rng(seed), {}
    for value in proto.graph.input:
        kind = value.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        arrays[value.name] = np.asarray(values, dtype)
    return arrays


def expected(proto, inputs):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), settings).run(None, inputs)


def assert_close(found, wanted, tolerance=2e-5):
    for a, b in zip(found if isinstance(found, tuple) else [found], wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        largest = np.abs(b.astype("float64")).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * largest)


def assert_agrees(proto, *calls, compile=unscheduled, tolerance=2e-5):
    """Checks a model at each of some sizes, and returns it as imported."""
    model = ts.from_onnx(proto)
    compiled = compile(model)
    for sizes in calls or [{}]:
        inputs = inputs_of(proto, **sizes)
        assert_close(compiled(**inputs), expected(proto, inputs), tolerance)
    return model


def layer_norm(b, x, width):
    """As exporters spelt it before ONNX had the operator."""
    centred = b.Sub(x, b.ReduceMean(x, [-1]))
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), [-1]), 1e-5))
    return b.Add(b.Mul(b.Div(centred, deviation), b.random(width)), b.random(width))


def encoder(batch="batch", length="length", layers=1, width=16, heads=2):
    b = Builder()
    ids, mask = (b.input(name, [batch, length], "int64") for name in ("ids", "mask"))
    shape = b.Shape(ids)
    places = b.Slice(np.arange(40)[None], [0], b.Unsqueeze(b.Gather(shape, 1), [0]), [1])
    x = b.Add(b.Gather(b.random(5, width), ids), b.Gather(b.random(40, width), places))
    penalty = b.Mul(b.Sub(1.0, b.Cast(b.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.FLOAT)), -9.0)

    def dense(x, m, n):
        return b.Add(b.MatMul(x, b.random(m, n)), b.random(n))

    def by_head(x, order):
        split = b.Reshape(dense(x, width, width), b.Concat(shape, [heads, -1], axis=0))
        return b.Transpose(split, perm=order)

    for _ in range(layers):
        scores = b.MatMul(by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        mix = b.MatMul(b.Softmax(b.Add(b.Div(scores, 3.0), penalty)), by_head(x, [0, 2, 1, 3]))
        mix = b.Reshape(b.Transpose(mix, perm=[0, 2, 1, 3]), [0, 0, width])
        x = layer_norm(b, b.Add(dense(mix, width, width), x), width)
    return b.model(x)


def perceptron(rows=4, width=24):
    b = Builder()
    x = b.input("x", [rows, width])
    for _ in range(2):
        x = b.Relu(b.Gemm(x, b.random(width, width), b.random(width), transB=1))
    return b.model(x)
