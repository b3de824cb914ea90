"""The run worker, on kernels written by hand to misbehave."""

from contextlib import nullcontext

import numpy as np
import pytest
from native import make_binary
from tuning.simulation import TARGET, doubling

from tunesmith.backend import backend_of
from tunesmith.database import Failure
from tunesmith.measure import LocalRunner, kernel_host
from tunesmith.measure import runner as runner_module
from tunesmith.measure.kernel_host import Guarded, KernelHost
from tunesmith.reference import Reference
from tunesmith.target import Target

WORKLOAD = doubling(2)


def double(index, source="%arg0"):
    return (
        f"%from{index} = getelementptr float, ptr {source}, i64 {index}\n"
        f"%x{index} = load float, ptr %from{index}\n"
        f"%y{index} = fmul float %x{index}, 2.0\n"
        f"%to{index} = getelementptr float, ptr %arg1, i64 {index}\n"
        f"store float %y{index}, ptr %to{index}\n"
    )


def scribble(base, offset):
    return f"%p = getelementptr i8, ptr {base}, i64 {offset}\nstore volatile i8 1, ptr %p\n"


def kernel(body, end="ret i32 0"):
    buffers = WORKLOAD.inputs, WORKLOAD.outputs
    return make_binary(body + end, *buffers, workspace_bytes=64, target=TARGET)


RIGHT = double(0) + double(1)
HANG = "br label %again\nagain:\nstore volatile i8 1, ptr %workspace\nbr label %again"


@pytest.fixture(scope="module")
def runner():
    with LocalRunner() as runner:
        yield runner


@pytest.fixture(scope="module")
def reference():
    return Reference(WORKLOAD)


def test_right_kernels_pass_and_are_timed_in_every_round(runner, reference):
    assert runner.check(kernel(RIGHT), reference, 30) > 0
    samples = runner.time([kernel(RIGHT), kernel(double(1) + double(0))], reference, 3, 30)
    assert np.shape(samples) == (2, 3)


def test_two_kernels_that_each_write_half_are_both_rejected(runner, reference):
    first, second = (runner.check(kernel(double(half)), reference, 30) for half in (0, 1))
    assert (first.kind, second.kind) == ("wrong", "wrong")
    assert first.message.startswith("B[1] was never written")
    assert second.message.startswith("B[0] was never written")


def test_scratch_keeps_nothing_from_an_earlier_run(runner, reference):
    copy = "%all = load i64, ptr %arg0, align 4\nstore volatile i64 %all, ptr %workspace\n"
    from_scratch = double(0, "%workspace") + double(1, "%workspace")
    assert runner.check(kernel(copy + from_scratch), reference, 30) > 0
    assert runner.check(kernel(from_scratch), reference, 30).kind == "wrong"


@pytest.mark.parametrize(
    ("body", "end", "kind", "message"),
    [
        (RIGHT + scribble("%arg1", 8), "ret i32 0", "wrong", "it wrote outside B"),
        (RIGHT + scribble("%workspace", -1), "ret i32 0", "wrong", "outside its workspace"),
        (RIGHT, "ret i32 1", "wrong", "out of range"),
        (scribble("null", 8), "ret i32 0", "crash", "Segmentation fault"),
        ("", HANG, "timeout", "one call took more than 0.05 s"),
    ],
    ids=["overrun", "underrun", "status", "crash", "hang"],
)
def test_a_fault_is_a_typed_failure_and_the_next_kernel_runs(
    runner, reference, body, end, kind, message
):
    failure = runner.check(kernel(body, end), reference, 0.05 if kind == "timeout" else 30)
    assert failure.kind == kind
    assert message in failure.message
    assert runner.check(kernel(RIGHT), reference, 30) > 0


def test_a_kernel_that_hangs_while_timed_is_killed(runner, reference):
    assert runner.time([kernel("", HANG)], reference, 2, 0.05).kind == "timeout"
    assert len(runner.time([kernel(RIGHT)], reference, 2, 30)[0]) == 2


def test_a_check_may_be_a_lambda(runner):
    inputs = [np.array([1, 5], "float32")]
    accepts = Reference(WORKLOAD, inputs, lambda _, outputs: list(outputs[0]) == [2, 10])
    assert runner.check(kernel(RIGHT), accepts, 30) > 0
    rejects = Reference(WORKLOAD, inputs, lambda _, outputs: False)
    assert isinstance(runner.check(kernel(RIGHT), rejects, 30), Failure)


def test_a_worn_worker_is_replaced(runner, reference, monkeypatch):
    runner.check(kernel(RIGHT), reference, 30)
    monkeypatch.setattr(runner_module, "CALLS_PER_WORKER", 1)
    assert runner.check(kernel(RIGHT), reference, 30) > 0
    assert runner._worker.calls == 1 + len(reference.cases)


@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_arrays_are_aligned(shape):
    guarded = Guarded(backend_of(None).device(Target.host(), cold=False), shape, "float64")
    assert (guarded.address % 64, guarded.array.shape, guarded.intact) == (0, shape, True)


def test_each_round_has_a_placing_that_all_kernels_share(reference, monkeypatch):
    host, calls = KernelHost(), []
    host.prepare(reference.cases, WORKLOAD.outputs, TARGET, reference, cold=False)

    def sample(each):
        calls.append(host._call(each, 0, host._workspace))
        return host._burst(each, 1)

    monkeypatch.setattr(host, "_sample", sample)
    monkeypatch.setattr(kernel_host, "time_limit", lambda _: nullcontext())
    host.time([kernel(RIGHT), kernel(double(1) + double(0))], 16, 30)
    gaps = [(call.arrays[1] - call.arrays[0]) % 4096 for call in calls]
    assert gaps[::2] == gaps[1::2]
    assert len(set(gaps)) == len({(c.workspace - c.arrays[1]) % 4096 for c in calls}) * 2 == 16
    assert host.run(kernel(RIGHT), 0, 30)[1] == []  # Its guard zone is whole again.
