"""The pool runs each iteration once, on workers that it keeps apart."""

import ctypes
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from native import make_binary

from tunesmith.errors import ConfigError
from tunesmith.ir.expr import Buffer
from tunesmith.runtime import Kernel
from tunesmith.target import available_cpus
from tunesmith.targets.cpu.native.loader import load, set_num_threads

POINTER, I64 = ctypes.c_void_p, ctypes.c_int64
TASK = ctypes.CFUNCTYPE(ctypes.c_int32, POINTER, I64, I64, I64)
PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, POINTER, TASK, POINTER, I64, I64)

# Adds 1 to the first `count` elements, with plain loads and stores.
INCREMENT = """
  %count = load i64, ptr %arg0
  %parallel_for = load ptr, ptr %pool
  %status = call i32 %parallel_for(ptr %pool, ptr @task, ptr %arg1, i64 %count, i64 256)
  ret i32 %status
"""
INCREMENT_TASK = """
define internal i32 @task(ptr %out, i64 %begin, i64 %end, i64 %worker) #0 {
entry:
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%next, %loop]
  %at = getelementptr i32, ptr %out, i64 %i
  %old = load i32, ptr %at
  %new = add i32 %old, 1
  store i32 %new, ptr %at
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}
"""


@pytest.fixture(scope="module")
def increment():
    buffers = [Buffer("count", (), "int64", scalar=True)], [Buffer("out", (5000,), "int32")]
    return make_binary(INCREMENT, *buffers, rest=INCREMENT_TASK)


@pytest.fixture
def parallel_for(increment):
    """Calls the pool, of four threads, with a Python task."""
    pool = load(increment).shared.pool
    function = PARALLEL_FOR(POINTER.from_address(pool).value)
    set_num_threads(4)
    yield lambda task, count, workers: function(
        pool, TASK(lambda _, *args: task(*args) or 0), None, count, workers
    )
    set_num_threads(None)


def meet(parallel_for, workers):
    """Run a job that can only end if this many workers are in it at once, and return them."""
    barrier, seen = threading.Barrier(workers, timeout=20), []

    def task(begin, end, worker):
        barrier.wait()
        seen.append((worker, begin, end))

    parallel_for(task, workers, workers)
    return sorted(seen)


@pytest.mark.parametrize("count", [-1, 0, 1, 2, 3, 5, 33, 1000, 2**40 + 1])
@pytest.mark.parametrize("workers", [1, 3, 9])
def test_ranges_cover_the_count_once(parallel_for, count, workers):
    calls = []
    assert parallel_for(lambda *call: calls.append(call), count, workers) == 0
    position = 0
    for begin, end, worker in sorted(calls):
        assert position == begin < end
        assert 0 <= worker < min(workers, 4)
        position = end
    assert position == max(count, 0)


def test_sleeping_workers_wake_and_take_their_own_shares(parallel_for):
    for _ in range(3):
        assert meet(parallel_for, 4) == [(0, 0, 1), (1, 1, 2), (2, 2, 3), (3, 3, 4)]
        time.sleep(0.01)


def test_statuses_are_ored_and_then_forgotten(parallel_for):
    barrier = threading.Barrier(4, timeout=20)

    def task(begin, end, worker):
        barrier.wait()
        return 1 << worker

    assert parallel_for(task, 4, 4) == 0b1111
    assert parallel_for(lambda *call: 0, 4, 4) == 0


def test_others_take_over_the_share_of_a_stalled_worker(parallel_for):
    done, rest_done = [], threading.Event()

    def task(begin, end, worker):
        if begin == 0:
            return not rest_done.wait(20)
        done.append(begin)
        if len(done) == 7:
            rest_done.set()

    assert parallel_for(task, 8, 2) == 0
    assert sorted(done) == list(range(1, 8))


def test_a_busy_pool_runs_the_caller_serially(parallel_for):
    inner = []
    parallel_for(lambda *_: parallel_for(lambda *call: inner.append(call), 100, 4), 2, 2)
    assert inner == [(0, 100, 0)] * 2


def test_resizing(parallel_for):
    set_num_threads(1)
    calls = []
    parallel_for(lambda *call: calls.append(call), 100, 8)
    assert calls == [(0, 100, 0)]
    set_num_threads(6)
    assert len(meet(parallel_for, 6)) == 6


