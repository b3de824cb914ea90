"""Suggests the register tile of a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from tunesmith.intrinsics import Intrinsic
from tunesmith.schedule import BlockView, Handle, Schedule
from tunesmith.schedule.primitives.sampling import Tiles
from tunesmith.targets.cpu import costs
from tunesmith.targets.cpu.costs import point_arithmetic
from tunesmith.targets.cpu.formula.pricing import PRICES
from tunesmith.targets.cpu.rules.patterns import Axis

# Short loops share much if writing them out leaves less than this part of their arithmetic.
SHARED = 0.75
# In instructions.
LONG_TERM = 24


def sharing_axes(block: BlockView, axes: Sequence[Axis]) -> list[Axis]:
    """The short loops that belong in a tile whole, as their iterations share much arithmetic."""
    shares = point_arithmetic(block) < SHARED * costs.arithmetic(block.operations)
    return [axis for axis in axes if axis.is_case and shares]


def sample_register_tile(
    schedule: Schedule,
    block: Handle,
    axes: Sequence[Axis],
    lanes: int,
    whole: Sequence[Axis],
    intrinsic: Intrinsic | None = None,
) -> list[Handle]:
    """Sample sizes for some loops, the last of which runs in vector lanes.

    It suggests all of those in `whole`.
    """
    view, registers = schedule.get(block), schedule.target.registers
    outputs = len(view.writes)
    arithmetic = max(point_arithmetic(view) if whole else costs.arithmetic(view.operations), 1)
    if intrinsic:  # A product takes a register on its way to the sum, unless that is one step.
        arithmetic, registers = 1, registers - (intrinsic.instructions > 1)
    units = [1] * (len(axes) - 1) + [lanes]
    tiles = Tiles(
        tuple(axis.extent for axis in axes), tuple(units), max((registers - 2) // outputs, 1)
    )

    def loads(counts: Sequence[int]) -> list[int]:
        reads = zip(*(axis.reads for axis in axes))
        return [prod(n for n, stride in zip(counts, read) if stride) for read in reads]

    def cycles(sizes: Sequence[int]) -> float:
        """For one step of the reduction over the whole extents, tails included."""
        counts = [-(-size // unit) for size, unit in zip(sizes, units)]
        reused = [n for n in loads(counts) if n < prod(counts)]
        held = (
            sum(sorted(reused)[: max(len(reused) // 2, 1)])
            + (len(reused) > 1)
            + (arithmetic > 1) * 3
        )
        if outputs * prod(counts) + held > registers:
            return float("inf")
        parts = [
            [(axis.extent // size, count), (1, -(-(axis.extent % size) // unit))]
            for axis, size, count, unit in zip(axes, sizes, counts, units)
        ]
        # Lanes of a reduction are folded at the end, a vector after the other.
        total = (
            axes[-1].reduce * prod(a.extent for a in axes[:-1]) * counts[-1] * PRICES.latency / 2
        )
        for part in product(*parts):
            repeats, shape = zip(*part)
            if all(shape):
                busy, loading = (
                    prod(shape) * arithmetic / PRICES.ports,
                    sum(loads(shape)) / PRICES.ports,
                )
                if intrinsic:  # It is so quick that the panel's way from the L2 cache shows.
                    loading += shape[-1]
                chain = PRICES.latency * PRICES.latency_slack
                total += prod(repeats) * (max(busy, loading, chain) + 0.15 * loading)
        return total

    panels = sum(bool(along and not across) for across, along in zip(axes[0].reads, axes[-1].reads))

    def rank(sizes: Sequence[int]) -> tuple[float, ...]:
        cut = sum(size < axis.extent for axis, size in zip(axes, sizes) if axis in whole)
        # Terms that take this long hide the latency of a sum, and need the registers themselves.
        long = arithmetic * prod(axis.extent for axis in whole) >= LONG_TERM
        # Several operands along the lanes come from the L2 cache, so rows should share them.
        height = -sizes[0] if panels > 1 else sizes[0]
        return cut, long * tiles.count(sizes), round(cycles(sizes), 3), height, prod(sizes)

    best = min(filter(tiles.fits, product(*map(tiles.sizes, range(len(axes))))), key=rank)
    return schedule.sample_tile([axis.handle for axis in axes], units, tiles.max_units, list(best))
