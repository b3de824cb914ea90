"""Draws sums of narrow products and tensorizes them, by the rules or by hand, for any CPU.

Some of the cases have weights of a few bits instead.
"""

import contextlib
from math import prod

import numpy as np
from fuzz.harness import _compare, _run
from fuzz.stand_ins import binary_here
from fuzz.steps import Walk
from scheduling import replayed

import tunesmith as ts
from tunesmith import te
from tunesmith.intrinsics.cpu import dot_shape
from tunesmith.ir.access import points
from tunesmith.lower.expand import expand
from tunesmith.lower.interpreter import interpret
from tunesmith.reference import evaluate
from tunesmith.runtime.build import compile_source, emit_source
from tunesmith.schedule.schedule import state_of
from tunesmith.search import make_task
from tunesmith.targets.cpu.lowering import lower

CPUS = ("nehalem", "haswell", "haswell", "alderlake", "skylake-avx512", "cooperlake", "znver4")
CPUS += ("cortex-a72", "neoverse-n1")
MAX_INTERPRETED_POINTS = 1500


class Layer:
    """A product of data and weights, in one of many spellings."""

    def __init__(self, rng, halves):
        self.rng, self.inputs, self.halves = rng, [], halves

    def tensor(self, shape, dtype, constant=False):
        """A placeholder whose axes are stored in any order, as a function of its indices."""
        order = list(range(len(shape)))
        if self.rng.random() < 0.3:
            self.rng.shuffle(order)
        stored = te.placeholder(tuple(shape[n] for n in order), dtype, constant=constant)
        self.inputs.append(stored)
        return lambda *at: stored[tuple(at[n] for n in order)]

    def factor(self, shape, constant=False):
        rng = self.rng
        if self.halves:
            return self.tensor(shape, "bfloat16", constant)
        dtype = rng.choice(["int8", "uint8"] * 4 + ["int16"])
        levels, wide = self.tensor(shape, dtype, constant), rng.choice(["int32"] * 3 + ["int16"])
        zero = (
            rng.choice(["none", "none", "number", "scalar", "channel"]) if dtype != "int16" else ""
        )
        number = rng.choice([-3, 1, 128])
        zeros = zero in ("scalar", "channel") and self.tensor(shape[-1:], dtype, constant)

        def value(*at):
            level = levels(*at).astype(wide)
            if zeros:
                level -= zeros(at[-1] if zero == "channel" else 0).astype(wide)
            return (level + number if zero == "number" else level).astype("int32")

        if rng.random() < 0.25:
            stage = te.compute(shape, value)
            return lambda *at: stage[at]
        return value

    def total(self, a, b, axes, inside=None):
        term = a * b if self.rng.random() < 0.5 else b * a
        dtype = "float32" if self.halves else self.rng.choice(["int32"] * 9 + ["int16", "uint32"])
        return te.sum(term, axis=axes, where=inside, dtype=dtype)

    def matmul(self):
        size = self.rng.randint
        batch, m, n, depth = self.rng.choice([1, 1, 2]), size(1, 14), size(2, 40), size(5, 70)
        constant = self.rng.random() < 0.5
        m = te.var("m", max=m + 1) if self.rng.random() < 0.25 else m
        x, k = self.factor((batch, m, depth)), te.reduce_axis((0, depth))
        w = self.factor((depth, n), constant)
        return te.compute((batch, m, n), lambda b, i, j: self.total(x(b, i, k), w(k, j), k))

    def convolution(self):
        rng, size = self.rng, self.rng.randint
        taps, stride, dilation = rng.choices([1, 2, 3, 3], k=2), *rng.choices([1, 1, 1, 2, 3], k=2)
        sides, border = [size(1, 6) + (n - 1) * dilation for n in taps], size(0, 1)
        groups, before, after = rng.choice([1, 1, 2]), size(1, 9), size(4, 18)
        x = self.factor((*sides, groups * before))
        w = self.factor((*taps, before, groups * after), constant=rng.random() < 0.8)
        *window, c = (te.reduce_axis((0, n)) for n in (*taps, before))
        flipped, masked = rng.random() < 0.2, rng.random() < 0.3 and not self.halves

        def inside(h, v):
            return te.all(h >= 0, h < sides[0], v >= 0, v < sides[1])

        def pad(h, v, channel):
            return te.if_then_else(
                inside(h - border, v - border), x(h - border, v - border, channel), 0
            )

        padded = te.compute((*(n + 2 * border for n in sides), groups * before), pad)

        def element(i, j, o):
            steps = (n - 1 - r if flipped else r for n, r in zip(taps, window))
            h, v = (at * stride + step * dilation for at, step in zip((i, j), steps))
            channel, weight = o // after * before + c, w(*window, c, o)
            if masked:
                h, v = h - border, v - border
                return self.total(x(h, v, channel), weight, [*window, c], inside(h, v))
            return self.total(padded[h, v, channel], weight, [*window, c])

        spans = zip(padded.shape, taps)
        outputs = [(n - (count - 1) * dilation - 1) // stride + 1 for n, count in spans]
        return te.compute((*outputs, groups * after), element)

    def workload(self, hand):
        result = sums = (
            self.matmul() if self.rng.random() < 0.5 + 0.2 * hand else self.convolution()
        )
        if self.rng.random() < 0.5:
            bias = self.tensor(sums.shape[-1:], "int8")
            result = te.compute(sums.shape, lambda *at: te.max(sums[at] + bias(at[-1]), 0))
        return ts.Workload([*self.inputs, result])


def few_bits(rng):
    """Weights of a few bits, in any of many packings. All sums are exact."""
    m, n, depth = rng.choice([1, 1, 3, 7, 9, 13]), rng.randint(8, 40), rng.randint(5, 70)
    dtype, bits = rng.choice(["uint8", "uint8", "int8", "int32"]), rng.choice([1, 2, 3, 4, 4, 4, 8])
    count, group = np.iinfo(dtype).bits // bits, rng.choice([3, 8, 16, 32])
    layer, constant = Layer(rng, halves=False), bits == 8 or rng.random() < 0.6
    x, across, backwards = layer.tensor((m, depth), "float32"), *rng.choices([0, 0, 1], k=2)
    shape = (-(-n // count), depth) if across else (n, -(-depth // count))
    words = layer.tensor(shape, dtype, constant)
    scales = layer.tensor((n, -(-depth // group)), "float32", constant)
    zero, wide = rng.choice([0, 1 << bits - 1, 3, None]), rng.choice(["int16", "int32", "float32"])
    zeros = zero is None and layer.tensor((n, -(-depth // group)), "uint8", constant)

    def weight(j, k):
        word, place = (words(j // count, k), j) if across else (words(j, k // count), k)
        place = count - 1 - place % count if backwards else place % count
        level = word >> (place * bits).astype(dtype)
        level = (level & (1 << bits) - 1 if count > 1 else word).astype(wide)
        offset = (zeros(j, k // group) & 15).astype(wide) if zeros else zero
        return (level - offset).astype("float32") * scales(j, k // group)

    k, stage = te.reduce_axis((0, depth)), rng.random() < 0.3 and te.compute((n, depth), weight)
    term = (lambda j: stage[j, k]) if stage is not False else (lambda j: weight(j, k))
    result = sums = te.compute((m, n), lambda i, j: te.sum(x(i, k) * term(j), axis=k))
    if rng.random() < 0.3:
        result = te.compute((m, n), lambda i, j: te.max(sums[i, j], 0))
    return ts.Workload([*layer.inputs, result])


def by_hand(rng, workload, target, counts):
    """With any strides, and with guards on the rows, the lanes and the terms."""
    sch = ts.Schedule(workload, target=target, seed=0)
    walk = Walk(rng, sch, counts)
    (view,) = (each for each in sch.blocks if each.is_reduction)
    block, intrinsic = sch.get_block(view), rng.choice(ts.intrinsics.available(target))
    lanes, depth, *dtypes = dot_shape(intrinsic)
    for each in reversed(sch.blocks[: sch.blocks.index(view)]):
        walk.attempt("compute_inline", sch.get_block(each))
    if rng.random() < 0.4:
        axis = rng.choice([len(view.shape) - 1] * 3 + [1])
        with contextlib.suppress(ts.ScheduleError):
            *_, block = sch.as_dots(block, axis, rng.choice([1, lanes]), depth, dtypes)
            counts["as_dots", True] += 1
    loops = sch.get_loops(block)
    spatial = [loop for loop in loops if not sch.get(loop).is_reduction]
    tile = [spatial[-1] if rng.random() < 0.8 else rng.choice(spatial), loops[-1]]
    (columns, lane), (steps, term) = (
        sch.split(loop, [None, size]) for loop, size in zip(tile, (lanes, depth))
    )
    outer = [loop for loop in loops if loop not in tile] + [columns, steps]
    for position in rng.sample(range(len(outer)), rng.randint(0, 2)):
        outer += sch.split(outer[position], [None, rng.randint(2, 5)])
        outer[position] = None
    outer = list(filter(None, outer))
    rng.shuffle(outer)
    tile = rng.sample([lane, term], 2)
    sch.reorder(*outer, *tile)
    try:
        sch.tensorize(tile[0], intrinsic.name)
    except ts.ScheduleError:
        counts["tensorize", False] += 1
        return None
    counts["tensorize", True] += 1
    if rng.random() < 0.6:
        walk.attempt("accumulate_at", block, rng.choice(outer))
    walk.run()
    return sch


def by_rules(rng, workload, target, counts):
    task = make_task(workload, target)
    return task.realize(rng.choice(task.traces)) if rng.random() < 0.4 else task.sample(rng)


def draw_schedule(rng, counts):
    while True:
        target, hand = ts.Target(rng.choice(CPUS), rng.randint(1, 3)), rng.random() < 0.5
        if rng.random() < 0.1:
            schedule = by_rules(rng, few_bits(rng), target, counts)
            if schedule and "repack_bits" in str(schedule.trace):
                counts["repack_bits", True] += 1
                return schedule
        halves = "avx512bf16" in target.features and rng.random() < 0.3
        workload = Layer(rng, halves).workload(hand)
        schedule = (by_hand if hand else by_rules)(rng, workload, target, counts)
        if schedule and state_of(schedule).intrinsics:
            counts["drawn by hand", hand] += 1
            counts["as_winograd", True] += "as_winograd" in str(schedule.trace)
            return schedule


def draw_inputs(workload, seed):
    """Integers over their whole range and often at its ends. Floats have exact sums."""
    rng = np.random.default_rng(seed)

    def draw(buffer):
        if "float" in buffer.dtype:
            return rng.integers(-9, 10, buffer.shape).astype("float32").astype(buffer.dtype)
        low, high = np.iinfo(buffer.dtype).min, np.iinfo(buffer.dtype).max
        beyond = (high - low) * (seed % 3)
        drawn = rng.integers(low - beyond, high + beyond + 1, buffer.shape)
        return np.clip(drawn, low, high).astype(buffer.dtype)

    return list(map(draw, workload.inputs))


def check(schedule, seed=0):
    workload, state = schedule.workload, state_of(schedule)
    sizes = {size.name: 1 + seed % size.high for size in workload.sizes}
    fixed, source = workload.at(sizes) if sizes else workload, emit_source(schedule)
    binary = binary_here(source)
    inputs = draw_inputs(fixed, seed)
    expected, poison = evaluate(fixed, inputs), (0x7B, 0xFF)[seed % 2]
    _compare(_run(binary.at(sizes) if sizes else binary, inputs, poison), expected)
    steps = sum(prod(d.extent for d in state.leaves(b.loops)) for b in state.blocks.values())
    work = sum(points(block.stage) for block in state.blocks.values())
    if work <= MAX_INTERPRETED_POINTS and steps <= 20 * MAX_INTERPRETED_POINTS:
        _compare(interpret(expand(lower(state)), inputs, sizes), expected)
    if seed % 7 == 0:  # These take as long as all the rest.
        assert compile_source(source).object_code  # LLVM takes the real instructions.
        assert emit_source(replayed(schedule.trace, schedule)).llvm_ir == source.llvm_ir


def fuzz_dots(rng, counts, announce=lambda text: None):
    schedule = draw_schedule(rng, counts)
    announce(text := f"{schedule.target}\n{schedule.trace}")
    try:
        check(schedule, rng.randrange(1 << 16))
    except Exception as error:
        if isinstance(error, ts.ScheduleError) and "local buffers may take" in str(error):
            counts["built", False] += 1
            return
        error.add_note(f"{text}\n{schedule}")
        raise
    counts["built", True] += 1
    for intrinsic in state_of(schedule).intrinsics.values():
        counts[intrinsic.name, True] += 1
