"""Instructions that compute a small tile at once, for `Schedule.tensorize`."""

from tunesmith.intrinsics.declaration import Intrinsic
from tunesmith.intrinsics.registry import available, register

__all__ = ["Intrinsic", "available", "register"]
