"""The emulator's calls for `ldmatrix`, `mma` and float16, and the functions that vary by type."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.llvm import arithmetic
from tunesmith.llvm.text import Value, Writer, llvm_type, suffix
from tunesmith.target import Isa

# The types of A and B, by the end of an intrinsic's name
PRODUCTS = {
    "m16n8k8.row.col.f32.f32": ("float16", "float16"),
    "m16n8k16.row.col.f32.f32": ("float16", "float16"),
    "m16n8k16.row.col.bf16": ("bfloat16", "bfloat16"),
    "m16n8k32.row.col.s8": ("int8", "int8"),
    "m16n8k32.row.col.s8.u8": ("int8", "uint8"),
    "m16n8k32.row.col.u8.s8": ("uint8", "int8"),
    "m16n8k32.row.col.u8": ("uint8", "uint8"),
}
_RESULTS = 4  # of a thread, from either instruction
_CONVERSION = re.compile(r"  (\S+) = (fpext half|fptrunc float) (\S+) to (?:float|half)")


class Collective(NamedTuple):
    """A warp's instruction, as lines for before and after the wait for all its lanes."""

    before: list[str]
    after: list[str]


def _total_type(left: str) -> str:
    return "float32" if is_float(left) else "int32"


def _signatures() -> dict[tuple[str, str], str]:
    return {
        (left, right): f"{total} @emulator_dot_{left}_{right}(i32 %n, {total} %total)"
        for left, right in PRODUCTS.values()
        for total in [llvm_type(_total_type(left))]
    }


_CASTS = {
    ("float16", "float32"): "float @emulator_widen(i16 %x)",
    ("float32", "float16"): "i16 @emulator_narrow(float %x)",
}

DECLARATIONS = "\n".join(
    f"declare {signature}"
    for signature in (
        "void @emulator_show(i32, i32, i32, i32, i32, i32, i32)",
        "i32 @emulator_matrix(i32, i1)",
        *_signatures().values(),
        *_CASTS.values(),
    )
)


def definitions(isa: Isa) -> str:
    """The functions that need this CPU's conversions, since it may lack those of float16."""
    texts = []

    def define(signature: str, writer: Writer, result: Value) -> None:
        texts.append("\n".join([f"define {signature} #0 {{", *writer.lines, f"  ret {result}\n}}"]))

    for (source, dtype), signature in _CASTS.items():
        writer = Writer(isa, {})
        define(signature, writer, arithmetic.emit(writer, "cast", [Value("%x", source)], dtype))
    for (left, right), signature in _signatures().items():
        define(signature, writer := Writer(isa, {}), _dot(writer, left, right))
    return "\n".join(texts)


def _dot(writer: Writer, left: str, right: str) -> Value:
    dtype, lanes, factors = _total_type(left), 32 // DTYPES[left].size, []
    for function, narrow in (("row_for", left), ("column_for", right)):
        words = writer.assign(f"call <8 x i32> @{function}(i32 %n)")
        text = f"bitcast <8 x i32> {words} to {llvm_type(narrow, lanes)}"
        factors.append(arithmetic.emit(writer, "cast", [writer.value(text, narrow, lanes)], dtype))
    products, total = arithmetic.emit(writer, "mul", factors, dtype), Value("%total", dtype)
    if is_float(dtype):
        return writer.call(
            f"llvm.vector.reduce.fadd.{suffix(dtype, lanes)}", [total, products], dtype
        )
    terms = writer.call(f"llvm.vector.reduce.add.{suffix(dtype, lanes)}", [products], dtype)
    return arithmetic.emit(writer, "add", [total, terms], dtype)


def conversion(line: str, name: str) -> list[str] | None:
    """Lines for a conversion of float16, if `line` is one. `name` is free for use."""
    if not (found := _CONVERSION.fullmatch(line)):
        return None
    result, kind, x = found.groups()
    if kind == "fpext half":
        return [
            f"  {name} = bitcast half {x} to i16",
            f"  {result} = call float @emulator_widen(i16 {name})",
        ]
    return [
        f"  {name} = call i16 @emulator_narrow(float {x})",
        f"  {result} = bitcast i16 {name} to half",
    ]


def ldmatrix(result: str, row: str, transposed: bool, site: int) -> Collective:
    """For a lane that has loaded its `row` of 16 bytes."""
    words = [f"{row}.{n}" for n in range(4)]
    before = [f"  {word} = extractelement <4 x i32> {row}, i32 {n}" for n, word in enumerate(words)]
    calls = [f"@emulator_matrix(i32 {q}, i1 {int(transposed)})" for q in range(_RESULTS)]
    return Collective(
        [*before, _show(site, [*words, "0", "0"])], _joined(result, "i32", calls, site)
    )


def mma(result: str, kind: str, operands: Sequence[str], site: int) -> Collective:
    """For operands with their types: the registers of A and of B, and then the totals."""
    (left, right), totals = PRODUCTS[kind], operands[-_RESULTS:]
    words = [f"%emu.word{site}.{n}" for n in range(len(operands) - _RESULTS)]
    before = [f"  {word} = bitcast {given} to i32" for word, given in zip(words, operands)]
    if len(words) == 3:  # It has only the earlier half of the terms.
        words = [*words[:2], "0", "0", words[2], "0"]
    calls = [f"@emulator_dot_{left}_{right}(i32 {n}, {total})" for n, total in enumerate(totals)]
    after = _joined(result, llvm_type(_total_type(left)), calls, site)
    return Collective([*before, _show(site, words)], after)


def _show(site: int, words: Sequence[str]) -> str:
    return f"  call void @emulator_show({', '.join(f'i32 {x}' for x in (-site, *words))})"


def _joined(result: str, element: str, calls: Sequence[str], site: int) -> list[str]:
    """Lines that make a struct of the results of some calls."""
    lines, whole, struct = [], "poison", f"{{ {', '.join([element] * len(calls))} }}"
    for n, call in enumerate(calls):
        part, more = f"%emu.part{site}.{n}", f"%emu.whole{site}.{n}"
        more = result if n == len(calls) - 1 else more
        lines.append(f"  {part} = call {element} {call}")
        lines.append(f"  {more} = insertvalue {struct} {whole}, {element} {part}, {n}")
        whole = more
    return lines
