"""Builds, checks and times candidates, each in a worker process."""

from tunesmith.measure.builder import Builder, LocalBuilder
from tunesmith.measure.runner import LocalRunner, Runner

__all__ = ["Builder", "LocalBuilder", "LocalRunner", "Runner"]
