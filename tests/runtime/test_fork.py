"""The child of a fork inherits no lock that another thread held."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from llvmlite.binding import ffi

import tunesmith as ts
from tunesmith import forking
from tunesmith.measure.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def succeeds_in_a_child(function):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if function() else 2)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def compiles():
    ones = np.ones((3, 3), "float32")
    return (ts.compile(ts.ops.matmul(3, 3, 3), database=None)(ones, ones) == 3).all()


@pytest.mark.parametrize("lock", [ffi.lib._lock, forking.no_fork], ids=["llvmlite", "ours"])
def test_a_fork_waits_for_a_lock(lock):
    held = threading.Event()

    def hold():
        with lock:
            held.set()
            time.sleep(0.2)

    def takes_it():
        with lock:
            return compiles()

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    assert succeeds_in_a_child(takes_it)
    thread.join()
    assert takes_it()


def test_forks_while_another_thread_compiles():
    stop, built = threading.Event(), []

    def keep_compiling():
        while not stop.is_set():
            built.append(ts.compile(ts.ops.gemv(8 + len(built), 8), database=None).origin)

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        assert all(succeeds_in_a_child(compiles) for _ in range(12))
    finally:
        stop.set()
        thread.join()
    assert built


def test_a_child_leaves_its_parents_worker_alone():
    worker = Worker(functools.partial(str, "__import__('os').getppid()"), "crash")

    def has_its_own():
        parent = worker.call(eval)
        worker.stop()
        return parent == os.getpid()

    try:
        assert worker.call(eval) == os.getpid()
        assert succeeds_in_a_child(has_its_own)
        assert (worker.call(eval), worker.calls) == (os.getpid(), 2)
    finally:
        worker.stop()


LATE_IMPORTS = """
import sys, numpy as np, tunesmith as ts
from tunesmith.forking import no_fork

class Watch:
    def find_spec(name, *rest):
        if not no_fork._is_owned():
            print(name)

class Subclass(np.ndarray):
    pass

sys.meta_path.insert(0, Watch)
workload, a = ts.ops.matmul(8, 8, 8), np.ones((8, 8), "float32")
ts.measure(ts.Schedule(workload), database="tuning_db")
ts.compile(workload).export("kernel.tsk")
ts.load("kernel.tsk")(a.view(Subclass), a.T)
ts.einsum("ij,jk,kl", a, a, a)
str(ts.replay(workload))
ts.tune(ts.ops.matmul(32, 32, 32), trials=24, database=None)
assert "xgboost" in sys.modules
"""


def test_nothing_is_imported_late_where_a_fork_could_copy_its_lock(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", LATE_IMPORTS], cwd=tmp_path) == b""


def test_no_class_has_the_cached_property_that_locks():
    modules = [module for name, module in sys.modules.items() if name.startswith("tunesmith.")]
    classes = [c for module in modules for c in vars(module).values() if isinstance(c, type)]
    kinds = {type(v) for c in classes if "tunesmith" in c.__module__ for v in vars(c).values()}
    assert forking.cached_property in kinds
    assert functools.cached_property not in kinds
