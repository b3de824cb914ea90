"""The primitive that turns arithmetic on a block's axes into look-ups in tables."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Expr, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, bounds, has_check, reads_memory, variables
from tunesmith.ir.simplify import simplify
from tunesmith.ir.stage import Stage
from tunesmith.schedule.state import Storage
from tunesmith.schedule.trace import Handle
from tunesmith.schedule.tracer import BlockArg, Integer, Tracer, primitive


class Tables(Tracer):
    @primitive
    def cache_index(
        self, block: BlockArg, storage_scope: str, cse_thresh: Integer = 0
    ) -> list[Handle]:
        """Compute the block's arithmetic on its axes once, into tables. Returns their blocks.

        Each largest expression that reads no memory gets a table if it occurs at least
        `cse_thresh` times; otherwise its parts are judged in turn. The largest comes first.

        Before:                         After `cache_index(B, "global")`:
            for i, j in grid(4, 80):        for j in range(80):
                B[i, j] = A[i, j // 2]          index_0[j] = j // 2
                                            for i, j in grid(4, 80):
                                                B[i, j] = A[i, index_0[j]]
        """
        state, number = self._state, self._stage_block(block)
        scope, threshold = self._scope(storage_scope), self._integer(cse_thresh, "cse_thresh", 0)
        taken = frozenset(other.name for other in state.blocks.values())
        stage, tables = _tabulated(state.blocks[number].stage, threshold, taken)
        state.edit(number, stage=stage)
        added = [state.new_number() for _ in tables]
        for new, table in zip(added, tables):
            state.insert(new, state.plain_block(table.name, table), number, 0, after=False)
            state.storage[table.outputs[0]] = Storage(scope)
        return [self._handle("b", new) for new in added]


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
def _tabulated(stage: Stage, threshold: int, taken: frozenset[str]) -> tuple[Stage, list[Stage]]:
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
