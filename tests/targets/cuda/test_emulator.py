"""The emulator runs sound kernels, catches planted faults, and counts what accesses cost."""

import re

import numpy as np
import pytest
from gpu_ir import BARRIER, by_hand

import tunesmith as ts
from tunesmith.cuda import EmulationError, emulate

X = np.arange(64, dtype="float32")

REVERSE = f"""
%v = load float, X[%t]
store float %v, S[%t]
{BARRIER}
%u = sub i32 63, %t
%w = load float, S[%u]
store float %w, Y[%t]
"""

GUARDED = """
%first = mul i32 %b, 48
%i = add i32 %first, %t
%inside = icmp slt i32 %i, 64
br i1 %inside, label %copy, label %end
copy:
%v = load float, X[%i]
store float %v, Y[%i]
br label %end
end:
"""

VECTORS = """
%i = mul i32 %t, 4
%j = add i32 %i, 0
%v = load <4 x float>, X[%j], align 16
store <4 x float> %v, Y[%i], align 16
"""

# Each round, every thread takes its neighbour's value.
ROTATE = f"""
%x = load float, X[%t]
br label %loop
loop:
%round = phi i32 [0, %entry], [%next, %loop]
%v = phi float [%x, %entry], [%w, %loop]
store float %v, S[%t]
{BARRIER}
%u = add i32 %t, 1
%n = urem i32 %u, 64
%w = load float, S[%n]
{BARRIER} ; before the next write
%next = add i32 %round, 1
%more = icmp slt i32 %next, 5
br i1 %more, label %loop, label %end
end:
store float %w, Y[%t]
"""


def shuffle(kind, lane, mask=-1):
    return f"""
%v = load i32, X[%t]
%w = call i32 @llvm.nvvm.shfl.sync.{kind}.i32(i32 {mask}, i32 %v, i32 {lane}, i32 31)
store i32 %w, Y[%t]
"""


def only_below(count, body):
    return f"""
%some = icmp slt i32 %t, {count}
br i1 %some, label %then, label %after
then:
{body}
br label %after
after:
"""


@pytest.mark.parametrize("seed", range(3))
def test_sound_kernels(seed):
    def run(body, **launch):
        return emulate(by_hand(body, **launch), X, seed=seed).outputs

    assert (run(REVERSE, shared=64) == X[::-1]).all()
    assert (run(GUARDED, grid=2, block=48) == X).all()
    assert (run(VECTORS, block=16) == X).all()
    assert (run(ROTATE, shared=64) == np.roll(X, -5)).all()
    assert (run(shuffle("bfly", 5)) == np.arange(64) ^ 5).all()
    assert (run(shuffle("idx", 3)) == np.repeat([3, 35], 32)).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_missing_barrier(seed):
    both = r"race: in launch0, thread (\d+) .* of S \(256 bytes, shared\), and thread (\d+) "
    with pytest.raises(EmulationError, match=both) as caught:
        emulate(by_hand(REVERSE.replace(BARRIER, ""), shared=64), X, seed=seed)
    assert sum(map(int, re.search(both, str(caught.value)).groups())) == 63
    with pytest.raises(EmulationError, match=r"race: .* of S "):
        emulate(by_hand(ROTATE.replace(f"{BARRIER} ;", ";"), shared=64), X, seed=seed)


def test_a_missing_guard():
    unguarded = by_hand(GUARDED.replace("%i, 64", "%i, 65"), grid=2, block=48)
    message = r"out of bounds: in launch0, thread 16 of block 1 reads 4 bytes at byte 256 of X "
    with pytest.raises(EmulationError, match=message):
        emulate(unguarded, X)


def test_a_misaligned_vector():
    with pytest.raises(EmulationError, match=r"misaligned: .* reads 16 bytes at byte \d+ of X"):
        emulate(by_hand(VECTORS.replace("%i, 0", "%i, 1"), block=15), X)


