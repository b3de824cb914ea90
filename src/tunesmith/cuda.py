"""What only NVIDIA GPUs have: an emulator for their kernels."""

from tunesmith.errors import EmulationError
from tunesmith.targets.cuda.emulator.emulation import Emulation, emulate

__all__ = ["Emulation", "EmulationError", "emulate"]
