"""Python and the native pool find the same CPU quota, in trees of files like the kernel's."""

import os
import sys

import pytest

from tunesmith import Kernel, Target, cgroups, target
from tunesmith.ir.expr import Buffer
from tunesmith.llvm.compiler import compile_object
from tunesmith.runtime import Binary
from tunesmith.targets.cpu.native.pool import pool_module

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

ASK = """
define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) #0 {
  %out = load ptr, ptr %args
  %quota = call i64 @cpu_quota()
  store i64 %quota, ptr %out
  ret i32 0
}
"""
V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"
# The process's groups; the mounts, as root, folder and type; each folder's limit; and the quota.
CASES = {
    "v2": ("0::/", [("/", "m", V2)], {"m": "300000 100000"}, 3),
    "rounded up": ("0::/", [("/", "m", V2)], {"m": "75001 25000"}, 4),
    "under one CPU": ("0::/", [("/", "m", V2)], {"m": "1000 100000"}, 1),
    "v2, no limit": ("0::/a", [("/", "m", V2)], {"m/a": "max 100000"}, None),
    "v2, an ancestor's": (
        "0::/a/b/c",
        [("/", "m", V2)],
        {"m/a": "9 1", "m/a/b": "5 1", "m/a/b/c": "max 1", "m/a/x": "1 1", "m/a/b/c/d": "1 1"},
        5,
    ),
    "not above the mount": ("0::/a", [("/", "top/m", V2)], {"top": "1 1", "top/m/a": "6 1"}, 6),
    "v1": (
        "5:cpuset:/other\n4:cpuacct,cpu:/a/b\n1:name=systemd:/other",
        [("/", "set", "cgroup cgroup rw,cpuset"), ("/", "m", V1)],
        {"m": (-1, 100), "m/a": (700, 100), "m/a/b": (250, 100), "m/other": (1, 1)},
        3,
    ),
    "v1, no limit": ("1:cpu:/", [("/", "m", V1)], {"m": (-1, 100000)}, None),
    "v1, inside a container": (
        "3:cpu,cpuacct:/docker/abc/job",
        [("/docker/abc", "m", V1), ("/docker/ab", "n", V1), ("/docker/abc/job/x", "o", V1)],
        {"m": (8, 1), "m/job": (2, 1), "n": (1, 1), "nc/job": (1, 1), "o": (1, 1)},
        2,
    ),
    "both": ("1:cpu:/a\n0::/b", [("/", "u", V2), ("/", "m", V1)], {"m/a": (4, 1)}, 4),
    "odd names": (
        "0::/a\\x2db/c: d",
        [("/a\\134x2db", "m\\040n", V2)],
        {"m n": "9 1", "m n/c: d": "7 1"},
        7,
    ),
    "outside the namespace": ("0::/../a", [("/", "m", V2)], {"m": "1 1", "a": "1 1"}, None),
    "nonsense": ("?\n0::/a/b", [("/", "m", V2)], {"m": "5 0", "m/a": "", "m/a/b": "x y"}, None),
    "nothing mounted": ("0::/", [], {}, None),
    "no files": (None, [], {}, None),
}


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cgroups, "PROCESS", tmp_path_factory.mktemp("process"))
        yield cgroups.PROCESS


@pytest.fixture(scope="module")
def native_quota(process):
    host = Target.host()
    text = pool_module(host) + ASK
    outputs = (Buffer("quota", (), "int64"),)
    return Kernel(Binary(compile_object(text, host), text, (), outputs, 0, host))


@pytest.mark.parametrize("case", CASES)
def test_the_quota(case, native_quota, process, tmp_path):
    groups, mounts, limits, quota = CASES[case]
    for file in process.iterdir():
        file.unlink()
    if groups:
        (process / "cgroup").write_text(groups + "\n")
        lines = [
            f"9 8 0:3 {root} {tmp_path}/{at} rw shared:1 - {kind}" for root, at, kind in mounts
        ]
        overlay = "1 0 0:1 / / rw - overlay overlay lowerdir=" + "/layer:" * 3000
        (process / "mountinfo").write_text("\n".join([overlay, *lines, ""]))
    for folder, limit in limits.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        v1_files = zip(("cpu.cfs_quota_us", "cpu.cfs_period_us"), limit)
        for name, content in [("cpu.max", limit)] if isinstance(limit, str) else v1_files:
            (tmp_path / folder / name).write_text(f"{content}\n")
    assert cgroups.cpu_quota() == quota
    assert native_quota() == (quota or target.MAX_THREADS)


@pytest.mark.parametrize(("quota", "threads"), [(3, 3), (20, 8), (None, 8)])
def test_the_default_target_respects_it(quota, threads, monkeypatch):
    monkeypatch.delenv("TUNESMITH_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(target, "_cpu_quota", lambda: quota)
    assert Target().threads == threads
    monkeypatch.setenv("TUNESMITH_NUM_THREADS", "5")
    assert Target().threads == 5
