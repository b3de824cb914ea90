"""Turns LLVM IR into object code or assembly for a target."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Sequence

import llvmlite.binding as llvm

from tunesmith.target import Isa, Target

# LLVM's models of these CPUs leave out paired vector loads, and it aborts on meeting one.
_TUNED_AS = {"ampere1b": "ampere1a", "oryon-1": "generic"}
# LLVM writes the first version that has an architecture, which for this one lacks `ldmatrix`.
_LEAST_PTX = {"sm_75": "+ptx65"}


@functools.cache
def triple(isa: Isa) -> str:
    """LLVM's name for the architecture of `isa`, with its own system or else this one."""
    return f"{isa.arch}-{isa.system or llvm.get_process_triple().split('-', 1)[1]}"


@functools.cache
def target_machine(isa: Isa, optimize: bool = True) -> llvm.TargetMachine:
    """The code generator for `isa`. A function's attributes name the CPU to tune for."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple(isa)).create_target_machine(
        cpu=isa.baseline,
        features=_LEAST_PTX.get(isa.name, ""),
        opt=2 if optimize else 0,
        reloc="pic",
        codemodel="small",
    )


@functools.cache
def _header(isa: Isa) -> str:
    layout = target_machine(isa).target_data
    return f'target datalayout = "{layout}"\ntarget triple = "{triple(isa)}"\n'


def module_header(target: Target) -> str:
    """The lines that open a module: its data layout and its triple."""
    return _header(target.isa)


def function_attributes(target: Target) -> str:
    """What goes between the braces of `attributes #0 = { ... }`."""
    # Without the widths, tuning for an Intel CPU splits every 512-bit vector in two.
    bits = 8 * target.vector_bytes
    cpu = _TUNED_AS.get(target.cpu, target.cpu)
    return (
        f'nounwind "target-cpu"="{target.isa.baseline}" "tune-cpu"="{cpu}" '
        f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    )


def byte_array(data: bytes) -> str:
    """A constant array with its type."""
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'


def compile_object(llvm_ir: str, target: Target, *, optimize: bool = True) -> bytes:
    """A position-independent object file, or the text that a driver takes, such as PTX.

    Without `optimize`, it is slower but made sooner.
    """
    if target.isa.system:
        return compile_assembly(llvm_ir, target).encode()
    machine = target_machine(target.isa, optimize)
    with _prepared([llvm_ir], machine) as module:
        return bytes(machine.emit_object(module))


def compile_library(
    modules: Sequence[str], target: Target, public: Collection[str], weak: Collection[str]
) -> bytes:
    """One object file of several modules, in which only the given names are visible."""
    machine = target_machine(target.isa)
    # Debuggers, profilers and `backtrace` need unwind tables. They are asked for only here, since
    # a kernel's IR is its identity in the records.
    modules = [re.sub(r"(?m)^attributes #\d+ = \{", r"\g<0> uwtable", text) for text in modules]
    with _prepared(modules, machine) as module:
        for value in (*module.functions, *module.global_variables):
            if value.name in weak:
                value.linkage = "weak_any"
            elif value.name not in public and not value.is_declaration:
                value.linkage = "internal"
        return bytes(machine.emit_object(module))


def compile_assembly(llvm_ir: str, target: Target) -> str:
    """The code of `compile_object`, as text."""
    machine = target_machine(target.isa)
    with _prepared([llvm_ir], machine) as module:
        return str(machine.emit_assembly(module))


def prepared_ir(llvm_ir: str, target: Target) -> str:
    """The IR that the code generator is given, as LLVM prints it, with a name for every value."""
    machine = target_machine(target.isa)
    with (
        _prepared([llvm_ir], machine) as module,
        _pass_builder(machine) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_instruction_namer_pass()
        passes.run(module, builder)
        return str(module)


def compile_with_pipeline(body: str, target: Target, *, optimize: bool) -> bytes:
    """An object file of a module with no header, whose functions LLVM must inline or split."""
    machine, text = target_machine(target.isa, optimize), module_header(target) + body
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        with _pass_builder(machine) as builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)
        return bytes(machine.emit_object(module))


def _pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    # The loops come vectorised and unrolled, so LLVM's higher levels would only cost time.
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))


@contextlib.contextmanager
def _prepared(modules: Sequence[str], machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    """The modules linked and verified, with their small allocas turned into registers."""
    # A context never frees its types and constants, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(modules[0], context) as module:
        for other in modules[1:]:
            module.link_in(llvm.parse_assembly(other, context))
        module.verify()
        with _pass_builder(machine) as builder, llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, builder)
        yield module
