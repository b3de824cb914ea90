"""Sums long float32 reductions in blocks, so that a total never dwarfs the terms that it takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer, Load, Var
from tunesmith.ir.index import ZERO, as_index, extreme, variables
from tunesmith.ir.precision import LONGEST_CHAIN, adds_float32
from tunesmith.ir.simplify import nonnegative
from tunesmith.ir.sizes import tiles
from tunesmith.ir.stage import Reducer
from tunesmith.lower.memory import stored_shape
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Statement, Store, rewritten

MAX_CHAIN = LONGEST_CHAIN
# A longer chain is cut into blocks of this share of it, since the errors of the levels add up.
BLOCKS_PER_CHAIN = 4
# The partial results of a block go in registers up to this size.
MAX_LOCAL_BYTES = 2 << 10


def is_long(reducer: Reducer | None, terms: int) -> bool:
    """Whether one accumulator would lose too many digits over so many terms."""
    return terms > MAX_CHAIN and reducer is not None and adds_float32(reducer)


def with_blocked_sums(program: LoopTree) -> LoopTree:
    """The program with no long chain in the loops between a reduction's start and its terms."""
    return replace(program, body=_blocked(program.body, ())[0])


@dataclass(frozen=True, slots=True)
class _Chain:
    """An update, and the loops around it so far, in none of which its places start anew."""

    update: Store
    loops: tuple[For, ...] = ()
    terms: int = 1


def _blocked(body: Body, lanes: tuple[Var, ...]) -> tuple[Body, list[_Chain]]:
    """A body under the vector digits `lanes`, and the chains that go on outside it."""
    done: list[Statement] = []
    chains: list[_Chain] = []
    started: set[Buffer] = set()
    for statement in body:
        match statement:
            case Store(reducer=Reducer(), atomic=False):
                chains.append(_Chain(statement))
            case For(digits, kind, inside):
                inside, found = _blocked(inside, lanes + digits * (kind == "vectorized"))
                statement = replace(statement, body=inside)
                if statement.reduce and kind in ("serial", "unrolled") and len(found) == 1:
                    whole, chain = statement, found[0]
                    statement, found[0] = _cut(statement, chain, lanes)
                    if statement is not whole and chain.update.places[0].buffer in started:
                        statement = _unless_short(whole, chain, statement)
                else:
                    found = [replace(chain, loops=(statement, *chain.loops)) for chain in found]
                chains += found
        started |= _started(statement)
        done.append(statement)
    return tuple(done), [c for c in chains if c.update.places[0].buffer not in started]


def _unless_short(loop: For, chain: _Chain, blocked: For) -> Statement:
    """A loop whose limits come from data is cut only in those runs in which it is long."""
    if not loop.limits:
        return blocked
    start, stop = loop.limits
    return If(nonnegative(MAX_CHAIN // chain.terms - (stop - start)), (loop,), (blocked,))


def _started(statement: Statement) -> set[Buffer]:
    """The buffers that a nest sets and does not go on to update."""
    match statement:
        case Store(places, reducer=None):
            return {place.buffer for place in places}
        case For(body=(only,)) | If(body=(only,)):
            return _started(only)
    return set()


def _cut(loop: For, chain: _Chain, lanes: tuple[Var, ...]) -> tuple[For, _Chain]:
    """A reduce loop, with a block of its own for the terms of every so many iterations."""
    digit, *rest = loop.variables
    if rest:
        total = chain.terms * prod(each.extent for each in loop.variables)
        if not is_long(chain.update.reducer, total):
            return loop, _Chain(chain.update, (loop, *chain.loops), total)
        inner, chain = _cut(replace(loop, variables=tuple(rest)), chain, lanes)
        return _cut(replace(loop, variables=(digit,), body=(inner,)), chain, lanes)
    while is_long(chain.update.reducer, chain.terms * digit.extent):
        size = MAX_CHAIN // BLOCKS_PER_CHAIN // chain.terms
        if size > 1 and loop.kind == "serial":
            outer = Var(f"{digit.name}_block", tiles(digit.extent, size))
            first, end = loop.limits or (ZERO, as_index(digit.extent))
            start, blocks = first + as_index(outer) * size, (end - first + (size - 1)) // size
            stop = extreme("min", start + size, end)
            inner, digit = replace(loop, limits=(start, stop)), outer
            body, chain = _apart((inner,), replace(chain, loops=(inner, *chain.loops)), lanes)
            loop = For((outer,), "serial", body, True, limits=loop.limits and (ZERO, blocks))
        elif chain.terms > 1:
            body, chain = _apart(loop.body, chain, lanes)
            loop = replace(loop, body=body)
        else:
            break
    return loop, _Chain(chain.update, (loop, *chain.loops), chain.terms * digit.extent)


def _apart(body: Body, chain: _Chain, lanes: tuple[Var, ...]) -> tuple[Body, _Chain]:
    """A body that folds a chain's terms into partial results, and then those into its places."""
    update, spatial = chain.update, [loop for loop in chain.loops if not loop.reduce]
    assert update.reducer
    digits = [digit for loop in spatial for digit in loop.variables]
    vector = [digit for loop in spatial if loop.kind == "vectorized" for digit in loop.variables]
    digits = [*(digit for digit in digits if digit not in vector), *vector, *lanes]
    shape = stored_shape(tuple(digit.extent for digit in digits), "float64")
    buffers = [Buffer(f"{p.buffer.name}_block", shape, p.dtype) for p in update.places]
    partials = tuple(Load(buffer, tuple(map(as_index, digits))) for buffer in buffers)
    terms = {digit for loop in chain.loops if loop.reduce for digit in loop.variables}
    guards = tuple(guard for guard in update.guards if terms.isdisjoint(variables(guard)))

    def over_tile(statement: Statement) -> tuple[Statement, tuple[For, ...]]:
        loops: tuple[For, ...] = ()
        for loop in reversed(spatial):
            statement = For(loop.variables, loop.kind, (statement,))
            loops = (statement, *loops)
        return statement, loops

    merge = Store(update.places, partials, guards, update.reducer)
    start, _ = over_tile(Store(partials, update.reducer.identity, guards))
    end, loops = over_tile(merge)
    scope = "local" if max(buffer.nbytes for buffer in buffers) <= MAX_LOCAL_BYTES else "global"
    allocations = (Allocate(buffer, scope, dense_strides(shape)) for buffer in buffers)
    blocked = replace(update, places=partials)
    body = rewritten(body, lambda each: (blocked if each is update else each,))
    return (*allocations, start, *body, end), _Chain(merge, loops)
