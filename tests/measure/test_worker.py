"""Workers as processes."""

import functools
import os
import select
import subprocess
import sys

import pytest

from tunesmith.database import Failure
from tunesmith.errors import TunesmithError
from tunesmith.measure.worker import Worker


@pytest.fixture
def evaluating():
    """Makes workers whose service is an expression, which `call(eval)` evaluates."""
    workers = []

    def make(expression):
        workers.append(Worker(functools.partial(str, expression), "crash"))
        return workers[-1]

    yield make
    for worker in workers:
        worker.stop()


def test_a_worker_imports_little_and_ignores_the_working_directory(
    evaluating, tmp_path, monkeypatch
):
    for name in ("numpy", "pickle", "tunesmith"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    modules = evaluating("list(__import__('sys').modules)").call(eval)
    assert "tunesmith.measure.kernel_host" in modules
    assert not {"xgboost", "tunesmith.search", "tunesmith.tuning"} & set(modules)


def test_a_worker_is_out_of_reach_of_the_terminals_ctrl_c(evaluating):
    assert evaluating("__import__('os').getpgrp()").call(eval) != os.getpgrp()


def test_an_exception_is_a_failure_and_a_death_has_its_last_words(evaluating):
    failure = evaluating("1 / 0").call(eval)
    assert failure == Failure("crash", "ZeroDivisionError: division by zero")
    failure = evaluating("(os := __import__('os')).write(2, b'LLVM ERROR') + os.abort()").call(eval)
    assert failure.message.startswith("the worker died (Abort")
    assert failure.message.endswith(": LLVM ERROR")


def test_a_worker_that_cannot_start_is_an_error_and_not_a_trial():
    with pytest.raises(TunesmithError, match=r"could not start.*TypeError"):
        Worker(len, "crash").call(eval)


def test_a_worker_stuck_in_native_code_dies_with_its_parent(tmp_path):
    script = """
import functools, sys
from tunesmith.measure.worker import Worker
stuck = f"(open({sys.argv[1]!r}, 'w'), __import__('ctypes').CDLL(None).sleep(600))"
worker = Worker(functools.partial(str, stuck), "crash")
worker.submit(eval)
sys.stdin.read()
"""
    os.mkfifo(fifo := tmp_path / "alive")
    with (
        subprocess.Popen([sys.executable, "-c", script, fifo], stdin=subprocess.PIPE) as parent,
        open(fifo) as alive,
    ):
        parent.kill()
        assert select.select([alive], [], [], 60)[0]
        assert alive.read() == ""  # The pipe ends when the worker, its one writer, does.