@pytest.mark.parametrize("n", [0, -1, 257, 2.0, "2"])
def test_a_bad_size_is_refused(n):
    with pytest.raises(ConfigError, match="threads must be"):
        set_num_threads(n)


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("count", [3, 4999])
def test_many_jobs_back_to_back(increment, parallel_for, threads, count):
    set_num_threads(threads)
    size, out = np.array(count), np.zeros(5000, "int32")
    assert load(increment).run([size.ctypes.data, out.ctypes.data], 0, repeats=20_000) == 0
    assert out.tolist() == [20_000] * count + [0] * (5000 - count)


def test_callers_on_several_threads(increment, parallel_for):
    kernel, count = Kernel(increment), np.array(5000)

    def work(_):
        out = np.zeros(5000, "int32")
        for _ in range(1000):
            kernel(count, out=out)
        return set(out.tolist())

    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(work, range(3))) == [{1000}] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_pool_starts_anew_after_a_fork(parallel_for):
    meet(parallel_for, 4)
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(30)
            os._exit(len(meet(parallel_for, 4)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


def ask_each(parallel_for, question, workers=4):
    """What a function returns on each of the pool's threads, the caller first."""
    barrier, answers = threading.Barrier(workers, timeout=20), {}

    def task(begin, end, worker):
        barrier.wait()
        answers[worker] = question()

    parallel_for(task, workers, workers)
    return [answers[worker] for worker in range(workers)]


def test_workers_round_as_their_caller_does(parallel_for):
    set_rounding, tiny = ctypes.CDLL(None).fesetround, 2.0**-60
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    for mode in (upward, 0, upward):
        assert set_rounding(mode) == 0
        try:
            rounded_up = ask_each(parallel_for, lambda: 1 + tiny > 1)
        finally:
            set_rounding(0)
        assert rounded_up == [mode == upward] * 4


def test_workers_block_signals_but_not_faults(parallel_for):
    def blocked():
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    before = blocked()
    own, *masks = ask_each(parallel_for, blocked)
    assert own == before
    for mask in masks:
        assert mask >= {signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD}
        assert not mask & {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE}


@pytest.mark.skipif(sys.platform != "linux" or available_cpus() < 2, reason="needs two CPUs")
def test_workers_and_their_default_number_follow_the_callers_affinity(parallel_for, monkeypatch):
    monkeypatch.delenv("TUNESMITH_NUM_THREADS", raising=False)
    every = os.sched_getaffinity(0)
    try:
        for cpus in ({min(every)}, every, {max(every)}, every):
            os.sched_setaffinity(0, cpus)
            time.sleep(0.001)
            set_num_threads(4)
            assert ask_each(parallel_for, lambda: os.sched_getaffinity(0)) == [cpus] * 4
            set_num_threads(None)
            calls = []
            parallel_for(lambda *call, calls=calls: calls.append(call), 100, 4)
            assert (calls == [(0, 100, 0)]) == (len(cpus) == 1)
    finally:
        os.sched_setaffinity(0, every)


LIFE_OF_A_POOL = """
import os, time, numpy as np
from pathlib import Path
from test_pool import INCREMENT, INCREMENT_TASK, Buffer, Kernel, make_binary

buffers = [Buffer("count", (), "int64")], [Buffer("out", (99,), "int32")]
before = set(os.listdir("/proc/self/task"))
kernel = Kernel(make_binary(INCREMENT, *buffers, rest=INCREMENT_TASK))
assert set(os.listdir("/proc/self/task")) == before
kernel(np.array(99))
workers = [Path("/proc/self/task", name) for name in set(os.listdir("/proc/self/task")) - before]
assert len(workers) == 2
while any((worker / "stat").read_text().rpartition(")")[2].split()[0] != "S" for worker in workers):
    time.sleep(0.01)
kernel(np.array(99))  # so that the process exits while they spin
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_threads_start_late_fall_asleep_and_let_the_process_exit():
    here = Path(__file__).parent
    path = os.pathsep.join(map(str, [here, here.parent, *sys.path]))
    settings = {"TUNESMITH_NUM_THREADS": "3", "PYTHONPATH": path}
    command = [sys.executable, "-c", LIFE_OF_A_POOL]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=60)
