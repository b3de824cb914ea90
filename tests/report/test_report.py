import re

import pytest
from tuning.simulation import TARGET, WORKLOAD, Machine, simulate

import tunesmith as ts
from tunesmith import te
from tunesmith.cli import main
from tunesmith.database import Failure
from tunesmith.report.assembly import hot_loop
from tunesmith.report.progress import Predictions, elapsed

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def report(tmp_path):
    def write(*words):
        page = tmp_path / "report.html"
        assert main(["report", "--database", str(tmp_path), "-o", str(page), *words]) == 0
        return page.read_text()

    return write


def test_the_page_has_every_part_and_fetches_nothing(tmp_path, report):
    times = {factor: 1e-3 / factor for factor in range(2, 22)}
    simulate(range(2, 22), tmp_path, Machine(times | {5: Failure("crash", SCRIPT)}), trials=20)
    page = report()
    assert page.count('<img src="data:image/svg+xml') == 4
    assert all(text in page for text in ("sch.split(", "in range(", "Hot loop", ">crash<"))
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_names_stay_text_and_a_workload_may_have_only_failures(tmp_path, report):
    a = te.placeholder((8,), name=SCRIPT)
    workload = ts.Workload([a, te.compute((8,), lambda i: a[i] + 1, name=SCRIPT)], SCRIPT)
    ts.measure(ts.Schedule(workload), database=tmp_path)
    failed = ts.Record(trace=ts.Trace(), program="a", error=Failure("wrong", "no"))
    ts.JSONDatabase(tmp_path).append(WORKLOAD, TARGET, failed)
    page = report()
    assert ("<script" in page, "&lt;script" in page) == (False, True)
    assert "No trial has worked" in page
    assert "&lt;script" not in report("--match", "double")


def test_an_empty_database_is_one_line(tmp_path, capsys):
    assert main(["report", "--database", str(tmp_path), "-o", str(tmp_path / "page")]) == 1
    assert "tune first" in capsys.readouterr().err


@pytest.mark.parametrize(("cpu", "fma"), [("haswell", "vfmadd"), ("neoverse-n1", "fmla")])
def test_the_hot_loop_of_a_matmul_is_its_multiply_adds(cpu, fma):
    kernel = ts.compile(ts.ops.matmul(96, 96, 96), database=None, target=ts.Target(cpu=cpu))
    rows = hot_loop(kernel.assembly).splitlines()
    assert sum(fma in row for row in rows) > 0.4 * len(rows)


def test_pauses_between_runs_are_left_out():
    records = [ts.Record(trace=ts.Trace(), program="a", time=t) for t in (10, 11, 12, 5000, 5001)]
    assert elapsed(records) == [0, 1, 2, 3, 4]


def test_the_correlation_is_of_ranks():
    assert Predictions([1, 2, 3], [1, 10, 1000]).correlation == pytest.approx(1)
    assert Predictions([1, 2, 3], [5, 5, 5]).correlation is None


def test_the_hot_loop_on_tensor_cores_is_theirs():
    A, B = (te.placeholder((128, 128), "float16") for _ in range(2))
    k = te.reduce_axis((0, 128))
    C = te.compute(A.shape, lambda i, j: te.tanh(te.sum(A[i, k] * B[k, j], axis=k)))
    kernel = ts.compile(ts.Workload([A, B, C]), database=None, target="cuda:sm_80")
    assert "mma.sync" in hot_loop(kernel.assembly)


def test_a_kernel_of_intrinsics_is_not_held_against_the_fma_peak(tmp_path, report):
    workload, target = ts.ops.matmul(32, 32, 32, dtype="int16"), ts.Target("haswell", threads=1)
    trace = ts.dlight.default_schedule(workload, target).trace
    record = ts.Record(trace=trace, program="a", latency=1e-6)
    ts.JSONDatabase(tmp_path).append(workload, target, record)
    assert "uses intrinsics, whose peak is not known" in report()
