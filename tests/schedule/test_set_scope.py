"""`set_scope`: three ways to name a buffer, three scopes, and what is refused."""

import pytest
from fuzz.harness import check
from scheduling import chain, refused, replayed, rows, schedule_of

import tunesmith as ts
from tunesmith import te


def test_every_spelling_gives_one_program_and_one_trace():
    A = te.placeholder((128, 128), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    start = schedule_of(A, te.compute(A.shape, lambda i, j: B[i, j] + 1, name="C"))
    outcomes = set()
    for buffer in 0, "B", B, start.get("B").writes[0]:
        for by_handle in False, True:
            sch = start.copy()
            assert sch.set_scope(sch.get_block("B") if by_handle else "B", buffer, "shared") is None
            outcomes.add((str(sch), sch.trace))
    ((text, trace),) = outcomes
    assert "B = alloc((128, 128), 'float32', 'shared'" in text
    assert str(replayed(trace, start)) == text


def test_each_scope_gives_other_code_and_the_same_answer():
    kernels = {}
    for scope in "global", "shared", "local":
        sch = chain(5, 9)
        sch.set_scope("B", "B", scope)
        assert sch.get("B").writes[0].name == "B"
        check(sch)
        kernels[scope] = ts.build(sch)
    assert len({kernel.llvm_ir for kernel in kernels.values()}) == 3
    sizes = {scope: kernel.workspace_bytes for scope, kernel in kernels.items()}
    assert 0 == sizes["local"] < sizes["global"] < sizes["shared"]


@pytest.mark.parametrize(("width", "stride"), [(9, 16), (1024, 1040), (2048, 2064)])
def test_shared_rows_are_whole_cache_lines_and_no_multiple_of_4_kb(width, stride):
    sch = chain(4, width)
    sch.set_scope("B", 0, "shared")
    assert f"strides=({stride}, 1)" in str(sch)


def test_each_buffer_of_a_tuple_has_its_own_scope():
    sch = rows(te.argmax, 4, 12)
    partials = sch.rfactor(sch.split(sch.get_loops("B")[1], [3, 4])[1], 1)
    sch.set_scope(partials, 1, "local")
    assert str(sch).count("'local'") == 1
    check(sch)


def test_an_output_may_be_given_the_scope_that_it_has():
    sch = chain(8)
    before = str(sch)
    sch.set_scope("C", 0, "global")
    assert str(sch) == before
    assert sch.trace.instructions[-1].kind == "set_scope"


@pytest.mark.parametrize(
    ("block", "buffer", "scope", "message"),
    [
        ("C", 0, "shared", "'C' is the caller's array; stage it with"),
        ("C", "C", "local", "'C' is the caller's array; stage it with"),
        ("B", 1, "shared", "no buffer 1; it writes 0: 'B'"),
        ("B", -1, "shared", "no buffer -1; it writes 0: 'B'"),
        ("B", "X", "shared", "no buffer 'X'; it writes 0: 'B'"),
        ("B", "A", "shared", "no buffer 'A'; it writes 0: 'B'"),
        ("B", te.placeholder((8,), name="B"), "shared", "no buffer 'B'; it writes 0: 'B'"),
        ("B", 0.0, "shared", "must be an integer"),
        ("B", 0, "test_scope", "the scopes are global, shared, local"),
        ("B", 0, "localxyz", "the scopes are global, shared, local"),
        ("B", 0, None, "the scopes are global, shared, local"),
    ],
)
def test_refusals(block, buffer, scope, message):
    sch = chain(8)
    with refused(sch, f"^set_scope on block '{block}': .*{message}"):
        sch.set_scope(block, buffer, scope)
