"""What a kernel's function returns, the check of its outputs, and shorthand for writing one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import tunesmith as ts
from benchmarks import arrays
from tunesmith import te

# As a share of the largest output: room for any order of sums, but not for a lost term.
TOLERANCES = {"float64": 1e-11, "float32": arrays.TOLERANCE}


@dataclass(frozen=True)
class Problem:
    """A computation in `te` and in NumPy."""

    tensors: Sequence[te.Tensor]  # the inputs and then the outputs
    numpy: Callable  # from the input arrays to the output, or to a tuple of outputs
    given: dict[str, np.ndarray] | None = None  # the inputs that are not random, by name

    @property
    def workload(self) -> ts.Workload:
        return ts.Workload(self.tensors)

    def inputs(self) -> list[np.ndarray]:
        """The same values on every run: floats from 0 to 1, and any bytes."""
        rng = np.random.default_rng(0)

        def draw(buffer):
            if buffer.name in (self.given or {}):
                return self.given[buffer.name]
            if buffer.dtype == "uint8":
                return rng.integers(0, 256, buffer.shape, "uint8")
            return rng.random(buffer.shape, buffer.dtype)

        return [arrays.aligned(draw(buffer)) for buffer in self.workload.inputs]

    def expected(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        result = self.numpy(*inputs)
        return result if isinstance(result, tuple) else (result,)

    def tuning_options(self) -> dict:
        """The built-in check takes a Python step for each of a recurrence's, so NumPy judges."""
        workload, inputs = self.workload, self.inputs()
        if not (workload.scans or workload.repeats):
            return {"inputs": inputs} if self.given else {}
        expected = self.expected(inputs)
        return {"inputs": inputs, "check": lambda _, found: not mismatch(found, expected)}


def mismatch(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> str | None:
    """What is wrong with the outputs, or None if nothing is. Integers must be exact."""
    for number, (found, right) in enumerate(zip(outputs, expected, strict=True)):
        if (found.shape, found.dtype) != (right.shape, right.dtype):
            return f"output {number} is {found.dtype}{found.shape}, not {right.dtype}{right.shape}"
        error = np.abs(found.astype("float64") - right).max() / np.abs(right).max()
        if not error <= TOLERANCES.get(right.dtype.name, 0):
            return f"output {number} is off by {error:.2g} of its largest element"
    return None


def random(*shape, low=0.0, high=1.0, dtype="float32") -> np.ndarray:
    """Values for an input that is `given`."""
    return np.random.default_rng(shape).uniform(low, high, shape).astype(dtype)


def doubles(name: str, *shape: int) -> te.Tensor:
    return te.placeholder(shape, "float64", name=name)


def floats(name: str, *shape: int) -> te.Tensor:
    return te.placeholder(shape, "float32", name=name)


def pixels(name: str, *shape: int) -> te.Tensor:
    return te.placeholder(shape, "uint8", name=name)


def over(extent: int, name: str):
    return te.reduce_axis((0, extent), name=name)


def clamped(image: te.Tensor, *index):
    """The element at `index`, or the nearest one on the edge."""
    return image[tuple(te.clip(i, 0, size - 1) for i, size in zip(index, image.shape))]
