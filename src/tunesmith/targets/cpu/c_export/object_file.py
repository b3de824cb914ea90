"""Makes the object file that C programs link: a kernel, its C functions and the thread pool."""

from __future__ import annotations

from tunesmith.llvm.compiler import compile_library, module_header
from tunesmith.llvm.text import llvm_type
from tunesmith.runtime.binary import Binary
from tunesmith.target import CACHE_LINE, ISAS, Target
from tunesmith.targets.cpu.c_export.cpu_check import OLDEST_CPUS, cpu_check
from tunesmith.targets.cpu.c_export.interface import (
    BAD_SIZE,
    OUT_OF_MEMORY,
    UNSUPPORTED_CPU,
    Function,
    functions,
    packed_layout,
    with_slack,
)
from tunesmith.targets.cpu.native.pool import pool_module

# Every object has a pool, and the linker keeps these names of the first. So all use that one.
_SHARED = ("tunesmith_pool", "tunesmith_set_num_threads")

_SUPPORT = f"""
@tunesmith_pool = external global ptr
declare ptr @malloc(i64)
declare ptr @memcpy(ptr, ptr, i64)
declare void @free(ptr)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)

define internal ptr @aligned(ptr %memory) #0 {{
  %beyond = getelementptr i8, ptr %memory, i64 {CACHE_LINE - 1}
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 {-CACHE_LINE})
  ret ptr %aligned
}}

; Calls a kernel, in a workspace of its own if it needs one and none is given.
define internal i32 @launch(ptr %kernel, ptr %args, ptr %given, i64 %bytes) #0 {{
entry:
  %absent = icmp eq ptr %given, null
  %needed = icmp ne i64 %bytes, 0
  %lacking = and i1 %absent, %needed
  br i1 %lacking, label %allocate, label %run
allocate:
  %fresh = call ptr @malloc(i64 %bytes)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %run
fail:
  ret i32 {OUT_OF_MEMORY}
run:
  %memory = phi ptr [ %given, %entry ], [ %fresh, %allocate ]
  %owned = phi ptr [ null, %entry ], [ %fresh, %allocate ]
  %workspace = call ptr @aligned(ptr %memory)
  %status = call i32 %kernel(ptr %args, ptr %workspace, ptr @tunesmith_pool)
  call void @free(ptr %owned)
  ret i32 %status
}}
"""

_SUPPORTED = """
define zeroext i1 @{}() #0 {{
  %has = call i1 @cpu_supported()
  ret i1 %has
}}"""


def object_file(binary: Binary, name: str) -> bytes:
    """The position-independent object that defines what `interface.header` declares."""
    exported = functions(binary, name)
    wrappers = [
        *{f"declare i32 @{f.callee}(ptr, ptr, ptr)": None for f in exported if f.callee},
        *["declare i64 @shapes(ptr, ptr)"] * bool(binary.sizes),
        *(_wrapper(function, binary) for function in exported),
        *(_workspace_bytes(function, binary) for function in exported if function.sizes),
    ]
    return library([binary.llvm_ir], wrappers, binary.target, exported)


def library(
    modules: list[str], wrappers: list[str], target: Target, exported: list[Function]
) -> bytes:
    """An object of some modules, the pool, and C functions that run on any CPU."""
    # Kernels for other CPUs of the architecture may end up with this pool, so it asks the least.
    plain = plain_target(target)
    attributes = f'attributes #0 = {{ nounwind "target-cpu"="{OLDEST_CPUS[plain.isa.arch]}" }}'
    supported = f"{exported[0].symbol}_supported"
    checks = cpu_check(target.isa), _SUPPORTED.format(supported)
    own = "\n".join([module_header(plain), _SUPPORT, *checks, *wrappers, attributes])
    symbols = [supported, *(f.symbol for f in exported)]
    symbols += [f"{f.symbol}_WORKSPACE_BYTES" for f in exported if f.sizes]
    every = [*modules, pool_module(plain, unloadable=True), own]
    return compile_library(every, target, symbols, weak=_SHARED)


def plain_target(target: Target) -> Target:
    """The least of the target's architecture."""
    least = [isa for isa in ISAS.values() if isa.arch == target.isa.arch][-1]
    return Target(least.baseline, threads=1)


