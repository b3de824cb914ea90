"""Design spaces: the rules that make them, and the postprocessors that finish each candidate."""

from tunesmith.space.defaults import default_postprocs, default_rules, generate
from tunesmith.space.generation import NamedRule, Postproc, Rule
from tunesmith.space.rules import AddRFactor, AutoInline, CacheIndex
from tunesmith.targets.cpu.rules.limits import ParallelizeVectorizeUnroll
from tunesmith.targets.cpu.rules.placement import RandomComputeLocation, TileOutputs
from tunesmith.targets.cpu.rules.postprocs import RewriteParallelVectorizeUnroll, RollWindows
from tunesmith.targets.cpu.rules.prefetching import PrefetchRows, RewritePrefetch
from tunesmith.targets.cpu.rules.reductions import VectorizeReduction
from tunesmith.targets.cpu.rules.tiling import MultiLevelTiling

__all__ = [
    "AddRFactor",
    "AutoInline",
    "CacheIndex",
    "MultiLevelTiling",
    "NamedRule",
    "ParallelizeVectorizeUnroll",
    "Postproc",
    "PrefetchRows",
    "RandomComputeLocation",
    "RewriteParallelVectorizeUnroll",
    "RewritePrefetch",
    "RollWindows",
    "Rule",
    "TileOutputs",
    "VectorizeReduction",
    "default_postprocs",
    "default_rules",
    "generate",
]
