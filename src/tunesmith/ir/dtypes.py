"""The types of elements, by NumPy's names. In memory a bool is a byte.

float16 and bfloat16 are only loaded, stored, selected and cast: their arithmetic is float32's.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["bool", "signed", "unsigned", "float"]


@dataclass(frozen=True, slots=True)
class DType:
    kind: Kind
    size: int  # of an element in memory, in bytes
    llvm: str  # its type in a register

    @property
    def bits(self) -> int:
        """Of its value in a register."""
        return 1 if self.kind == "bool" else 8 * self.size


DTYPES = {
    "bool": DType("bool", 1, "i1"),
    "int8": DType("signed", 1, "i8"),
    "uint8": DType("unsigned", 1, "i8"),
    "int16": DType("signed", 2, "i16"),
    "uint16": DType("unsigned", 2, "i16"),
    "int32": DType("signed", 4, "i32"),
    "uint32": DType("unsigned", 4, "i32"),
    "int64": DType("signed", 8, "i64"),
    "uint64": DType("unsigned", 8, "i64"),
    "float16": DType("float", 2, "i16"),
    "bfloat16": DType("float", 2, "i16"),
    "float32": DType("float", 4, "float"),
    "float64": DType("float", 8, "double"),
}

HALVES = frozenset({"float16", "bfloat16"})

# A float of Python numbers and axes, until `te` has settled its type. No stage has one.
WEAK_FLOAT = "float"

_FLOATS = frozenset([WEAK_FLOAT, *(name for name in DTYPES if DTYPES[name].kind == "float")])


def is_float(dtype: str) -> bool:
    """Whether `dtype` is a floating-point type."""
    return dtype in _FLOATS


def teach_numpy(dtypes: Iterable[str]) -> None:
    """Have NumPy know some types by name. That of bfloat16 takes most of a second to import."""
    if "bfloat16" in dtypes:
        importlib.import_module("ml_dtypes")


def computed_in(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "float32" if dtype in HALVES else dtype
