"""Reads ONNX models. Only this package needs the `onnx` library."""
