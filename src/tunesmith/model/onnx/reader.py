"""Loads and checks a model with ONNX's own library, and parts its weights from its structure."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tunesmith.errors import ModelError
from tunesmith.ir.operators import Array

OLDEST_OPSET = 11

_FAULTS = (OSError, RuntimeError, TypeError, ValueError, KeyError, onnx.checker.ValidationError)


@dataclass(frozen=True, slots=True)
class Parts:
    name: str
    structure: onnx.ModelProto  # in which each weight is an input
    weights: dict[str, Array]


def read(source: str | os.PathLike[str] | onnx.ModelProto) -> Parts:
    """A model of a supported opset, with its own functions inlined."""
    if isinstance(source, onnx.ModelProto):
        what, name = "the model", source.graph.name or "model"
    elif isinstance(source, str | os.PathLike):
        what, name = os.fspath(source), Path(source).stem
    else:
        raise TypeError(f"expected a path or an onnx.ModelProto, not a {type(source).__name__}")
    try:
        if isinstance(source, onnx.ModelProto):
            return Parts(name, *_parted(source, None))
        path = Path(source).expanduser()
        model = onnx.load(path, format="protobuf", load_external_data=False)
        return Parts(name, *_parted(model, os.fspath(path.absolute().parent)))
    except DecodeError:
        raise ModelError(f"cannot read {what}: it is cut short, or is no ONNX model") from None
    except _FAULTS as error:
        reason = isinstance(error, OSError) and error.strerror
        raise ModelError(f"cannot read {what}: {reason or ' '.join(str(error).split())}") from None


def opsets(model: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in model.opset_import}


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def _parted(model: onnx.ModelProto, folder: str | None) -> tuple[onnx.ModelProto, dict[str, Array]]:
    if not model.graph.output or not model.opset_import:
        raise ValueError("it is cut short, or is no ONNX model")
    graph, weights, nodes = model.graph, {}, []
    for tensor in graph.initializer:
        weights[tensor.name] = _array(tensor, folder)
    for sparse in graph.sparse_initializer:
        values, places = (_array(part, folder) for part in (sparse.values, sparse.indices))
        dense = weights[sparse.values.name] = np.zeros(sparse.dims, values.dtype)
        dense[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, dense.shape)] = (
            values
        )
    for node in graph.node:
        if node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            weights[node.output[0] if node.output else ""] = _array(node.attribute[0].t, folder)
        else:
            nodes.append(node)
    inputs = [value for value in graph.input if value.name not in weights]
    for name, array in weights.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, element, array.shape))
    # Outputs' shapes are worked out, and the checker would ask for them.
    outputs = [helper.make_tensor_value_info(each.name, 1, []) for each in graph.output]
    structure = helper.make_model(
        helper.make_graph(nodes, "graph", inputs, outputs),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    if all(onnx.defs.has(node.op_type) for node in nodes if not node.domain):
        onnx.checker.check_model(structure)  # Otherwise it would name just one of those.
    for output in structure.graph.output:
        output.ClearField("type")
    if structure.functions:
        structure = onnx.inliner.inline_local_functions(structure, convert_version=True)
    if opsets(structure).get("", OLDEST_OPSET) < OLDEST_OPSET:
        structure = onnx.version_converter.convert_version(structure, OLDEST_OPSET)
        weights |= {tensor.name: _array(tensor, None) for tensor in structure.graph.initializer}
    return structure, weights


def _array(tensor: onnx.TensorProto, folder: str | None) -> Array:
    if folder is None and onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(
            f"the data of {tensor.name!r} is in another file, so give the model's path"
        )
    return numpy_helper.to_array(tensor, folder or "")
