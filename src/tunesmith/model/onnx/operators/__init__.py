"""ONNX's operators in `te`. Any other is expanded, if ONNX defines it by these."""

from tunesmith.model.onnx.operator import OPERATORS
from tunesmith.model.onnx.operators import (  # noqa: F401 (each adds its operators to the table)
    elementwise,
    indexing,
    norms,
    products,
    quantization,
    reductions,
    resizing,
    shapes,
    windows,
)

__all__ = ["OPERATORS"]
