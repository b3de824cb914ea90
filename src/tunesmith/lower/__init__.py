"""From a schedule's state to the loop IR that code generation takes."""

from __future__ import annotations

from tunesmith.lower.nests import build_nest
from tunesmith.lower.printer import print_program
from tunesmith.schedule.state import State


def describe(state: State) -> str:
    """The loop nest of a state as text, with the annotations of its blocks above it."""
    notes = [("root", state.annotations), *((b.name, b.annotations) for b in state.blocks.values())]
    lines = [f"# {name!r}: {dict(values)!r}" for name, values in notes if values]
    return "\n".join([*lines, print_program(build_nest(state))])
