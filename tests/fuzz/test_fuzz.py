"""A quick, seeded share of the fuzzing that `long_run.py` does at length."""

import random
from collections import Counter

import pytest
from fuzz.harness import CPUS, by_primitives, draw_any, fuzz_once
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import tunesmith as ts
from tunesmith.schedule.trace import PRIMITIVES

# The fuzzer in `targets/cuda` calls these.
FOR_GPUS = ("bind", "set_dtype", "pad_einsum", "as_matmul", "online_softmax", "update_atomically")
# And `dots.py` these.
FOR_DOTS = ("tensorize", "as_dots", "as_winograd", "repack_bits")


@pytest.mark.parametrize(
    ("mode", "cpus", "examples"),
    [
        ("primitives", CPUS, 120),
        ("space", CPUS, 40),
        ("default", CPUS, 12),
        ("primitives", ["neoverse-n1"], 15),
    ],
)
def test_a_schedule_never_changes_the_answer(mode, cpus, examples):
    # Hypothesis's own draws lean towards 0, which would undo the generators' weights. A seed has
    # nothing to shrink.
    @given(st.randoms(use_true_random=True))
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    def run(rng):
        fuzz_once(rng, mode, counts, cpus)

    counts = Counter()
    run()
    assert counts["built", True] > examples * 0.7


def test_the_walk_gets_every_primitive_accepted_more_often_than_not():
    counts = Counter()
    for rng in map(random.Random, range(700)):
        by_primitives(rng, draw_any(rng), ts.Target(cpu="haswell"), counts)
    changing = [name for name in PRIMITIVES if not name.startswith(("get_", "enter_"))]
    changing = [name for name in changing if name not in FOR_GPUS + FOR_DOTS]
    assert [name for name in changing if counts[name, True] < max(counts[name, False], 5)] == []
