"""The second suite: its `te` and NumPy versions agree, and its check and its ratio are right."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tunesmith as ts
from tunesmith.reference import evaluate

sys.path.append(str(Path(__file__).parents[2]))  # the harness is not part of the installed package

from benchmarks.field import PARTS, imaging
from benchmarks.field.__main__ import cells, parse
from benchmarks.field.problem import mismatch
from benchmarks.field.spellings import SPELT
from benchmarks.results import Row

KERNELS = {define: sizes for kernels in PARTS.values() for define, sizes in kernels.items()}


@pytest.mark.parametrize("define", KERNELS)
def test_the_definition_and_its_kernel_agree_with_numpy(define):
    problem = define(*KERNELS[define])
    workload, inputs = problem.workload, problem.inputs()
    expected = problem.expected(inputs)
    assert mismatch(evaluate(workload, inputs), expected) is None
    found = ts.compile(workload, database=None)(*inputs)
    assert mismatch(found if len(expected) > 1 else [found], expected) is None


@pytest.mark.parametrize("define", SPELT)
def test_five_spellings_agree_with_numpy(define):
    problems = define(*SPELT[define])
    assert len({problem.workload for problem in problems.values()}) == 5
    for problem in problems.values():
        inputs = problem.inputs()
        found = ts.compile(problem.workload, database=None)(*inputs)
        assert mismatch([found], problem.expected(inputs)) is None


def test_the_sorting_network_finds_the_median():
    problem = imaging.median(9, 12)
    [image] = problem.inputs()
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (0, 1))
    np.testing.assert_array_equal(problem.numpy(image), np.median(windows, (3, 4)))


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [("float64", 100 + 1e-7), ("float32", 100.1), ("float32", np.nan), ("uint8", 99)],
)
def test_one_wrong_element_is_a_mismatch(dtype, wrong):
    right = np.array([1, 100], dtype)
    assert mismatch([right, right], [right, right]) is None
    assert "output 1 is off by" in mismatch([right, np.array([1, wrong], dtype)], [right, right])
    assert "output 0 is" in mismatch([right[:1]], [right])


def test_the_ratio_is_against_the_faster_peer():
    seconds = {"ours": [1, 2, 9], "NumPy": [8, 16, 8], "Numba": [3, 6, 3]}
    assert cells(Row("", {"seconds": seconds}))[-2:] == ["3.00x", "-"]


@pytest.mark.parametrize("words", ["--only nothing", "--seconds nan", "--rounds 0"])
def test_bad_arguments_are_refused(words, capsys):
    with pytest.raises(SystemExit):
        parse(words.split())
    assert ("has no nothing" if "only" in words else "must be") in capsys.readouterr().err
