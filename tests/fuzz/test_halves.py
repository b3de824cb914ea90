"""A short run of each fuzzer on workloads of float16 and bfloat16."""

import random
from collections import Counter

import pytest
from fuzz import harness
from gpu_fuzz import harness as gpu_harness


@pytest.mark.parametrize("fuzzer", [harness, gpu_harness], ids=["cpu", "gpu"])
def test_random_schedules(fuzzer):
    counts = Counter()
    for seed in range(14):
        fuzzer.fuzz_once(random.Random(seed), "mixed", counts, only="halves")
    assert counts["built", True] + counts["emulated", True] >= 12