def _wrapper(function: Function, binary: Binary) -> str:
    signature, lines = [], []
    addresses: dict[int, str] = {}
    for parameter in function.parameters:
        buffer, value = parameter.buffer, f"%{parameter.name}"
        of_type, address = "ptr", f"{value}.address"
        if buffer is None:  # It comes last, so the constants' addresses are known.
            lines.append(f"{address} = call ptr @aligned(ptr {value})")
            for slot, offset in packed_layout(binary)[0].items():
                copy, size = f"%copy{slot}", binary.inputs[slot].nbytes
                lines.append(f"{copy} = getelementptr i8, ptr {address}, i64 {offset}")
                if parameter.written:
                    lines.append(f"call ptr @memcpy(ptr {copy}, ptr {addresses[slot]}, i64 {size})")
                addresses[slot] = copy
        elif buffer.scalar:
            of_type = llvm_type("uint8" if buffer.dtype == "bool" else buffer.dtype)
            lines += [f"{address} = alloca {of_type}", f"store {of_type} {value}, ptr {address}"]
        else:
            address = value
        signature.append(f"{of_type} {value}")
        addresses[parameter.slot] = address
    if function.sizes:
        signature.append(sizes := ", ".join(size_parameters(function)))
        addresses[len(binary.inputs + binary.outputs)] = "%sizes"
        lines += [
            gathered("sizes", "i64", size_parameters(function)),
            f"%bytes = call i64 @{function.symbol}_WORKSPACE_BYTES({sizes})",
            "%bad = icmp slt i64 %bytes, 0",
            "br i1 %bad, label %reject, label %launch",
            f"reject:\nret i32 {BAD_SIZE}\nlaunch:",
        ]
    return "\n".join(
        [
            f"define i32 @{function.symbol}({', '.join(signature)}, ptr %workspace) #0 {{",
            "%supported = call i1 @cpu_supported()",
            "br i1 %supported, label %run, label %refuse",
            f"refuse:\nret i32 {UNSUPPORTED_CPU}\nrun:",
            *lines,
            *(_launch(function, addresses) if function.callee else ["ret i32 0"]),
            "}",
        ]
    )


def size_parameters(function: Function) -> list[str]:
    return [f"i64 %size{n}" for n in range(len(function.sizes))]


def gathered(name: str, kind: str, values: list[str]) -> str:
    """Instructions that put some values, each given with its type, into a table on the stack."""
    lines = [f"%{name} = alloca {kind}, i64 {len(values)}"]
    for n, value in enumerate(values):
        lines.append(f"%{name}.{n} = getelementptr {kind}, ptr %{name}, i64 {n}")
        lines.append(f"store {value}, ptr %{name}.{n}")
    return "\n".join(lines)


def _workspace_bytes(function: Function, binary: Binary) -> str:
    """The C function that gives the bytes of another's workspace."""
    extents = sum(len(buffer.shape) for buffer in binary.inputs + binary.outputs)
    more = (binary.packed_bytes if function.callee == "kernel" else 0) + CACHE_LINE - 1
    sizes = ", ".join(size_parameters(function))
    lines = [
        f"define i64 @{function.symbol}_WORKSPACE_BYTES({sizes}) #0 {{",
        "%supported = call i1 @cpu_supported()",
        "br i1 %supported, label %measure, label %refuse",
        "refuse:\nret i64 -1\nmeasure:",
        gathered("sizes", "i64", size_parameters(function)),
        f"%extents = alloca i64, i64 {extents}",
        "%scratch = call i64 @shapes(ptr %sizes, ptr %extents)",
        f"%padded = add i64 %scratch, {more}",
        f"%plain = icmp slt i64 %scratch, {int(more < CACHE_LINE)}",
        "%bytes = select i1 %plain, i64 %scratch, i64 %padded",
        "ret i64 %bytes\n}",
    ]
    return "\n".join(lines)


def _launch(function: Function, addresses: dict[int, str]) -> list[str]:
    slots = [f"ptr {addresses.get(slot, 'null')}" for slot in range(max(addresses) + 1)]
    size = "%bytes" if function.sizes else with_slack(function.workspace_bytes)
    arguments = f"ptr @{function.callee}, ptr %args, ptr %workspace, i64 {size}"
    return [
        gathered("args", "ptr", slots),
        f"%status = call i32 @launch({arguments})",
        "ret i32 %status",
    ]
