"""Mutators, which make a new trace that is close to a good one."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tunesmith.schedule import Trace
from tunesmith.schedule.primitives.annotations import PARALLEL
from tunesmith.space.neighbours import moves


class Mutator(Protocol):
    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        """A changed trace, or None if this mutator has nothing to change in it."""


def _mutated(trace: Trace, positions: Sequence[int], rng: random.Random) -> Trace | None:
    reach = rng.choice((1, 2, 4, 16))
    for position in rng.sample(positions, len(positions)):
        if options := moves(trace.instructions[position], trace.decisions[position], reach):
            return trace.with_decision(position, rng.choice(options), remove_postproc=True)
    return None


def _samplers(trace: Trace, *kinds: str) -> list[int]:
    return [position for position in trace.decisions if trace.instructions[position].kind in kinds]


def _annotating(trace: Trace, *keys: str) -> list[int]:
    """The samplers whose values go straight into annotations with these keys."""
    steps = trace.instructions
    values = [step.args["ann_val"] for step in steps if step.args.get("ann_key") in keys]
    return [n for n in _samplers(trace, "sample_categorical") if steps[n].outputs[0] in values]


@dataclass(frozen=True, slots=True)
class MutateTileSize:
    """Changes one tiling."""

    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        return _mutated(trace, _samplers(trace, "sample_tile", "sample_perfect_tile"), rng)


@dataclass(frozen=True, slots=True)
class MutateComputeLocation:
    """Moves one block."""

    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        return _mutated(trace, _samplers(trace, "sample_compute_location"), rng)


@dataclass(frozen=True, slots=True)
class MutateParallel:
    """Changes the number of jobs, which may turn threads off or on."""

    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        return _mutated(trace, _annotating(trace, PARALLEL), rng)


@dataclass(frozen=True, slots=True)
class MutateUnroll:
    """Changes the unrolling, the vectors of a step, or any other choice among listed values."""

    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        choices = set(_samplers(trace, "sample_categorical")) - set(_annotating(trace, PARALLEL))
        return _mutated(trace, sorted(choices), rng)


@dataclass(frozen=True, slots=True, eq=False)
class MutateSpace:
    """Takes a trace's decisions to another space with the same samplers: with packing, say."""

    spaces: Sequence[Trace]

    def apply(self, trace: Trace, rng: random.Random) -> Trace | None:
        def kinds(trace: Trace) -> list[tuple[str, int]]:
            """Each sampler's, with how many values it gives."""
            steps = map(trace.instructions.__getitem__, trace.decisions)
            return [(step.kind, len(step.outputs)) for step in steps]

        trace = trace.without_postproc()
        alike = [s for s in self.spaces if kinds(s) == kinds(trace) and len(s) != len(trace)]
        if not alike:
            return None
        space = rng.choice(alike)
        return Trace(space.instructions, dict(zip(space.decisions, trace.decisions.values())))
