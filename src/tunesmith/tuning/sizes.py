"""The sizes at which a workload is tuned and served. Each has a variant with its own records."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from tunesmith.database import Database
from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.ir.sizes import Values
from tunesmith.ir.validate import checked_sizes, shown
from tunesmith.ir.workload import Workload
from tunesmith.runtime.by_size import Given, given_arrays, read_sizes
from tunesmith.space.sizes import LEAST_STRETCHED, TYPICAL_RATIO, typical_sizes
from tunesmith.tuning.arguments import check_positive, check_workload, one_each
from tunesmith.tuning.related import described

SizesLike = Sequence[Mapping[str, int]] | None
Inputs = Sequence[Any] | None

# Each is another copy of the code, which takes about as long to compile as a kernel does.
MAX_VARIANTS = 32


class Sample(NamedTuple):
    """A workload to tune, for itself or as another's variant."""

    workload: Workload
    sizes: Values
    weight: float
    inputs: Inputs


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
    if (count := len(_rising(listed))) > MAX_VARIANTS:
        raise ConfigError(f"sizes has {count} different items, and the limit is {MAX_VARIANTS}")
    return listed


def _rising(listed: Sequence[Values]) -> list[Values]:
    """The distinct ones, in the order in which a call tries them."""
    distinct = {tuple(each.values()): each for each in listed}
    return [distinct[key] for key in sorted(distinct, key=lambda values: (prod(values), values))]


def served_sizes(
    workload: Workload, listed: Sequence[Values], layers: Sequence[Database]
) -> list[Values]:
    """Those listed, or else those that have records, or else typical ones. They rise."""
    if listed or not workload.sizes:
        return _rising(listed)
    tuned = _rising([sizes for layer in layers for sizes in _tuned_sizes(workload, layer)])
    return tuned[-MAX_VARIANTS:] or _rising(typical_sizes(workload))


def _tuned_sizes(workload: Workload, database: Database) -> Iterator[Values]:
    """A signature has the greatest shapes, which tell the sizes that its key may stand for."""
    buffers = workload.inputs + workload.outputs
    for holding in described(database):
        arrays = holding.signature.arrays if holding.signature else ()
        if [dtype for dtype, _ in arrays] == [buffer.dtype for buffer in buffers]:
            with contextlib.suppress(ValueError, ConfigError, WorkloadError):
                given = [Given("", b, tuple(map(int, s))) for b, (_, s) in zip(buffers, arrays)]
                sizes = checked_sizes(workload.sizes, read_sizes(workload.sizes, given), least=1)
                if workload.up_to(sizes).key == holding.workload:
                    yield sizes


def beyond(workload: Workload, largest: Values) -> Values:
    """The sizes to plan for in the calls that pass the largest variant's."""
    typical = typical_sizes(workload)[-1]

    def raised(name: str) -> int:
        enough = largest[name] >= max(typical[name] // TYPICAL_RATIO, LEAST_STRETCHED)
        return largest[name] if enough else max(largest[name], typical[name])

    return {name: raised(name) for name in largest}


def samples_of(
    workloads: Sequence[Workload],
    weights: Sequence[float] | None,
    inputs: Sequence[Inputs] | None,
    sizes: SizesLike | Sequence[SizesLike],
) -> list[list[Sample]]:
    """What to tune for each of the workloads of `tune_many`."""
    if not isinstance(workloads, list | tuple):
        raise TypeError(f"expected a list of workloads, not a {type(workloads).__name__}")
    if not workloads:
        raise ConfigError("there is no workload to tune")
    for workload in workloads:
        check_workload(workload)
    none: list[Any] = [None] * len(workloads)
    if isinstance(sizes, list | tuple) and any(isinstance(each, Mapping) for each in sizes):
        sizes = shared_out(workloads, sizes)
    given = one_each("weights", weights, [1] * len(workloads)), one_each("inputs", inputs, none)
    return list(map(_samples, workloads, *given, one_each("sizes", sizes, none)))


def shared_out(workloads: Sequence[Workload], sizes: Sequence[Any] | None) -> list[SizesLike]:
    """One list for all workloads, of which each takes the names that it has."""
    names = [{size.name for size in workload.sizes} for workload in workloads]
    for each in sizes or ():
        if not isinstance(each, Mapping) or not each.keys() <= set().union(*names):
            known = sorted(set().union(*names))
            raise ConfigError(
                f"the workloads have the sizes {known}, which {shown(each)} does not fit"
            )
    return [
        [{n: x[n] for n in own if n in x} for x in sizes] if own and sizes is not None else None
        for own in names
    ]


def _samples(workload: Workload, weight: float, inputs: Inputs, sizes: object) -> list[Sample]:
    check_positive("a weight", weight)
    listed = listed_sizes(workload, sizes)
    if not workload.sizes:
        return [Sample(workload, {}, float(weight), inputs)]
    told = None if inputs is None else _sizes_of(workload, inputs)
    listed = listed or ([told] if told else list(typical_sizes(workload)))
    if told and told not in listed:
        raise ConfigError(f"inputs= has the sizes {told}, which sizes= does not list")
    counts = Counter(tuple(each.values()) for each in listed)
    variants = [(each, workload.up_to(each)) for each in _rising(listed)]
    most = max(_work(variant) for _, variant in variants)
    # A gain of a tenth counts alike at every size, though the time that it saves does not.
    return [
        Sample(
            variant,
            each,
            weight * counts[tuple(each.values())] / len(listed) * most / _work(variant),
            inputs if each == told else None,
        )
        for each, variant in variants
    ]


def _sizes_of(workload: Workload, inputs: Sequence[Any]) -> Values:
    try:
        told = read_sizes(workload.sizes, given_arrays(workload.inputs, inputs))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"inputs= does not fit {workload.name}: {error}") from None
    return checked_sizes(workload.sizes, told, least=1)


def _work(workload: Workload) -> int:
    return workload.flops + sum(buffer.nbytes for buffer in workload.inputs + workload.outputs)


def merged_samples(samples: Sequence[Sequence[Sample]]) -> dict[Workload, tuple[float, Inputs]]:
    """Each distinct workload, with the sum of its weights and the first inputs given for it."""
    merged: dict[Workload, tuple[float, Inputs]] = {}
    for workload, _, weight, arrays in (sample for own in samples for sample in own):
        total, earlier = merged.get(workload, (0.0, None))
        merged[workload] = total + weight, arrays if earlier is None else earlier
    return merged
