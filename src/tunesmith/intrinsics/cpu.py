"""The CPUs' dot products. Each lane adds a few neighbouring products to a sum of 32 bits.

None of them saturates, so `pmaddubsw` is not here: without VNNI, bytes are widened to 16 bits.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tunesmith import te
from tunesmith.intrinsics.declaration import Intrinsic
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Buffer
from tunesmith.ir.workload import Workload


class Dot(NamedTuple):
    lanes: int
    depth: int  # the products of one lane
    left: str
    right: str


def dot_product(lanes: int, depth: int, left: str, right: str) -> Workload:
    """`c[i] = sum(a[i, k] * b[i, k])`."""
    a, b = te.placeholder((lanes, depth), left, "a"), te.placeholder((lanes, depth), right, "b")
    k, wide = te.reduce_axis((0, depth), "k"), "float32" if is_float(left) else "int32"
    c = te.compute(
        (lanes,), lambda i: te.sum(a[i, k].astype(wide) * b[i, k].astype(wide), axis=k), "c"
    )
    return Workload([a, b, c], "dot")


@functools.cache
def dot_shape(intrinsic: Intrinsic) -> Dot | None:
    """What `dot_product` must be given to compute what an intrinsic does, if anything."""
    match intrinsic.computes.inputs:
        case (Buffer(shape=(lanes, depth)) as a, b) if DTYPES[a.dtype].size < 4:
            shape = Dot(lanes, depth, a.dtype, b.dtype)
            return shape if dot_product(*shape) == intrinsic.computes else None
    return None


def _fused(name: str, function: str, lanes: int, left: str, right: str) -> Intrinsic:
    """One instruction that multiplies and adds. Its name starts with the feature that it needs."""
    depth = 4 // DTYPES[left].size
    sums, factors = f"<{lanes} x i32>", f"<{lanes * depth} x {DTYPES[left].llvm}>"
    text = f"""
        %sum = call {sums} @llvm.{function}({sums} %c, {factors} %a, {factors} %b)
        ret {sums} %sum
    """
    return Intrinsic(name, dot_product(lanes, depth, left, right), text, (name.split(".")[0],))


def _pmaddwd(feature: str, function: str, lanes: int) -> Intrinsic:
    sums, factors = f"<{lanes} x i32>", f"<{2 * lanes} x i16>"
    text = f"""
        %pairs = call {sums} @llvm.x86.{function}({factors} %a, {factors} %b)
        %sum = add {sums} %c, %pairs
        ret {sums} %sum
    """
    computes = dot_product(lanes, 2, "int16", "int16")
    return Intrinsic(f"{feature}.pmaddwd", computes, text, (feature,), instructions=2)


_SMLAL = """
    %products = call <4 x i32> @llvm.aarch64.neon.smull.v4i32(<4 x i16> %a, <4 x i16> %b)
    %sum = add <4 x i32> %c, %products
    ret <4 x i32> %sum
"""

_VDPBF16PS = """
    %x = bitcast <32 x i16> %a to <32 x bfloat>
    %y = bitcast <32 x i16> %b to <32 x bfloat>
    %sum = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
        <16 x float> %c, <32 x bfloat> %x, <32 x bfloat> %y)
    ret <16 x float> %sum
"""


def intrinsics() -> list[Intrinsic]:
    halves = dot_product(16, 2, "bfloat16", "bfloat16")
    return [
        Intrinsic("avx512bf16.vdpbf16ps", halves, _VDPBF16PS, ("avx512bf16",)),
        _fused("avx512vnni.vpdpbusd", "x86.avx512.vpdpbusd.512", 16, "uint8", "int8"),
        _fused("avx512vnni.vpdpwssd", "x86.avx512.vpdpwssd.512", 16, "int16", "int16"),
        _fused("avxvnni.vpdpbusd", "x86.avx512.vpdpbusd.256", 8, "uint8", "int8"),
        _fused("avxvnni.vpdpwssd", "x86.avx512.vpdpwssd.256", 8, "int16", "int16"),
        _pmaddwd("avx512bw", "avx512.pmaddw.d.512", 16),
        _pmaddwd("avx2", "avx2.pmadd.wd", 8),
        _pmaddwd("sse2", "sse2.pmadd.wd", 4),
        _fused("dotprod.sdot", "aarch64.neon.sdot.v4i32.v16i8", 4, "int8", "int8"),
        _fused("dotprod.udot", "aarch64.neon.udot.v4i32.v16i8", 4, "uint8", "uint8"),
        Intrinsic("neon.smlal", dot_product(4, 1, "int16", "int16"), _SMLAL, ("neon",)),
    ]
