"""What a peer is asked to compute, and the form of its answers.

A peer's module has `VERSION`, and `variants(job)`, which yields each way that it has to do the job.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Job:
    """An operator of `ts.ops` on arrays in that operator's layout."""

    op: str
    options: dict[str, int]
    inputs: list[np.ndarray]
    out: np.ndarray
    threads: int = 1
    records: str = ""  # the folder of TVM's best record


@dataclass(frozen=True, slots=True)
class Variant:
    """One way to do a job. Only `call` is timed."""

    label: str
    call: Callable[[], object]
    # From the result of `call` to an array in our layout. Without it, the output is in `job.out`.
    read: Callable[[object], np.ndarray] | None = None
    # Variants with a name are contenders of their own; of the rest only the fastest is.
    name: str | None = None


def channels_first(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, -1, 1)


def channels_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, 1, -1)


def filters_first(w: np.ndarray) -> np.ndarray:
    """From `(*kernel, in, out)` to `(out, in, *kernel)`."""
    return np.moveaxis(w, (-1, -2), (0, 1))
