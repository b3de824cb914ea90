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
    return [redirected(s, source, cache, only) for s in stages], copy_stage(name, source, cache)


@functools.lru_cache(maxsize=1 << 10)
def redirected(stage: Stage, source: Buffer, copy: Buffer, only: Access | None = None) -> Stage:
    """A stage that reads a copy in place of `source`."""

    def redirect(node: Expr) -> Expr:
        if type(node) is not Load or node.buffer is not source:
            return node
        return node if only and only.indices != node.indices else Load(copy, node.indices)

    return replace(stage, values=tuple(map(rewriter(redirect), stage.values)))
