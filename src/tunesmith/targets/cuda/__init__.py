"""NVIDIA GPUs: their rules, their formula, their emitter, the driver and an emulator."""
