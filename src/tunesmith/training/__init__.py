"""Generated workloads, and the fit of the CPU's cost model to their records."""

from tunesmith.training.generator import generated

__all__ = ["generated"]
