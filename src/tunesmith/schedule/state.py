"""The compact state of a schedule.

A loop runs over digits, which are variables. Splitting or fusing derives a digit from newer ones,
so each axis of a block is the root of a small tree whose leaves belong to loops. A block lists the
loops around it, and neighbouring blocks that begin with the same loops share them.

A digit whose extent is a size stops there. That only saves time, as guards hold the axes in range.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple

from tunesmith.intrinsics import Intrinsic
from tunesmith.ir.access import buffers_read
from tunesmith.ir.expr import Buffer, Var
from tunesmith.ir.index import ZERO, Index, as_index, bounds, combination, extreme, variables
from tunesmith.ir.scans import axis_order, stepped
from tunesmith.ir.sizes import capped, digit_of, is_sized, volume
from tunesmith.ir.stage import Stage
from tunesmith.ir.workload import Workload
from tunesmith.target import Target

Kind = str  # "serial", "parallel", "vectorized", "unrolled", "tensorized", or an axis of `bind`
BLOCK_AXES, THREAD_AXES, VIRTUAL_AXES = (
    tuple(f"{name}.{axis}" for axis in "xyz") for name in ("blockIdx", "threadIdx", "vthread")
)
WITHIN_BLOCK = THREAD_AXES + VIRTUAL_AXES
BOUND = BLOCK_AXES + WITHIN_BLOCK
# Iterations of a spatial loop are independent, and those of a reduce loop may be regrouped.
Role = Literal["spatial", "reduce"]
ROOT = -1  # the block that stands for the whole program, and the place outside all loops
INLINE = -2  # the place of a block that is inlined
SCOPES = ("global", "shared", "local")


@dataclass(frozen=True, slots=True)
class Split:
    """A digit is the number that `pieces` spell, most significant first. They may overshoot it."""

    pieces: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class Fused:
    """A digit is one of the `parts` that spell `whole`, and is found by division."""

    whole: Var
    parts: tuple[Var, ...]


# Loops and blocks are tuples, since those are copied with a change several times as quickly.


class Loop(NamedTuple):
    """Runs over every value of its digits, the last one fastest."""

    digits: tuple[Var, ...]
    role: Role = "spatial"
    kind: Kind = "serial"
    annotations: Mapping[str, Any] = {}

    @property
    def reduce(self) -> bool:
        return self.role == "reduce"

    @property
    def extent(self) -> int:
        digits = self.digits
        return digits[0].extent if len(digits) == 1 else volume(digit.extent for digit in digits)

    @property
    def name(self) -> str:
        return "_".join(digit.name for digit in self.digits)


class Block(NamedTuple):
    """A stage in its loops. Each spatial axis is its base plus its digit, if that is in range."""

    name: str
    stage: Stage
    loops: tuple[int, ...]
    bases: tuple[Index, ...]
    digits: tuple[Var, ...]
    reduce_digits: tuple[Var, ...] = ()
    placed_at: int | None = None  # the loop that the block was placed under
    init_of: int | None = None  # set if this block only initialises that reduction
    accumulator: int | None = None  # the loop under which partial results stay in a local tile
    rolling: int | None = None  # the loop along which results are kept in a ring
    annotations: Mapping[str, Any] = {}

    def depth_of(self, loop: int | None) -> int:
        """How many of the block's loops there are down to and including `loop`."""
        return 0 if loop is None else self.loops.index(loop) + 1


@dataclass(frozen=True, slots=True)
class Layout:
    """Where an element is stored: `indices`, in terms of its place `axes` within the region."""

    axes: tuple[Var, ...]
    indices: tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class Storage:
    """How an intermediate buffer is kept."""

    scope: str = "global"
    layout: Layout | None = None
    alignments: tuple[tuple[int, int, int], ...] = ()  # axis, factor, offset
    ring: tuple[int, int] | None = None  # an axis of which lowering keeps only so many steps


