"""Whole models beside ONNX Runtime."""
