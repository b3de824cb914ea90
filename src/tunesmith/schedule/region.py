"""The regions that a block writes and reads during one iteration of its outer loops.

Legality, features and lowering all get their regions here, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from math import gcd
from typing import NamedTuple

from tunesmith.ir.access import accesses, slopes
from tunesmith.ir.expr import Expr, Op, Var
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    combination,
    is_structured,
    reads_memory,
    sizes_in,
    variables,
)
from tunesmith.ir.scans import moves
from tunesmith.ir.sizes import capped, is_sized
from tunesmith.schedule.state import (
    INLINE,
    ROOT,
    WITHIN_BLOCK,
    Block,
    Fused,
    Split,
    State,
    common_depth,
    part_of,
    place_values,
)


class Span(NamedTuple):
    """`size` values from `start`. If `exact`, each of them that is below every cap is taken."""

    start: Index
    size: int
    exact: bool = True
    caps: tuple[Index, ...] = ()

    def is_all(self, extent: int) -> bool:
        return int(self.size) == int(extent) and self.exact and not self.caps and self.start == ZERO

    def within(self, extent: int) -> Span:
        """A span of at most `extent` values that holds all of this one's from 0 up to `extent`."""
        if not self.start.terms:
            first = min(max(self.start.const, 0), extent - 1)
            end = min(self.start.const + self.size, extent)
            span = Span(as_index(first) if first else ZERO, max(end - first, 1))
        else:
            span = Span(ZERO, extent) if self.size >= extent else Span(self.start, int(self.size))
        if is_sized(extent) and 2 * span.size > extent:  # It is no tile, and shrinks with the size.
            return Span(span.start, capped(span.size, as_index(extent) - bounds(span.start)[0]))
        return span


class Window(NamedTuple):
    """A box of `size` points along `axis`, which a loop moves on by about `step` each iteration."""

    axis: int
    size: int
    step: float

    @property
    def overlaps(self) -> bool:
        return 0 < self.step < self.size

    def fresh_share(self, trips: int) -> float:
        """The share of its points that are new, over a loop of so many iterations."""
        return min(1, self.step / self.size + 1 / trips)


def sliding(box: Sequence[Span], digit: Var) -> Window | None:
    """The window that a box is, if a digit moves it along one axis alone."""
    moving = [axis for axis, span in enumerate(box) if digit in variables(span.start)]
    if len(moving) != 1:
        return None
    return Window(moving[0], box[moving[0]].size, slopes(box[moving[0]].start)[digit])


def digit_span(state: State, digit: Var, inner: Container[Var]) -> Span:
    """The values of a digit while the `inner` leaves run and the others stand still."""
    how = state.derived.get(digit)
    if how is None:
        return Span(ZERO, digit.extent) if digit in inner else Span(state.value(digit), 1)
    if isinstance(how, Fused):
        whole = digit_span(state, how.whole, inner)
        if whole.size == 1 and not whole.caps:
            return Span(part_of(whole.start, how.parts, digit), 1)
        exact = whole.is_all(how.whole.extent)
        if exact or digit is not how.parts[0] or is_sized(*(p.extent for p in how.parts[1:])):
            return Span(ZERO, digit.extent, exact)
        return _quotient(whole, place_values(how.parts)[0])._replace(exact=False)

    if all(piece in inner for piece in how.pieces):
        return Span(ZERO, digit.extent)
    start, size, exact, caps = digit_span(state, how.pieces[0], inner)
    reach = how.pieces[0].extent
    for piece in how.pieces[1:]:
        span, n = digit_span(state, piece, inner), piece.extent
        exact = exact and span.exact and (size == 1 or span.is_all(n))
        start, size, reach = start * n, (size - 1) * n + span.size, reach * n
        if caps or span.caps:
            caps = (*(cap * n for cap in caps), *(start + cap for cap in span.caps))
        if span.start is not ZERO:
            start = start + span.start
    if reach > digit.extent and size > 1 and start != ZERO:
        caps = (*caps, as_index(int(digit.extent)))
    return Span(start, min(size, digit.extent), exact, caps)


