"""The built-in rules and postprocessors, in their order."""

from __future__ import annotations

from tunesmith.space.generation import Postproc, Rule
from tunesmith.space.restating import (
    CacheCommon,
    GroupAxes,
    MergeSiblings,
    NarrowIndices,
    SkipUnused,
    UnrollReductions,
)
from tunesmith.space.rules import AddRFactor, AutoInline, CacheIndex
from tunesmith.targets.cpu.rules.dots import TensorizeDots
from tunesmith.targets.cpu.rules.fields import UnpackFields
from tunesmith.targets.cpu.rules.fusion import FuseRows
from tunesmith.targets.cpu.rules.limits import ParallelizeVectorizeUnroll
from tunesmith.targets.cpu.rules.placement import RandomComputeLocation, TileOutputs
from tunesmith.targets.cpu.rules.planes import CopyPlanes, RewritePlanes
from tunesmith.targets.cpu.rules.postprocs import RewriteParallelVectorizeUnroll, RollWindows
from tunesmith.targets.cpu.rules.prefetching import PrefetchRows, RewritePrefetch
from tunesmith.targets.cpu.rules.reductions import VectorizeReduction
from tunesmith.targets.cpu.rules.scans import ScheduleScan
from tunesmith.targets.cpu.rules.sparse import RaggedRows, Scatter
from tunesmith.targets.cpu.rules.streaming import StreamRows
from tunesmith.targets.cpu.rules.tiling import MultiLevelTiling
from tunesmith.targets.cpu.rules.widening import WidenOperands


def rules() -> list[Rule]:
    """They read vector widths and threads from each schedule."""
    return [
        NarrowIndices(),
        UnrollReductions(),
        AutoInline(),
        ScheduleScan(),
        Scatter(),
        RaggedRows(),
        TensorizeDots(),
        UnpackFields(),
        MergeSiblings(),
        AutoInline(),
        CacheCommon(),
        SkipUnused(),
        GroupAxes(),
        CacheIndex(),
        StreamRows(),
        AddRFactor(threads_only=True),
        FuseRows(),
        MultiLevelTiling(),
        WidenOperands(),
        CopyPlanes(),
        TileOutputs(),
        RandomComputeLocation(),
        VectorizeReduction(),
        ParallelizeVectorizeUnroll(),
        PrefetchRows(),
    ]


def postprocs() -> list[Postproc]:
    return [RewriteParallelVectorizeUnroll(), RollWindows(), RewritePlanes(), RewritePrefetch()]
