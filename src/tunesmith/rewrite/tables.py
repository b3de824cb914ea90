"""Moves a stage's arithmetic on its axes into stages of their own."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, bounds, has_check, reads_memory, variables
from tunesmith.ir.simplify import simplify
from tunesmith.ir.stage import Stage


def _parts(node: Expr) -> tuple[Expr, ...]:
    return () if isinstance(node, Op) and node.name == "tabled" else node.operands


def _is_eligible(node: Expr) -> bool:
    bare = isinstance(node, Var) or (
        isinstance(node, Index) and not node.const and list(node.terms.values()) == [1]
    )
    # A check must stay where it is, under the conditions that guard it.
    return not (bare or reads_memory(node) or has_check(node)) and bool(variables(node))


def table_candidates(stage: Stage, threshold: int) -> list[Expr]:
    """The expressions that `cache_index` would tabulate, the largest first."""
    nodes = list(walk(stage.values))
    uses = Counter(stage.values)
    chosen = set()
    for node in reversed(nodes):
        if uses[node] >= max(threshold, 1) and _is_eligible(node):
            chosen.add(node)
        else:
            for part in _parts(node):
                uses[part] += uses[node]
    return sorted((n for n in nodes if n in chosen), key=lambda n: -len(list(walk([n]))))


@functools.lru_cache(maxsize=1 << 8)
def tabulated(stage: Stage, threshold: int, taken: frozenset[str]) -> tuple[Stage, list[Stage]]:
    """A stage that looks its candidates up, and their tables, under names that are not `taken`."""
    chosen = table_candidates(stage, threshold)
    names = (f"index_{n}" for n in range(len(taken) + len(chosen)) if f"index_{n}" not in taken)
    tables, lookups = [], {}
    for expr, name in zip(chosen, names):
        axes = tuple(a for a in stage.axes + stage.reduce_axes if a in variables(expr))
        narrow = expr.dtype == "int64" and max(map(abs, bounds(expr))) < 1 << 31
        table = Buffer(name, tuple(a.extent for a in axes), "int32" if narrow else expr.dtype)
        value = expr if isinstance(expr, Index) or expr.dtype != "int64" else as_index(expr)
        tables.append(
            Stage(name, axes, (table,), (Op("cast", (value,), "int32") if narrow else value,))
        )
        lookup: Expr = Load(table, tuple(map(as_index, axes)))
        if expr.dtype == "int64":
            # Regions are inferred from the original, and code is made from the look-up.
            wide = Op("cast", (lookup,), "int64") if narrow else lookup
            lookup = Op("tabled", (wide, value), "int64")
        lookups[expr] = lookup

    @functools.cache
    def rewrite(node: Expr) -> Expr:
        if node in lookups or not _parts(node):
            return lookups.get(node, node)
        rebuilt = node.with_operands(tuple(map(rewrite, node.operands)))
        return simplify(rebuilt) if isinstance(rebuilt, Load) else rebuilt

    return replace(stage, values=tuple(map(rewrite, stage.values))), tables
