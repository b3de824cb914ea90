"""The generated workloads, and the command that measures them."""

import itertools

import pytest

import tunesmith as ts
from tunesmith.cli import main
from tunesmith.reference import Reference
from tunesmith.training import generated
from tunesmith.training.generator import FAMILIES


def first(count, seed=0):
    return list(itertools.islice(generated(seed), count))


@pytest.fixture(scope="module")
def workloads():
    return first(4 * len(FAMILIES))


def test_a_seed_gives_its_own_workloads_each_time(workloads):
    assert first(12) == workloads[:12]
    assert len({*workloads, *first(12, seed=1)}) == len(workloads) + 12


def test_they_cover_the_types_and_odd_sizes(workloads):
    inputs = [buffer for workload in workloads for buffer in workload.inputs]
    wanted = {"float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32"}
    assert wanted <= {buffer.dtype for buffer in inputs}
    odd = [buffer.shape[-1] % 2 for buffer in inputs if buffer.shape]
    assert 0.15 < sum(odd) / len(odd) < 0.5
    assert any(workload.scans for workload in workloads)


@pytest.mark.parametrize("family", dict.fromkeys(FAMILIES), ids=lambda family: family.__name__)
def test_the_default_kernel_of_each_family_is_right(workloads, family):
    workload = workloads[FAMILIES.index(family)]
    reference = Reference(workload)
    output = ts.compile(workload, database=None)(*reference.cases[0])
    assert reference.mismatch(0, [output]) is None


def test_the_command_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tunesmith.tuning.tuner.PLAY_OFF_SECONDS", (0.05, 0.05))

    def sample(count):
        words = f"sample --workloads {count} --trials 2 --no-progress --database".split()
        return main([*words, str(tmp_path)]), *capsys.readouterr()

    assert sample(1)[:2] == (0, "workloads: 1; trials: 2, of which 2 are new\n")
    assert sample(2)[:2] == (0, "workloads: 2; trials: 4, of which 2 are new\n")
    assert all(ts.JSONDatabase(tmp_path).best(workload) for workload in first(2))
    assert sample(0) == (1, "", "tunesmith: error: --workloads and --trials must be 1 or more\n")
