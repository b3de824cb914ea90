"""Loads and stores of vectors: contiguous, strided, gathered and masked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.ir.dtypes import DTYPES
from tunesmith.llvm.instructions import binary, compare, convert, select, shuffle
from tunesmith.llvm.text import Value, Writer, literal, llvm_type, suffix

# A load that a scalar condition turns off reads this instead, which needs no branch.
NOWHERE = "@nowhere = private unnamed_addr constant [512 x i8] zeroinitializer, align 64"
# Lanes spread over at most this many vectors are loaded whole and shuffled, not one by one.
MAX_WINDOW_VECTORS = 4


@dataclass(frozen=True, slots=True)
class Address:
    """A pointer, and each lane's distance from it in elements: known now, or in a register."""

    pointer: str
    dtype: str
    offsets: Sequence[int] | Value = (0,)
    in_registers: bool = False  # a small local, which LLVM keeps in registers if it is not masked

    @property
    def stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    @property
    def lanes(self) -> int:
        return self.offsets.lanes if isinstance(self.offsets, Value) else len(self.offsets)

    @property
    def is_contiguous(self) -> bool:
        return not isinstance(self.offsets, Value) and list(self.offsets) == list(range(self.lanes))


def constants(numbers: Sequence[int], dtype: str) -> Value:
    """A vector literal of integers."""
    items = ", ".join(str(literal(number, dtype)) for number in numbers)
    return Value(f"<{items}>", dtype, len(numbers))


def step(writer: Writer, pointer: str, dtype: str, offset: Value | int) -> str:
    """A pointer, or a vector of them, so many elements further on."""
    if isinstance(offset, int):
        if not offset:
            return pointer
        offset = literal(offset, "int64")
    element = llvm_type("uint8" if dtype == "bool" else dtype)
    return writer.assign(f"getelementptr {element}, ptr {pointer}, {offset}")


def resized(writer: Writer, x: Value, lanes: int, fill: Value | None = None) -> Value:
    """The first lanes of a vector, or the vector followed by lanes of `fill`."""
    picks = [min(lane, x.lanes) for lane in range(lanes)]
    return (
        x
        if lanes == x.lanes
        else shuffle(writer, x, fill or Value("poison", x.dtype, x.lanes), picks)
    )


def load(writer: Writer, address: Address, mask: Value | None) -> Value:
    """The elements at an address. Lanes that the mask turns off touch no memory."""
    offsets = address.offsets
    if isinstance(offsets, Value) or (mask and mask.lanes > 1 and not address.is_contiguous):
        value = _masked(writer, "gather", address, broadcast(writer, mask, address.lanes))
    elif mask and mask.lanes > 1:
        value = _masked(writer, "load", address, mask)
    elif address.is_contiguous:
        value = _run(writer, address, 0, len(offsets), mask)
    elif (window := max(offsets) - min(offsets) + 1) <= MAX_WINDOW_VECTORS * len(offsets):
        width, first = min(window, len(offsets)), min(offsets)
        # The last run overlaps the one before, so that nothing past the window is read.
        starts = [min(start, window - width) for start in range(0, window, width)]
        runs = [_run(writer, address, first + start, width, mask) for start in starts]
        picks = [divmod(offset - first, width)[0] for offset in offsets]
        picks = [run * width + offset - first - starts[run] for run, offset in zip(picks, offsets)]
        value = picked(writer, runs, picks)
    else:
        value = joined(writer, [_run(writer, address, offset, 1, mask) for offset in offsets])
    return compare(writer, "ne", value, 0) if address.dtype == "bool" else value


def joined(writer: Writer, scalars: Sequence[Value]) -> Value:
    """A vector of some scalars."""
    value = Value("poison", scalars[0].dtype, len(scalars))
    for lane, scalar in enumerate(scalars):
        value = writer.value(
            f"insertelement {value}, {scalar}, i32 {lane}", value.dtype, value.lanes
        )
    return value


def store(writer: Writer, address: Address, value: Value, mask: Value | None) -> None:
    """Write the lanes that a vector mask leaves on."""
    if address.dtype == "bool":
        value = convert(writer, "zext", value, "uint8")
    offsets, align = address.offsets, DTYPES[address.dtype].size
    if mask and mask.first_lanes and address.is_contiguous and writer.isa.name != "avx512":
        _store_first(writer, address, value, mask.first_lanes)
    elif mask or isinstance(offsets, Value):
        kind = "store" if address.is_contiguous else "scatter"
        _masked(writer, kind, address, broadcast(writer, mask, address.lanes), value)
    elif not address.is_contiguous:
        for lane, offset in enumerate(offsets):
            scalar = writer.value(f"extractelement {value}, i32 {lane}", value.dtype)
            pointer = step(writer, address.pointer, address.dtype, offset)
            writer.line(f"store {scalar}, ptr {pointer}, align {align}")
    elif writer.isa.name == "avx512" and _is_odd(address):
        _masked(writer, "store", address, literal(True, "bool", value.lanes), value)
    else:
        # Before AVX-512 a masked store can be slow, and LLVM cuts an odd vector into whole pieces.
        writer.line(f"store {value}, ptr {address.pointer}, align {align}")


