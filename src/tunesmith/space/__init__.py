"""Design spaces: the rules that make them, and the postprocessors that finish each candidate."""

from tunesmith.space.defaults import default_postprocs, default_rules, generate
from tunesmith.space.generation import NamedRule, Postproc, Rule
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
from tunesmith.targets.cuda.rules.binding import AutoBind
from tunesmith.targets.cuda.rules.postprocs import VerifyGPUCode
from tunesmith.targets.cuda.rules.reductions import CrossThreadReduction
from tunesmith.targets.cuda.rules.scans import BindScan
from tunesmith.targets.cuda.rules.sparse import BindRaggedRows, BindScatter

__all__ = [
    "AddRFactor",
    "AutoBind",
    "AutoInline",
    "BindRaggedRows",
    "BindScan",
    "BindScatter",
    "CacheCommon",
    "CacheIndex",
    "CopyPlanes",
    "CrossThreadReduction",
    "FuseRows",
    "GroupAxes",
    "MergeSiblings",
    "MultiLevelTiling",
    "NamedRule",
    "NarrowIndices",
    "ParallelizeVectorizeUnroll",
    "Postproc",
    "PrefetchRows",
    "RaggedRows",
    "RandomComputeLocation",
    "RewriteParallelVectorizeUnroll",
    "RewritePlanes",
    "RewritePrefetch",
    "RollWindows",
    "Rule",
    "Scatter",
    "ScheduleScan",
    "SkipUnused",
    "StreamRows",
    "TensorizeDots",
    "TileOutputs",
    "UnpackFields",
    "UnrollReductions",
    "VectorizeReduction",
    "VerifyGPUCode",
    "WidenOperands",
    "default_postprocs",
    "default_rules",
    "generate",
]
