"""Gives a function the sizes of its call."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tunesmith.ir.expr import Size
from tunesmith.llvm.expressions import Expressions
from tunesmith.llvm.text import Value, literal


def bind_sizes(emitter: Expressions, sizes: Sequence[Size], read: Callable[[int], str]) -> None:
    """Bind each size to the int64 that `read` gives for the position of its name.

    A later size of the same name is a variant's, and is held to its own bound even in calls that
    the variant does not serve, so that its scratch memory stays small.
    """
    given: dict[str, Value] = {}
    for size in sizes:
        if size.name in given:
            value = emitter.apply("min", [given[size.name], literal(size.high, "int64")], "int64")
        else:
            value = given[size.name] = Value(read(len(given)), "int64")
        emitter.scopes.bind(size, value)
