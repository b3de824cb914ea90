"""A short run of each fuzzer on the workloads of `fuzz.language`."""

import random
from collections import Counter
from unittest import mock

import pytest
from fuzz import harness
from fuzz.language import draw_language
from gpu_fuzz import harness as gpu_harness


def on_a_cpu(seed, mode, counts):
    harness.fuzz_once(random.Random(seed), mode, counts, only="language")


def on_a_gpu(seed, mode, counts):
    with mock.patch.multiple(
        gpu_harness, draw_workload=draw_language, draw_patterned=draw_language
    ):
        gpu_harness.fuzz_once(random.Random(seed), mode, counts)


@pytest.mark.parametrize("fuzz", [on_a_cpu, on_a_gpu])
@pytest.mark.parametrize(("mode", "count"), [("primitives", 12), ("space", 4), ("default", 3)])
def test_random_schedules(fuzz, mode, count):
    counts = Counter()
    for seed in range(count):
        fuzz(seed, mode, counts)
    assert counts[f"drawn: {mode}", True] > count / 2
