"""Runs of stages that a workload repeats, with a state that each round hands to the next.

Marked copies stand around such a run. First come its counter and a stage that takes in each tensor
of the state, and last a stage that gives out each. So the stages as they stand make one round.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from tunesmith.errors import WorkloadError
from tunesmith.ir.bounds import normalized
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var, rewriter, walk
from tunesmith.ir.index import ZERO, Index, as_index
from tunesmith.ir.simplify import simplify, substitution
from tunesmith.ir.stage import Mark, Rounds, Stage

MAX_STEPS = 1 << 20  # of repeats inside each other, all told
MAX_NESTING = 3  # since lowering writes a round out up to four times


class Carry(NamedTuple):
    """One tensor of the state: before all rounds, before one, after that one, and after all."""

    start: Buffer
    current: Buffer
    following: Buffer
    final: Buffer


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    count: int
    counter: Buffer  # holds the number of the round
    carries: tuple[Carry, ...]
    body: range  # the positions of the stages between its marks

    @property
    def round(self) -> Expr:
        """The counter in normal form: a number of known range, which stays put in a nest."""
        return Op("within", (Load(self.counter, ()), ZERO, as_index(self.count - 1)), "int64")


def counter_stage(rounds: Rounds, name: str) -> Stage:
    counter = Buffer(name, (), "int64")
    return Stage(name, (), (counter,), (Const(0, "int64"),), mark=Mark(rounds, "count", 0))


def copy_stage(source: Buffer, copy: Buffer, mark: Mark | None = None) -> Stage:
    axes = tuple(Var(f"i{n}", extent) for n, extent in enumerate(source.shape))
    return Stage(copy.name, axes, (copy,), (Load(source, axes),), mark=mark)


def reads_of(stage: Stage) -> list[Buffer]:
    return [node.buffer for node in walk(stage.values) if isinstance(node, Load)]


def marks_by_repeat(stages: Sequence[Stage]) -> dict[Rounds, list[Stage]]:
    """Each repeat's counter, then what takes its state in, and then what gives it out."""
    marks = {stage: stage.mark for stage in stages if stage.mark}
    found: dict[Rounds, list[Stage]] = {}
    for stage in sorted(marks, key=lambda stage: marks[stage][1:]):
        found.setdefault(marks[stage].rounds, []).append(stage)
    return found


