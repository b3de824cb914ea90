"""Every CPU that LLVM knows is a target, at the level that LLVM gives it."""

import re
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from tunesmith import ConfigError, Target
from tunesmith.extensions import extensions_of
from tunesmith.llvm.compiler import compile_assembly, function_attributes, module_header
from tunesmith.target import _CPUS

LIST_CPUS = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple(sys.argv[1] + "-unknown-linux-gnu").create_target_machine(cpu="help")
"""
PROBE = """
define void @probe(ptr %bytes, ptr %longs) #0 {
  %b = load <64 x i8>, ptr %bytes
  %sum = add <64 x i8> %b, %b
  store <64 x i8> %sum, ptr %bytes
  %l = load <2 x i64>, ptr %longs
  %greater = icmp sgt <2 x i64> %l, <i64 5, i64 7>
  %mask = sext <2 x i1> %greater to <2 x i64>
  store <2 x i64> %mask, ptr %longs
  ret void
}
"""
# What the probe's code holds on a CPU of each level, best first.
SIGNS = {"avx512": r"vpaddb.*zmm", "avx2": r"vpaddb.*ymm", "sse4": r"pc(mp|om)gtq"}


def llvm_cpus(arch):
    listing = subprocess.run(
        [sys.executable, "-c", LIST_CPUS, arch], capture_output=True, text=True
    )
    names = re.findall(r"(\S+) +- Select the \S+ processor", listing.stderr)
    assert len(names) > 50
    return names


def llvm_level(cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # In 32-bit mode, since LLVM aborts when asked for 64-bit code for a CPU that has none.
    machine = llvm.Target.from_triple("i386-unknown-linux-gnu").create_target_machine(cpu=cpu)
    module = llvm.parse_assembly(PROBE + 'attributes #0 = { "min-legal-vector-width"="512" }')
    code = machine.emit_assembly(module)
    return next((level for level, sign in SIGNS.items() if re.search(sign, code)), None)


def check_builds(target):
    text = f"{module_header(target)}{PROBE}attributes #0 = {{ {function_attributes(target)} }}"
    assert re.search(SIGNS.get(target.isa.name, r"\.16b"), compile_assembly(text, target))


def test_x86_cpus(capfd):
    # The host's own name goes by the host's features, and `generic` is AArch64's.
    for cpu in sorted(set(llvm_cpus("x86_64")) - {Target().cpu, "generic"}):
        if level := llvm_level(cpu):
            assert (cpu, Target(cpu).isa.name) == (cpu, level)
            check_builds(Target(cpu))
        else:
            with pytest.raises(ConfigError, match=r"unknown CPU .* older than SSE4\.2"):
                Target(cpu)
    assert not capfd.readouterr().err


def test_aarch64_cpus(capfd):
    for cpu in llvm_cpus("aarch64"):
        assert Target(cpu).isa.name == "neon"
        check_builds(Target(cpu))
    assert not capfd.readouterr().err


def test_the_extensions_of_each_named_cpu_are_those_that_llvm_uses():
    dot = """define i32 @f(<16 x i8> %a, <16 x i8> %b) "target-cpu"="{cpu}" {{
      %x = {widen} <16 x i8> %a to <16 x i32>
      %y = sext <16 x i8> %b to <16 x i32>
      %products = mul <16 x i32> %x, %y
      %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
      ret i32 %sum
    }}"""
    for cpu, isa in _CPUS.items():
        target, widen = Target(cpu, threads=1), "sext" if isa.arch == "aarch64" else "zext"
        code = compile_assembly(module_header(target) + dot.format(cpu=cpu, widen=widen), target)
        listed = extensions_of(cpu, isa.arch) & {"avx512vnni", "avxvnni", "dotprod"}
        assert bool(listed) == ("vpdpbusd" in code or "sdot" in code), cpu