class State:
    """Blocks and loops by number. Their values are immutable, so a copy is cheap."""

    __slots__ = (
        "_guards",
        "_members",
        "_values",
        "annotations",
        "atomic",
        "blocks",
        "count",
        "derived",
        "intrinsics",
        "loops",
        "spans",
        "storage",
        "target",
        "workload",
    )

    def __init__(self, workload: Workload, target: Target) -> None:
        self.workload = workload
        self.target = target
        self.blocks: dict[int, Block] = {}  # in program order; a stage's number is its place
        self.loops: dict[int, Loop] = {}
        self.derived: dict[Var, Split | Fused] = {}
        self.storage: dict[Buffer, Storage] = {}
        self.annotations: Mapping[str, Any] = {}  # the root block's
        self.atomic: frozenset[int] = frozenset()  # the blocks that threads update in place
        self.intrinsics: Mapping[int, Intrinsic] = {}  # of the blocks with tensorized loops
        self.count = len(workload.normalized)
        self._values: dict[Var, Index] = {}
        self._guards: list[tuple[Index, frozenset[Var]]] | None = None
        self._members: dict[int | None, int | None] = {}  # only hints, so copies share them
        self.spans: dict[Any, Any] = {}  # what `region` has worked out since a digit was derived
        for number, stage in enumerate(workload.normalized):
            if not stage.mark:
                self.blocks[number] = self.plain_block(stage.name, stage)

    def copy(self) -> State:
        other = object.__new__(State)
        other.workload, other.target, other.count = self.workload, self.target, self.count
        other.blocks, other.loops = self.blocks.copy(), self.loops.copy()
        other.derived, other.storage = self.derived.copy(), self.storage.copy()
        other.annotations, other.atomic, other.spans = self.annotations, self.atomic, self.spans
        other._values, other._guards, other._members = self._values, self._guards, self._members
        other.intrinsics = self.intrinsics
        return other

    # Editing

    def new_number(self) -> int:
        self.count += 1
        return self.count - 1

    def add_loop(self, digits: tuple[Var, ...], role: Role = "spatial") -> int:
        number = self.new_number()
        self.loops[number] = Loop(digits, role)
        return number

    def derive(self, digit: Var, how: Split | Fused) -> None:
        self.derived[digit] = how
        self._values, self._guards, self.spans = {}, None, {}

    def plain_block(self, name: str, stage: Stage) -> Block:
        """A block that computes all of `stage` in a nest of its own."""
        digits, reduce_digits = fresh(stage.axes), fresh_terms(stage)
        loops = [self.add_loop((digits[axis],)) for axis in axis_order(stage)]
        loops += [self.add_loop((digit,), "reduce") for digit in reduce_digits]
        return Block(name, stage, tuple(loops), (ZERO,) * len(digits), digits, reduce_digits)

    def edit(self, number: int, **changes: Any) -> None:
        self.blocks[number] = self.blocks[number]._replace(**changes)

    def edit_storage(self, buffer: Buffer, **changes: Any) -> None:
        self.storage[buffer] = replace(self.storage_of(buffer), **changes)

    def insert(self, number: int, block: Block, beside: int, depth: int, after: bool) -> None:
        """Put a block just outside the nest that holds `beside` below its first `depth` loops."""
        self.blocks.pop(number, None)
        path = self.blocks[beside].loops
        nest = self.under(path[depth]) if depth < len(path) else [beside]
        items = list(self.blocks.items())
        position = list(self.blocks).index(nest[-1 if after else 0]) + after
        items.insert(position, (number, block))
        self.blocks = dict(items)

    def unused_name(self, name: str) -> str:
        taken = {block.name for block in self.blocks.values()}
        names = (f"{name}_{n}" if n else name for n in range(len(taken) + 1))
        return next(name for name in names if name not in taken)

    # The tree and the dataflow

    def under(self, loop: int) -> list[int]:
        """The blocks inside a loop, in order."""
        blocks, member = self.blocks, self.member(loop)
        if member is None:
            return []
        order = list(blocks)
        start = end = order.index(member)
        while start and loop in blocks[order[start - 1]].loops:
            start -= 1
        while end < len(order) and loop in blocks[order[end]].loops:
            end += 1
        return order[start:end]

    def member(self, loop: int) -> int | None:
        """Some block inside a loop. The one that was found last is likely to be there still."""
        blocks = self.blocks
        for number in (self._members.get(loop), self._members.get(None)):
            if number in blocks and number is not None and loop in blocks[number].loops:
                break
        else:
            number = next((n for n, block in blocks.items() if loop in block.loops), None)
        self._members[loop] = self._members[None] = number
        return number

    def path_to(self, loop: int) -> tuple[int, ...]:
        """A loop and those around it, outermost first."""
        block = self.blocks[self.under(loop)[0]]
        return block.loops[: block.depth_of(loop)]

    def writer(self, buffer: Buffer) -> int | None:
        for number, block in self.blocks.items():
            if buffer in block.stage.outputs and block.init_of is None:
                return number
        return None

    def producers(self, number: int) -> list[int]:
        block = self.blocks[number]
        writers = map(self.writer, buffers_read(block.stage) if block.init_of is None else ())
        return list(
            dict.fromkeys(writer for writer in writers if writer is not None and writer != number)
        )

    def consumers(self, number: int) -> list[int]:
        block = self.blocks[number]
        written = set(block.stage.outputs if block.init_of is None else ())
        return [
            other
            for other, reader in self.blocks.items()
            if reader.init_of is None
            and other != number
            and not written.isdisjoint(buffers_read(reader.stage))
        ]

    def init_block(self, number: int) -> int | None:
        return next((n for n, block in self.blocks.items() if block.init_of == number), None)

    def is_output(self, number: int) -> bool:
        return not self.workload.stored.isdisjoint(self.blocks[number].stage.outputs)

    def storage_of(self, buffer: Buffer) -> Storage:
        return self.storage.get(buffer, _DEFAULT_STORAGE)

    # Digits

    def leaves(self, loops: Iterable[int]) -> list[Var]:
        return [digit for loop in loops for digit in self.loops[loop].digits]

    def value(self, digit: Var) -> Index:
        """A digit in terms of the digits of loops."""
        value = self._values.get(digit)
        if value is None:
            match self.derived.get(digit):
                case Split(pieces):
                    value = combination(zip(map(self.value, pieces), place_values(pieces)))
                case Fused(whole, parts):
                    value = part_of(self.value(whole), parts, digit)
                case _:
                    value = as_index(digit)
            self._values[digit] = value
        return value

    def resolve(self, base: Index) -> Index:
        """A base in terms of the digits of today's loops."""
        old = {digit: self.value(digit) for digit in variables(base) if digit in self.derived}
        return base.substitute(old) if old else base

    def bindings(self, block: Block) -> dict[Var, Index]:
        """Each axis of a block's stage in terms of the digits of its loops."""
        stage, value = block.stage, self.value
        bound = {
            axis: value(digit) if base is ZERO else self.resolve(base) + value(digit)
            for axis, base, digit in zip(stage.axes, block.bases, block.digits)
        }
        bound = stepped(stage, bound) if stage.scan else bound
        return bound | dict(zip(stage.reduce_axes, map(value, block.reduce_digits)))

    def guards(self, loops: Iterable[int]) -> list[Index]:
        """What must be `>= 0` inside some loops, so that their inexact splits do not overshoot."""
        if self._guards is None:
            self._guards = [
                (guard := as_index(digit.extent) - 1 - self.value(digit), variables(guard))
                for digit, how in self.derived.items()
                if type(how) is Split
                and (prod(p.extent for p in how.pieces) > digit.extent or is_sized(digit.extent))
            ]
        if not self._guards:
            return []
        bound = set(self.leaves(loops))
        return [guard for guard, digits in self._guards if digits <= bound]

    def clamps(self, block: Block) -> Iterator[Index]:
        """What must be `>= 0` for a block's spatial axes to be in range."""
        for axis, base, digit in zip(block.stage.axes, block.bases, block.digits):
            if base != ZERO or digit.extent > axis.extent or is_sized(axis.extent):
                value = self.resolve(base) + self.value(digit)
                room = as_index(axis.extent) - 1 - value
                yield from (clamp for clamp in (value, room) if bounds(clamp)[0] < 0)


