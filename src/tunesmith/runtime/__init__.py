"""Loading and calling compiled kernels."""

from tunesmith.runtime.binary import Binary
from tunesmith.runtime.kernel import Kernel, load
from tunesmith.runtime.loader import set_num_threads

__all__ = ["Binary", "Kernel", "load", "set_num_threads"]