@pytest.mark.parametrize(
    ("body", "launch", "message"),
    [
        ("store float 1.0, Y[0]", {}, r"race: .* writes 4 bytes at byte 0 of Y .* writes there"),
        ("store float 1.0, Y[%t]", {"grid": 2}, r"race: .* of block (0.*block 1|1.*block 0)"),
        (
            f"store float 1.0, Y[%b]\n{BARRIER}\n%v = load volatile float, Y[0]",
            {"grid": 2, "block": 1},
            r"race: .* at byte 0 of Y",
        ),
        (
            "%v = load volatile float, Y[0]\n" + only_below(1, "store float 1.0, Y[0]"),
            {},
            r"race: .* at byte 0 of Y",
        ),
        (
            "%v = load volatile <4 x float>, Y[0]\n" + only_below(1, "store i8 1, Y[3]"),
            {},
            r"race: .* of Y",
        ),
        ("store float 1.0, X[%t]", {}, r"read-only: .* of X"),
        ("%v = load volatile float, X[-1]", {}, r"out of bounds: .* at byte -4 of X"),
        ("store float 1.0, S[%t]", {"shared": 63}, r"out of bounds: .*thread 63 .* 252 of S"),
        (only_below(40, BARRIER), {}, r"divergent barrier: .* thread 0 .* thread 40 has ended"),
        (only_below(9, BARRIER) + BARRIER, {}, r"barrier 1, and thread 9 waits at barrier 2"),
        (only_below(40, shuffle("bfly", 1)), {}, r"divergent shuffle: .* thread 40 has ended"),
        (shuffle("bfly", 1), {"block": 40}, r"divergent shuffle: .*thread 32 .* its mask"),
        (
            "%own = alloca [8 x float]\n%p = getelementptr float, ptr %own, i32 %t\n"
            "store volatile float 1.0, ptr %p",
            {"block": 9},
            r"out of bounds: .*thread 8 .* at byte 32 of a local array",
        ),
        (
            "%old = cmpxchg Y[0], i32 0, i32 1 monotonic monotonic",
            {},
            "cannot run this instruction",
        ),
    ],
)
def test_other_faults(body, launch, message):
    binary = by_hand(body, **launch)
    for seed in range(3):
        with pytest.raises(EmulationError, match=message):
            emulate(binary, X, seed=seed)


def test_a_shuffle_among_some_lanes():
    outputs = emulate(by_hand(only_below(8, shuffle("bfly", 4, mask=0xFF))), X).outputs
    assert (outputs[:8] == np.arange(8) ^ 4).all()
    assert np.isnan(emulate(by_hand(shuffle("bfly", 8, mask=0xFF), block=8), X).outputs[:8]).all()


def test_shared_memory_is_poisoned_for_each_block():
    body = f"%v = load float, S[0]\nstore float %v, Y[%b]\n{BARRIER}\nstore float 1.0, S[0]"
    assert np.isnan(emulate(by_hand(body, grid=64, block=1, shared=1), X).outputs).all()


def test_the_seed_orders_the_threads():
    binary = by_hand("%v = load float, X[%t]\nstore volatile float %v, Y[0]")
    last = [emulate(binary, X, seed=seed).outputs[0] for seed in (0, 1, 2, 3, 0)]
    assert last[0] == last[4] and len(set(last)) > 2


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (1, 4), (2, 8), (8, 32), (16, 32)])
def test_sectors(stride, sectors):
    body = f"%i = mul i32 %t, {stride}\n%v = load float, X[%i]\nstore float %v, Y[%t]"
    run = emulate(by_hand(body, 1024), np.zeros(1024, "float32"))
    assert (run.sectors, run.bank_conflicts) == (2 * (sectors + 4), 0)


@pytest.mark.parametrize(
    ("lanes", "stride", "conflicts"),
    [(1, 0, 0), (1, 1, 0), (1, 2, 1), (1, 32, 31), (1, 33, 0), (4, 4, 0), (4, 8, 4), (2, 2, 0)],
)
def test_bank_conflicts(lanes, stride, conflicts):
    body = f"%i = mul i32 %t, {stride}\n%v = load volatile <{lanes} x float>, S[%i]"
    run = emulate(by_hand(body, block=32, shared=2048), X)
    assert (run.sectors, run.bank_conflicts) == (0, conflicts)


def test_counts_cover_loops_and_a_log_that_fills():
    body = """
br label %loop
loop:
%i = phi i32 [%t, %entry], [%next, %loop]
%v = load volatile float, X[%i]
%next = add i32 %i, 64
%more = icmp slt i32 %next, 102400
br i1 %more, label %loop, label %end
end:
"""
    run = emulate(by_hand(body, 102400, grid=3), np.zeros(102400, "float32"))
    assert run.sectors == 3 * 102400 // 8


def test_bad_calls():
    binary = by_hand(REVERSE, shared=64)
    with pytest.raises(TypeError, match=r"takes 1 input \(X\), not 2"):
        emulate(binary, X, X)
    with pytest.raises(TypeError, match=r"input 0 \(X\) must be float32"):
        emulate(binary, X.astype("float64"))
    with pytest.raises(ts.ConfigError, match="seed must be"):
        emulate(binary, X, seed=-1)
    with pytest.raises(TypeError, match="expected a Kernel"):
        emulate(ts.ops.matmul(4, 4, 4), X)
    with pytest.raises(ts.ConfigError, match="takes a kernel for a GPU"):
        emulate(ts.build(ts.ops.matmul(4, 4, 4)), X)
