"""The benchmark harness: its checks, its arithmetic, its report and a short run."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tunesmith as ts

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))  # the harness is not part of the installed package

from benchmarks import arrays, report, results, run, suite, timing  # noqa: E402
from benchmarks.contest import Contest  # noqa: E402
from benchmarks.peers.process import Peer, PeerError  # noqa: E402

WINDOW = {"stride": 2, "padding": 1}
SMALL = [
    ("conv1d", (2, 9, 3, 4, 3), WINDOW),
    ("conv2d", (1, 9, 8, 4, 6, 3), WINDOW | {"dilation": 2, "groups": 2}),
    ("conv2d", (1, 5, 4, 3, 6, 1), {"stride": 1, "padding": 0}),
    ("conv3d", (1, 5, 6, 7, 2, 3, 3), WINDOW),
    ("conv2d_bn_relu", (1, 9, 8, 3, 4, 3), WINDOW),
    ("conv2d_bias", (1, 9, 8, 3, 4, 3), WINDOW | {"residual": True, "activation": "relu"}),
    ("max_pool2d", (1, 9, 8, 3), WINDOW | {"kernel": 3}),
    ("avg_pool2d", (1, 9, 6, 3), {"kernel": 3}),
    ("dense", (3, 4, 5), {}),
    ("conv2d_transpose", (1, 3, 4, 5, 6, 4), WINDOW),
    ("depthwise_conv2d", (1, 9, 8, 5, 3), WINDOW),
    ("matmul", (3, 4, 5), {}),
    ("batch_matmul", (2, 3, 4, 5), {}),
    ("transpose_batch_matmul", (2, 3, 4, 5), {}),
    ("gemv", (3, 5), {}),
    ("quantized_gemv", (130, 64), {}),
    ("norm", (2, 3, 4), {}),
    ("softmax", (3, 5), {}),
    ("layer_norm", (3, 5), {}),
    ("resize", (2, 3, 4, 6, 8), {}),
    ("harris", (8, 9), {}),
]


def entry(**seconds):
    setting = {"stamp": "a CPU", "rounds": 3, "peers": {}}
    return {
        "flops": 100,
        "bytes": 10,
        "busy": False,
        "seconds": {"flop": [0.005] * 3, "byte": [0.01] * 3, **seconds},
        "variants": {},
        "faults": {},
        "tvm": None,
        "tuning": {"trials": 0, "seconds": None},
        "compile_seconds": 0.1,
        "scratch_bytes": 0,
        "setting": setting,
    }


@pytest.mark.parametrize(("op", "sizes", "options"), SMALL)
def test_the_reference_agrees_with_each_operator(op, sizes, options):
    case = suite.Case("small", op, sizes, options)
    contest = Contest(case, {"ours": ts.build(case.workload)})
    assert list(contest.bursts(0)) == ["ours"] and not contest.faults


def test_a_wrong_kernel_is_not_timed():
    wrong = ts.build(ts.ops.layer_norm(3, 5, epsilon=0.1))
    contest = Contest(suite.Case("small", "layer_norm", (3, 5)), {"ours": wrong})
    assert not contest.bursts(0) and "ours" in contest.faults


def test_our_kernels_share_an_output_but_not_a_result():
    kernel, outputs = ts.build(ts.ops.layer_norm(3, 5)), []
    kernels = {
        "right": lambda *inputs, out: outputs.append(kernel(*inputs, out=out)),
        "idle": lambda *inputs, out: outputs.append(out),
    }
    contest = Contest(suite.Case("small", "layer_norm", (3, 5)), kernels)
    contest.bursts(0)
    assert outputs[0] is outputs[1]
    assert list(contest.faults) == ["idle"]


def test_an_unwritten_element_fails_the_check():
    out = arrays.empty((5,))
    out[:4] = 1
    assert arrays.mismatch(out, np.ones(5, "float32"))


def test_the_random_shapes_are_odd_and_repeatable():
    cases = suite.odd_cases()
    assert len(cases) == 10 and cases == suite.odd_cases()
    assert all(size % 2 for case in cases for size in case.sizes)


def test_every_contender_has_one_burst_a_round():
    calls = []
    timing.alternate({name: lambda name=name: calls.append(name) for name in "abc"}, rounds=4)
    assert all(sorted(calls[at : at + 3]) == list("abc") for at in range(0, 12, 3))


def test_rounds_are_shared_among_placings_that_are_the_same_each_time():
    def enter(placing):
        offset = arrays.empty((5,)).ctypes.data % 4096
        return {"always": lambda: offset} | ({"once": lambda: 0} if placing == 0 else {})

    first, again = (timing.over_placings(enter, rounds=7) for _ in range(2))
    assert first == again and list(first) == ["always"]
    assert len(first["always"]) == 7 and len(set(first["always"])) == 3
    assert all(offset % 64 == 0 for offset in first["always"])


def test_a_ratio_is_the_median_of_the_rounds_against_the_fastest_rival():
    row = results.Row("GMM", entry(ours=[1, 2, 4], numpy=[3, 2, 12], torch=[9, 9, 20]))
    assert row.speedup(*results.LIBRARIES) == 3
    assert row.speedup("tvm") is None
    assert (row.of_limit, row.bound) == (0.25, "FMA")


def test_the_mean_against_tvm_leaves_out_where_it_tried_one_candidate(tmp_path):
    entries = {
        name: entry(ours=[2] * 3, tvm=[seconds] * 3) | {"tvm": {"trials": trials, "seconds": 1}}
        for name, seconds, trials in [("GMM", 16, 256), ("SFM", 1, 60), ("RESIZE", 99, 1)]
    }
    report.write(entries, page := tmp_path / "page.md")
    assert "**2.00x**" in page.read_text() and "0.50x (SFM)" in page.read_text()


def test_the_report_changes_only_what_is_between_markers(tmp_path):
    page, entries = tmp_path / "page.md", {"GMM": entry(ours=[1] * 3, tvm=[2] * 3)}
    page.write_text("Before\n<!-- begin suite -->\nstale\n<!-- end suite -->\nAfter\n")
    report.write(entries, page)
    text = page.read_text()
    assert text.startswith("Before\n<!-- begin suite -->\n| Workload")
    assert "<!-- end suite -->\nAfter\n" in text and "stale" not in text
    report.write(entries, page)
    assert page.read_text() == text


def test_a_missing_peer_is_an_error_of_its_own():
    with pytest.raises(PeerError, match="No module named"):
        Peer("absent", sys.executable, threads=1)


@pytest.mark.parametrize("argv", [["--only", "NONE"], ["--trials", "-1"], ["--tvm-python", "/no"]])
def test_bad_arguments_are_refused(argv):
    with pytest.raises(SystemExit):
        run.parse(argv)


def test_a_run_tunes_times_reports_and_resumes(tmp_path):
    saved, page = tmp_path / "results.json", tmp_path / "page.md"
    command = [sys.executable, "-m", "benchmarks.run", "--only", "NRM", "--trials", "2"]
    command += ["--rounds", "1", "--database", tmp_path / "db", "--results", saved]
    subprocess.run([*command, "--output", page], cwd=ROOT, check=True)
    first = json.loads(saved.read_text())["NRM"]
    assert {"ours", "default", "numpy", "flop", "byte"} <= set(first["seconds"])
    assert first["origin"] == "tuned" and first["tuning"]["seconds"] > 0
    assert "| NRM |" in page.read_text()
    subprocess.run([*command, "--output", page], cwd=ROOT, check=True)
    second = json.loads(saved.read_text())["NRM"]
    assert second["tuning"] == first["tuning"]
    assert second == first or not run.stands(first, second["setting"])
