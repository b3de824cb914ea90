"""Every example runs to its end, in an empty folder. Each checks its own results."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("[!_]*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_says_something(example, tmp_path):
    if "import torch" in example.read_text():
        pytest.importorskip("torch")
    done = subprocess.run(
        [sys.executable, example], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
    )
    assert done.stdout
