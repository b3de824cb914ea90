"""Unrolls loops, and takes guards out of the hot ones.

A guard on a serial loop becomes that loop's bound. A guard on unrolled or vector loops gives the
enclosing loop a second body for the tail, in which the guard is settled. Padding conditions and
clamps give it a body for the interior and one for the border. What is left is tested where it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import gcd

from tunesmith.ir.expr import Buffer, Expr, Load, Var
from tunesmith.ir.index import (
    ZERO,
    Index,
    as_index,
    bounds,
    extreme,
    separated,
    sizes_in,
    variables,
)
from tunesmith.ir.simplify import FALSE, TRUE, both, inequality, nonnegative
from tunesmith.ir.sizes import is_sized
from tunesmith.lower.facts import Facts
from tunesmith.lower.nodes import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    For,
    If,
    LoopTree,
    Statement,
    Store,
    buffers_used,
    stores,
)
from tunesmith.lower.reroll import rerollable
from tunesmith.lower.survey import Tests, gathers, survey

# A tail with more possible lengths than this is masked rather than written out for each.
MAX_TAIL_LENGTHS = 2
# Past this many stores no loop gets further bodies, which bounds LLVM's time to a few seconds.
MAX_STORES = 3000

Test = Sequence[Index]  # holds if all of these are `>= 0`


def expand(program: LoopTree, tests: dict[For, Tests] | None = None) -> LoopTree:
    """A flat program with no unrolled loops and no guards on its stores.

    `tests` are those of `survey`, less any that the target would rather leave where they are.
    """
    expander = _Expander(tests or survey(program.body), bool(program.sizes))
    return replace(program, body=expander.body(program.body, Facts()))


class _Expander:
    def __init__(self, tests: dict[For, Tests], sized: bool) -> None:
        self.tests, self.sized = tests, sized
        self.stores = 0
        self.lanes: set[Var] = set()  # of the vector loop that is being expanded
        self.in_tail = False
        self.locals: set[Buffer] = set()

    def body(self, body: Body, facts: Facts) -> Body:
        done = tuple(new for statement in body for new in self._statement(statement, facts))
        return () if all(isinstance(statement, Allocate) for statement in done) else done

    def _statement(self, statement: Statement, facts: Facts) -> Body:
        match statement:
            case Store(guards=guards):
                return _only_if(guards, facts, functools.partial(self._store, statement))
            case Allocate() | AllReduce() | Barrier():
                if isinstance(statement, Allocate) and statement.scope == "local":
                    self.locals.add(statement.buffer)
                return (replace(statement),)  # Each copy has a life of its own.
            case If(condition, body, otherwise):
                return _branch(
                    facts.simplified(condition),
                    facts,
                    functools.partial(self.body, body),
                    functools.partial(self.body, otherwise),
                )
            case For(kind="tensorized", body=(Store(guards=guards) as store,)):
                return _only_if(
                    guards,
                    facts,
                    lambda known: (replace(statement, body=self._store(store, known)),),
                )
        loop = {"unrolled": self._unrolled, "vectorized": self._vector}.get(
            statement.kind, self._loop
        )
        entry = self.tests[statement].entry or ()
        return _only_if(list(entry), facts, functools.partial(loop, statement))

    def _store(self, store: Store, facts: Facts) -> Body:
        self.stores += 1
        places = tuple(p for p in map(facts.simplified, store.places) if isinstance(p, Load))
        values = tuple(map(facts.simplified, store.values))
        return (Store(places, values, (), store.reducer, atomic=store.atomic),)

    def _iteration(self, loop: For, facts: Facts) -> Body:
        needed = list(self.tests[loop].needed or ())
        return _only_if(needed, facts, functools.partial(self.body, loop.body))

    def _unrolled(self, loop: For, facts: Facts) -> Body:
        (variable,) = loop.variables
        body: list[Statement] = []
        for n in range(variable.extent):
            test = [as_index(variable.extent) - 1 - n] if is_sized(variable.extent) else []
            step = facts.binding(variable, as_index(n))
            body += _only_if(test, step, functools.partial(self._iteration, loop))
        return tuple(body)

    def _vector(self, loop: For, facts: Facts) -> Body:
        """A vector loop, without the lanes that are known to do nothing."""
        (lane,) = loop.variables
        first, end = 0, lane.extent
        for condition in map(facts.holds, self.tests[loop].needed or ()):
            if condition is FALSE:
                return ()
            if (index := inequality(condition)) and index.terms == {lane: 1}:
                first = max(first, -index.const)
            elif index and index.terms == {lane: -1}:
                end = min(end, index.const + 1)
        if end <= first:
            return ()
        if end - first < lane.extent or is_sized(lane.extent):
            narrow = Var(lane.name, end - first)
            facts, lane = facts.binding(lane, as_index(narrow) + first), narrow

        def vector(facts: Facts) -> Body:
            self.lanes = {lane}
            body = self.body(loop.body, facts)
            self.lanes = set()
            return (
                (replace(loop, variables=(lane,), body=body),) if body and lane.extent > 1 else body
            )

        def unless_empty(facts: Facts) -> Body:
            return _only_if([fixed + high for fixed, _, high in cuts], facts, vector)

        def one_by_one(facts: Facts) -> Body:
            body = self._iteration(loop, facts)
            return _bounded(For((lane,), "serial", ()), ZERO, as_index(lane.extent), body, set())

        # Where a size cuts the lanes, only the vector that it falls in needs a mask.
        left = filter(None, map(inequality, map(facts.holds, self.tests[loop].needed or ())))
        cuts = [separated(index, {lane}) for index in left if sizes_in(index)]
        places = [place for store in stores(loop.body) for place in store.places]
        # A mask costs little on registers, much on a store to memory, and most on a gather.
        if len(cuts) != 1 or all(place.buffer in self.locals for place in places):
            return unless_empty(facts)
        (fixed, low, _), (own,) = cuts[0], loop.variables
        in_memory = not loop.reduce and self.locals.isdisjoint(buffers_used(loop.body))
        part = one_by_one if in_memory and gathers(loop.body, own) else unless_empty
        return _branch(facts.holds(fixed + low), facts, vector, part)

    def _loop(self, loop: For, facts: Facts) -> Body:
        if self.in_tail and (inner := rerollable(loop, self.sized)):
            return self._rerolled(loop, inner, facts)
        tests = self.tests[loop]

        def versions(facts: Facts) -> Body:
            return self._versions(loop.body, _cuts(tests, facts), tests, facts)

        inside = facts
        for each in (each for each in loop.variables if is_sized(each.extent) and not loop.limits):
            inside = inside.given(nonnegative(as_index(each.extent) - 1 - as_index(each)))
        body = _only_if(list(tests.needed or ()), inside, versions)
        if loop.kind == "parallel":
            return (replace(loop, body=body),) if body else ()
        return _bounded(loop, *_limits(loop, facts), body, self.lanes)

    def _rerolled(self, outer: For, inner: For, facts: Facts) -> Body:
        (high,), (low,) = outer.variables, inner.variables
        both = Var(high.name, high.extent * low.extent)
        body = self._iteration(inner, facts.binding(high, ZERO).binding(low, as_index(both)))
        start, stop = (limit * low.extent for limit in _limits(outer, facts))
        return _bounded(replace(outer, variables=(both,)), start, stop, body, self.lanes)

    def _versions(self, body: Body, cuts: Test, tests: Tests, facts: Facts) -> Body:
        """A copy of `body` for each way in which the cuts can come out, and for the border."""
        if self.stores > MAX_STORES and (self.in_tail or not (cuts and sizes_in(cuts[0]))):
            return self.body(body, facts)
        if not cuts:
            inside = functools.reduce(both, [TRUE, *map(facts.holds, tests.interior)])
            either = functools.partial(self.body, body)

            def border(facts: Facts) -> Body:
                outside = next(map(facts.holds, tests.exterior), FALSE)
                return _branch(outside, facts, either, either)

            return _branch(inside, facts, either, border)
        rest = functools.partial(self._versions, body, cuts[1:], tests)

        def tail(facts: Facts) -> Body:
            before, self.in_tail = self.in_tail, True
            result = rest(facts)
            self.in_tail = before
            return result

        return _branch(facts.holds(cuts[0]), facts, rest, tail)


def _limits(loop: For, facts: Facts) -> tuple[Index, Index]:
    start, stop = loop.limits or (ZERO, as_index(loop.variables[0].extent))
    return start.substitute(facts.values), stop.substitute(facts.values)


def _cuts(tests: Tests, facts: Facts) -> list[Index]:
    """The tests that tell a loop's bodies apart. A size may leave any tail, so one serves all."""
    whole: dict[Index, int] = {}
    cuts: list[Index] = []
    for fixed, low, high in tests.tails:
        if sizes_in(fixed):
            terms = Index(fixed.terms)
            whole[terms] = min(fixed.const + low, whole.get(terms, fixed.const + low))
        else:
            cuts += _thresholds(fixed, low, high, facts)
    return [*(terms + const for terms, const in whole.items()), *cuts]


