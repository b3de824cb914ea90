"""Emits the prefetches that a loop's annotation asks for."""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Load, walk
from tunesmith.ir.index import Index, as_index, reads_memory
from tunesmith.llvm.expressions import Expressions
from tunesmith.lower.nodes import Allocate, For, Store, statements
from tunesmith.target import CACHE_LINE


def prefetch(emitter: Expressions, loop: For, distance: int) -> None:
    """Ask for the lines that the loop's own statements will read so many iterations on."""
    variable = loop.variables[-1]
    lines: dict[Load, None] = {}
    stores = (s for s in statements(loop.body) if isinstance(s, Store))
    lanes = {
        s.variables[0]
        for s in statements(loop.body)
        if isinstance(s, For) and s.kind == "vectorized"
    }
    own = {s.buffer for s in statements(loop.body) if isinstance(s, Allocate)}
    for node in walk(value for store in stores for value in store.values):
        if isinstance(node, Load) and node.buffer not in own:
            index = as_index(node.indices[0])
            terms = {atom: n for atom, n in index.terms.items() if atom not in lanes}
            known = all(atom in emitter.scopes.variables for atom in terms)
            if known and variable in terms and not reads_memory(index):
                per_line = CACHE_LINE // DTYPES[node.dtype].size
                ahead = (index.const + terms[variable] * distance) // per_line * per_line
                lines[Load(node.buffer, (Index(terms, ahead),))] = None
    for line in lines:
        ask_for(emitter, line, 3)


def ask_for(emitter: Expressions, line: Load, locality: int) -> None:
    """With a locality of 3 it comes to the nearest cache, and with 2 to the next."""
    emitter.writer.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
    pointer = emitter.address(line, None).pointer
    emitter.writer.line(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {locality}, i32 1)")
