"""What a workload's outputs should be, worked out with NumPy and no scheduling code."""

from tunesmith.reference.checker import POISON, Check, Reference, poison
from tunesmith.reference.evaluator import evaluate

__all__ = ["POISON", "Check", "Reference", "evaluate", "poison"]
