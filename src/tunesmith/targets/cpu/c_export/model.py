"""The object file and the header through which a C program runs a model, weights included."""

from __future__ import annotations

import re
import tempfile

import llvmlite.binding as llvm

from tunesmith.ir.sizes import value_at
from tunesmith.runtime.program import ALIGNMENT, Program, aligned
from tunesmith.targets.cpu.c_export.interface import (
    UNSUPPORTED_CPU,
    Parameter,
    declaration,
    framed,
    identifier,
    with_slack,
)
from tunesmith.targets.cpu.c_export.object_file import library, plain_target
from tunesmith.targets.cpu.native.steps import steps_module, symbol

BAD_SIZES = 4

_FUNCTIONS = """
declare i32 @run(ptr, ptr, ptr, ptr, ptr, i64, i64)
declare i64 @arena_bytes(ptr)
@{name}.weights = external hidden constant i8

; The model as a kernel, whose last argument is its sizes.
define internal i32 @model(ptr %args, ptr %arena, ptr %pool) #0 {{
  %last = getelementptr ptr, ptr %args, i64 {arrays}
  %sizes = load ptr, ptr %last
  %step = call i32 @run(
      ptr %args, ptr %sizes, ptr @{name}.weights, ptr %arena, ptr %pool, i64 0, i64 {steps})
  %failed = icmp ne i32 %step, 0
  %status = zext i1 %failed to i32
  ret i32 %status
}}

define i64 @{name}_workspace_bytes({sizes}) #0 {{
  {gather_sizes}
  %bytes = call i64 @arena_bytes(ptr %sizes)
  %bad = icmp slt i64 %bytes, 0
  %loose = add i64 %bytes, {slack}
  %result = select i1 %bad, i64 0, i64 %loose
  ret i64 %result
}}

define i32 @{name}({parameters}) #0 {{
  {gather_sizes}
  {gather_arrays}
  %supported = call i1 @cpu_supported()
  br i1 %supported, label %check, label %old
old:
  ret i32 {unsupported}
check:
  %bytes = call i64 @{name}_workspace_bytes({sizes})
  %bad = icmp eq i64 %bytes, 0
  br i1 %bad, label %refuse, label %go
refuse:
  ret i32 {bad_sizes}
go:
  %status = call i32 @launch(ptr @model, ptr %args, ptr %workspace, i64 %bytes)
  ret i32 %status
}}
"""


def _parameters(program: Program) -> list[Parameter]:
    inputs = [Parameter(n, f"in{n}", buffer, False) for n, buffer in enumerate(program.inputs)]
    outputs = enumerate(program.outputs)
    return inputs + [Parameter(len(inputs) + n, f"out{n}", buffer, True) for n, buffer in outputs]


def model_header(program: Program, name: str) -> str:
    """The header of a model's object file, for C99 and C++."""
    sizes = [f"int64_t size{n} /* {identifier(s.name)} */" for n, s in enumerate(program.sizes)]
    lines = [
        "/* The bytes of a workspace, or 0 if the model cannot take these sizes. */",
        f"size_t ts_{name}_workspace_bytes({', '.join(sizes) or 'void'});",
    ]
    if sizes:
        lines.append(f"#define ts_{name}_BAD_SIZES {BAD_SIZES}")
    else:
        slots = (max(value_at(nbytes, {}) for nbytes in slot) for slot in program.slots)
        nbytes = sum(map(aligned, slots)) + with_slack(1)
        lines.append(f"#define ts_{name}_WORKSPACE_BYTES ((size_t){nbytes})")
    lines += [
        "\n/* Runs the model, whose weights are in the object file. */",
        f"int32_t ts_{name}(",
    ]
    lines += map(declaration, _parameters(program))
    lines += [*(f"    {size}," for size in sizes), "    void *workspace);\n"]
    return framed(lines, name, "model", program.target)


def model_object(program: Program, name: str) -> bytes:
    """The position-independent object that defines what `model_header` declares."""
    function, target = f"ts_{name}", program.target
    arrays = [f"ptr %{parameter.name}" for parameter in _parameters(program)]
    sizes = [f"i64 %size{n}" for n in range(len(program.sizes))]
    wrappers = _FUNCTIONS.format(
        name=function,
        arrays=len(arrays),
        steps=len(program.steps),
        sizes=", ".join(sizes),
        parameters=", ".join([*arrays, *sizes, "ptr %workspace"]),
        gather_sizes=_gathered("sizes", "i64", sizes),
        gather_arrays=_gathered("args", "ptr", [*arrays, "ptr %sizes"]),
        slack=with_slack(1),
        unsupported=UNSUPPORTED_CPU,
        bad_sizes=BAD_SIZES,
    )
    modules = [steps_module(program, plain_target(target))]
    for number, part in enumerate(program.parts):
        entry = "compute" if part.binary.packing else "kernel"
        text = re.sub(rf"@{entry}\(", f"@{symbol(number)}(", part.binary.llvm_ir)
        modules.append(re.sub(r"(?m)^define (i32 @(kernel|pack)\()", r"define internal \1", text))
    # As text in a module, the weights would take many times their size.
    llvm.initialize_native_asmparser()
    with tempfile.NamedTemporaryFile() as file:
        file.write(program.weights.data)
        file.flush()
        assembly = _included(f"{function}.weights", file.name, "darwin" in modules[0][:500])
        return library(
            modules, [wrappers, assembly], target, [function, f"{function}_workspace_bytes"]
        )


def _gathered(name: str, kind: str, values: list[str]) -> str:
    lines = [f"%{name} = alloca {kind}, i64 {len(values)}"]
    for n, value in enumerate(values):
        lines.append(f"%{name}.{n} = getelementptr {kind}, ptr %{name}, i64 {n}")
        lines.append(f"store {value}, ptr %{name}.{n}")
    return "\n  ".join(lines)


def _included(name: str, path: str, mach_o: bool) -> str:
    """Assembly that defines a symbol as the bytes of a file."""
    quoted = "".join(f"\\5C{byte:03o}" for byte in path.encode(errors="surrogateescape"))
    lines = [
        ".const" if mach_o else ".section .rodata",
        f".balign {ALIGNMENT}",
        f"{'_' * mach_o}{name}:",
        f".incbin \\22{quoted}\\22",
        ".text",
    ]
    return "\n".join(f'module asm "{line}"' for line in lines)