def _thresholds(fixed: Index, low: int, high: int, facts: Facts) -> Iterator[Index]:
    """Tests that tell a whole tile from each length of its tail."""
    yield fixed + low
    known = facts.reduced(fixed)
    step, (least, most) = gcd(*known.terms.values()) or 1, bounds(known)
    start = max(-high, least)
    lengths = range(start + (known.const - start) % step, min(-low - 1, most) + 1, step)
    if len(lengths) <= MAX_TAIL_LENGTHS:
        yield from (fixed - value for value in reversed(lengths))


def _branch(
    condition: Expr, facts: Facts, yes: Callable[[Facts], Body], no: Callable[[Facts], Body]
) -> Body:
    if condition is TRUE or condition is FALSE:
        return yes(facts) if condition is TRUE else no(facts)
    body, otherwise = yes(facts.given(condition)), no(facts.given(condition, False))
    return (If(condition, body, otherwise),) if body or otherwise else ()


def _only_if(test: Test, facts: Facts, then: Callable[[Facts], Body]) -> Body:
    for position, index in enumerate(test):
        if (condition := facts.holds(index)) is not TRUE:
            rest = functools.partial(_only_if, test[position + 1 :], then=then)
            return _branch(condition, facts, rest, lambda _: ())
    return then(facts)


def _bounded(loop: For, start: Index, stop: Index, body: Body, lanes: set[Var]) -> Body:
    """Serial loops that run `body` from `start` to `stop`, cut where its outermost test changes.

    All lanes of a vector share one loop, so a test that depends on `lanes` stays a mask.
    """
    if not body or bounds(stop - start)[1] <= 0:
        return ()
    (variable,) = loop.variables
    match body:
        case (If(condition, yes, no),) if (index := inequality(condition)) and (
            step := index.terms.get(variable)
        ):
            rest = index - Index({variable: step})
            if variables(rest).isdisjoint({variable, *lanes}):
                edge = (step - 1 - rest) // step if step > 0 else rest // -step + 1
                early, late = (no, yes) if step > 0 else (yes, no)
                before = _bounded(loop, start, extreme("min", stop, edge), early, lanes)
                return before + _bounded(loop, extreme("max", start, edge), stop, late, lanes)
    return (replace(loop, body=body, limits=(start, stop)),)
