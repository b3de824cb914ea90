"""Applies random primitives, legal or not, and checks that a refusal changes nothing."""

import contextlib
from itertools import combinations, takewhile
from math import prod

import tunesmith as ts
from tunesmith.ir.access import accesses
from tunesmith.schedule.region import read_region
from tunesmith.schedule.schedule import number_of, state_of

SCOPES = ("global", "shared", "local")
FACTORS = (1, 2, 2, 3, 3, 4, 4, 5, 8, 16)
LAYOUTS = (
    lambda *i: i[::-1],
    lambda *i: (i[-1] // 4, *i[:-1], i[-1] % 4),
    lambda *i: (i[0] % 3, *i[1:], i[0] // 3),
    lambda *i: (*i[:-1], i[-1] + i[0]),
    lambda *i: (*i[:-1], (i[-1] + 2) // 3, (i[-1] + 2) % 3),
    lambda *i: (*i[:-1], 200 - i[-1]),
    lambda *i: (*i[:-1], i[-1] % 5),
)


class Walk:
    """A random walk over schedules. `counts` gains a (primitive, accepted) pair for each call."""

    def __init__(self, rng, schedule, counts):
        self.rng, self.sch, self.counts = rng, schedule, counts

    def run(self):
        rng = self.rng
        shaping = [self.split, self.reorder, self.place, self.follow] * 3
        shaping += [self.fuse, self.cache, self.inline, self.reduce, self.tile, self.slide] * 2
        shaping += [self.pack, self.store, self.table, self.sample, self.unit, self.fold]
        marking = [self.mark] * 4 + [self.annotate]
        moves = [
            rng.choice(shaping + marking[2:]) for _ in range(rng.randint(1, rng.choice([10, 30])))
        ]
        restating = [self.write_out, self.merge, self.common, self.skip, self.mirror, self.group]
        restating += [self.share, self.reroute, self.narrow]
        moves = rng.sample(restating, rng.choice([0, 1, 3, len(restating)])) + moves
        for move in moves + [rng.choice(marking) for _ in range(rng.randint(0, 5))]:
            with contextlib.suppress(_Stop):
                move()

    def do(self, primitive, *args):
        before, state = self.sch.trace.instructions, state_of(self.sch).copy()
        try:
            result = getattr(self.sch, primitive)(*args)
        except ts.ScheduleError as error:
            self.counts[primitive, False] += 1
            request, _, text = str(error).partition(": ")
            assert request.startswith(f"{primitive} on block "), error
            assert "; " in text or " must " in text, f"no legal choice is given: {error}"
            assert self.sch.trace.instructions == before
            assert _contents(state_of(self.sch)) == _contents(state)
            raise _Stop from None
        except Exception as error:
            error.add_note(f"in {primitive}{args}")
            raise
        self.counts[primitive, True] += 1
        return result

    def attempt(self, primitive, *args):
        with contextlib.suppress(_Stop):
            return self.do(primitive, *args)

    def pick(self, items, promising=lambda item: True):
        """One of some items: nearly always a promising one, or most calls would be refused."""
        if self.rng.random() < 0.85:
            items = list(filter(promising, items))
        if not items:
            raise _Stop
        return self.rng.choice(items)

    def likely(self, items, promising):
        """As `pick`, where most workloads have no promising item."""
        if self.rng.random() < 0.99:
            items = list(filter(promising, items))
        return self.pick(items)

    def block(self, wanted=lambda view: True):
        return self.pick(self.sch.get_child_blocks("root"), lambda b: wanted(self.sch.get(b)))

    def found(self, block):
        """A block as the state holds it."""
        return state_of(self.sch).blocks[number_of(self.sch, block)]

    def holds(self, loop, block):
        return number_of(self.sch, loop) in self.found(block).loops

    def inside(self, loop):
        return state_of(self.sch).under(number_of(self.sch, loop))

    def is_open(self, block):
        """Whether nothing has fixed where a block's results start or are kept."""
        found, init = self.found(block), state_of(self.sch).init_block(number_of(self.sch, block))
        return (found.accumulator, found.rolling, init) == (None, None, None)

    def reduction(self):
        blocks = self.sch.get_child_blocks("root")
        return self.pick(blocks, lambda b: self.sch.get(b).is_reduction and self.is_open(b))

    def intermediate(self):
        return self.block(lambda view: not view.is_output)

    def loop(self, block=None):
        return self.pick(self.sch.get_loops(block or self.block()))

    def cut(self, loop):
        factors = [self.rng.choice(FACTORS) for _ in range(self.rng.choice([1, 1, 1, 2]))]
        factors.insert(self.rng.choice([0, 0, 0, 1]), None)
        return self.do("split", loop, factors)

    def split(self):
        self.cut(self.loop())

    def fuse(self):
        def alike(loops):
            views = zip(map(self.sch.get, loops), map(self.inside, loops))
            return len({(view.is_reduction, view.kind, len(inside)) for view, inside in views}) == 1

        loops, count = self.sch.get_loops(self.block()), self.rng.randint(2, 3)
        fused = self.do(
            "fuse", *self.pick([loops[n:][:count] for n in range(len(loops) - 1)], alike)
        )
        if self.rng.random() < 0.5:
            self.cut(fused)

    def reorder(self):
        loops = self.sch.get_loops(self.block(), self.rng.random() < 0.5)
        self.do("reorder", *self.rng.sample(loops, self.pick(range(2, len(loops) + 1))))

    def unit(self):
        self.do("add_unit_loop", self.rng.choice([self.block, self.loop])())

    def place(self, block=None, promising=lambda loop: True):
        block = block or self.intermediate()
        consumers = self.sch.get_consumers(self.pick([block], self.is_open))

        def fits(loop):
            shared = all(self.holds(loop, consumer) for consumer in consumers)
            return shared and not self.holds(loop, block) and promising(loop)

        loop = self.pick(self.sch.get_loops(self.pick(consumers)), fits)
        self.do("compute_at", block, loop, self.rng.random() < 0.5)

    def follow(self, producer=None, consumer=None):
        producer = producer or self.intermediate()
        consumer = self.pick(
            [consumer] if consumer else self.sch.get_consumers(producer), self.is_open
        )
        loops = self.sch.get_loops(producer)
        spatial = list(takewhile(lambda loop: not self.sch.get(loop).is_reduction, loops))
        loop = self.pick(loops, lambda loop: loop in spatial and not self.holds(loop, consumer))
        self.do("reverse_compute_at", consumer, loop, self.rng.random() < 0.5)

    def slide(self):
        """Rolls a buffer that is read at several places, or at a sum of axes."""
        windows = []
        for reader in self.sch.get_child_blocks("root"):
            reads = accesses(self.found(reader).stage)
            for position, buffer in enumerate(self.sch.get(reader).reads):
                places = [read.indices for read in reads if read.buffer is buffer]
                if len(places) > 1 or any(len(index.terms) > 1 for index in places[0]):
                    windows.append((reader, position, buffer))
        reader, position, buffer = self.pick(windows)
        writers = [b for b in self.sch.get_producers(reader) if buffer in self.sch.get(b).writes]
        block = writers[0] if writers else self.do("cache_read", reader, position, "global")

        def overlaps(loop):
            state, number = state_of(self.sch), number_of(self.sch, loop)
            depth, digit = len(state.path_to(number)), state.loops[number].digits[-1]
            region = read_region(state, self.found(block), [number_of(self.sch, reader)], depth)
            return any(0 < span.start.terms.get(digit, 0) < span.size for span in region)

        self.place(block, overlaps)
        self.do("rolling_buffer", block, 0)

    def inline(self):
        self.do(
            "compute_inline", self.block(lambda view: not (view.is_output or view.is_reduction))
        )

    def fold(self):
        def is_elementwise(consumer):
            views = [self.sch.get(b) for b in (consumer, *self.sch.get_producers(consumer))]
            shapes = [sorted(view.writes[0].shape) for view in views]
            if shapes[1:] != shapes[:1] or any(view.is_reduction for view in views):
                return False
            return views[1].consumers == views[:1] and not views[1].is_output

        blocks = self.sch.get_child_blocks("root")
        self.do("reverse_compute_inline", self.pick(blocks, is_elementwise))

    def write_out(self):
        def is_short(view):
            return view.is_reduction and prod(view.reduce_shape) <= 12

        self.do("unroll_reduction", self.block(is_short))

    def merge(self):
        def are_siblings(pair):
            a, b = map(self.sch.get, pair)
            later = {a}
            for view in self.sch.blocks:
                later.update([view] if later.intersection(view.producers) else [])
            return (a.shape, a.reduce_shape) == (b.shape, b.reduce_shape) and b not in later

        pairs = list(combinations(self.sch.get_child_blocks("root"), 2))
        self.do("merge_blocks", self.likely(pairs, are_siblings))

    def common(self):
        blocks = self.sch.get_child_blocks("root")
        costly = [
            block for block in blocks if ("sqrt", "float32") in self.sch.get(block).operations
        ]
        self.do("cache_common", self.likely([costly or blocks], lambda _: len(costly) > 1))

    def restate(self, primitive):
        """One that few blocks allow, so a copy is asked first."""

        def allows(block):
            with contextlib.suppress(ts.ScheduleError):
                return getattr(self.sch.copy(), primitive)(block) or True

        self.do(primitive, self.likely(self.sch.get_child_blocks("root"), allows))

    def skip(self):
        self.restate("skip_unused")

    def mirror(self):
        self.restate("mirror")

    def group(self):
        self.restate("group_axes")

    def narrow(self):
        self.restate("narrow_indices")

    def share(self):
        host = self.block(lambda view: view.loops)
        reads, loop = set(self.sch.get(host).reads), self.pick(self.sch.get_loops(host)[:1])

        def allows(block):
            view = self.sch.get(block)
            with contextlib.suppress(ts.ScheduleError):
                shares = not reads.isdisjoint(view.reads + view.writes)
                return shares and not self.sch.copy().compute_with(block, loop)

        if self.rng.random() < 0.5:
            loop = self.cut(loop)[0]
        self.do("compute_with", self.likely(self.sch.get_child_blocks("root"), allows), loop)

    def reroute(self):
        block = self.block(lambda view: view.consumers)
        readers = self.sch.get_consumers(block)
        readers = self.rng.sample(readers, self.pick(range(1, len(readers) + 1)))
        self.do("cache_write", block, 0, self.rng.choice(SCOPES), readers)

    def cache(self):
        block, scope = self.block(), self.rng.choice(SCOPES)
        view = self.sch.get(block)
        if self.rng.random() < 0.5:
            self.place(self.do("cache_read", block, self.pick(range(len(view.reads))), scope))
        else:
            copy = self.do("cache_write", block, self.pick(range(len(view.writes))), scope)
            self.follow(block, copy)

    def pack(self, block=None):
        block = block or self.block()
        buffer = self.pick(range(len(self.sch.get(block).reads)))
        loop = self.pick([None, *self.sch.get_loops(block)])
        self.do(
            "pack", block, buffer, loop, self.rng.choice(SCOPES), self.rng.choice([None, 0, 0, 1])
        )

    def table(self):
        self.do("cache_index", self.block(), self.rng.choice(SCOPES), self.rng.randint(0, 2))

    def store(self):
        rng, block = self.rng, self.intermediate()
        if self.sch.get(block).writes[0].shape:
            self.attempt("transform_layout", block, ("write", 0), rng.choice(LAYOUTS))
        if rng.random() < 0.4:
            self.attempt("storage_align", block, 0, rng.randint(-1, 1), rng.choice(FACTORS), 1)
        self.do("set_scope", block, 0, rng.choice(SCOPES))

    def reduce(self):
        block = self.reduction()
        primitive = self.rng.choice(["rfactor", "rfactor", "decompose_reduction", "accumulate_at"])
        if primitive != "rfactor":
            self.do(primitive, block, self.loop(block))
            return
        loops = self.sch.get_loops(block)
        loop = self.pick(loops, lambda n: self.sch.get(n).is_reduction and len(self.inside(n)) == 1)
        loop = self.pick(self.cut(loop)) if self.rng.random() < 0.6 else loop
        self.do("rfactor", loop, self.rng.randint(-1, 1))

    def tile(self):
        """What the tuning rules do to a reduction, which single steps would seldom reach."""
        rng, sch, block = self.rng, self.sch, self.reduction()
        levels = {(reduces, n): [] for n in (0, 1) for reduces in (False, True)}
        for loop in sch.get_loops(block, True):
            reduces = sch.get(loop).is_reduction
            for n, piece in enumerate(self.do("split", loop, [None, rng.choice(FACTORS)])):
                levels[reduces, n].append(piece)
        outer, inner = levels[False, 0] + levels[True, 0], levels[True, 1] + levels[False, 1]
        outer = rng.sample(outer, len(outer))
        self.pick(outer)
        if self.rng.random() < 0.3:
            inner = rng.sample(inner, len(inner))
        self.do("reorder", *outer, *inner)
        self.attempt("accumulate_at", block, outer[-1])
        for consumer in sch.get_consumers(block)[: rng.choice([0, 1, 1, 2])]:
            self.attempt("reverse_compute_at", consumer, outer[-1])
        if rng.random() < 0.7:
            for loop in levels[False, 1]:
                self.attempt("vectorize" if loop is inner[-1] else "unroll", loop)
        if rng.random() < 0.4:
            self.pack(block)

    def sample(self):
        block = self.block()
        loop = self.loop(block)
        match self.rng.randrange(4):
            case 0:
                self.do("split", loop, self.do("sample_perfect_tile", loop, 3))
            case 1:
                self.do("split", loop, [None, *self.do("sample_tile", [loop])])
            case 2:
                self.do("split", loop, [None, self.do("sample_categorical", [2, 7], [0.5, 0.5])])
            case 3:
                self.do("compute_at", block, self.do("sample_compute_location", block))

    def mark(self):
        primitive = self.rng.choice(["vectorize", "vectorize", "vectorize", "parallel", "unroll"])
        loops = self.sch.get_loops(self.block())
        if self.rng.random() < 0.6:
            loops = loops[:1] if primitive == "parallel" else loops[-1:]
        loop = self.pick(loops)
        if primitive != "unroll" or self.sch.get(loop).extent <= 16:  # longer ones only cost time
            self.do(primitive, loop)

    def annotate(self):
        loop, key = self.loop(), self.rng.choice(["prefetch", "pragma_auto_unroll_max_step"])
        self.do("annotate", loop, key, self.rng.choice([0, 4, 16, 32]))
        if self.rng.random() < 0.2:
            self.do("unannotate", loop, self.rng.choice([key, key, key, "absent"]))


class _Stop(Exception):
    """A move cannot go on."""


def _contents(state):
    """All that a schedule is printed and lowered from."""
    return list(state.blocks.items()), state.loops, state.derived, state.storage, state.annotations
