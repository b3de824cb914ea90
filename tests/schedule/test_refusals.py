"""A refusal names the primitive, block, reason and legal choices, and changes nothing."""

import pickle
import re

import numpy as np
import pytest
from scheduling import chain, matmul, refused

import tunesmith as ts
from tunesmith.schedule.trace import PRIMITIVES

# Each case is statements that succeed, a last one that is refused, its block and its message.
# They run on C = AB and D = max(C, 0), whose loops are i, j, k and y, x.
CASES = [
    ("split(i, [4, 4])", "C", "multiply to 16.*extent 40; make one factor None"),
    ("unroll(i); split(i, [2, None])", "C", "is unrolled; split and fuse loops before"),
    ("fuse(j, i)", "C", "not adjacent and in order; reorder them first"),
    ("fuse(j, k)", "C", "cannot be fused with a reduce loop; rfactor"),
    ("reorder(i, y)", "C", "do not form a chain.*; change loops before"),
    ("parallel(k)", "C", "would race; rfactor it first, or choose a spatial loop: i, j$"),
    ("parallel(i); parallel(j)", "C", "inside parallel i; fuse the loops"),
    ("vectorize(i); vectorize(j)", "C", "would nest; fuse them first"),
    ("reorder(k, j); vectorize(k)", "C", "one statement alone; keep it innermost"),
    ("unroll(i); unroll(j)", "C", "1600 times; the limit is 1024"),
    ("compute_at('C', k)", "C", r"already lies.*; the legal loops are get_loops\('D'\)\[0\], "),
    ("compute_at('D', i)", "D", "it is an output.*; use reverse_compute_at"),
    ("reverse_compute_at('D', k)", "D", r"reduction has ended.*get_loops\('C'\)\[1\]$"),
    ("compute_inline('C')", "C", "a reduction cannot be inlined; use compute_at"),
    ("reverse_compute_inline('D')", "D", "at every step; use accumulate_at"),
    ("cache_read('C', 2, 'local')", "C", "no buffer 2; it reads 0: 'A', 1: 'B'"),
    ("cache_read('C', 0, 'local', ['D'])", "C", "'D' does not read 'A'; leave it out"),
    ("cache_write('C', 0, 'warp')", "C", "not a scope; the scopes are global, shared, local"),
    ("pack('C', 'B', y)", "C", "not one of its loops; the legal loops are i, j, k"),
    ("decompose_reduction('D', y)", "D", "not a reduction; choose a block that"),
    ("accumulate_at('C', y)", "C", "cannot start at loop i; the legal loops are i, j, k"),
    ("accumulate_at('C', j); rfactor(k, 0)", "C", "fixed where it starts; rfactor comes before"),
    ("storage_align('C', 0, 2, 8, 0)", "C", "no axis 2; it is stored with 2 axes"),
    ("transform_layout('C', 'C', lambda a, b: a + b)", "C", "one place; it must be one to one"),
    ("transform_layout('C', 'C', lambda a, b: (a * b, b))", "C", "cannot use.*; it may add"),
    ("transform_layout('C', 'C', lambda a: a)", "C", "on 2 indices.*; it may add"),
    ("transform_layout('C', 'C', lambda a, b: (a, b) if a else (b, a))", "C", "; it may add"),
    ("transform_layout('C', 'C', lambda a, b: (a, b + (a == 0)))", "C", "; it may add"),
    ("transform_layout('C', 'A', lambda a, b: (b, a))", "C", "caller's array; stage it"),
    ("rolling_buffer('C', 0)", "C", "shares no loop.*; place it with compute_at first"),
    ("compute_at('C', y); rolling_buffer('C', 0)", "C", "do not overlap; compute_at alone"),
    ("sample_perfect_tile(i, 2, decision=[40])", "C", "must have 2 sizes, not 1"),
    ("get_output_blocks('C')", "C", 'holds other blocks; give "root"'),
]


def prepared():
    sch = matmul(40, 40, 40, relu=True)
    names = {name: getattr(sch, name) for name in PRIMITIVES}
    return sch, names | dict(zip("ijkyx", sch.get_loops("C") + sch.get_loops("D")))


