"""Parts a reduction into partial results, and a stage that folds those."""

from __future__ import annotations

import functools

from tunesmith.ir.expr import Buffer, Load, Var
from tunesmith.ir.folding import within_sizes
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.simplify import nonnegative, substitution
from tunesmith.ir.stage import Stage


@functools.lru_cache(maxsize=1 << 8)
def factored_axes(stage: Stage, *sizes: tuple[str, int]) -> tuple[Var, ...]:
    """The factored axis of a stage, and then its remaining reduce axes."""
    return tuple(Var(name, extent) for name, extent in sizes)


@functools.lru_cache(maxsize=1 << 8)
def factored_stages(
    stage: Stage,
    name: str,
    new_axes: tuple[Var, ...],
    position: int,
    values: tuple[Index, ...],
    guards: tuple[Index, ...],
) -> tuple[Stage, Stage]:
    """The partial stage and its fold, given the old reduce axes' `values` in the new axes."""
    substitute = substitution(dict(zip(stage.reduce_axes, values)))
    where = (*map(substitute, (*stage.where, *within_sizes(stage))), *map(nonnegative, guards))

    def widen(new: Var) -> tuple[Var, ...]:
        return (*stage.axes[:position], new, *stage.axes[position:])

    axes = widen(new_axes[0])
    shape = tuple(each.extent for each in axes)
    outputs = tuple(Buffer(f"{out.name}_rf", shape, out.dtype) for out in stage.outputs)
    terms = tuple(map(substitute, stage.values))
    partials = Stage(name, axes, outputs, terms, new_axes[1:], stage.reducer, where)
    across = Var(new_axes[0].name, new_axes[0].extent)
    loads = tuple(Load(output, tuple(map(as_index, widen(across)))) for output in outputs)
    return partials, Stage(stage.name, stage.axes, stage.outputs, loads, (across,), stage.reducer)
