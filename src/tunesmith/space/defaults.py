"""The built-in rules and postprocessors, in their order."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.ir.workload import Workload
from tunesmith.schedule import Schedule
from tunesmith.space.dataflow import AutoInline, CacheIndex, RandomComputeLocation, TileOutputs
from tunesmith.space.finishing import (
    ParallelizeVectorizeUnroll,
    RewriteParallelVectorizeUnroll,
    RollWindows,
)
from tunesmith.space.generation import Postproc, Rule, apply_rules
from tunesmith.space.prefetching import PrefetchRows, RewritePrefetch
from tunesmith.space.reductions import AddRFactor, VectorizeReduction
from tunesmith.space.tiling import MultiLevelTiling
from tunesmith.target import Target


def default_rules(target: Target | None = None) -> list[Rule]:
    """The rules that `tune` uses. They read vector widths and threads from each schedule."""
    return [
        AutoInline(),
        CacheIndex(),
        AddRFactor(threads_only=True),
        MultiLevelTiling(),
        TileOutputs(),
        RandomComputeLocation(),
        VectorizeReduction(),
        ParallelizeVectorizeUnroll(),
        PrefetchRows(),
    ]


def default_postprocs(target: Target | None = None) -> list[Postproc]:
    """The postprocessors that `tune` uses."""
    return [RewriteParallelVectorizeUnroll(), RollWindows(), RewritePrefetch()]


def generate(
    workload: Workload | Schedule, target: Target | None = None, rules: Sequence[Rule] | None = None
) -> list[Schedule]:
    """The design spaces of a workload, or of a schedule that has been begun by hand.

    Each is a schedule with the decisions that its rules suggest, before the postprocessors.
    """
    start = (
        workload.copy()
        if isinstance(workload, Schedule)
        else Schedule(workload, target=target, seed=0)
    )
    return apply_rules(start, default_rules(start.target) if rules is None else rules)
