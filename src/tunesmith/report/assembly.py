"""Finds the hot loop in a kernel's assembly."""

from __future__ import annotations

import re

_LABEL = re.compile(r"(\.?LBB\w+|\$L__BB\w+):")
_BRANCH = re.compile(r"\s+(?:j\w+|b|b\.\w+|[ct]bn?z|(?:@\S+ )?bra\S*)\s.*?(\.?LBB\w+|\$L__BB\w+)")
# An instruction on vector registers, of x86-64 or AArch64, that does more than move data.
_ARITHMETIC = re.compile(
    r"\s+(?!v?p?(?:mask)?mov|v?p?(?:broadcast|shuf|perm|unpck|xor|blend|ins|ext)|ld|st|dup|zip|trn)"
    r"\w+.*(?:%[xyz]mm\d|(?<![.\w])[vsd]\d)"
    r"|\s+(?:add|sub|mul|fma|div|min|max)\S*\.f\d"  # or PTX's on floats
)
_MULTIPLY_ADD = re.compile(r"\s+(?:vfn?m(?:add|sub)|fml[as]|fma\.)")


def hot_loop(assembly: str) -> str:
    """The innermost loop with the most arithmetic, or all the code if there is no loop."""
    lines = [line for line in assembly.splitlines() if line.strip() and not line.startswith("\t.")]
    labels: dict[str, int] = {}
    loops: list[list[str]] = []
    last_start = -1
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            labels[label[1]] = number
        elif (branch := _BRANCH.match(line)) and labels.get(branch[1], -1) > last_start:
            last_start = labels[branch[1]]  # A later loop that starts no later encloses this one.
            loops.append(lines[last_start : number + 1])
    return "\n".join(max(loops, key=_weight, default=lines)).expandtabs(8)


def _weight(loop: list[str]) -> tuple[bool, int, int]:
    work = sum(bool(kind.match(line)) for line in loop for kind in (_ARITHMETIC, _MULTIPLY_ADD))
    return any("mma.sync" in line for line in loop), work, len(loop)  # One does a whole tile.
