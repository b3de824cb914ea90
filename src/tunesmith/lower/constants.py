"""Parts a program into the work that depends only on its constant inputs, and the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from tunesmith.ir.expr import Buffer, Expr, Load, walk
from tunesmith.ir.index import as_index, sizes_in
from tunesmith.ir.sizes import is_sized
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Statement, Store, statements
from tunesmith.target import CACHE_LINE


@dataclass(frozen=True, slots=True)
class Packing:
    """What callers must know of a kernel's work on constants. Inputs go by position."""

    nbytes: int  # of the packed memory
    sources: tuple[int, ...]  # the inputs that packing reads
    replaced: tuple[int, ...]  # those of them that nothing else reads


@dataclass(frozen=True, slots=True)
class Parts:
    """`pack` fills the packed memory, which `compute` may then read any number of times."""

    pack: Body
    compute: Body
    offsets: dict[Buffer, int]  # of the buffers that lie in the packed memory
    packing: Packing


def split_constants(program: LoopTree) -> Parts | None:
    """The two parts of a lowered program, if any of its root nests works on constants alone."""
    constants = {buffer for buffer in program.inputs if buffer.constant}
    if not constants:
        return None
    tree = program.body
    nests = [node for node in tree if not isinstance(node, Allocate)]
    reads, writes = {n: _reads(n) for n in nests}, {n: _writes(n) for n in nests}
    unsized = [nest for nest in nests if not (program.sizes and uses_sizes(nest))]
    # An unrolled loop leaves several allocations of one buffer, each with other contents.
    allocations = Counter(node.buffer for node in tree if isinstance(node, Allocate))
    fixed = {
        buffer
        for buffer, count in allocations.items()
        if count == 1 and not is_sized(*buffer.shape)
    }
    while True:
        early = {n for n in unsized if reads[n] <= constants | fixed and writes[n] <= fixed}
        varying: set[Buffer] = set()
        needed: set[Buffer] = set()
        for nest in nests:
            if nest in early:
                varying |= writes[nest] & needed  # Moving this write up would undo what was read.
            else:
                varying |= writes[nest]
                needed |= reads[nest]
        if fixed.isdisjoint(varying):
            break
        fixed -= varying

    sources = [n for n, b in enumerate(program.inputs) if any(b in reads[nest] for nest in early)]
    offsets, nbytes = {}, 0
    for buffer in allocations:
        if buffer in fixed & needed:
            offsets[buffer] = nbytes
            nbytes += buffer.nbytes + -buffer.nbytes % CACHE_LINE
    if not sources or not offsets:
        return None
    replaced = [n for n in sources if program.inputs[n] not in needed]
    return Parts(
        _only(program.body, early, fixed - needed),
        _only(program.body, set(nests) - early, allocations.keys() - fixed),
        offsets,
        Packing(nbytes, tuple(sources), tuple(replaced)),
    )


def _only(body: Body, nests: Collection[Statement], buffers: Collection[Buffer]) -> Body:
    """A body with only these of its nests, and only these of its allocations."""
    return tuple(
        s for s in body if (s.buffer in buffers if isinstance(s, Allocate) else s in nests)
    )


def _operands(nest: Statement) -> list[Expr]:
    """All that a nest works out."""
    roots: list[Expr] = []
    for statement in statements((nest,)):
        match statement:
            case Store(places, values, guards):
                roots += [*values, *guards, *(index for place in places for index in place.indices)]
            case If(condition):
                roots.append(condition)
            case For(digits, limits=limits):
                roots += [*(limits or ()), *(as_index(digit.extent) for digit in digits)]
    return roots


def uses_sizes(nest: Statement) -> bool:
    """Whether what a nest does depends on the sizes of a call."""
    allocations = (each for each in statements((nest,)) if isinstance(each, Allocate))
    shapes = [as_index(extent) for each in allocations for extent in each.buffer.shape]
    return any(map(sizes_in, _operands(nest) + shapes))


def _reads(nest: Statement) -> set[Buffer]:
    return {node.buffer for node in walk(_operands(nest)) if isinstance(node, Load)} - _own(nest)


def _writes(nest: Statement) -> set[Buffer]:
    stores = (s for s in statements((nest,)) if isinstance(s, Store))
    return {place.buffer for store in stores for place in store.places} - _own(nest)


def _own(nest: Statement) -> set[Buffer]:
    return {s.buffer for s in statements((nest,)) if isinstance(s, Allocate)}
