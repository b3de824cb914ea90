"""`tensorize` by hand: what it takes, what it refuses, and users' own intrinsics."""

import numpy as np
import pytest
from fuzz.harness import check
from scheduling import refused, schedule_of

import tunesmith as ts
from tunesmith import te
from tunesmith.intrinsics import Intrinsic, registry

SSE4 = ts.Target("nehalem", threads=2)
DOT = "sse2.pmaddwd"


@pytest.fixture(autouse=True)
def no_lasting_intrinsics(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def product(m, n, depth, term=None, dtypes=("uint8", "int8"), reducer=te.sum):
    A, B = te.placeholder((m, depth), dtypes[0], "A"), te.placeholder((depth, n), dtypes[1], "B")
    k, term = te.reduce_axis((0, depth), "k"), term or (lambda a, b: a * b)
    C = te.compute(
        (m, n),
        lambda i, j: reducer(term(A[i, k].astype("int32"), B[k, j].astype("int32")), axis=k),
        "C",
    )
    return schedule_of(A, B, C, target=SSE4)


def tiled(sch, lanes=4, depth=2):
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, 3]), sch.split(j, [None, lanes])
    k0, k1 = sch.split(k, [None, depth])
    sch.reorder(i0, j0, k0, i1, j1, k1)
    sch.unroll(i1)
    return j0, j1, k1


def adder(name="add16", llvm="%sum = fadd <16 x float> %a, %b\nret <16 x float> %sum", **more):
    a, b = (te.placeholder((16,), name=each) for each in "ab")
    c = te.compute((16,), lambda i: a[i] + b[i], "c")
    return Intrinsic(name, ts.Workload([a, b, c]), llvm, **more)


@pytest.mark.parametrize("shape", [(3, 4, 2), (6, 8, 6), (7, 10, 5), (2, 3, 3)])
@pytest.mark.parametrize("accumulates", [False, True])
def test_a_tile_is_right_under_guards_on_its_rows_its_lanes_and_its_terms(shape, accumulates):
    sch = product(*shape, lambda a, b: b * (a - 128))
    j0, lanes, _ = tiled(sch)
    sch.tensorize(lanes, DOT)
    if accumulates:
        sch.accumulate_at("C", j0)
    check(sch)
    assert "tensorized(4)" in str(sch)
    assert ("pmaddwd" in ts.runtime.build.emit_source(sch).llvm_ir.replace(".wd", "wd")) == (
        shape[1] >= 4
    )


def test_the_stride_of_an_operand_is_honoured():
    A, B = (te.placeholder((16, 16, 16), name=each) for each in "AB")
    C = te.compute(A.shape, lambda i, j, k: A[i, j, k] + B[i, j, k], "C")
    ts.intrinsics.register(adder())
    sch = schedule_of(A, B, C)
    i, j, k = sch.get_loops("C")
    sch.reorder(j, k, i)
    sch.tensorize(i, "add16")
    a, b = np.random.default_rng(0).random((2, 16, 16, 16), "float32")
    np.testing.assert_array_equal(ts.build(sch)(a, b), a + b)


@pytest.mark.parametrize(
    ("options", "tile", "difference"),
    [
        ({}, (8, 2), r"spatial loops of extents \[4\], and these have \[8\]"),
        ({}, (4, 4), r"reduce loops of extents \[2\], and these have \[4\]"),
        ({"term": lambda a, b: a + b}, (), r"has add \(int32\) where the intrinsic has mul"),
        ({"term": lambda a, b: (a << 8) * b}, (), "is int16, but its values run from 0 to 65280"),
        (
            {"term": lambda a, b: (a * b).astype("int64")},
            (),
            "gives int64, and the intrinsic int32",
        ),
        ({"reducer": te.max}, (), "a reduction by max"),
    ],
)
def test_a_refusal_names_the_difference(options, tile, difference):
    sch = product(6, 8, 8, **options)
    _, lanes, _ = tiled(sch, *tile)
    with refused(sch, difference):
        sch.tensorize(lanes, DOT)


