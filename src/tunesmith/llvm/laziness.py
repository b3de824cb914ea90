"""Makes the laziness of `select` explicit, so that vector code can compute both arms, once.

Only two things could tell that an arm was computed: a load that is out of bounds, and the report
of a bad index. The first gets a mask, and the second becomes a value that is chosen with the arms.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunesmith.ir.bounds import is_inside
from tunesmith.ir.expr import Expr, Load, Op, walk
from tunesmith.ir.index import as_index
from tunesmith.ir.simplify import FALSE, TRUE, both, nonnegative, simplify
from tunesmith.lower.nodes import Store

# The conditions around a use, from the outside in, each with the value that leads there.
Path = tuple[tuple[Expr, bool], ...]


def eager(values: Sequence[Expr]) -> tuple[list[Expr], Expr]:
    """`values` with `masked(condition, load)` for guarded loads, and whether an index is bad."""
    failure = functools.reduce(_either, map(_failure, values), FALSE)
    *values, failure = _with_masks([*values, failure])
    return values, failure


def with_masked_places(store: Store) -> Store:
    """A store whose places' indices have those masks too, as a scatter's may need."""
    if not any(is_risky(index) for place in store.places for index in place.indices):
        return store
    places = (Load(place.buffer, tuple(_with_masks([*place.indices]))) for place in store.places)
    return replace(store, places=tuple(places))


@functools.lru_cache(maxsize=1 << 14)
def is_risky(node: Expr) -> bool:
    """Whether an expression could fault where it is not wanted."""
    return (isinstance(node, Load) and not is_inside(node)) or any(map(is_risky, node.operands))


def _either(a: Expr, b: Expr) -> Expr:
    return a if a is b else simplify(Op("or", (a, b), "bool"))


@functools.lru_cache(maxsize=1 << 14)
def _failure(node: Expr) -> Expr:
    parts = [_failure(operand) for operand in node.operands]
    match node:
        case Op("checked", args):
            parts.append(Op("outside", args, "bool"))
        case Op("select", (condition, _, _)) if parts[1] is not parts[2]:
            parts[1:] = [Op("select", (condition, *parts[1:]), "bool")]
    return functools.reduce(_either, parts, FALSE)


def _with_masks(roots: list[Expr]) -> list[Expr]:
    nodes = list(filter(is_risky, walk(roots, stop=lambda node: not is_risky(node))))
    uses = defaultdict[Expr, set[Path | None]](set, {root: {()} for root in roots})
    paths: dict[Expr, Path | None] = {}
    for node in reversed(nodes):
        path = paths[node] = _enclosing(uses[node])
        steps: list[Path] = [()] * len(node.operands)
        if isinstance(node, Op) and node.name == "select":
            steps[1:] = ((node.args[0], True),), ((node.args[0], False),)
        for operand, step in zip(node.operands, steps):
            uses[operand].add(None if path is None else path + step)
    if all(path == () for path in paths.values()):
        return roots

    done: dict[Expr, Expr] = {}

    @functools.cache
    def condition_of(path: Path) -> Expr:
        if not path:
            return TRUE
        test = done.get(path[-1][0], path[-1][0])
        return both(condition_of(path[:-1]), test if path[-1][1] else Op("not", (test,), "bool"))

    for node in nodes:
        done[node] = new = node.with_operands(tuple(done.get(x, x) for x in node.operands))
        if isinstance(new, Load) and not is_inside(new) and (path := paths[node]) != ():
            mask = _in_range(new) if path is None else condition_of(path)
            done[node] = Op("masked", (mask, new), new.dtype)
    return [done.get(root, root) for root in roots]


def _enclosing(uses: set[Path | None]) -> Path | None:
    """The one path under which a node is needed, or None if that takes several."""
    if len(uses) == 1 or () in uses:
        return () if () in uses else next(iter(uses))
    paths = {path for path in uses if path is not None}
    for length in range(max(map(len, paths)), min(map(len, paths)) - 1, -1):
        longest = [path for path in paths if len(path) == length]
        paths.update(p[:-1] for p in longest if (*p[:-1], (p[-1][0], not p[-1][1])) in paths)
    first = min(paths, key=len)
    return first if None not in uses and all(p[: len(first)] == first for p in paths) else None


def _in_range(load: Load) -> Expr:
    """A load that is needed on several paths is made wherever it is safe."""
    index = as_index(load.indices[0])
    return both(nonnegative(index), nonnegative(as_index(load.buffer.shape[0]) - 1 - index))
