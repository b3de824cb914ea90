from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tuning.simulation import TARGET, WORKLOAD, Machine, doubling, simulate, split_by

from tunesmith import ops
from tunesmith.database import MemoryDatabase, Record
from tunesmith.dlight import default_schedule
from tunesmith.errors import ConfigError, NoRecordError
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.tuning import compile, replay, serving


@pytest.fixture
def tuned(tmp_path):
    simulate([2, 3, 4], tmp_path, Machine({3: 1e-4}))
    return tmp_path


def test_replay_applies_the_best_trace(tuned):
    assert str(replay(WORKLOAD, database=tuned, target=TARGET)) == str(split_by(3))


def test_with_no_record_the_error_says_what_there_is(tuned):
    with pytest.raises(NoRecordError, match=f"it holds this workload for {TARGET.key}"):
        replay(WORKLOAD, database=tuned, target=Target(threads=3))
    with pytest.raises(NoRecordError, match=r"float32\[7\].*it holds double\(float32\[1000\]\)"):
        replay(doubling(7), database=tuned, target=TARGET)
    with pytest.raises(NoRecordError, match=r"nowhere.*it is empty"):
        replay(WORKLOAD, database=tuned / "nowhere")


def test_a_record_that_no_longer_replays_gives_way_to_the_next():
    database, foreign = MemoryDatabase(), Schedule(ops.matmul(4, 4, 4))
    foreign.reorder(*foreign.get_loops("C")[::-1])
    database.append(WORKLOAD, TARGET, Record(id="old", trace=foreign.trace, program="a", latency=1))
    database.append(WORKLOAD, TARGET, Record(trace=split_by(5).trace, program="b", latency=2))
    with pytest.warns(UserWarning, match="skipped record old"):
        assert replay(WORKLOAD, database=database, target=TARGET).trace == split_by(5).trace


def test_compile_serves_the_record_or_else_the_default(tuned):
    ones = np.ones(1000, "float32")
    for database, origin in ((tuned, "tuned"), (tuned / "nowhere", "default"), (None, "default")):
        kernel = compile(WORKLOAD, database=database, target=TARGET)
        assert kernel.origin == origin
        np.testing.assert_array_equal(kernel(ones), 2 * ones)
    assert not (tuned / "nowhere").exists()


def test_compile_can_insist_on_a_record():
    with pytest.raises(NoRecordError):
        compile(WORKLOAD, database=None, require="tuned")
    with pytest.raises(ConfigError, match="require must be"):
        compile(WORKLOAD, database=None, require="fast")


def test_threads_share_one_build_and_the_cache_is_bounded(monkeypatch):
    for cache in (serving._choices, serving._derived, serving._binaries):
        monkeypatch.setattr(cache, "size", 2)

    def binary(length):
        return compile(doubling(length), database=None).binary

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(binary, [11] * 4)
    assert all(other is first for other in others)
    binary(12), binary(13)
    assert binary(11) is not first


def stored_default(database, workload, target):
    trace = default_schedule(workload, target).trace
    database.append(workload, target, Record(trace=trace, program="a", latency=1e-3))


def test_compile_adapts_a_record_of_another_shape_or_thread_count():
    database, target = MemoryDatabase(), Target(threads=2)
    stored_default(database, ops.matmul(120, 128, 96), target)
    a, b = np.ones((238, 96), "float32"), np.ones((96, 128), "float32")
    kernel = compile(ops.matmul(238, 128, 96), database=database, target=target)
    assert kernel.origin == "transferred"
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    assert compile(ops.matmul(120, 128, 96), database=database, target=TARGET).origin != "tuned"
    assert compile(ops.softmax(120, 128), database=database, target=target).origin == "default"


def test_a_poor_record_is_not_adapted():
    database, plain = MemoryDatabase(), Schedule(ops.matmul(120, 128, 96)).trace
    database.append(ops.matmul(120, 128, 96), TARGET, Record(trace=plain, program="a", latency=1))
    assert compile(ops.matmul(126, 128, 96), database=database, target=TARGET).origin == "default"


def test_reference_records_serve_until_the_database_has_its_own(tmp_path):
    simulate([7], tmp_path / "reference")
    assert replay(WORKLOAD, database=tmp_path, target=TARGET).trace == split_by(7).trace
    assert simulate([3], tmp_path).trials == 1
    assert replay(WORKLOAD, database=tmp_path, target=TARGET).trace == split_by(3).trace
