"""Emits expressions. One that depends on the lane of a vector loop becomes a vector.

Index arithmetic and costly operations, such as a row's square root, are moved out of the loops that
do not change them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tunesmith.ir.access import is_costly
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Size, Var
from tunesmith.ir.index import (
    Index,
    as_index,
    bounds,
    buffers_in,
    factors,
    has_check,
    is_quasi_affine,
    is_structured,
    reads_memory,
    variables,
)
from tunesmith.ir.operators import UNROUNDED
from tunesmith.ir.simplify import substitution, tabulate
from tunesmith.llvm import arithmetic, division, memory
from tunesmith.llvm.instructions import any_lane, binary, compare, rarely, select
from tunesmith.llvm.laziness import is_risky
from tunesmith.llvm.memory import Address
from tunesmith.llvm.scopes import Scopes
from tunesmith.llvm.text import Value, literal

STATUS = "%status"  # a stack slot, set to 1 by an index that is out of range

Mask = Value | None


class Expressions:
    def __init__(
        self,
        scopes: Scopes,
        inputs: Sequence[Buffer],
        predicts_branches: bool = False,
        gathers: bool = True,
    ) -> None:
        self.gathers = gathers  # whether an instruction for that beats a load for each lane
        self.predicts_branches = predicts_branches  # then one that is never taken beats selects
        self.scopes, self.writer = scopes, scopes.writer
        self.lane: Var | None = None
        self.registers: set[Buffer] = set()
        self.preloaded: dict[Expr, Value] = {}  # made together, for the present vector loop
        # What was read is good until the next store to its buffer, or to any if that is not known.
        self._time = self._any_store = 0
        self._stores: dict[Buffer, int] = {}
        self._inputs = frozenset(inputs)

    @contextlib.contextmanager
    def in_lanes(self, lane: Var) -> Iterator[None]:
        """The body of a vector loop."""
        self.lane = lane
        yield
        self.lane, self.preloaded = None, {}

    def stored(self, buffers: Sequence[Buffer] = ()) -> None:
        """Forget what a store to these buffers, or by default to any, may have changed."""
        self._time += 1
        self._stores |= dict.fromkeys(buffers, self._time)
        self._any_store = self._any_store if buffers else self._time

    def _last_change(self, node: Expr) -> int:
        changing = (buffer for buffer in buffers_in(node) if buffer not in self._inputs)
        return max((max(self._stores.get(b, 0), self._any_store) for b in changing), default=0)

    def value(self, node: Expr, mask: Mask) -> Value:
        """The value of an expression. Where the mask is off it does no harm, and means nothing."""
        if isinstance(node, Const):
            return literal(node.value, node.dtype)
        if isinstance(node, Index | Var | Size):
            return self.integer(as_index(node), "int64", mask)
        if node in self.preloaded:
            return self.preloaded[node]
        mask = mask if mask and is_risky(node) else None
        key = (node, mask, self._last_change(node))
        make, hoist = partial(self._compute, node, mask), self._hoist(node, mask)
        if not mask and (is_costly(node) or self._is_strided(node)):
            early = self.scopes.before_loop((node, self.lane), make, node, is_risky(node))
            if early:
                return early
        return self.scopes.once(key, make, hoist)

    def _is_strided(self, node: Expr) -> bool:
        if type(node) is not Load or not self.lane:
            return False
        return as_index(node.indices[0]).terms.get(self.lane, 0) not in (0, 1)

    def _hoist(self, node: Expr, mask: Mask) -> Expr | None:
        return None if mask or is_risky(node) or self.lane in variables(node) else node

    def spread(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        return self.scopes.once((x, lanes), partial(memory.broadcast, self.writer, x, lanes))

    def apply(self, name: str, args: Sequence[Value], dtype: str) -> Value:
        """An operation on scalars and vectors."""
        lanes = max(arg.lanes for arg in args)
        return arithmetic.emit(self.writer, name, [self.spread(arg, lanes) for arg in args], dtype)

    def both(self, mask: Mask, condition: Value) -> Value:
        if not mask:
            return condition
        joined = partial(self.apply, "and", [mask, condition], "bool")
        return self.scopes.once(("and", mask, condition), joined)

    def _compute(self, node: Expr, mask: Mask) -> Value:
        if isinstance(node, Load) and not mask and self.lane and steps_by_size(node, self.lane):
            return memory.joined(
                self.writer, [self.value(x, None) for x in by_lane(node, self.lane)]
            )
        if isinstance(node, Load):
            address = self.address(node, mask)
            if mask and address.lanes == 1:
                mask = any_lane(self.writer, mask)
            if not (mask or self.gathers) and isinstance(address.offsets, Value):
                return self._lane_by_lane(address, address.offsets)
            return memory.load(self.writer, address, mask)
        assert isinstance(node, Op)
        match node.name, node.args:
            case "masked", (condition, load):
                return self.value(load, self.both(mask, self.value(condition, mask)))
            case "outside", (index, extent):
                return self._wrapped(index, extent, mask)[1]
            case "checked", (index, extent):
                inside = self._wrapped(index, extent, mask)[0]
                return inside if inside.dtype == "int64" else self.apply("cast", [inside], "int64")
            case "within", (known, _, _):
                return self.value(known, mask)
            case "div", (a, b) if divisor := self._prepared_divisor(self.value(a, mask), b):
                return division.divide(self.writer, self.value(a, mask), divisor)
            case "add" | "sub", (a, b) if _is_product(a) or _is_product(b):
                product, other = (b, a) if _is_product(b) else (a, b)
                x, y, z = (self.value(part, mask) for part in (*product.operands, other))
                if node.name == "sub" and product is b:
                    x = self.apply("neg", [x], node.dtype)
                elif node.name == "sub":
                    z = self.apply("neg", [z], node.dtype)
                return self.apply("fma", [x, y, z], node.dtype)
            case _, args if node.dtype != "int64" and all(map(_is_small, args)):
                # Vectors of 64-bit integers are slow to compare and to convert.
                small = [self.integer(as_index(arg), "int32", mask) for arg in args]
                return self.apply(node.name, small, node.dtype)
        name = "mul" if node.name == UNROUNDED else node.name  # Lanes are folded once rounded.
        return self.apply(name, [self.value(arg, mask) for arg in node.args], node.dtype)

    def _lane_by_lane(self, address: Address, offsets: Value) -> Value:
        """A gather. LLVM would make a vector of pointers for each, and take that apart."""

        def load(lane: int) -> Value:
            take = partial(
                self.writer.value, f"extractelement {offsets}, i32 {lane}", offsets.dtype
            )
            offset = self.scopes.once(("lane", offsets, lane), take)
            pointer = memory.step(self.writer, address.pointer, address.dtype, offset)
            return memory.load(self.writer, Address(pointer, address.dtype), None)

        return memory.joined(self.writer, [load(lane) for lane in range(offsets.lanes)])

    def _prepared_divisor(self, dividend: Value, node: Expr) -> division.Divisor | None:
        """A divisor that serves all the vectors of a loop, if that pays."""

        def prepare() -> division.Divisor:
            return division.prepare(self.writer, self.value(node, None), dividend.lanes)

        if not division.pays(self.writer.isa, dividend) or self._hoist(node, None) is None:
            return None
        return self.scopes.before_loop((division.Divisor, node), prepare, node)

    def _wrapped(self, node: Expr, extent: Expr, mask: Mask) -> list[Value]:
        """An index counted from the end if it is negative, 0 if it is bad; and whether it is."""
        writer, index, size = self.writer, self.value(node, mask), self.value(extent, None)
        if index.lanes > 1 and all(map(_fits_int32, (node, extent))):  # Twice the lanes at a time.
            index, size = (
                self.scopes.once((x, "int32"), partial(self.apply, "cast", [x], "int32"))
                for x in (index, size)
            )
        size = self.spread(size, index.lanes)

        def wrap() -> list[Value]:
            negative = compare(writer, "slt", index, 0)
            wrapped = select(writer, negative, binary(writer, "add", index, size), index)
            outside = compare(writer, "uge", wrapped, size)
            return [select(writer, outside, 0, wrapped), outside]

        def wrap_if_needed() -> list[Value]:
            unusual = compare(writer, "uge", index, size)
            return rarely(writer, unusual, wrap, [index, literal(False, "bool")])

        branches = self.predicts_branches and index.lanes == 1
        return self.scopes.once(("wrapped", index, size), wrap_if_needed if branches else wrap)

    def report(self, status: Value) -> None:
        """Add to the status that the function returns."""
        old = self.writer.value(f"load i32, ptr {STATUS}", "int32")
        self.writer.line(f"store {binary(self.writer, 'or', old, status)}, ptr {STATUS}")

    def integer(self, index: Index, dtype: str, mask: Mask) -> Value:
        """An index, computed in a type that holds its value."""
        if not index.terms:
            return literal(index.const, dtype)
        mask = mask if mask and is_risky(index) else None
        key = (index, dtype, mask, self._last_change(index))
        return self.scopes.once(
            key, partial(self._sum, index, dtype, mask), self._hoist(index, mask)
        )

    def _sum(self, index: Index, dtype: str, mask: Mask) -> Value:
        uniform, steps, mixed = self._by_lane(index)
        if steps is None and not mixed and dtype != "int64":
            return self.apply("cast", [self.integer(index, "int64", mask)], dtype)
        if steps is not None and not mixed:
            offsets = memory.constants(np.asarray(steps).astype(dtype).tolist(), dtype)
            return self.apply("add", [self.integer(uniform, dtype, mask), offsets], dtype)
        if index.const and not mixed:
            rest, term = Index(index.terms), literal(index.const, dtype)
        else:
            atom, n = self.scopes.ordered(Index(mixed or index.terms))[-1]
            rest, term = index - Index({atom: n}), self._atom(atom, dtype, mask)
            term = term if n == 1 else self.apply("mul", [term, literal(n, dtype)], dtype)
        if not rest.terms and not rest.const:
            return term
        return self.apply("add", [self.integer(rest, dtype, mask), term], dtype)

    def _atom(self, atom: Expr, dtype: str, mask: Mask) -> Value:
        if isinstance(atom, Var | Size):
            return self.scopes.variables[atom][1]
        if isinstance(atom, Op) and is_structured(atom):
            narrow = self.lane in variables(atom) and all(map(_is_small, atom.args))
            work = "int32" if narrow else "int64"
            a, b = (self.integer(as_index(arg), work, mask) for arg in atom.args)
            if atom.name in ("floordiv", "mod") and bounds(atom.args[0])[0] >= 0:
                opcode = "udiv" if atom.name == "floordiv" else "urem"
                result = binary(self.writer, opcode, a, self.spread(b, a.lanes))
            else:
                result = self.apply(atom.name, [a, b], work)
        else:
            result = self.value(atom, mask)
        return result if result.dtype == dtype else self.apply("cast", [result], dtype)

    def _by_lane(self, index: Index) -> tuple[Index, Sequence[int] | None, dict[Expr, int]]:
        """What is the same in all lanes, what the lane alone adds, and the terms that mix both."""
        lane = self.lane
        if lane is None or lane not in variables(index):
            return index, None, {}
        uniform, alone, mixed = {}, {}, {}
        for atom, n in index.terms.items():
            if lane not in variables(atom):
                uniform[atom] = n
            elif atom is lane or (len(variables(atom)) == 1 and _is_constant(atom)):
                alone[atom] = n
            else:
                mixed[atom] = n
        steps: Sequence[int] | None = None
        if list(alone) == [lane]:
            steps = range(0, alone[lane] * lane.extent, alone[lane])
        elif alone:
            steps = tabulate(Index(alone), {lane: np.arange(lane.extent)}).tolist()
        return Index(uniform, index.const), steps, mixed

    def address(self, place: Load, mask: Mask) -> Address:
        """Where each lane of a load or a store goes."""
        index, buffer = as_index(place.indices[0]), place.buffer
        uniform, steps, mixed = self._by_lane(index)
        offsets: Sequence[int] | Value = (0,)
        if mixed:
            varying = index - uniform
            offsets = self.integer(varying, "int32" if _is_small(varying) else "int64", mask)
            # An index that only its mask ties to the lanes is a scalar.
            offsets = self.spread(offsets, self.lane.extent if self.lane else 1)
        elif steps is not None:
            uniform, offsets = uniform + steps[0], [n - steps[0] for n in steps]
        pointer = self.scopes.pointers[buffer]
        moving = self._offset(Index(uniform.terms), mask) if uniform.terms else 0
        for distance in filter(None, (moving, uniform.const)):
            step = partial(memory.step, self.writer, pointer, buffer.dtype, distance)
            pointer = self.scopes.once((pointer, buffer.dtype, distance), step)
        return Address(pointer, buffer.dtype, offsets, buffer in self.registers)

    def _offset(self, index: Index, mask: Mask) -> Value:
        """An index whose part from the outer loops is opaque to LLVM.

        Its strength reduction would otherwise try every grouping of those terms, for each access.
        That work pays for a tile of registers, so a function freezes nothing once it has one.
        """
        outer = self.scopes.outer_part(index)
        if not outer.terms or self.registers or reads_memory(index) or is_risky(index):
            return self.integer(index, "int64", mask)

        def frozen() -> Value:
            return self.writer.value(f"freeze {self.integer(outer, 'int64', None)}", "int64")

        def total() -> Value:
            base = self.scopes.once(("frozen", outer), frozen, outer)
            return binary(self.writer, "add", base, self.integer(index - outer, "int64", None))

        return self.scopes.once(("offset", index), total, index)


def steps_by_size(load: Load, lane: Var) -> bool:
    """Whether a load's lanes lie evenly apart, by a distance that depends on sizes."""
    moving = [factors(atom) for atom in as_index(load.indices[0]).terms if lane in variables(atom)]
    return all(first is lane for first, *_ in moving) and any(rest for _, *rest in moving)


def by_lane(load: Load, lane: Var) -> list[Load]:
    """The scalar load of each lane."""
    places = (substitution({lane: as_index(n)})(load.indices[0]) for n in range(lane.extent))
    return [Load(load.buffer, (place,)) for place in places]


def _is_constant(atom: Expr) -> bool:
    return is_quasi_affine(atom) and not has_check(atom)


def _is_small(node: Expr) -> bool:
    return isinstance(node, Index) and max(map(abs, bounds(node))) < 1 << 31


def _fits_int32(node: Expr) -> bool:
    low, high = bounds(node)
    return low >= -(1 << 31) and high < 1 << 31


def _is_product(node: Expr) -> bool:
    return type(node) is Op and node.name == UNROUNDED
