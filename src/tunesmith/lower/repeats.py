"""Puts the root nests of each repeat in a loop, in which two copies of its state take turns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import ZERO, as_index, variables
from tunesmith.ir.repeats import Repeat, with_variables
from tunesmith.lower.in_place import is_in_place, only_changes
from tunesmith.lower.nodes import (
    Allocate,
    AllReduce,
    Body,
    For,
    Statement,
    Store,
    buffers_used,
    expressions,
    rewritten,
    statements,
    substituted,
)
from tunesmith.schedule.repeats import earliest_places
from tunesmith.schedule.state import State

REPEAT = "repeat"  # the annotation of a serial loop around root nests


def is_repeat(statement: Statement) -> bool:
    return isinstance(statement, For) and REPEAT in statement.annotations


def root_nests(body: Body) -> Iterator[Statement]:
    """The statements at the root, and in place of each repeat those of its rounds."""
    for statement in body:
        if isinstance(statement, For) and is_repeat(statement):
            yield from root_nests(statement.body)
        else:
            yield statement


def with_repeats(state: State, builder: Callable[[State], Callable[[list[int]], Body]]) -> Body:
    """The root of a state's program, given a way to build the nests of some of a state's blocks."""
    repeats = state.workload.repeats
    if not repeats:
        return builder(state)(list(state.blocks))
    places, (bound, rounds) = earliest_places(state), _with_round_variables(state)
    nests_of = builder(bound)
    roots = [list(group) for _, group in groupby(places, lambda n: (*state.blocks[n].loops, n)[0])]
    nests, parts = list(map(nests_of, roots)), defaultdict[int, Body](tuple)
    users = Counter(buffer for nest in nests for buffer in buffers_used(nest))
    for numbers, nest in zip(roots, nests):
        parts[places[numbers[0]]] += _bound(_as_one(nest, users), rounds)
    allocations = [s for part in parts.values() for s in part if isinstance(s, Allocate)]
    carries = [carry for repeat in repeats for carry in repeat.carries]
    own = [repeat.counter for repeat in repeats]
    own += [b for each in carries for b in (each.start, each.current, each.final)]
    given = {*state.workload.inputs, *state.workload.outputs, *(c.following for c in carries)}
    allocations += [
        Allocate(buffer, "global", dense_strides(buffer.shape))
        for buffer in dict.fromkeys(own)
        if buffer not in given
    ]
    return (*allocations, *_between(0, len(state.workload.stages), parts, repeats))


def _between(start: int, stop: int, parts: Mapping[int, Body], repeats: Sequence[Repeat]) -> Body:
    """What runs from one position up to another. The repeats are those that begin after it."""
    body = tuple(nest for nest in parts.get(start, ()) if not isinstance(nest, Allocate))
    if not repeats or repeats[0].body.start >= stop:
        return body
    first, *rest = repeats
    inside = _between(first.body.start, first.body.stop, parts, rest)
    later = [repeat for repeat in rest if repeat.body.start not in first.body]
    return (*body, *_rounds(first, inside), *_between(first.body.stop, stop, parts, later))


def _rounds(repeat: Repeat, body: Body) -> Body:
    """The first round reads the start, and the last one writes the final state."""
    starts, currents, followings, finals = zip(*repeat.carries)
    spares = [each.final if is_in_place(each, body) else each.current for each in repeat.carries]
    counter, read = Load(repeat.counter, ()), buffers_used(body)

    def one(number: Expr, sources: Sequence[Buffer], targets: Sequence[Buffer]) -> Body:
        count = (Store((counter,), (number,)),) if repeat.counter in read else ()
        renamed = _renamed(body, dict(zip(currents + followings, (*sources, *targets))))
        return *count, *only_changes(renamed, set(sources).intersection(targets))

    later, (pairs, odd) = as_index(counter) + 1, divmod(repeat.count - 1, 2)
    first = one(ZERO, starts, spares if odd else finals)
    second = one(later, spares, finals) if odd else ()
    both = *one(later, finals, spares), *one(later, spares, finals)
    pair = Var("rounds", pairs)
    loop = For((pair,), "serial", both, annotations={REPEAT: True}, limits=(ZERO, as_index(pairs)))
    return *first, *second, *([loop] if pairs else [])


def _renamed(body: Body, given: Mapping[Buffer, Buffer]) -> Body:
    """A copy of a body that uses other buffers: those given, and new ones for its allocations."""
    own = (statement.buffer for statement in statements(body) if isinstance(statement, Allocate))
    names = {buffer: replace(buffer) for buffer in own} | dict(given)

    def in_expression(node: Expr) -> Expr:
        if type(node) is Load and node.buffer in names:
            return Load(names[node.buffer], node.indices)
        return node

    def in_statement(statement: Statement) -> Body:
        match statement:
            case Allocate(buffer):
                return (replace(statement, buffer=names[buffer]),)
            case AllReduce(buffers):
                return (replace(statement, buffers=tuple(map(names.__getitem__, buffers))),)
        return (statement,)

    return rewritten(substituted(body, rewriter(in_expression)), in_statement)


def _with_round_variables(state: State) -> tuple[State, dict[Var, Expr]]:
    """A state whose stages have a variable for each counter, which can then bound loops.

    A GPU's launches go on reading the counters.
    """
    if state.target.gpu:
        return state, {}
    rounds = {Var("round", repeat.count): repeat.round for repeat in state.workload.repeats}
    values = {number: as_index(variable) for variable, number in rounds.items()}
    state = state.copy()
    for number, block in state.blocks.items():
        state.edit(number, stage=with_variables(block.stage, values))
    return state, rounds


def _as_one(body: Body, users: Mapping[Buffer, int]) -> Body:
    """A root nest that has locals of its own, as one statement. They then stay in registers."""
    own = [
        s for s in body if not isinstance(s, Allocate) or (s.scope, users[s.buffer]) == ("local", 1)
    ]
    if not any(isinstance(statement, Allocate) for statement in own):
        return body
    once = For((Var("once", 1),), "serial", tuple(own), limits=(ZERO, as_index(1)))
    return *(statement for statement in body if statement not in own), once


def _bound(body: Body, rounds: Mapping[Var, Expr]) -> Body:
    """Root nests, each inside a loop of one step for each of those variables that it uses."""
    done = []
    for nest in body:
        used = {v for root in expressions((nest,)) for v in variables(root)}
        for variable in filter(used.__contains__, rounds):
            number = as_index(rounds[variable])
            nest = For((variable,), "serial", (nest,), limits=(number, number + 1))
        done.append(nest)
    return tuple(done)
