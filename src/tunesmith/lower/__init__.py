"""From a schedule's state to the loop IR that code generation takes."""

from __future__ import annotations

from tunesmith.lower.expand import expand
from tunesmith.lower.flatten import flatten
from tunesmith.lower.nests import build_nest
from tunesmith.lower.nodes import Program
from tunesmith.lower.printer import print_program
from tunesmith.lower.sums import with_blocked_sums
from tunesmith.lower.vectors import with_native_vectors
from tunesmith.schedule.state import State


def lower(state: State) -> Program:
    """The program of a state: flat, unrolled, with vectors that fit registers and tails apart."""
    return expand(flatten(with_blocked_sums(build_nest(with_native_vectors(state)))))


def describe(state: State) -> str:
    """The loop nest of a state as text, with the annotations of its blocks above it."""
    notes = [("root", state.annotations), *((b.name, b.annotations) for b in state.blocks.values())]
    lines = [f"# {name!r}: {dict(values)!r}" for name, values in notes if values]
    return "\n".join([*lines, print_program(build_nest(state))])
