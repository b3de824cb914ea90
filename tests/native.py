"""Builds kernels from LLVM IR, for the tests of what lies below the loop emitter."""

import shutil

import numpy as np
import pytest

from tunesmith.ir.expr import Buffer
from tunesmith.llvm import arithmetic
from tunesmith.llvm.compiler import compile_object, function_attributes, module_header
from tunesmith.llvm.text import Value, Writer, literal, llvm_type
from tunesmith.runtime import Binary, Kernel
from tunesmith.target import ISAS, Target

TARGETS = {name: Target(cpu=isa.baseline) for name, isa in ISAS.items()}
on_each_runnable_target = pytest.mark.parametrize(
    "target",
    [pytest.param(target, id=name) for name, target in TARGETS.items() if target.runs_here],
)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def make_binary(body, inputs, outputs, *, rest="", workspace_bytes=0, target=None):
    """`body` is the kernel's text, in which `%arg0`, `%arg1`, ... point to the buffers."""
    target = target or Target.host()
    loads = "".join(
        f"%at{i} = getelementptr ptr, ptr %args, i64 {i}\n%arg{i} = load ptr, ptr %at{i}\n"
        for i in range(len(inputs) + len(outputs))
    )
    text = (
        f"{module_header(target)}\n"
        f"define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) #0 {{\n"
        f"entry:\n{loads}{body}\n}}\n"
        f"{rest}\nattributes #0 = {{ {function_attributes(target)} }}\n"
    )
    code = compile_object(text, target)
    return Binary(code, text, tuple(inputs), tuple(outputs), workspace_bytes, target)


def elementwise(cases, arrays, lanes, target):
    """A kernel with an output for each case, whose arrays' length is a multiple of `lanes`.

    A case is an operation's name, its operands and its dtype. An operand is a position in
    `arrays`, or a NumPy scalar for a literal.
    """
    length = len(arrays[0])
    writer = Writer(target.isa, {})

    def access(position, dtype):
        stored = "uint8" if dtype == "bool" else dtype
        at = writer.assign(f"getelementptr {llvm_type(stored)}, ptr %arg{position}, i64 %i")
        return f"ptr {at}, align 1", stored

    def load(position, dtype):
        at, stored = access(position, dtype)
        value = writer.value(f"load {llvm_type(stored, lanes)}, {at}", stored, lanes)
        return arithmetic.emit(writer, "cast", [value], dtype)

    def operand(x) -> Value:
        return loaded[x] if type(x) is int else literal(x.item(), x.dtype.name, lanes)

    loaded = [load(position, array.dtype.name) for position, array in enumerate(arrays)]
    for position, (name, operands, dtype) in enumerate(cases, start=len(arrays)):
        result = arithmetic.emit(writer, name, [operand(x) for x in operands], dtype)
        assert (result.dtype, result.lanes) == (dtype, lanes)
        at, stored = access(position, dtype)
        writer.line(f"store {arithmetic.emit(writer, 'cast', [result], stored)}, {at}")
    body = [
        "br label %loop\nloop:\n%i = phi i64 [0, %entry], [%next, %latch]",
        *writer.lines,
        "br label %latch\nlatch:",
        f"%next = add i64 %i, {lanes}\n%more = icmp ult i64 %next, {length}",
        "br i1 %more, label %loop, label %done\ndone:\nret i32 0",
    ]
    inputs = [Buffer("x", (length,), array.dtype.name) for array in arrays]
    outputs = [Buffer("y", (length,), dtype) for _, _, dtype in cases]
    rest = "\n".join(writer.declarations)
    return Kernel(make_binary("\n".join(body), inputs, outputs, rest=rest, target=target))


def evaluate(cases, arrays, lanes, target):
    """Each case's results, on arrays of any one length."""
    length = len(arrays[0])
    padded = [np.resize(array, length + -length % lanes) for array in arrays]
    results = elementwise(cases, padded, lanes, target)(*padded)
    return [result[:length] for result in (results if len(cases) > 1 else [results])]
