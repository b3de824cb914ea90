"""Draws realistic workloads, the same ones for a seed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from math import prod

from tunesmith.errors import WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.training import contractions, streams
from tunesmith.training.draws import Draws

# They take turns. Those with large spaces, or that users bring most, have more turns.
FAMILIES = (
    *(contractions.product, streams.pipeline, contractions.convolution, streams.normalization),
    *(streams.stencil, contractions.channelwise, contractions.contraction, streams.reduction),
    *(contractions.matrix_vector, contractions.planes, streams.elementwise, contractions.pairs),
    *(streams.scan, contractions.chain, contractions.convolution, streams.pipeline),
    *(contractions.product, contractions.quantized, streams.lookup, streams.stencil),
    *(contractions.channelwise, streams.normalization, contractions.convolution),
)

# A workload's size is its operations, and so many for each byte of its arrays. Those in this range
# take from about 10 microseconds to a few milliseconds, so trials are quick and still mean much.
OPERATIONS_PER_BYTE = 6
SIZES = range(10**6, 2 * 10**8)
# The reference evaluator holds every tensor, several times over.
MAX_ELEMENTS = 3 * 10**6


def generated(seed: int = 0) -> Iterator[Workload]:
    """Workloads without end, named for their family, the seed and their number."""
    for number, family in enumerate(itertools.cycle(FAMILIES)):
        draw, workload = Draws(f"{seed}/{number}"), None
        while not (workload and _suits(workload)):
            with contextlib.suppress(WorkloadError):  # as when a window is larger than its image
                workload = family(draw)
        yield Workload.from_json(
            {**workload.as_json(), "name": f"{family.__name__}_{seed}_{number}"}
        )


def _suits(workload: Workload) -> bool:
    arrays = workload.inputs + workload.outputs
    tensors = (*arrays, *(buffer for stage in workload.stages for buffer in stage.outputs))
    size = workload.flops + OPERATIONS_PER_BYTE * sum(buffer.nbytes for buffer in arrays)
    return size in SIZES and max(prod(buffer.shape) for buffer in tensors) <= MAX_ELEMENTS