def bracketed(order: Sequence[Stage], marks: Mapping[Rounds, list[Stage]]) -> list[Stage]:
    """Stages in an order of their reads, with just those of each repeat between its marks."""
    ends = [stage.mark.rounds for stage in order if stage.mark and stage.mark.role == "leave"]
    if not ends:
        return list(order)
    own = marks[list(dict.fromkeys(ends))[-1]]
    entering, leaving = own[: len(own) // 2 + 1], own[len(own) // 2 + 1 :]
    end = min(map(order.index, set(leaving).intersection(order)))
    earlier = [stage for stage in order[:end] if stage not in own]
    inside = _varying(earlier, own, marks)
    return [
        *bracketed([stage for stage in earlier if stage not in inside], marks),
        *entering,
        *bracketed([stage for stage in earlier if stage in inside], marks),
        *leaving,
        *(stage for stage in order[end:] if not stage.mark or stage.mark.role != "leave"),
    ]


def _varying(
    stages: Sequence[Stage], own: Sequence[Stage], marks: Mapping[Rounds, list[Stage]]
) -> set[Stage]:
    """The stages that each round computes anew. An inner repeat is among them whole, or not."""
    inside, reads = set(own), {stage: reads_of(stage) for stage in stages}
    while True:
        leaving = (stage for stage in inside if stage.mark and stage.mark.role == "leave")
        results = {buffer for stage in leaving for buffer in reads_of(stage)}
        before, made = len(inside), {output for stage in inside for output in stage.outputs}
        for stage in stages:
            if not (made.isdisjoint(reads[stage]) and results.isdisjoint(stage.outputs)):
                inside.update(marks[stage.mark.rounds] if stage.mark else [stage])
                made.update(stage.outputs)
        if len(inside) == before:
            return inside


def repeats_of(stages: Sequence[Stage], outputs: Sequence[Buffer]) -> tuple[Repeat, ...]:
    """The repeats of bracketed stages, each before those inside it."""
    repeats = [_repeat(stages, marks) for marks in marks_by_repeat(stages).values()]
    repeats.sort(key=lambda repeat: repeat.body.start)
    for repeat in repeats:
        body, size = repeat.body, len(repeat.carries)
        made = {b for stage in stages[body.start : body.stop] for b in stage.outputs}
        made_here = {b for s in stages[body.start : body.stop] if not s.mark for b in s.outputs}
        if len(made_here.intersection(carry.following for carry in repeat.carries)) < size:
            raise WorkloadError("each tensor of a repeated state needs a stage of its own")
        outside = (*stages[: body.start], *stages[body.stop + size :])
        used = {*outputs, *(buffer for stage in outside for buffer in reads_of(stage))}
        for buffer in used & {*made, repeat.counter, *(each.current for each in repeat.carries)}:
            raise _escaped(buffer)
        around = [each.count for each in repeats if body.start in each.body]
        if len(around) > MAX_NESTING or prod(around) > MAX_STEPS:
            raise WorkloadError(
                f"te.iterate may lie {MAX_NESTING} deep in itself, with {MAX_STEPS} steps in all"
            )
    return tuple(repeats)


def _repeat(stages: Sequence[Stage], marks: Sequence[Stage]) -> Repeat:
    counter, *copies = marks
    if not counter.mark or not marks[-1].mark or marks[-1].mark.role != "leave":
        raise _escaped(marks[-1].outputs[0])
    entering, leaving = copies[: len(copies) // 2], copies[len(copies) // 2 :]
    carries = tuple(
        Carry(reads_of(a)[0], a.outputs[0], reads_of(b)[0], b.outputs[0])
        for a, b in zip(entering, leaving)
    )
    body = range(stages.index(entering[-1]) + 1, stages.index(leaving[0]))
    return Repeat(counter.mark.rounds.count, counter.outputs[0], carries, body)


def _escaped(buffer: Buffer) -> WorkloadError:
    return WorkloadError(
        f"{buffer.name} belongs to a step of te.iterate, and is used outside it: make it part of "
        "the state"
    )


def later_round(stages: Sequence[Stage], rounds: Rounds) -> list[Stage]:
    """The stages of any round but the first, which begin by setting the counter and the state."""
    repeat = _repeat(stages, marks_by_repeat(stages)[rounds])
    count = Op("add", (Load(repeat.counter, ()), Const(1, "int64")), "int64")
    return [
        Stage(repeat.counter.name, (), (repeat.counter,), (count,)),
        *(copy_stage(carry.following, carry.current) for carry in repeat.carries),
        *stages[repeat.body.start : repeat.body.stop],
    ]


def runs_at(position: int, repeats: Sequence[Repeat]) -> int:
    """How often the stage at a position runs."""
    return prod(repeat.count for repeat in repeats if position in repeat.body)


def normalized_in(stage: Stage, repeats: Sequence[Repeat]) -> Stage:
    """A stage in normal form. The proofs of its bounds take each counter for one more axis."""
    read = reads_of(stage) if repeats else ()
    axes = {each: Var("round", each.count) for each in repeats if each.counter in read}
    if not axes:
        return normalized(stage)
    loads: dict[Expr, Expr] = {Load(each.counter, ()): axis for each, axis in axes.items()}
    values = tuple(map(rewriter(lambda node: loads.get(node, node)), stage.values))
    wider = replace(stage, values=values, reduce_axes=(*stage.reduce_axes, *axes.values()))
    back = substitution({axis: as_index(each.round) for each, axis in axes.items()})
    return replace(stage, values=tuple(map(back, normalized(wider).values)))


def with_variables(stage: Stage, rounds: Mapping[Expr, Index]) -> Stage:
    """A stage in normal form, with these in place of the rounds of some repeats."""
    bind = rewriter(lambda node: rounds.get(node) or simplify(node))
    return replace(
        stage, values=tuple(map(bind, stage.values)), where=tuple(map(bind, stage.where))
    )
