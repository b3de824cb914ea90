"""Builds and times on the nodes of a Ray cluster. It needs `pip install tunesmith[ray]`."""

from tunesmith.ray.builder_runner import RayBuilder, RayRunner

__all__ = ["RayBuilder", "RayRunner"]
