"""Kernels: building them, binding their constants and storing them."""

from tunesmith.runtime.binary import Binary
from tunesmith.runtime.kernel import Kernel, load

__all__ = ["Binary", "Kernel", "load"]
