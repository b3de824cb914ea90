"""Makes together what is quicker so, ahead of a vector loop's stores.

Strided loads of neighbours become whole vectors and shuffles, and divisions share a reciprocal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, buffers_in, has_check, reads_memory, variables
from tunesmith.llvm import division, memory
from tunesmith.llvm.expressions import Expressions, by_lane, steps_by_size
from tunesmith.llvm.instructions import binary, convert, shuffle
from tunesmith.llvm.laziness import eager
from tunesmith.llvm.stores import MAX_INTERLEAVED
from tunesmith.llvm.text import Value, llvm_type
from tunesmith.lower.nodes import Body, Store


def preload(emitter: Expressions, lane: Var, body: Body) -> None:
    """Fill `emitter.preloaded` for a vector loop's body."""
    stores = [statement for statement in body if isinstance(statement, Store)]
    if len(stores) < len(body):
        return

    def is_candidate(node: Expr) -> bool:
        if type(node) is Load:
            return abs(as_index(node.indices[0]).terms.get(lane, 0)) > 1 or steps_by_size(
                node, lane
            )
        return type(node) is Op and node.name == "div" and node.dtype == "float64"

    if not any(map(is_candidate, walk(value for store in stores for value in store.values))):
        return
    written = {place.buffer for store in stores for place in store.places}
    roots = (root for store in stores for root in eager(store.values)[0])
    nodes = [
        node
        for node in walk(roots, stop=lambda node: type(node) is Op and node.name == "masked")
        if is_candidate(node)
        and lane in variables(node)
        and written.isdisjoint(buffers_in(node))
        and not emitter.scopes.is_invariant(node)
    ]
    _load_neighbours(emitter, lane, [node for node in nodes if isinstance(node, Load)])
    if emitter.writer.isa.fma:
        _divide_together(emitter, lane, [node for node in nodes if isinstance(node, Op)])


def _divide_together(emitter: Expressions, lane: Var, quotients: list[Op]) -> None:
    by_divisor = defaultdict[Expr, list[Op]](list)
    for node in quotients:
        if not has_check(node):
            by_divisor[node.args[1]].append(node)
    for divisor, group in by_divisor.items():
        if len(group) >= division.COMMON_USES and lane in variables(divisor):
            operands = (divisor, *(node.args[0] for node in group))
            by, *xs = (emitter.spread(emitter.value(x, None), lane.extent) for x in operands)
            emitter.preloaded.update(zip(group, division.divide_all(emitter.writer, xs, by)))


def _load_neighbours(emitter: Expressions, lane: Var, nodes: list[Load]) -> None:
    neighbours = defaultdict[tuple[Buffer, Index], dict[int, Load]](dict)
    for node in nodes:
        index = as_index(node.indices[0])
        linear = all(atom is lane or lane not in variables(atom) for atom in index.terms)
        if (
            (linear or steps_by_size(node, lane))
            and node.dtype != "bool"
            and not reads_memory(index)
        ):
            neighbours[node.buffer, Index(index.terms)][index.const] = node
    for (buffer, index), loads in neighbours.items():
        stride = 0 if steps_by_size(Load(buffer, (index,)), lane) else index.terms[lane]
        side = emitter.writer.isa.vector_bytes // max(DTYPES[buffer.dtype].size, 4)
        ways = [(side, 1, _columns)] * (lane.extent <= side)
        ways += [(stride, stride, _deinterleaved)] * (0 < stride <= MAX_INTERLEAVED)
        for size, reach, load in ways:
            for last in sorted(loads):
                # A run may begin further back, and so overlap the one before.
                groups = (range(first, first + size) for first in range(last, last - reach, -1))
                group = next((each for each in groups if loads.keys() >= set(each)), None)
                if group and loads[last] not in emitter.preloaded:
                    values = load(emitter, loads[group[0]], size)
                    for n, value in zip(group, values):
                        emitter.preloaded.setdefault(loads[n], value)


def _columns(emitter: Expressions, first: Load, size: int) -> Sequence[Value]:
    writer, lane = emitter.writer, emitter.lane
    assert lane
    starts = (emitter.address(row, None).pointer for row in by_lane(first, lane))
    rows = [memory.load(writer, memory.Address(p, first.dtype, range(size)), None) for p in starts]
    return [memory.resized(writer, x, lane.extent) for x in memory.transposed(writer, rows)]


def _deinterleaved(emitter: Expressions, first: Load, size: int) -> Sequence[Value]:
    writer, address = emitter.writer, emitter.address(first, None)
    lanes, bits = address.lanes, DTYPES[first.dtype].bits
    run = memory.load(writer, replace(address, offsets=range(size * lanes)), None)
    if is_float(first.dtype) or size * bits not in (16, 32):
        return [shuffle(writer, run, run, list(range(n, run.lanes, size))) for n in range(size)]
    # Narrow integers are mostly widened next, and shifts then leave no shuffle at all.
    wide = f"int{size * bits}"
    words = writer.value(f"bitcast {run} to {llvm_type(wide, lanes)}", wide, lanes)
    parts = (binary(writer, "lshr", words, n * bits) for n in range(size))
    return [convert(writer, "trunc", part, first.dtype) for part in parts]
