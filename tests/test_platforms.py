"""A platform that is not supported is told so."""

import platform
import subprocess
import sys

import pytest

from tunesmith import ConfigError, target


def test_another_operating_system():
    code = "import numpy, llvmlite.binding, sys; sys.platform = 'win32'; import tunesmith"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError: Tunesmith needs a 64-bit Python on Linux or macOS" in errors


def test_another_architecture(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(ConfigError, match=r"this CPU \(riscv64\) is not supported"):
        target._host.__wrapped__()
