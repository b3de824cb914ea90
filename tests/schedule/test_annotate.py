"""`annotate` and `unannotate`: values, their way through traces, and keys that lowering reads."""

import json
import subprocess
import sys

import pytest
from fuzz.harness import check
from scheduling import chain, loops, matmul, refused, replayed

import tunesmith as ts

VALUES = ["aaa", {"arr": [0, 0], "key": 3}, 612, ["aa", 1], 0.22, True, {"": [{"%b0": []}]}]
TEXTS = ["", '"', '""', "b0", "%b0", "%%", "l1", "None", "\\", "a\nb", "é\0"]


def through_python(sch):
    other = ts.Schedule(sch.workload, target=sch.target)
    exec(sch.trace.as_python(), names := {})
    names["apply_trace"](other)
    return other


@pytest.mark.parametrize("subject", ["loop", "C", "D", "root"])
def test_values_are_shown_survive_a_trace_and_can_be_removed(subject):
    def notes(sch):
        return (loops(sch, "C")[0] if subject == "loop" else sch.get(subject)).annotations

    sch = matmul(4, 4, 4, relu=True)
    plain, wanted = str(sch), {f"key{n}": value for n, value in enumerate(VALUES + TEXTS)}
    handle = sch.get_loops("C")[0] if subject == "loop" else sch.get_block(subject)
    for key, value in wanted.items():
        sch.annotate(handle, key, value)
    assert repr(wanted) in str(sch)
    for other in sch, replayed(sch.trace, sch), through_python(sch):
        assert repr(notes(other)) == repr(wanted)
    assert ts.build(sch).llvm_ir == ts.build(sch.workload, sch.target).llvm_ir
    for key in wanted:
        sch.unannotate(handle, key)
    assert str(sch) == str(replayed(sch.trace, sch)) == plain


def test_a_second_value_replaces_the_first_and_a_missing_key_is_refused():
    sch = chain(8)
    for key, value in ("key", 1), ("key", 2), ("other", 3):
        sch.annotate("B", key, value)
    assert sch.get("B").annotations == {"key": 2, "other": 3}
    sch.unannotate("B", "key")
    with refused(sch, r"^unannotate on block 'B': 'key' is not set; .*\['other'\]"):
        sch.unannotate("B", "key")


def test_a_sampled_value_follows_its_decision_at_any_depth():
    sch = chain(8)
    depth = sch.sample_categorical([0, 16, 64, 512], [0.25] * 4, decision=2)
    sch.annotate("B", "depth", depth)
    sch.annotate("B", "nested", {"depths": [1, depth]})
    assert sch.get("B").annotations == {"depth": 64, "nested": {"depths": [1, 64]}}
    other = replayed(sch.trace.with_decision(0, 3).simplified(), sch)
    assert other.get("B").annotations == {"depth": 512, "nested": {"depths": [1, 512]}}


def test_a_value_is_copied_on_the_way_in_and_out():
    sch, value = chain(8), {"list": [1]}
    sch.annotate("B", "key", value)
    value["list"].append(2)
    sch.get("B").annotations["key"]["list"].append(3)
    for each in sch, replayed(sch.trace, sch):
        assert each.get("B").annotations == {"key": {"list": [1]}}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("key", object()),
        ("key", float("nan")),
        ("key", {1: 2}),
        ("key", json.loads("[" * 40 + "]" * 40)),
        (3, 3),
        ("prefetch", "far"),
        ("pragma_auto_unroll_max_step", -1),
    ],
)
def test_what_cannot_be_stored_or_acted_on_is_refused(key, value):
    sch = chain(8)
    with refused(sch, "^annotate on block 'B'"):
        sch.annotate("B", key, value)


def test_an_annotated_loop_is_not_split_or_fused():
    sch = chain(4, 4)
    i, j = sch.get_loops("B")
    sch.annotate(i, "key", 1)
    with refused(sch, "annotated"):
        sch.split(i, [2, 2])
    with refused(sch, "annotated"):
        sch.fuse(i, j)


def test_lowering_unrolls_within_the_budget():
    def stores(budget):
        sch = chain(64, 4)
        sch.compute_inline("B")
        sch.annotate(sch.get_loops("C")[0], "pragma_auto_unroll_max_step", budget)
        check(sch)
        return ts.build(sch).llvm_ir.count("store float")

    assert [stores(budget) for budget in (0, 3, 4)] == [1, 1, 4]


def test_lowering_prefetches():
    sch = chain(64, 4)
    sch.vectorize(sch.get_loops("B")[1])
    assert "llvm.prefetch" not in ts.build(sch).llvm_ir
    sch.annotate(sch.get_loops("B")[0], "prefetch", 8)
    assert "call void @llvm.prefetch" in ts.build(sch).llvm_ir
    check(sch)


REPLAY = """
import json, sys
import tunesmith as ts
workload, trace = json.load(sys.stdin)
sch = ts.Schedule(ts.Workload.from_json(workload), target=ts.Target(threads=2))
ts.Trace.from_json(trace).apply_to_schedule(sch)
print(json.dumps([str(sch), sch.trace.as_json(), ts.build(sch).llvm_ir]))
"""


def test_a_new_process_gets_the_same_program_from_json_that_dropped_a_point():
    sch = chain(6, 8)
    _, j = sch.get_loops("B")
    sch.split(j, [None, sch.sample_categorical([3], [1.0])])
    sch.transform_layout("B", "B", lambda i, j: (j // 4, i, j % 4))
    sch.annotate("B", "texts", TEXTS)
    text = json.dumps([sch.workload.as_json(), sch.trace.as_json()])
    assert "[1.0]" in text
    done = subprocess.run(
        [sys.executable, "-c", REPLAY],
        input=text.replace("[1.0]", "[1]"),
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(done.stdout) == [str(sch), sch.trace.as_json(), ts.build(sch).llvm_ir]
