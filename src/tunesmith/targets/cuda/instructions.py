"""Emits the instructions of tensor cores and of asynchronous copies."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tunesmith.intrinsics import Intrinsic
from tunesmith.llvm.instructions import select, shuffle
from tunesmith.llvm.memory import joined
from tunesmith.llvm.text import Value, Writer, llvm_type

_REGISTERS = 4  # of a fragment


def as_fragment(writer: Writer, x: Value) -> Value:
    """The same 16 bytes, as four registers."""
    return _bitcast(writer, x, "int32", _REGISTERS)


def ldmatrix(writer: Writer, name: str, pointer: str) -> Value:
    """Four matrices of 8 x 8, of which each lane names a row."""
    struct = f"{{ {', '.join(['i32'] * _REGISTERS)} }}"
    function = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{name.removeprefix('ldmatrix')}.b16.p3"
    four = writer.assign(f"call {struct} @{function}({pointer})")
    words = [writer.value(f"extractvalue {struct} {four}, {n}", "int32") for n in range(_REGISTERS)]
    return joined(writer, words)


def unzipped(writer: Writer, fragment: Value, swapped: Value, is_left: Value) -> Value:
    """Of each two registers, their even bytes and their odd ones."""
    words = [
        writer.value(f"extractelement {fragment}, i32 {n}", "int32") for n in range(_REGISTERS)
    ]
    parts = []
    for a, b in zip(words[::2], words[1::2]):
        pair = (select(writer, swapped, *arms) for arms in ((b, a), (a, b)))
        early, late = (_bitcast(writer, word, "int8", 4) for word in pair)
        parts += [shuffle(writer, early, late, list(range(odd, 8, 2))) for odd in range(2)]
    parts = parts if is_left.number else parts[::2] + parts[1::2]
    return joined(writer, [_bitcast(writer, part, "int32", 1) for part in parts])


def tile(writer: Writer, intrinsic: Intrinsic, given: Sequence[Value]) -> Value:
    """An intrinsic's IR, on two fragments and a thread's sums."""
    names = {f"%{buffer.name}": value.name for buffer, value in zip(intrinsic.parameters, given)}
    prefix = writer.fresh()
    text = re.sub(r"%[\w.]+", lambda n: names.get(n[0], f"{prefix}.{n[0][1:]}"), intrinsic.llvm)
    *lines, last = text.strip().splitlines()
    for line in lines:
        writer.line(line)
    return Value(last.split()[-1], given[-1].dtype, given[-1].lanes)


def copy(writer: Writer, target: str, source: str, nbytes: int, wanted: Value) -> None:
    """Start a copy to shared memory, or one of zeros where it is not wanted."""
    # Only the widest can pass the L1 cache by.
    function = f"llvm.nvvm.cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global.{nbytes}"
    if wanted.number:
        writer.line(f"call void @{function}({target}, {source})")
        return
    size = writer.value(f"select {wanted}, i32 {nbytes}, i32 0", "int32")
    writer.line(f"call void @{function}.s({target}, {source}, {size})")


def _bitcast(writer: Writer, x: Value, dtype: str, lanes: int) -> Value:
    return writer.value(f"bitcast {x} to {llvm_type(dtype, lanes)}", dtype, lanes)