def test_an_operand_may_move_only_along_its_own_axes():
    a, b = te.placeholder((), name="a"), te.placeholder((4,), name="b")
    llvm = """%one = insertelement <4 x float> poison, float %a, i32 0
        %all = shufflevector <4 x float> %one, <4 x float> poison, <4 x i32> zeroinitializer
        %product = fmul <4 x float> %all, %b
        ret <4 x float> %product"""
    scale = ts.Workload([a, b, te.compute((4,), lambda i: a[()] * b[i], "c")])
    ts.intrinsics.register(Intrinsic("scale", scale, llvm))
    X, Y = te.placeholder((4, 4), name="X"), te.placeholder((4,), name="Y")
    sch = schedule_of(X, Y, te.compute((4, 4), lambda i, j: X[i, j] * Y[i], "C"))
    rows, swapped = sch.get_loops("C"), sch.copy()
    sch.tensorize(rows[1], "scale")
    check(sch)
    swapped.reorder(*rows[::-1])
    with refused(swapped, "operand a is the same all along axis i, but a read of . .* loop i"):
        swapped.tensorize(rows[0], "scale")


def test_a_name_must_be_known_and_suit_the_target():
    sch = product(6, 8, 8)
    _, lanes, _ = tiled(sch)
    with refused(sch, f"lacks avx2.pmaddwd; it has {DOT}"):
        sch.tensorize(lanes, "avx2.pmaddwd")
    for name in ("nothing", None, ["a"]):
        with refused(sch, "no intrinsic is named"):
            sch.tensorize(lanes, name)


def test_later_primitives_cannot_break_a_tile():
    sch = product(6, 8, 8)
    j0, lanes, terms = tiled(sch)
    sch.tensorize(lanes, DOT)
    for reason, change in {
        "innermost": lambda: sch.reorder(terms, j0),
        "extents": lambda: sch.unroll(lanes),
        "tensorized": lambda: sch.split(terms, [1, 2]),
        "would lie in vector loop": lambda: sch.vectorize(j0),
        "storage would lie": lambda: sch.accumulate_at("C", lanes),
        "other blocks": lambda: sch.pack("C", "B", lanes),
    }.items():
        with refused(sch, reason):
            change()
    sch.pack("C", "B", j0)
    check(sch)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"name": "a b"}, "name is 1 to 64"),
        ({"features": "avx2"}, "features must be a tuple"),
        ({"llvm": "ret <16 x float> %d"}, "LLVM refuses its IR.*\n?.*undefined value"),
        ({"llvm": "ret <8 x float> zeroinitializer"}, "LLVM refuses"),
        ({"llvm": "br label %next\nnext:\nret <16 x float> %a"}, "no labels"),
        ({"thread_axes": 2}, "thread_axes must be from 0 to 1"),
    ],
)
def test_a_bad_declaration_is_refused(options, fault):
    with pytest.raises(ts.ConfigError, match=fault):
        adder(**options)


def test_a_declaration_reads_its_inputs_at_plain_axes():
    a = te.placeholder((5,), name="a")
    for function, fault in (
        (lambda i: a[i + 1], "another axis, of the same extent"),
        (lambda i: a[i] + a[i + 1], "at just one place"),
    ):
        with pytest.raises(ts.ConfigError, match=fault):
            Intrinsic("odd", ts.Workload([a, te.compute((4,), function, "c")]), "")
    with pytest.raises(ts.ConfigError, match="built-in"):
        ts.intrinsics.register(adder(DOT))


def test_workers_know_a_users_intrinsic():
    class Rule:
        def apply(self, schedule, block):
            if not schedule.get(block).is_root:
                (loop,) = schedule.get_loops(block)
                outer, inner = schedule.split(loop, [None, 16])
                schedule.split(outer, schedule.sample_perfect_tile(outer, 2))
                schedule.tensorize(inner, "add16")
            return [schedule]

    ts.intrinsics.register(adder())
    A, B = (te.placeholder((64,), name=each) for each in "AB")
    workload = ts.Workload([A, B, te.compute((64,), lambda i: A[i] + B[i], "C")])
    database = ts.MemoryDatabase()
    result = ts.tune(workload, trials=2, rules=[Rule()], postprocs=[], database=database)
    assert any("tensorize" in str(record.trace) for record in database.records(workload))
    assert (result.kernel(*np.ones((2, 64), "float32")) == 2).all()
