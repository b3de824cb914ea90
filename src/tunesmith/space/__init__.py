"""Design spaces: the rules that make them, and the postprocessors that finish each candidate."""

from tunesmith.space.dataflow import AutoInline, CacheIndex, RandomComputeLocation, TileOutputs
from tunesmith.space.defaults import default_postprocs, default_rules, generate
from tunesmith.space.finishing import (
    ParallelizeVectorizeUnroll,
    RewriteParallelVectorizeUnroll,
    RollWindows,
)
from tunesmith.space.generation import NamedRule, Postproc, Rule
from tunesmith.space.prefetching import PrefetchRows, RewritePrefetch
from tunesmith.space.reductions import AddRFactor, VectorizeReduction
from tunesmith.space.tiling import MultiLevelTiling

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
