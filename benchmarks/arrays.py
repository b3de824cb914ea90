"""The aligned arrays that every contender is given, and the check of what it returns."""

import itertools
import math
import random

import numpy as np

ALIGNMENT = 64  # what a contender may assume
PAGE = 4096
# As a share of the largest output: room for any order of float32 sums, but not for a lost term.
TOLERANCE = 1e-4


_offsets = itertools.repeat(0)


def place(placing: int) -> None:
    """Has the next arrays start at offsets in their pages that this number fixes, and not at 0.

    Those offsets can halve a kernel's speed, so they are never left to the allocator.
    """
    global _offsets
    rng = random.Random(placing)
    _offsets = (rng.randrange(0, PAGE, ALIGNMENT) for _ in itertools.count())


def empty(shape, dtype="float32") -> np.ndarray:
    """An aligned array. Floats start as NaN, so that an element left unwritten fails the check."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + PAGE, 0xFF, np.uint8)
    start = (next(_offsets) - memory.ctypes.data) % PAGE
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    """An aligned, C-contiguous copy."""
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def random_inputs(buffers) -> list[np.ndarray]:
    """The same values on every run: floats from -1 to 1, and integers from -127 to 127."""
    rng = np.random.default_rng(0)

    def draw(shape, dtype):
        if np.dtype(dtype).kind == "f":
            return (rng.random(shape, np.result_type(dtype, "float32")) * 2 - 1).astype(dtype)
        return rng.integers(-127, 128, shape, dtype)

    return [aligned(draw(buffer.shape, buffer.dtype)) for buffer in buffers]


def mismatch(found: np.ndarray, expected: np.ndarray) -> str | None:
    """What is wrong with an output, or None if nothing is."""
    if found.shape != expected.shape:
        return f"its shape is {found.shape}, not {expected.shape}"
    error = np.abs(found - expected).max() / np.abs(expected).max()
    rounding = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    return (
        None
        if error <= max(TOLERANCE, rounding)
        else f"it is off by {error:.2g} of the largest element"
    )
