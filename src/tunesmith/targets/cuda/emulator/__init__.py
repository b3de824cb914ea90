"""Runs a GPU kernel's LLVM IR on the CPU, and checks every access and every barrier."""
