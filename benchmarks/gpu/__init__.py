"""The suite on an NVIDIA GPU, beside PyTorch. Run it as `python -m benchmarks.gpu`."""
