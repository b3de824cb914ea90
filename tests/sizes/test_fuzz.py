"""A seeded share of `long_run.py --sized`, for the CPU and in the GPU's emulator."""

import random
from collections import Counter

import pytest
from fuzz import harness as cpu
from gpu_fuzz import harness as gpu

import tunesmith as ts


def test_no_size_changes_the_answer_on_a_cpu():
    counts, cpus = Counter(), [name for name in cpu.CPUS if ts.Target(cpu=name).runs_here]
    if not cpus:
        pytest.skip("needs an x86 CPU")
    for seed in range(30, 45):
        cpu.fuzz_once(random.Random(seed), "mixed", counts, cpus, only="sized")
    assert counts["sizes checked", True] > 30


def test_no_size_changes_the_answer_on_a_gpu():
    counts = Counter()
    for seed in range(15):
        gpu.fuzz_once(random.Random(seed), "mixed", counts, "sized")
    assert counts["sizes checked", True] > 30
