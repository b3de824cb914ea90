"""What the Numba versions share. Each takes a kernel's inputs and then its outputs.

Inner loops count from 0 and add their offsets, since an index that may be negative keeps Numba from
vectorising. Matrix products go to the BLAS, which Numba finds in SciPy.
"""

import functools

import numba
import numpy as np

from benchmarks import arrays

# The liberties that Tunesmith takes: sums in any order, and fused multiply-adds
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
parallel = numba.njit(parallel=True, **_OPTIONS)
serial = numba.njit(**_OPTIONS)
f32 = np.float32


@functools.cache
def scratch(name: str, shape: tuple[int, ...], dtype) -> np.ndarray:
    """An array that is kept between calls, as a kernel's workspace is."""
    return arrays.empty(shape, dtype)


def iterate(step, steps: int, start: np.ndarray, out: np.ndarray, *constants) -> None:
    """Repeat `step(source, target, *constants)` between two arrays, so that it ends in `out`."""
    spare = scratch("spare", out.shape, out.dtype)
    for left in reversed(range(steps)):
        target = spare if left % 2 else out
        step(start, target, *constants)
        start = target


@serial
def share(part, parts, count):
    """The start and the stop of one of several equal parts of a range."""
    return np.int64(part) * count // parts, (np.int64(part) + 1) * count // parts


@serial
def clamp(index, size):
    return min(max(index, 0), size - 1)
