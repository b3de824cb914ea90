"""Draws what random primitives seldom reach: chains of rings, and scans in tiles and squares."""

import contextlib

from fuzz.language import Language
from fuzz.steps import Walk, _Stop

import tunesmith as ts


def draw_directed(rng, target, counts):
    graph = Language(rng)
    kind = rng.choice([graph.chain, graph.solver, graph.relaxation])
    kind(graph.input(graph.shape(2)))
    walk = Walk(rng, ts.Schedule(graph.finished(), target=target), counts)
    for move in [_roll if kind == graph.chain else _tile, *[Walk.mark] * rng.randint(0, 3)]:
        with contextlib.suppress(_Stop):
            move(walk)
    return walk.sch


def _roll(walk):
    sch, rng = walk.sch, walk.rng
    *producers, last = map(sch.get_block, sch.blocks)
    factors = [None, rng.randint(2, 9), rng.choice([1, 1, 2, 3])]
    _, rows, _ = walk.do("split", sch.get_loops(last)[0], factors)
    for block in reversed(producers):
        walk.do("compute_at", block, rows, True)
    for block in producers:
        with contextlib.suppress(_Stop):
            walk.do("rolling_buffer", block, 0)


def _tile(walk):
    sch, rng = walk.sch, walk.rng
    first, second, *terms = sch.get_loops(sch.get_block(sch.blocks[-1]))
    pieces = [walk.do("split", x, [None, *rng.choices([1, 2, 3], k=2)]) for x in (first, second)]
    squares, tiles, points = zip(*rng.sample(pieces, 2))
    walk.do("unroll", points[1])
    walk.do("reorder", *squares, *tiles, *terms, *points)
    walk.do("parallel", rng.choice([tiles[0], *[walk.do("fuse", *squares)] * 3]))
