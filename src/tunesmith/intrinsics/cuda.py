"""The tensor cores' `mma.sync`, with which a warp adds a product of two tiles to 16 x 16 sums.

Thread `t` of group `g` has row `g` of each half `r`, and columns `2 t + c` of each half `s`. The
IR gets each operand as four registers, in the order in which the instructions take them. Those of
A are its two halves for the earlier terms, and then for the later ones. Those of B are the earlier
and the later terms of one half, and then of the other.
"""

from __future__ import annotations

from itertools import product

from tunesmith import te
from tunesmith.intrinsics.declaration import Intrinsic
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.workload import Workload
from tunesmith.te.folds import Reduction
from tunesmith.te.value import Value

SUMS = (8, 4, 2, 2, 2)  # g, t, r, s, c
SIDE = 16
DEPTH_BYTES = 32  # of the terms of a row or a column


def intrinsics() -> list[Intrinsic]:
    found = [
        _mma("float16", "float16", "m16n8k16.row.col.f32.f32"),
        _mma("bfloat16", "bfloat16", "m16n8k16.row.col.bf16"),
    ]
    for left, right in product(("int8", "uint8"), repeat=2):
        signs = dict.fromkeys("s8" if dtype == "int8" else "u8" for dtype in (left, right))
        found.append(_mma(left, right, f"m16n8k32.row.col.{'.'.join(signs)}"))
    return [*found, _mma("float16", "float16", "m16n8k8.row.col.f32.f32", "sm_75")]


def _mma(left: str, right: str, instruction: str, feature: str = "sm_80") -> Intrinsic:
    total, depth = "float32" if is_float(left) else "int32", DEPTH_BYTES // DTYPES[left].size
    a, b = te.placeholder((2, 8, depth), left, "A"), te.placeholder((2, 4, 2, depth), right, "B")
    k = te.reduce_axis((0, depth), "k")

    def sums(g: Value, t: Value, r: Value, s: Value, c: Value) -> Reduction:
        return te.sum(a[r, g, k].astype(total) * b[s, t, c, k].astype(total), axis=k)

    # Turing's instruction takes half the terms.
    steps = [[0], [1]] if feature == "sm_75" else [[0, 1]]
    return Intrinsic(
        f"{feature}.mma.{'.'.join(dict.fromkeys((left, right)))}",
        Workload([a, b, te.compute(SUMS, sums, "C")]),
        _body(instruction, "<2 x half>" if left == "float16" else "i32", DTYPES[total].llvm, steps),
        features=(feature,),
        instructions=2 * len(steps),
        thread_axes=2,
    )


def _body(instruction: str, register: str, total: str, steps: list[list[int]]) -> str:
    lines, four, whole = [], f"{{ {', '.join([total] * 4)} }}", "%C"
    for name, n in product("AB", range(4)):
        lines.append(f"%{name}.word{n} = extractelement <4 x i32> %{name}, i32 {n}")
        lines.append(f"%{name}{n} = bitcast i32 %{name}.word{n} to {register}")
    for halves, s in product(steps, range(2)):
        tag, lanes = f"{s}.{halves[0]}", [4 * r + 2 * s + c for r, c in product(range(2), repeat=2)]
        given = [f"{register} %A{2 * half + r}" for half in halves for r in range(2)]
        given += [f"{register} %B{2 * s + half}" for half in halves]
        for lane in lanes:
            lines.append(f"%old{tag}.{lane} = extractelement <8 x {total}> {whole}, i32 {lane}")
            given.append(f"{total} %old{tag}.{lane}")
        lines.append(f"%mma{tag} = call {four} @llvm.nvvm.mma.{instruction}({', '.join(given)})")
        for n, lane in enumerate(lanes):
            new, more = f"%new{tag}.{lane}", f"%sums{tag}.{lane}"
            lines.append(f"{new} = extractvalue {four} %mma{tag}, {n}")
            lines.append(f"{more} = insertelement <8 x {total}> {whole}, {total} {new}, i32 {lane}")
            whole = more
    return "\n".join([*lines, f"ret <8 x {total}> {whole}"])
