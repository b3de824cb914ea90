"""The members of `backend.Backend` that run kernels."""

from __future__ import annotations

from collections.abc import Mapping

from tunesmith.ir.operators import Array
from tunesmith.runtime.binary import Binary
from tunesmith.targets.cuda.call import host_array, make_function
from tunesmith.targets.cuda.device import Device
from tunesmith.targets.cuda.session import Session


class Running:
    function = staticmethod(make_function)
    session = staticmethod(Session)
    device = staticmethod(Device)
    host_array = staticmethod(host_array)

    def pack(self, binary: Binary, arrays: Mapping[int, Array | None]) -> Array | None:
        return None  # Each device packs for itself, so binding needs none.