def _store_first(writer: Writer, address: Address, value: Value, count: Value) -> None:
    """Write so many lanes, with a plain store for each bit of that number.

    Rows end alike, so the branches are predicted, and a masked store can take dozens of cycles.
    """
    pointer, align = address.pointer, DTYPES[address.dtype].size
    for width in (1 << bit for bit in reversed(range(address.lanes.bit_length()))):
        part = binary(writer, "and", count, width)
        wanted, then, end = (
            compare(writer, "ne", part, 0),
            writer.fresh("then"),
            writer.fresh("end"),
        )
        value = resized(writer, value, 2 * width)
        low, high = (shuffle(writer, value, value, [*range(n, n + width)]) for n in (0, width))
        piece = writer.value(f"extractelement {value}, i32 0", value.dtype) if width == 1 else low
        writer.lines += [f"  br {wanted}, label %{then}, label %{end}", f"{then}:"]
        writer.line(f"store {piece}, ptr {pointer}, align {align}")
        writer.lines += [f"  br label %{end}", f"{end}:"]
        if width > 1:
            value = select(writer, wanted, high, low)
            pointer = step(writer, pointer, address.dtype, part)


def broadcast(writer: Writer, x: Value | None, lanes: int) -> Value:
    """A scalar in every lane. No value stands for a mask that is all on."""
    x = x or literal(True, "bool")
    if x.lanes == lanes:
        return x
    if x.number is not None:
        return literal(x.number, x.dtype, lanes)
    empty = Value("poison", x.dtype, lanes)
    first = writer.value(f"insertelement {empty}, {x}, i32 0", x.dtype, lanes)
    text = f"shufflevector {first}, {empty}, <{lanes} x i32> zeroinitializer"
    return writer.value(text, x.dtype, lanes)


def transposed(writer: Writer, rows: list[Value]) -> list[Value]:
    """The columns of a square, by swapping one bit of the row and lane numbers at a time."""
    size = rows[0].lanes
    rows = rows + [Value("poison", rows[0].dtype, size)] * (size - len(rows))
    for bit in (1 << n for n in reversed(range(size.bit_length() - 1))):
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [size + lane if lane & bit else lane + bit for lane in range(size)]
        rows = [
            shuffle(writer, rows[n & ~bit], rows[n | bit], high if n & bit else low)
            for n in range(size)
        ]
    return rows


def _is_odd(address: Address) -> bool:
    return address.lanes.bit_count() > 1 and not address.in_registers


def _run(writer: Writer, address: Address, first: int, lanes: int, mask: Value | None) -> Value:
    """Consecutive elements, under a scalar mask."""
    dtype, pointer = address.stored, step(writer, address.pointer, address.dtype, first)
    if mask:
        writer.declarations[NOWHERE] = None
        pointer = writer.assign(f"select {mask}, ptr {pointer}, ptr @nowhere")
    run = Address(pointer, dtype, range(lanes), address.in_registers)
    narrowest = {"avx2": 4, "avx512": 1}.get(writer.isa.name)  # that a masked load takes
    if _is_odd(run) and narrowest and DTYPES[dtype].size >= narrowest:
        return _masked(writer, "load", run, literal(True, "bool", lanes))
    text = f"load {llvm_type(dtype, lanes)}, ptr {pointer}, align {DTYPES[dtype].size}"
    return writer.value(text, dtype, lanes)


def picked(writer: Writer, runs: list[Value], picks: list[int]) -> Value:
    """The lanes at `picks` of equal runs laid end to end."""
    if runs[0].lanes == 1:
        return broadcast(writer, runs[0], len(picks))
    while len(runs) > 2:
        pairs = zip(runs[::2], [*runs[1::2], runs[-1]])
        runs = [shuffle(writer, a, b, list(range(2 * a.lanes))) for a, b in pairs]
    return shuffle(writer, runs[0], runs[-1], picks)


def _masked(
    writer: Writer, kind: str, address: Address, mask: Value, value: Value | None = None
) -> Value:
    """One of LLVM's masked intrinsics, on a whole number of lanes that is a power of two."""
    dtype, lanes = address.stored, 1 << (address.lanes - 1).bit_length()
    mask = resized(writer, mask, lanes, literal(False, "bool", mask.lanes))
    pointers, space, where = "ptr", "p0", address.pointer
    if kind in ("gather", "scatter"):
        offsets = address.offsets
        offsets = offsets if isinstance(offsets, Value) else constants(offsets, "int64")
        where = step(writer, where, dtype, resized(writer, offsets, lanes))
        pointers, space = f"<{lanes} x ptr>", f"v{lanes}p0"
    name, vector = f"@llvm.masked.{kind}.{suffix(dtype, lanes)}.{space}", llvm_type(dtype, lanes)
    where = f"{pointers} align {DTYPES[dtype].size} {where}"
    if value:
        writer.declarations[f"declare void {name}({vector}, {pointers}, {mask.type})"] = None
        writer.line(f"call void {name}({resized(writer, value, lanes)}, {where}, {mask})")
        return value
    writer.declarations[f"declare {vector} {name}({pointers}, {mask.type}, {vector})"] = None
    text = f"call {vector} {name}({where}, {mask}, {vector} zeroinitializer)"
    return resized(writer, writer.value(text, dtype, lanes), address.lanes)