def axis_spans(
    state: State, block: Block, depth: int, across: Iterable[int] = ()
) -> dict[Var, Span]:
    """The values of each of a block's axes during one iteration of its first `depth` loops.

    Those of them that are in `across` run too.
    """
    inner = frozenset(state.leaves((*across, *block.loops[depth:])))
    stage = block.stage
    key = inner, stage.axes, stage.reduce_axes, block.digits, block.reduce_digits, block.bases
    spans: dict[Var, Span] | None = state.spans.get(key)
    if spans:
        return spans
    spans = state.spans[key] = {}
    for axis, base, digit in zip(block.stage.axes, block.bases, block.digits):
        span = digit_span(state, digit, inner)
        if base is not ZERO:
            base = state.resolve(base)
            moves = _leaf_span(base, inner)
            caps = tuple(cap + moves.start for cap in span.caps)
            exact = span.exact and moves.size == 1
            span = Span(span.start + moves.start, span.size + moves.size - 1, exact, caps)
        spans[axis] = span
    for axis, digit in zip(block.stage.reduce_axes, block.reduce_digits):
        spans[axis] = digit_span(state, digit, inner)
    return spans


def _leaf_span(index: Index, inner: frozenset[Var]) -> Span:
    if all(type(atom) is Var and atom not in inner for atom in index.terms):
        return Span(index, 1)
    return index_span(index, {digit: Span(ZERO, digit.extent) for digit in inner})


def index_span(index: Index, spans: Mapping[Var, Span]) -> Span:
    """A span that holds every value of `index`. Variables without a span stand still."""
    return _index_span(index, spans, {})


def _index_span(index: Index, spans: Mapping[Var, Span], done: dict[Expr, Span]) -> Span:
    parts, const, size = [], index.const, 1
    for atom, n in index.terms.items():
        if type(atom) is Var:
            span = spans.get(atom) or Span(as_index(atom), 1)
        else:
            span = done[atom] = done.get(atom) or _atom_span(atom, spans, done)
        parts.append((span.start, n))
        size += abs(n) * (span.size - 1)
        const += min(n, 0) * (span.size - 1)
    return Span(combination(parts, const), size, exact=False)


def _atom_span(atom: Expr, spans: Mapping[Var, Span], done: dict[Expr, Span]) -> Span:
    if sizes_in(atom) and spans.keys().isdisjoint(variables(atom)) and not reads_memory(atom):
        return Span(as_index(atom), 1)
    if isinstance(atom, Op) and atom.name == "tabled":
        return _index_span(as_index(atom.args[1]), spans, done)
    if isinstance(atom, Op) and is_structured(atom):
        a, b = sorted(map(as_index, atom.args), key=lambda arg: not arg.terms)
        x = _index_span(a, spans, done)
        if x.size == 1 and a == x.start and not b.terms:
            return Span(as_index(atom), 1)
        if atom.name == "floordiv":
            return _quotient(x, b.const)
        if atom.name == "mod" and _largest_remainder(x.start, b.const) + x.size <= b.const:
            return Span(x.start % b.const, x.size)
        # A clamp only stretches the span, so that clamped neighbours keep a common start.
        if atom.name == "max" and not b.terms:
            return Span(x.start, max(x.size, b.const - bounds(x.start)[0] + 1))
        if atom.name == "min" and not b.terms:
            stretch = max(0, bounds(x.start)[1] - b.const)
            return Span(x.start - stretch, x.size + stretch)
    low, high = bounds(atom)
    return Span(as_index(low), high - low + 1)


