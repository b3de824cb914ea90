"""Loaded code runs on raw addresses, as often as asked."""

import numpy as np
from native import make_binary

from tunesmith.ir.expr import Buffer
from tunesmith.targets.cpu.native.loader import load

# Counts its runs in the workspace, copies the count out, and fails on run 10.
COUNT = """
  %old = load i64, ptr %workspace
  %new = add i64 %old, 1
  store i64 %new, ptr %workspace
  store i64 %new, ptr %arg0
  %fails = icmp eq i64 %new, 10
  %status = zext i1 %fails to i32
  ret i32 %status
"""


def test_repeats_stop_at_the_first_failure():
    loaded = load(make_binary(COUNT, [], [Buffer("runs", (), "int64")], workspace_bytes=8))
    runs, workspace = np.array(0), np.array(0)
    addresses = [runs.ctypes.data], workspace.ctypes.data
    assert (loaded.run(*addresses), runs) == (0, 1)
    assert (loaded.run(*addresses, repeats=5), runs) == (0, 6)
    assert (loaded.run(*addresses, repeats=100), runs) == (1, 10)
