"""LLVM IR becomes the code that its target calls for."""

import pytest
from native import TARGETS, make_binary

from tunesmith.ir.expr import Buffer
from tunesmith.llvm.compiler import compile_assembly, compile_object
from tunesmith.target import Target
from tunesmith.targets.cpu.native import pool
from tunesmith.targets.cpu.native.pool import pool_module

SUM = """
  %total = alloca <16 x float>
  store <16 x float> zeroinitializer, ptr %total
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr <16 x float>, ptr %arg0, i64 %i
  %term = load <16 x float>, ptr %at, align 4
  %old = load <16 x float>, ptr %total
  %new = fadd <16 x float> %old, %term
  store <16 x float> %new, ptr %total
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 100
  br i1 %more, label %loop, label %done
done:
  %sum = load <16 x float>, ptr %total
  store <16 x float> %sum, ptr %arg1, align 4
  ret i32 0
"""
BUFFERS = [Buffer("x", (100, 16), "float32")], [Buffer("y", (16,), "float32")]


@pytest.mark.parametrize(
    ("cpu", "register", "additions"),
    [
        ("nehalem", "xmm", 4),
        ("haswell", "ymm", 2),
        ("icelake-server", "zmm", 1),
        ("apple-m1", "4s", 4),
    ],
)
def test_accumulators_stay_in_full_width_registers(cpu, register, additions):
    target = Target(cpu=cpu)
    text = compile_assembly(make_binary(SUM, *BUFFERS, target=target).llvm_ir, target)
    assert sum("add" in line and register in line for line in text.splitlines()) == additions
    assert "%rsp" not in text
    assert "[sp" not in text


def test_broken_ir_raises_rather_than_crashes():
    with pytest.raises(RuntimeError, match="own value"):
        make_binary("%x = add i32 %x, 1\nret i32 %x", *BUFFERS)


@pytest.mark.parametrize("isa", TARGETS)
def test_the_pool_compiles_for_every_target(isa):
    assert b"tunesmith_set_num_threads" in compile_object(pool_module(TARGETS[isa]), TARGETS[isa])


@pytest.mark.parametrize("isa", ["sse4", "neon"])
def test_the_pool_for_macos_asks_for_nothing_of_linux(isa, monkeypatch):
    monkeypatch.setattr(pool, "triple", lambda isa: f"{isa.arch}-apple-darwin")
    code = compile_object(pool_module(TARGETS[isa], unloadable=True), TARGETS[isa])
    assert b"sysconf" in code
    assert b"affinity_np" not in code