def _quotient(x: Span, divisor: int) -> Span:
    size = (_largest_remainder(x.start, divisor) + x.size - 1) // divisor + 1
    return Span(x.start // divisor, size)


def _largest_remainder(index: Index, divisor: int) -> int:
    step = gcd(divisor, *index.terms.values())
    return min(divisor - step + index.const % step, bounds(index % divisor)[1])


def read_region(state: State, producer: Block, readers: Iterable[int], depth: int) -> list[Span]:
    """A box around all that `readers` need of `producer` in one iteration of `depth` loops.

    For a shared buffer, that is what they need in all the threads of a block.
    """
    boxes, shared = [], state.storage_of(producer.stage.outputs[0]).scope == "shared"
    for number in readers:
        reader = state.blocks[number]
        threads = (n for n in reader.loops[:depth] if state.loops[n].kind in WITHIN_BLOCK)
        spans = axis_spans(state, reader, depth, threads if shared else ())
        for access in accesses(reader.stage):
            if access.buffer in producer.stage.outputs:
                boxes.append([index_span(index, spans) for index in access.indices])
    extents = [axis.extent for axis in producer.stage.axes]
    box = [_hull(spans).within(extent) for spans, extent in zip(zip(*boxes), extents)]
    reads = producer.stage.scan.reads if producer.stage.scan else ()  # A scan takes all its steps.
    return [Span(ZERO, extents[n]) if moves(reads, n) else span for n, span in enumerate(box)]


def _hull(spans: tuple[Span, ...]) -> Span:
    if len(spans) == 1:
        return spans[0]
    origin = spans[0].start
    offsets = [bounds(span.start - origin) for span in spans]
    first = min(low for low, _ in offsets)
    end = max(high + span.size for (_, high), span in zip(offsets, spans))
    return Span(origin + first, end - first)


def written_region(state: State, block: Block, depth: int) -> list[Span]:
    """A box around all that a block writes in one iteration of its first `depth` loops."""
    spans = axis_spans(state, block, depth)
    return [spans[axis].within(axis.extent) for axis in block.stage.axes]


def own_digits(state: State, block: Block) -> set[Var]:
    """The digits that a point of the block fixes. Stepping any other one repeats its work."""
    own: set[Var] = set()
    pending = [*block.digits, *block.reduce_digits]
    while pending:
        digit = pending.pop()
        own.add(digit)
        how = state.derived.get(digit)
        if isinstance(how, Split):
            pending += how.pieces
        elif how and own.issuperset(how.parts):
            pending.append(how.whole)
    return own


def joint_loops(state: State, number: int) -> frozenset[int]:
    """The thread loops that a block was placed under, but whose iterations all need the same of it.

    It runs once for all those threads, which its own loops may then be bound to.
    """
    block = state.blocks[number]
    if not state.target.gpu:
        return frozenset()
    if block.init_of is not None:
        return joint_loops(state, block.init_of)
    hosts = block.loops[: block.depth_of(block.placed_at)]
    if not (joint := {loop for loop in hosts if state.loops[loop].kind in WITHIN_BLOCK}):
        return frozenset()
    pending = [*block.digits, *(digit for base in block.bases for digit in variables(base))]
    used = set(pending)
    while pending:
        if how := state.derived.get(pending.pop()):
            pending += (parts := how.pieces if isinstance(how, Split) else (how.whole,))
            used.update(parts)
    joint = {loop for loop in joint if used.isdisjoint(state.loops[loop].digits)}
    for producer in state.producers(number):
        if around := joint.intersection(state.blocks[producer].loops):
            joint -= around - joint_loops(state, producer)
    return frozenset(joint)


def first_reduce_depth(state: State, block: Block) -> int:
    """How many loops lie outside a block's outermost reduce loop: all of them, if it has none."""
    # Reduce loops above the place where a block was put are another block's.
    for depth in range(block.depth_of(block.placed_at), len(block.loops)):
        if state.loops[block.loops[depth]].reduce:
            return depth
    return len(block.loops)


def first_step_depth(state: State, block: Block) -> int:
    """How many loops lie outside all that a scan's reads move along, and outside its reduction."""
    reads, bindings = block.stage.scan.reads if block.stage.scan else (), state.bindings(block)
    moving = (bindings[axis] for n, axis in enumerate(block.stage.axes) if moves(reads, n))
    digits, end = frozenset().union(*map(variables, moving)), first_reduce_depth(state, block)
    own = (d for d in range(end) if not digits.isdisjoint(state.loops[block.loops[d]].digits))
    return next(own, end)


def storage_depth(state: State, number: int) -> int:
    """How many loops lie outside the storage of what a block computes."""
    block = state.blocks[number]
    if state.is_output(number):
        return 0
    if block.rolling is not None:
        return block.depth_of(block.rolling) - 1
    unread = block.depth_of(block.placed_at)  # Inlining may simplify a block's last read away.
    init = state.init_block(number)
    users = state.consumers(number) + ([] if init is None else [init])
    shared = min((common_depth(block, state.blocks[user]) for user in users), default=unread)
    own = first_step_depth if block.stage.scan else first_reduce_depth
    return min(shared, own(state, block))


def compute_locations(state: State, number: int) -> dict[int, int]:
    """The places worth trying for a block, by decision."""
    if state.is_output(number) or not state.consumers(number):
        return {ROOT: ROOT}
    places = {ROOT: ROOT} if state.blocks[number].stage.reducer else {INLINE: INLINE, ROOT: ROOT}
    first, *others = map(state.blocks.__getitem__, state.consumers(number))
    end = min([len(first.loops), *(common_depth(first, other) for other in others)])
    # Below these, a block would be computed for each register tile, or for each term.
    kept = first.depth_of(first.accumulator)
    end = min(end, kept or first_reduce_depth(state, first))
    for depth, loop in enumerate(first.loops[:end]):
        if state.loops[loop].kind in ("vectorized", "unrolled", "tensorized"):
            break
        places[depth] = loop
    return places
