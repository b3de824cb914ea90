"""The search: features, cost models, mutators and strategies."""

from tunesmith.search.evolution import EvolutionarySearch
from tunesmith.search.features import Program
from tunesmith.search.models import CostModel, RandomModel, XGBModel
from tunesmith.search.mutators import (
    MutateComputeLocation,
    MutateParallel,
    MutateTileSize,
    MutateUnroll,
    Mutator,
)
from tunesmith.search.schedulers import GradientBased, RoundRobin, Standing, TaskScheduler
from tunesmith.search.strategy import Candidate, RandomReplay, Search, Strategy
from tunesmith.search.task import Task, make_task

# Rises when a change to the rules or the code generator makes old timings doubtful.
VERSION = 6

__all__ = [
    "VERSION",
    "Candidate",
    "CostModel",
    "EvolutionarySearch",
    "GradientBased",
    "MutateComputeLocation",
    "MutateParallel",
    "MutateTileSize",
    "MutateUnroll",
    "Mutator",
    "Program",
    "RandomModel",
    "RandomReplay",
    "RoundRobin",
    "Search",
    "Standing",
    "Strategy",
    "Task",
    "TaskScheduler",
    "XGBModel",
    "make_task",
]
