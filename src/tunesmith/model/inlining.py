"""Puts each elementwise node into its reader, wherever that repeats no work."""

from __future__ import annotations

from tunesmith.ir.expr import Expr, walk
from tunesmith.model.graph import Compute, Node, Read, at, readers_of, rewritten
from tunesmith.model.patterns import Readers, is_elementwise, layer_finished_by

# Of one expression, which keeps it within the limits of a stage.
MAX_OPERATIONS = 150
# What reads no memory and has no more operations than this is cheaper to repeat than to load.
MAX_REPEATED = 4


def inline(nodes: list[Node]) -> None:
    """Changes the bodies of the nodes, which are in order. Some are then no longer needed."""
    readers = {node: dict.fromkeys(each) for node, each in readers_of(nodes).items()}
    # Only once the chains are single nodes can it be seen which are epilogues.
    for reducing in (False, True):
        for node in reversed(nodes):
            if not is_elementwise(node) or (reducing and layer_finished_by(node, readers)):
                continue
            free = not node.sources and _size(node.body) <= MAX_REPEATED
            for reader in list(readers[node]) if free or len(readers[node]) == 1 else ():
                fits = isinstance(reader, Compute) and bool(reader.reducer) == reducing
                if fits and not _rivals(node, reader, readers) and _put_into(node, reader, free):  # type: ignore[arg-type]
                    del readers[node][reader]
                    for source in node.sources:
                        readers[source].pop(node)
                        readers[source][reader] = None


def _rivals(node: Node, reader: Node, readers: Readers) -> bool:
    """Whether a reader joins the results of two layers, and is the epilogue of the other."""
    if not layer_finished_by(node, readers):
        return False
    earlier = reader.sources[: reader.sources.index(node)]
    finished = (layer_finished_by(each, readers) for each in earlier if len(readers[each]) == 1)
    return any(finished) or bool(layer_finished_by(reader, readers))


def _size(body: Expr) -> int:
    return sum(1 for _ in walk([body], stop=lambda part: isinstance(part, Read)))


def _put_into(node: Compute, reader: Compute, free: bool) -> bool:
    reads = [read for read in reader.reads if read.source is node]
    if any(read.dims is None for read in reads):
        return False
    if not free and (len(reads) > 1 or reader.points != node.points):
        return False
    if _size(node.body) + _size(reader.body) > MAX_OPERATIONS:
        return False
    bodies: dict[Expr, Expr] = {
        read: at(node.body, dict(zip(node.axes, read.dims or ()))) for read in reads
    }
    reader.body = rewritten(reader.body, lambda part: bodies.get(part, part))
    reader.label = " ".join(dict.fromkeys(f"{node.label} {reader.label}".split()))
    return True
