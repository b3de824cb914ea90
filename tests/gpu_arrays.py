"""One face for PyTorch, CuPy and JAX on a GPU: the real ones, or else the stand-in's."""

import contextlib
import os
import sys

import numpy as np
import pytest
from stand_in import has_device


class PyTorch:
    def __init__(self, monkeypatch):
        self.torch = pytest.importorskip("torch")
        if not has_device():
            _stand_ins().pytorch(self.torch, monkeypatch)
        elif not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")

    def put(self, array):
        return self.torch.from_numpy(np.array(array)).cuda()

    def get(self, tensor):
        return tensor.cpu().numpy()

    def other_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def capture(self, call):
        """What `call` returns within a graph, and a function that replays the graph."""
        with self.torch.cuda.graph(graph := self.torch.cuda.CUDAGraph()):
            result = call()
        return result, graph.replay


class CuPy:
    def __init__(self, monkeypatch):
        if not has_device():
            monkeypatch.setitem(sys.modules, "cupy", _stand_ins().cupy)
        self.cupy = pytest.importorskip("cupy")

    def put(self, array):
        return self.cupy.asarray(array)

    def get(self, tensor):
        return tensor.get()

    def other_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def capture(self, call):
        with self.other_stream() as stream:
            stream.begin_capture()
            try:
                result = call()
            finally:
                graph = stream.end_capture()
        return result, graph.launch


class Jax:
    def __init__(self, monkeypatch):
        if not has_device():
            monkeypatch.setitem(sys.modules, "jax", _stand_ins().jax)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax = pytest.importorskip("jax")
        if self.put(np.zeros(1, "float32")).__dlpack_device__()[0] != 2:
            pytest.skip("this JAX has no CUDA")

    def put(self, array):
        return self.jax.numpy.asarray(array)

    def get(self, tensor):
        return np.asarray(tensor)

    def other_stream(self):
        return contextlib.nullcontext()


def _stand_ins():
    from stand_in import libraries

    return libraries
