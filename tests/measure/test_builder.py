import dataclasses

import pytest
from tuning.simulation import split_by

from tunesmith.errors import ConfigError
from tunesmith.measure import LocalBuilder
from tunesmith.measure import builder as builder_module
from tunesmith.runtime.build import emit_source

SOURCES = [emit_source(split_by(factor)) for factor in (2, 3, 4, 5, 6)]


def test_results_keep_their_order_and_a_bad_source_fails_alone():
    bad = dataclasses.replace(SOURCES[0], llvm_ir="nonsense")
    with LocalBuilder(workers=2) as builder:
        results = builder.build(iter([*SOURCES[:2], bad, *SOURCES[2:]]))
    assert results.pop(2).kind == "build"
    assert [binary.program for binary in results] == [source.program for source in SOURCES]


def test_a_build_that_passes_its_limit_is_killed():
    with LocalBuilder(workers=1, timeout=1e-6) as builder:
        assert [failure.kind for failure in builder.build(SOURCES[:2])] == ["timeout", "timeout"]


def test_worn_workers_are_replaced_between_rounds(monkeypatch):
    monkeypatch.setattr(builder_module, "CALLS_PER_WORKER", 2)
    with LocalBuilder(workers=1) as builder:
        builder.build(SOURCES[:2])
        (binary,) = builder.build(SOURCES[2:3])
        assert (binary.program, builder._workers[0].calls) == (SOURCES[2].program, 1)


def test_shared_work_keeps_its_order_and_an_error_leaves_the_workers_fit():
    with LocalBuilder(workers=2) as builder:
        assert builder.map(abs, range(0, -5, -1)) == [0, 1, 2, 3, 4]
        one, failure, three = builder.map(abs, [-1, None, -3])
        assert (one, three) == (1, 3) and "TypeError" in failure.message
        assert builder.map(abs, [-7]) == [7]


def test_a_timeout_that_no_timer_can_hold_is_refused():
    with pytest.raises(ConfigError, match="timeout"):
        LocalBuilder(timeout=float("inf"))
