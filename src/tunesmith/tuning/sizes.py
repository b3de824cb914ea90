"""The sizes at which a workload is tuned and served. Each has a variant with its own records."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from tunesmith.database import Database
from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.ir.sizes import Values
from tunesmith.ir.validate import checked_sizes, shown
from tunesmith.ir.workload import Workload
from tunesmith.runtime.by_size import Given, read_sizes
from tunesmith.space.sizes import LEAST_STRETCHED, TYPICAL_RATIO, typical_sizes
from tunesmith.target import Target
from tunesmith.tuning.related import described

SizesLike = Sequence[Mapping[str, int]] | None


# Each is another copy of the code, which takes about as long to compile as a kernel does.
MAX_VARIANTS = 32


def listed_sizes(workload: Workload, sizes: object) -> list[Values]:
    """An argument `sizes=`, checked."""
    if sizes is None:
        return []
    if not workload.sizes:
        raise ConfigError(f"{workload.name} has fixed shapes, so it takes no sizes=; see te.var")
    if not isinstance(sizes, list | tuple) or not sizes:
        example = {size.name: max(size.low, 1) for size in workload.sizes}
        raise ConfigError(f"sizes must be a list of dicts such as [{example}], not {shown(sizes)}")
    listed: list[Values] = [checked_sizes(workload.sizes, each, least=1) for each in sizes]
    if (count := len(rising(listed))) > MAX_VARIANTS:
        raise ConfigError(f"sizes has {count} different items, and the limit is {MAX_VARIANTS}")
    return listed


def rising(listed: Sequence[Values]) -> list[Values]:
    """The distinct ones, in the order in which a call tries them."""
    distinct = {tuple(each.values()): each for each in listed}
    return [distinct[key] for key in sorted(distinct, key=lambda values: (prod(values), values))]


def served_sizes(
    workload: Workload, listed: Sequence[Values], layers: Sequence[Database], target: Target | None
) -> list[Values]:
    """Those listed, or else those that have records, or else typical ones. They rise.

    Other targets' records count only where this one has none.
    """
    if listed or not workload.sizes:
        return rising(listed)
    found = [pair for layer in layers for pair in _tuned_sizes(workload, layer)]
    own = [sizes for key, sizes in found if target and key == target.key]
    tuned = rising(own or [sizes for _, sizes in found])
    return tuned[-MAX_VARIANTS:] or rising(typical_sizes(workload))


def _tuned_sizes(workload: Workload, database: Database) -> Iterator[tuple[str, Values]]:
    """Each with its target's key. A signature has the greatest shapes, which tell the sizes."""
    buffers = workload.inputs + workload.outputs
    for holding in described(database):
        arrays = holding.signature.arrays if holding.signature else ()
        if [dtype for dtype, _ in arrays] == [buffer.dtype for buffer in buffers]:
            with contextlib.suppress(ValueError, ConfigError, WorkloadError):
                given = [Given("", b, tuple(map(int, s))) for b, (_, s) in zip(buffers, arrays)]
                sizes = checked_sizes(workload.sizes, read_sizes(workload.sizes, given), least=1)
                if workload.up_to(sizes).key == holding.workload:
                    yield holding.target, sizes


def beyond(workload: Workload, largest: Values) -> Values:
    """The sizes to plan for in the calls that pass the largest variant's."""
    typical = typical_sizes(workload)[-1]

    def raised(name: str) -> int:
        enough = largest[name] >= max(typical[name] // TYPICAL_RATIO, LEAST_STRETCHED)
        return largest[name] if enough else max(largest[name], typical[name])

    return {name: raised(name) for name in largest}
