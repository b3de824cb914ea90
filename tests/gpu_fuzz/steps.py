"""Applies random primitives for a GPU: what its rules do, in odd sizes, among arbitrary steps."""

import contextlib

from fuzz.steps import Walk, _Stop

from tunesmith.ir.dtypes import DTYPES
from tunesmith.schedule.region import storage_depth
from tunesmith.schedule.schedule import number_of, state_of

THREADS = ("threadIdx.x",) * 3 + ("threadIdx.y",) * 2 + ("threadIdx.z",)
BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
AHEAD = [("double_buffer", 1)] * 2 + [("async_stages", n) for n in (2, 3, 5)]
WIDTHS = (2, 3, 4, 4, 5, 8, 8, 12, 16, 32, 40, 64)


class GpuWalk(Walk):
    def run(self):
        rng = self.rng
        plain = [self.split, self.reorder, self.place, self.follow, self.fuse, self.cache]
        plain += [self.inline, self.reduce, self.tile, self.slide, self.pack, self.store]
        plain += [self.table, self.sample, self.unit, self.fold, self.mark, self.annotate]
        plain += [self.retype]
        restating = [self.write_out, self.merge, self.common, self.skip, self.mirror, self.group]
        self._try(rng.sample([*restating, self.share, self.reroute], rng.choice([0, 0, 1, 3])))
        threads = [self.bind, self.cooperate, self.cooperate, self.stage, self.stage, self.across]
        self._try(rng.choices([*plain, self.matmul, self.matmul], k=rng.choice([0, 0, 1, 2, 6])))
        if rng.random() < 0.15:
            self._try([self.contend])
        for block in reversed(self.sch.get_child_blocks("root")):
            if not self.sch.get(block).depth and rng.random() < 0.9:
                self._try([lambda block=block: self.launch(block)])
        self._try(rng.choices(threads * 3 + plain, k=rng.randint(0, 8)))
        self._try([self.ahead] * rng.randint(0, 2) + [self.mark] * rng.randint(0, 2))
        self._between_launches()

    def contend(self):
        """Lets the threads of several blocks update a reduction in place."""
        blocks = self.sch.get_child_blocks("root")
        block = self.rng.choice([b for b in blocks if self.sch.get(b).is_reduction] or blocks)
        self.do("update_atomically", block)
        terms, points = self._own(block, True), self._own(block, False)
        self.do("reorder", *terms, *points)
        for loop in terms[:1]:
            outer, inner = self.do("split", loop, [None, self.rng.choice(WIDTHS)])
            self.do("bind", outer, self.rng.choice(BLOCKS))
            self.do("bind", inner, self.rng.choice(THREADS))

    def _try(self, moves):
        for move in moves:
            with contextlib.suppress(_Stop):
                move()

    def _between_launches(self):
        """Makes global what no move has placed within a launch."""
        for block in self.sch.get_child_blocks("root"):
            state, number = state_of(self.sch), number_of(self.sch, block)
            if self.found(block).init_of is None and not storage_depth(state, number):
                for position in range(len(self.sch.get(block).writes)):
                    self.sch.set_scope(block, position, "global")

    def _own(self, block, reduces):
        views = ((loop, self.sch.get(loop)) for loop in self.sch.get_loops(block, True))
        return [n for n, view in views if view.kind == "serial" and view.is_reduction == reduces]

    def _scope(self, block, scope):
        for position in range(len(self.sch.get(block).writes)):
            self.attempt("set_scope", block, position, scope)

    def _threads(self, loops):
        """Binds a piece of some loops, or of several fused, to threads."""
        rng = self.rng
        if len(loops) > 1 and rng.random() < 0.5:
            loops = [self.attempt("fuse", *loops) or loops[-1]]
        factors = [None, rng.choice(WIDTHS), *[rng.choice([2, 4, 4, 3])] * (rng.random() < 0.4)]
        pieces = self.do("split", self.pick(loops), factors)
        for axis in rng.sample(THREADS, 3):
            if self.sch.get(pieces[1]).kind == "serial":
                self.attempt("bind", pieces[1], axis)
        for loop, primitive in zip(pieces[::2], ("unroll", "vectorize")):
            if self.sch.get(loop).extent <= 4 and rng.random() < 0.6:
                self.attempt(primitive, loop)

    def matmul(self):
        block = self.do("as_matmul", self.reduction())[-1]
        if self.rng.random() < 0.5:
            self.do("pad_einsum", block, [self.rng.choice([1, 2, [2, 4], 5]) for _ in range(4)])

    def retype(self):
        self.do("set_dtype", self.intermediate(), self.rng.choice(list(DTYPES)))

    def launch(self, block):
        """Tiles a block for blocks and threads, and brings its neighbours in."""
        rng, spatial = self.rng, self._own(block, False)
        if len(spatial) > 1 and rng.random() < 0.25:
            spatial = [self.do("fuse", *spatial)]
        levels, axes = [[], [], [], []], rng.sample(sorted(set(THREADS)), 3)
        for loop in spatial:
            sizes = [rng.choice([1, 1, 2]), rng.choice([1, 2, 3, 4, 8]), rng.choice([1, 1, 2, 4])]
            for level, piece in zip(levels, self.do("split", loop, [None, *sizes])):
                level.append(piece)
        steps = [self.cut(loop) for loop in self._own(block, True)]
        terms = [pieces[0] for pieces in steps] + [n for pieces in steps for n in pieces[1:]]
        blocks, virtual, threads, inner = levels
        self.do("reorder", *blocks, *virtual, *threads, *terms, *inner)
        for loops, names in ((blocks, rng.sample(BLOCKS, 3)), (virtual, ["vthread.x"] * 2)):
            for loop, axis in zip(loops, names):
                self.attempt("bind", loop, axis)
        for loop, axis in zip(threads[::-1], axes[: rng.randint(1, 3)]):
            self.attempt("bind", loop, axis)
        for loop in inner[-2:] if rng.random() < 0.7 else ():
            self.attempt("unroll", loop)
        if terms and rng.random() < 0.4:
            self.attempt("bind", rng.choice(terms), axes[-1])
        if terms and threads and rng.random() < 0.6:
            self.attempt("accumulate_at", block, threads[-1])
        places = [*blocks[-1:], *threads[-1:] * 2, *terms[:1] * 3]
        for producer in self.sch.get_producers(block):
            self._try([lambda producer=producer: self.cooperate(producer, self.pick(places))])
        self._try([lambda: self.stage(block, self.pick(places))] * rng.randint(0, 2))

    def cooperate(self, block=None, loop=None):
        """Places a producer, and shares it out among the threads."""
        rng, block = self.rng, block or self.intermediate()
        scope = rng.choice(["shared"] * 4 + ["local", "global"])
        early = rng.random() < 0.85
        self._scope(block, scope if early else "global")
        self.do("compute_at", block, loop, rng.random() < 0.5) if loop else self.place(block)
        self._scope(block, scope)
        for reduces in (False, True, False)[: rng.randint(1, 3)]:
            self._try([lambda reduces=reduces: self._threads(self._own(block, reduces))])
        if rng.random() < 0.2:
            self.attempt("storage_align", block, 0, 0, rng.choice([4, 8]), rng.choice([1, 4]))
        for producer in self.sch.get_producers(block) if loop and rng.random() < 0.5 else ():
            self._try([lambda producer=producer: self.cooperate(producer, loop)])

    def stage(self, block=None, loop=None):
        block = block or self.block()
        position = self.pick(range(len(self.sch.get(block).reads)))
        self.cooperate(self.do("cache_read", block, position, "shared"), loop)

    def across(self):
        self._threads(self._own(self.reduction(), True))

    def bind(self):
        self.do("bind", self.loop(), self.rng.choice([*THREADS, *BLOCKS, "vthread.y"]))

    def ahead(self):
        block = self.block(lambda view: view.depth > 0)
        loops = self.sch.get_loops(block)[: self.sch.get(block).depth]
        self.do("annotate", self.pick(loops[-1:]), *self.rng.choice(AHEAD))
