"""Turns the workloads of a call, with their weights, inputs and sizes, into what is tuned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tunesmith.errors import ConfigError
from tunesmith.ir.sizes import Values
from tunesmith.ir.validate import checked_sizes, shown
from tunesmith.ir.workload import Workload
from tunesmith.runtime.by_size import given_arrays, read_sizes
from tunesmith.space.sizes import typical_sizes
from tunesmith.tuning.arguments import check_positive, check_workload, one_each
from tunesmith.tuning.sizes import SizesLike, listed_sizes, rising

Inputs = Sequence[Any] | None


class Sample(NamedTuple):
    """A workload to tune, for itself or as another's variant."""

    workload: Workload
    sizes: Values
    weight: float
    inputs: Inputs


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
    variants = [(each, workload.up_to(each)) for each in rising(listed)]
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
