"""Emits the updates that several threads make to one buffer."""

from __future__ import annotations

from tunesmith.ir.dtypes import DTYPES
from tunesmith.llvm.expressions import Expressions
from tunesmith.llvm.stores import values_of
from tunesmith.lower.atomics import opcode_of
from tunesmith.lower.nodes import Store


def emit_atomic(emitter: Expressions, store: Store) -> None:
    """The end of the parallel loop orders these before any read, so they need no order."""
    assert store.reducer
    (place,) = store.places
    # The index goes along with the term, so that its checks are reported.
    term, _ = values_of(emitter, Store((), (*store.values, *place.indices)), None)
    pointer, size = emitter.address(place, None).pointer, DTYPES[place.dtype].size
    emitter.writer.assign(
        f"atomicrmw {opcode_of(store.reducer)} ptr {pointer}, {term} monotonic, align {size}"
    )
    emitter.stored([place.buffer])
