"""The steps in which a scan is evaluated. The points of one step do not read each other."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tunesmith.ir.expr import Var
from tunesmith.ir.operators import Array
from tunesmith.ir.scans import allows
from tunesmith.ir.stage import Stage


def fronts(stage: Stage) -> Iterator[dict[Var, Array]]:
    """For each step, its points on the ordered axes. Those lie on a diagonal, where they can."""
    assert stage.scan
    order, reads = stage.scan.order, stage.scan.reads
    axes = [stage.axes[axis] for axis, _ in order]
    if not axes:
        yield {}
        return
    steps = np.indices([axis.extent for axis in axes]).reshape(len(axes), -1)
    diagonal = all(allows(reads, axis, direction) for axis, direction in order)
    levels = steps.sum(0) if diagonal else np.arange(steps.shape[1])
    for points in np.split(np.argsort(levels, kind="stable"), np.cumsum(np.bincount(levels))[:-1]):
        yield {
            axis: along[points] if direction > 0 else axis.extent - 1 - along[points]
            for axis, (_, direction), along in zip(axes, order, steps)
        }
