"""Primitives that draw a decision, or take the one that a trace gives them."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt, prod

from tunesmith.ir.sizes import is_sized
from tunesmith.schedule.base import BlockArg, Integer, primitive
from tunesmith.schedule.primitives.inlining import inline
from tunesmith.schedule.primitives.loops import MAX_BOUNDED
from tunesmith.schedule.primitives.placement import Placement, move_to_consumers, moved
from tunesmith.schedule.refusal import Refusal, needs_fixed_extent
from tunesmith.schedule.region import compute_locations
from tunesmith.schedule.state import INLINE, ROOT, State
from tunesmith.schedule.trace import Handle, storable

MAX_FACTORS = 16


@functools.lru_cache(maxsize=1 << 10)
def divisors(n: int) -> tuple[int, ...]:
    """The divisors of `n`, in rising order."""
    small = [d for d in range(1, min(isqrt(n), 1 << 20) + 1) if n % d == 0]
    return tuple(sorted({*small, *(n // d for d in small)}))


@functools.lru_cache(maxsize=1 << 10)
def tile_sizes(extent: int, unit: int, most: int | None) -> tuple[int, ...]:
    """The tile sizes worth trying: whole units that cut the extent about evenly, or few of them."""
    units = -(-extent // unit)
    counts = {-(-units // tiles) for tiles in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)}
    counts |= {1 << n for n in range(units.bit_length())}
    counts |= {d for d in divisors(units) if d <= 16} | set(range(1, min(most or 0, 32, units) + 1))
    return tuple(min(n * unit, extent) for n in sorted(counts) if most is None or n <= most)


@dataclass(frozen=True, slots=True)
class Tiles:
    """What `sample_tile` chooses among."""

    extents: tuple[int, ...]
    units: tuple[int, ...]
    max_units: int | None

    def sizes(self, loop: int) -> tuple[int, ...]:
        return tile_sizes(self.extents[loop], self.units[loop], self.max_units)

    def count(self, sizes: Sequence[int]) -> int:
        return prod(-(-size // unit) for size, unit in zip(sizes, self.units))

    def fits(self, sizes: Sequence[int]) -> bool:
        return self.max_units is None or self.count(sizes) <= self.max_units

    def draw(self, rng: random.Random) -> list[int]:
        """Sizes for the loops in a random order, each among those that still fit."""
        sizes = [1] * len(self.extents)
        for loop in rng.sample(range(len(sizes)), len(sizes)):
            trials = ([*sizes[:loop], size, *sizes[loop + 1 :]] for size in self.sizes(loop))
            sizes = rng.choice(list(filter(self.fits, trials)))
        return sizes


@dataclass(frozen=True, slots=True)
class Factors:
    """What `sample_perfect_tile` chooses among."""

    extent: int
    max_innermost: int


class Sampling(Placement):
    def _sampled(self, values: Sequence[int], decision: object, choices: object) -> list[Handle]:
        self._recorded.update(decision=decision, note=choices)
        return [self._handle("value", value) for value in values]

    def _sizes(self, given: object, count: int, what: str = "the decision") -> list[int]:
        sizes = [self._integer(size, "a size", 1) for size in self._list(given, what)]
        if len(sizes) != count:
            raise Refusal(f"{what} must have {count} sizes, not {len(sizes)}")
        return sizes

    @primitive
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> Handle:
        """Draw one of some integers. The decision is its position."""
        values = [self._integer(c, "a candidate") for c in self._list(candidates, "candidates")]
        weights = [storable(p) for p in self._list(probs, "probs")]
        if len(weights) != len(values):
            raise Refusal(f"each of the {len(values)} candidates must have one probability")
        if not all(type(p) in (int, float) and 0 <= p < 1e30 for p in weights) or not any(weights):
            raise Refusal("the probabilities must be numbers of 0 or more, and not all 0")
        if decision is None:
            (decision,) = self._random.choices(range(len(values)), weights)
        position = self._integer(decision, "the decision", 0)
        if position >= len(values):
            raise Refusal(f"the decision must be from 0 to {len(values) - 1}, not {position}")
        self._recorded["probs"] = [float(p) for p in weights]
        return self._sampled([values[position]], position, None)[0]

    @primitive
    def sample_perfect_tile(
        self,
        loop: Handle,
        n: int,
        max_innermost_factor: int | None = 16,
        decision: Sequence[int] | None = None,
    ) -> list[Handle]:
        """Draw `n` factors whose product is the loop's extent.

        A decision that was made for another extent is repaired from the inside: each factor
        becomes the largest divisor of what is left that does not pass it.
        """
        found = self._state.loops[self._loop(loop)]
        if is_sized(found.extent) and found.extent > MAX_BOUNDED:
            raise needs_fixed_extent(found.name, found.extent)
        rest = extent = int(found.extent)
        count = self._integer(n, "n", 1)
        if count > MAX_FACTORS:
            raise Refusal(f"n must be at most {MAX_FACTORS}, not {count}")
        cap = extent
        if max_innermost_factor not in (None, -1):
            cap = self._integer(max_innermost_factor, "max_innermost_factor", 1)
        wanted = None if decision is None else self._sizes(decision, count)
        factors = []
        for level in range(count - 1, 0, -1):
            if wanted:
                factor = max(d for d in divisors(rest) if d <= wanted[level])
            else:
                options = [d for d in divisors(rest) if d <= cap or level < count - 1]
                ways = [_ways(rest // option, level) for option in options]
                (factor,) = self._random.choices(options, ways)
            factors.append(factor)
            rest //= factor
        factors = [rest, *factors[::-1]]
        return self._sampled(factors, factors, Factors(extent, cap))

    @primitive
    def sample_tile(
        self,
        loops: Sequence[Handle],
        units: Sequence[Integer] | None = None,
        max_units: Integer | None = None,
        decision: Sequence[int] | None = None,
    ) -> list[Handle]:
        """Draw one tile size for each loop, as one decision. Sizes need not divide the extents.

        A size is a multiple of its loop's unit, or else the whole extent. The tile holds at most
        `max_units` units in all: with a vector's lanes as one loop's unit, that many registers.
        A decision is cut down to the extents.
        """
        numbers = map(self._loop, self._list(loops, "loops"))
        extents = tuple(int(self._state.loops[number].extent) for number in numbers)
        steps = (1,) * len(extents)
        if units is not None:
            steps = tuple(self._sizes(units, len(extents), "units"))
        most = None if max_units is None else self._integer(max_units, "max_units", 1)
        tiles = Tiles(extents, steps, most)
        if decision is None:
            sizes = tiles.draw(self._random)
        else:
            sizes = list(map(min, self._sizes(decision, len(extents)), extents))
        return self._sampled(sizes, sizes, tiles)

    @primitive
    def sample_compute_location(self, block: BlockArg, decision: int | None = None) -> Handle:
        """Draw a place to pass to `compute_at`: inline (-2), where it is (-1), or a loop.

        Loops are numbered as the consumers share them. A decision that is not legal falls to the
        nearest legal place further out.
        """
        state, number = self._state, self._stage_block(block)
        places = compute_locations(state, number)
        if decision is None:
            decision = self._random.choice(list(places))
        wanted = self._integer(decision, "the decision", INLINE)
        choice, after = ROOT, None
        for option in sorted((c for c in places if c <= wanted), reverse=True):
            if option == ROOT or (after := _placed(state, number, places[option])):
                choice = option
                break
        self._recorded.update(decision=choice, note=tuple(places))
        place = self._handle("loop", places[choice])
        self._tried = (place, number, after) if after else None
        return place


def _placed(state: State, number: int, place: int) -> State | None:
    move = (lambda state, number, *_: inline(state, number)) if place == INLINE else None
    return moved(state, move or move_to_consumers, number, place)


@functools.lru_cache(maxsize=1 << 12)
def _ways(n: int, count: int) -> int:
    """In how many ways `n` is a product of `count` factors."""
    return 1 if count == 1 else sum(_ways(n // d, count - 1) for d in divisors(n))