_DEFAULT_STORAGE = Storage()


def fresh(digits: Iterable[Var]) -> tuple[Var, ...]:
    """New variables with the same names and extents."""
    return tuple([Var(digit.name, digit.extent) for digit in digits])


def fresh_terms(stage: Stage) -> tuple[Var, ...]:
    """Digits for a stage's reduce axes. Each takes a step at any size, so results get stored."""

    def steps(extent: int) -> int:
        return capped(extent, extreme("max", as_index(extent), as_index(1)))

    return tuple(
        [
            Var(a.name, steps(a.extent) if is_sized(a.extent) else a.extent)
            for a in stage.reduce_axes
        ]
    )


def place_values(digits: tuple[Var, ...]) -> list[int]:
    """What a step of each digit adds to the number that they spell."""
    values = [1]
    for digit in digits[:0:-1]:
        values.append(values[-1] * digit.extent)
    return values[::-1]


def part_of(whole: Index, parts: tuple[Var, ...], part: Var) -> Index:
    """One digit of a number."""
    return digit_of(whole, [each.extent for each in parts], parts.index(part))


def common_depth(a: Block, b: Block) -> int:
    """How many loops two blocks share."""
    depth = 0
    for x, y in zip(a.loops, b.loops):
        if x != y:
            break
        depth += 1
    return depth
