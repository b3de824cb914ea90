"""A small share of what `long_run.py` does."""

import random
from collections import Counter

import pytest
from gpu_fuzz.harness import fuzz_once


@pytest.mark.parametrize("first", [0, 50])
def test_random_gpu_schedules_are_right(first):
    counts = Counter()
    for seed in range(first, first + 50):
        fuzz_once(random.Random(seed), "mixed", counts)
    assert counts["emulated", True] >= 45 and counts["with either", True] >= 25
    assert counts["with shuffles", True] and counts["with vector accesses", True]


def test_attention_is_right_and_fused_however_it_is_spelt():
    counts = Counter()
    for seed in range(8):
        fuzz_once(random.Random(seed), "attention", counts)
    assert counts["attention in one launch", True] == 8
