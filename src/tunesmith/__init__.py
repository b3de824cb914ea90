"""Tunesmith: an auto-tuner for tensor kernels."""