@pytest.mark.parametrize(("code", "block", "message"), CASES, ids=[case[0] for case in CASES])
def test_a_refusal_is_complete(code, block, message):
    (sch, names), (*setup, call) = prepared(), code.split("; ")
    exec("\n".join(setup), names)
    with refused(sch, f"^{call.partition('(')[0]} on block '{block}': .*{message}") as caught:
        exec(call, names)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_loops_that_a_refusal_lists_can_be_pasted():
    sch, names = prepared()
    with refused(sch) as caught:
        sch.reverse_compute_at("D", names["k"])
    listed = re.findall(r"get_loops\(.*?\]", str(caught.value))
    assert len(listed) == 2
    for text in listed:
        loop = eval(text, names)
        sch.copy().reverse_compute_at("D", loop)


def test_handles_that_are_stale_or_foreign():
    sch = chain(8)
    block, (loop,) = sch.get_block("B"), sch.get_loops("C")
    sch.compute_inline(block)
    sch.split(loop, [2, 4])
    with refused(sch, "has been inlined; the blocks are 'C'"):
        sch.get_loops(block)
    with refused(sch, "no longer exists; get_loops gives"):
        sch.vectorize(loop)
    with refused(sch, "belongs to another schedule"):
        sch.vectorize(*chain(8).get_loops("B"))


def test_an_exception_undoes_all_of_an_atomic_group():
    sch = chain(8)
    with refused(sch), sch.atomic():
        sch.compute_inline("B")
        sch.compute_inline("C")


GOOD_CALLS = """
    get_block('C'); get_loops('C', False); get_producers('C'); get_consumers('C')
    get_child_blocks(i); get_output_blocks('root'); enter_postproc()
    sample_categorical([1, 2], [1, 1], 0); sample_perfect_tile(i, 2, 8, [5, 8])
    sample_tile([i, j], [1, 8], 4, [2, 8]); sample_compute_location('C', 0)
    split(i, [None, 2]); fuse(i, j); reorder(j, i); add_unit_loop(i); parallel(i); vectorize(j)
    unroll(k); compute_at('C', y, True); reverse_compute_at('D', i, True); compute_inline('C')
    reverse_compute_inline('D'); cache_read('C', 0, 'local', ['C'])
    cache_write('C', 0, 'local', ['D'])
    pack('C', 1, i, 'local', 0); decompose_reduction('C', i); accumulate_at('C', j); rfactor(k, 0)
    set_scope('C', 0, 'local'); storage_align('C', 0, 0, 8, 1); rolling_buffer('C', 0)
    transform_layout('C', ('write', 0), lambda a, b: (b, a)); cache_index('C', 'local', 0)
    annotate(i, 'key', 1); unannotate(i, 'key'); unroll_reduction('C'); merge_blocks(['C', 'D'])
    cache_common(['C']); skip_unused('C'); mirror('C'); group_axes('C'); compute_with('C', y)
    bind(i, 'threadIdx.x'); as_matmul('C'); online_softmax('C', 8); narrow_indices('C')
    update_atomically('C'); set_dtype('C', 'float64'); pad_einsum('C', [1, [2, 8], 16])
    tensorize(k, 'sse2.pmaddwd'); as_dots('C', 1, 4, 2, ['int16', 'int16']); as_winograd('C')
    repack_bits('C', 4, False)
"""
CALLS = dict(re.findall(r"(\w+)\((.*?)\)(?:;|$)", GOOD_CALLS, re.MULTILINE))
JUNK = [None, -1, 1 << 70, 0.5, float("nan"), True, "", "root", b"C", [], [None], [[1]], {}, {1: 1}]
JUNK += [object(), len, np.int64(1), np.arange(2), ["write", 9], ["write", None], [-1, -1]]


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_any_argument_is_taken_or_refused(primitive):
    start, names = prepared()
    good = eval(f"[{CALLS[primitive]}]", names)
    handles = [names["y"], start.get_block("root"), start.sample_categorical([3], [1])]
    trace = start.trace
    for position in range(len(good)):
        for junk in JUNK + handles:
            sch = start.copy()
            try:
                getattr(sch, primitive)(*good[:position], junk, *good[position + 1 :])
            except ts.ScheduleError as error:
                assert str(error).startswith(primitive)
                assert sch.trace.instructions == trace.instructions
            else:
                again = ts.Schedule(sch.workload, target=sch.target)
                ts.Trace.from_json(sch.trace.as_json()).apply_to_schedule(again)
                assert str(again) == str(sch)
