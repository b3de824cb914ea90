"""The instructions of one LLVM function, written as text."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from tunesmith.ir.dtypes import DTYPES, HALVES, is_float
from tunesmith.ir.expr import Number
from tunesmith.ir.operators import convert
from tunesmith.target import Isa


def llvm_type(dtype: str, lanes: int = 1) -> str:
    """LLVM's name for a scalar, or for a vector of more than one lane."""
    return DTYPES[dtype].llvm if lanes == 1 else f"<{lanes} x {DTYPES[dtype].llvm}>"


def _is_llvm_float(dtype: str) -> bool:
    return is_float(dtype) and dtype not in HALVES


def suffix(dtype: str, lanes: int = 1) -> str:
    """How an intrinsic's name spells a type, such as `v8f32`."""
    element = f"{'f' if _is_llvm_float(dtype) else 'i'}{DTYPES[dtype].bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


@dataclass(frozen=True, slots=True)
class Value:
    """A register or a literal. It prints with its type in front, as an operand does."""

    name: str
    dtype: str
    lanes: int = 1
    number: Number | None = None  # what every lane of a literal holds
    first_lanes: Value | None = None  # how many, if it is a mask that has just those on

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: Number, dtype: str, lanes: int = 1) -> Value:
    """`number`, rounded to `dtype`, in every lane."""
    if dtype in HALVES:
        text = str(convert(number, dtype).view("int16"))
    elif is_float(dtype):
        number = float(np.dtype(dtype).type(number))
        text = "0x" + struct.pack(">d", number).hex().upper()
    else:
        text = str(int(number))
    name = text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})"
    return Value(name, dtype, lanes, number)


class Writer:
    """Collects a function's lines, and the declarations that they need from the module."""

    def __init__(self, isa: Isa, declarations: dict[str, None]) -> None:
        self.isa = isa
        self.declarations = declarations  # a set that keeps its order
        self.lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        """A name that this function has not used."""
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        """Add an instruction that has no result."""
        self.lines.append(f"  {text}")

    def assign(self, text: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = self.fresh()
        self.lines.append(f"  {name} = {text}")
        return name

    def value(self, text: str, dtype: str, lanes: int = 1) -> Value:
        """Add an instruction whose result has the given type."""
        return Value(self.assign(text), dtype, lanes)

    def remainder(self, a: Value, b: Value) -> Value:
        """C's `fmod`."""
        return self.value(f"frem {a}, {b.name}", a.dtype, a.lanes)

    def call(self, function: str, args: list[Value], dtype: str, lanes: int = 1) -> Value:
        """Call an intrinsic or an external function, and declare it."""
        result = llvm_type(dtype, lanes)
        types = ", ".join(arg.type for arg in args)
        self.declarations[f"declare {result} @{function}({types})"] = None
        return self.value(f"call {result} @{function}({', '.join(map(str, args))})", dtype, lanes)
