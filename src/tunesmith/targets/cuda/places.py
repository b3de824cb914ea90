"""Where the memory of one call lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tunesmith.targets.cuda.launches import Launch


class Places(NamedTuple):
    """The addresses of each kind of memory that a launch's arguments may name."""

    arrays: Sequence[int]  # the inputs, the outputs, and then the sizes if there are any
    workspace: int
    packed: int
    status: int

    def of(self, launch: Launch) -> list[int]:
        """The values of a launch's parameters."""
        return [
            self.arrays[a.place] if a.memory == "array" else getattr(self, a.memory) + a.place
            for a in launch.arguments
        ]
