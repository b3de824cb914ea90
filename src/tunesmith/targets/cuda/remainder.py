"""The exact remainder of floats, which LLVM would make `a - trunc(a / b) * b` on a GPU."""

from __future__ import annotations

import math

from tunesmith.llvm.instructions import binary, compare, intrinsic, select
from tunesmith.llvm.text import Value, Writer


class ThreadWriter(Writer):
    def remainder(self, a: Value, b: Value) -> Value:
        """C's `fmod`, by long division in binary, in which each step is exact."""
        x, y = (self.value(f"freeze {intrinsic(self, 'fabs', v)}", a.dtype) for v in (a, b))
        defined = binary(self, "and", compare(self, "olt", x, math.inf), compare(self, "ogt", y, 0))
        x, y = select(self, defined, x, math.nan), select(self, defined, y, 1)
        start, up, down, end = (self.fresh(prefix) for prefix in ("start", "up", "down", "end"))
        top, step, rest, twice, half, less = (Value(self.fresh(), a.dtype) for _ in range(6))

        self.line(f"br label %{start}\n{start}:\n  br label %{up}\n{up}:")
        self.line(f"{top.name} = phi {a.type} [{y.name}, %{start}], [{twice.name}, %{up}]")
        self.line(f"{twice.name} = fadd {top}, {top.name}")
        self.line(f"br {compare(self, 'ole', twice, x)}, label %{up}, label %{down}\n{down}:")

        self.line(f"{step.name} = phi {a.type} [{top.name}, %{up}], [{half.name}, %{down}]")
        self.line(f"{rest.name} = phi {a.type} [{x.name}, %{up}], [{less.name}, %{down}]")
        fits, taken = compare(self, "oge", rest, step), binary(self, "fsub", rest, step)
        self.line(f"{less.name} = select {fits}, {taken}, {rest}")
        self.line(f"{half.name} = fmul {step}, 0.5")
        self.line(f"br {compare(self, 'ogt', step, y)}, label %{down}, label %{end}\n{end}:")
        return intrinsic(self, "copysign", less, a)
