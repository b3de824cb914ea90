"""Has stages read or write through a copy."""

from __future__ import annotations

import functools
from dataclasses import replace

from tunesmith.ir.access import Access
from tunesmith.ir.expr import Buffer, Expr, Load, Var, rewriter
from tunesmith.ir.index import as_index
from tunesmith.ir.stage import Stage


def copy_stage(name: str, source: Buffer, target: Buffer) -> Stage:
    axes = tuple(Var(f"i{dim}", extent) for dim, extent in enumerate(source.shape))
    return Stage(name, axes, (target,), (Load(source, tuple(map(as_index, axes))),))


@functools.lru_cache(maxsize=1 << 10)
def write_through(stage: Stage, target: Buffer, name: str) -> tuple[Stage, Stage]:
    """A stage that writes a new buffer in place of `target`, and the copy from that to `target`."""
    cache = Buffer(name, target.shape, target.dtype)
    outputs = tuple(cache if output is target else output for output in stage.outputs)
    return replace(stage, outputs=outputs), copy_stage(name, cache, target)


@functools.lru_cache(maxsize=1 << 10)
def read_through(
    stages: tuple[Stage, ...], source: Buffer, name: str, only: Access | None = None
) -> tuple[list[Stage], Stage]:
    """Stages that read a new buffer in place of `source`, and the copy that fills it.

    With `only`, their other reads of the source stay as they are.
    """
    cache = Buffer(name, source.shape, source.dtype)

    def redirect(node: Expr) -> Expr:
        if (
            type(node) is Load
            and node.buffer is source
            and (not only or only.indices == node.indices)
        ):
            return Load(cache, node.indices)
        return node

    readers = [replace(s, values=tuple(map(rewriter(redirect), s.values))) for s in stages]
    return readers, copy_stage(name, source, cache)
