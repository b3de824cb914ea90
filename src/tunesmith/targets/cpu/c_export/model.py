"""The object file and the header through which a C program runs a model, weights included."""

from __future__ import annotations

import re
import tempfile

import llvmlite.binding as llvm

from tunesmith.ir.sizes import value_at
from tunesmith.runtime.program import ALIGNMENT, Program, aligned
from tunesmith.target import CACHE_LINE
from tunesmith.targets.cpu.c_export.interface import (
    BAD_SIZE,
    UNSUPPORTED_CPU,
    Function,
    array_parameters,
    declared,
)
from tunesmith.targets.cpu.c_export.object_file import (
    gathered,
    library,
    plain_target,
    size_parameters,
)
from tunesmith.targets.cpu.native.steps import steps_module, symbol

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

define i64 @{name}_WORKSPACE_BYTES({sizes}) #0 {{
  {gather_sizes}
  %bytes = call i64 @arena_bytes(ptr %sizes)
  %bad = icmp slt i64 %bytes, 0
  %loose = add i64 %bytes, {slack}
  %result = select i1 %bad, i64 -1, i64 %loose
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
  %bytes = call i64 @{name}_WORKSPACE_BYTES({sizes})
  %bad = icmp slt i64 %bytes, 0
  br i1 %bad, label %refuse, label %go
refuse:
  ret i32 {bad_sizes}
go:
  %status = call i32 @launch(ptr @model, ptr %args, ptr %workspace, i64 %bytes)
  ret i32 %status
}}
"""


def _function(program: Program, name: str) -> Function:
    slots = () if program.sizes else program.slots
    parameters = array_parameters(program.inputs, program.outputs)
    nbytes = sum(aligned(max(value_at(n, {}) for n in slot)) for slot in slots)
    purpose = "Runs the model, whose weights are in the object file."
    return Function(f"ts_{name}", "model", parameters, nbytes, purpose, program.sizes)


def model_header(program: Program, name: str) -> str:
    """The header of a model's object file, for C99 and C++."""
    return declared([_function(program, name)], name, program.target)


def model_object(program: Program, name: str) -> bytes:
    """The position-independent object that defines what `model_header` declares."""
    used = [each for part in program.parts for each in part.binary.target.isa.extensions]
    function, target = _function(program, name), program.target.using(used)
    arrays = [f"ptr %{parameter.name}" for parameter in function.parameters]
    sizes = size_parameters(function)
    wrappers = _FUNCTIONS.format(
        name=function.symbol,
        arrays=len(arrays),
        steps=len(program.steps),
        sizes=", ".join(sizes),
        parameters=", ".join([*arrays, *sizes, "ptr %workspace"]),
        gather_sizes=gathered("sizes", "i64", sizes),
        gather_arrays=gathered("args", "ptr", [*arrays, "ptr %sizes"]),
        slack=CACHE_LINE - 1,
        unsupported=UNSUPPORTED_CPU,
        bad_sizes=BAD_SIZE,
    )
    modules = [steps_module(program, plain_target(target))]
    for number, part in enumerate(program.parts):
        entry = "compute" if part.binary.packing else "kernel"
        text = re.sub(rf"@{entry}\(", f"@{symbol(number)}(", part.binary.llvm_ir)
        modules.append(
            re.sub(r"(?m)^define (i\d+ @(kernel|pack|shapes)\()", r"define internal \1", text)
        )
    # As text in a module, the weights would take many times their size.
    llvm.initialize_native_asmparser()
    with tempfile.NamedTemporaryFile() as file:
        file.write(program.weights.data)
        file.flush()
        assembly = _included(f"{function.symbol}.weights", file.name, "darwin" in modules[0][:500])
        return library(modules, [wrappers, assembly], target, [function])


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
