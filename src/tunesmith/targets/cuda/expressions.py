"""Emits one thread's expressions and stores: 32-bit indices where they fit, and wide accesses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tunesmith.intrinsics.registry import known
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Size, Var
from tunesmith.ir.index import Index, as_index, bounds, is_structured
from tunesmith.ir.simplify import FALSE
from tunesmith.llvm.expressions import STATUS, Expressions, Mask
from tunesmith.llvm.instructions import binary, compare, convert, intrinsic
from tunesmith.llvm.laziness import eager, with_masked_places
from tunesmith.llvm.memory import joined
from tunesmith.llvm.scopes import Scopes
from tunesmith.llvm.text import Value, literal, llvm_type
from tunesmith.lower.nodes import Store
from tunesmith.targets.cuda import copies, instructions, tiles
from tunesmith.targets.cuda.atomics import atomic_opcode
from tunesmith.targets.cuda.shuffles import RESULT, SHUFFLE
from tunesmith.targets.cuda.vectors import Vector, loaded_together, stored_together

GLOBAL, SHARED, LOCAL = "ptr addrspace(1)", "ptr addrspace(3)", "ptr"
_OF_TILES = (RESULT, tiles.UNZIPPED, tiles.GATHERED)


def index_type(*indices: Index) -> str:
    """The narrowest type that holds all values of some indices."""
    small = all(abs(end) < 1 << 31 for index in indices for end in bounds(index))
    return "int32" if small else "int64"


class ThreadExpressions(Expressions):
    def __init__(self, scopes: Scopes, inputs: Sequence[Buffer], warp: Callable[[], Value]) -> None:
        super().__init__(scopes, inputs)
        self.warp = warp  # gives the mask of the lanes that this thread's warp has
        self.spaces: dict[Buffer, str] = {}  # the type of each buffer's pointer
        self.alignments: dict[Buffer, int] = {}  # the widest access to each so far, in bytes
        self.reports = False
        self._vectors: dict[Load, Vector] = {}

    def stores(self, run: Sequence[Store]) -> None:
        """Stores that follow each other."""
        run = list(map(with_masked_places, run))
        roots = [eager(store.values) for store in run]
        places = [place for store in run for place in store.places]
        nodes = [node for values, failure in roots for node in (*values, failure)]
        wide = {buffer for buffer, space in self.spaces.items() if space != LOCAL}
        self._vectors = loaded_together(nodes, places, wide)
        together = stored_together(nodes, places, wide)
        waiting: dict[Load, Value] = {}
        for store, (values, failure) in zip(run, roots):
            if self._asynchronous(store):
                continue
            if opcode := atomic_opcode(values[0]):
                self._update(opcode, store.places[0], self.value(values[0].operands[0], None))
            else:
                waiting |= zip(store.places, [self.value(value, None) for value in values])
            if failure is not FALSE:
                self._when(self.value(failure, None), self._fail)
            for place in () if opcode else store.places:
                group = together.get(place, (place,))
                if all(each in waiting for each in group):
                    self._store(group[0], [waiting.pop(each) for each in group])
            self.stored([place.buffer for place in store.places])
        self._vectors = {}

    def _asynchronous(self, store: Store) -> bool:
        """Emit a store that starts copies or waits for them, if it is one."""
        match store.values[0]:
            case Op(copies.COPY, (wanted, Load() as source, Const(int(nbytes)))):
                lanes = nbytes // DTYPES[source.dtype].size
                to, of = (self._pointer(x, lanes, None)[0] for x in (store.places[0], source))
                instructions.copy(self.writer, to, of, nbytes, self.value(wanted, None))
            case Op(copies.COMMIT | copies.WAIT as name, (Const(left),)):
                given = f"i32 {left}" * (name == copies.WAIT)
                self.writer.line(f"call void @llvm.nvvm.{name}({given})")
            case _:
                return False
        return True

    def _fail(self) -> None:
        self.reports = True
        self.writer.line(f"store volatile i32 1, {GLOBAL} {STATUS}, align 4")

    def _when(self, test: Value, action: Callable[[], object]) -> tuple[str, str]:
        """Run some instructions under a test. Returns the labels that lead past and out of them."""
        before, inside, end = (self.writer.fresh(prefix) for prefix in ("test", "then", "end"))
        self.writer.line(f"br label %{before}\n{before}:")
        self.writer.line(f"br {test}, label %{inside}, label %{end}\n{inside}:")
        action()
        self.writer.line(f"br label %{end}\n{end}:")
        return before, inside

    def apply(self, name: str, args: Sequence[Value], dtype: str) -> Value:
        if name in ("min", "max") and dtype == "float32":
            return intrinsic(self.writer, f"{name}imum", *args)  # One instruction keeps a NaN.
        return super().apply(name, args, dtype)

    def _compute(self, node: Expr, mask: Mask) -> Value:
        match node:
            case Load():
                first, lanes, lane = self._vectors.get(node) or (node, 1, 0)
                if lanes == 1:
                    value = self._load(node, 1, mask)
                else:
                    key = (first, lanes, mask, self._last_change(first))
                    vector = self.scopes.once(key, partial(self._load, first, lanes, mask))
                    value = self.writer.value(f"extractelement {vector}, i32 {lane}", vector.dtype)
                return compare(self.writer, "ne", value, 0) if node.dtype == "bool" else value
            case Op("select", (test, Op("masked", (on, Load())) as load, Const(zero))) if (
                on is test and not mask and repr(zero) in ("0", "0.0")
            ):
                return self.value(load, mask)  # which is 0 where it is masked
            case Op(name, (x, bit)) if name == SHUFFLE:
                return self._shuffle(self.value(x, mask), as_index(bit).const)
            case Op(tiles.LDMATRIX | tiles.LDMATRIX_TRANSPOSED as name, (Load() as row,)):
                return instructions.ldmatrix(self.writer, name, self._pointer(row, 1, None)[0])
            case Op(name, args) if name in _OF_TILES or name.startswith(tiles.INSTRUCTION):
                return self._of_tile(name, [self.value(arg, None) for arg in args])
        return super()._compute(node, mask)

    def _of_tile(self, name: str, args: list[Value]) -> Value:
        writer = self.writer
        if name == RESULT:
            return writer.value(f"extractelement {args[0]}, {args[1]}", args[0].dtype)
        if name == tiles.UNZIPPED:
            return instructions.unzipped(writer, *args)
        if name == tiles.GATHERED:
            return instructions.as_fragment(writer, joined(writer, args))
        intrinsic = known()[name.removeprefix(tiles.INSTRUCTION)]
        return instructions.tile(writer, intrinsic, [*args[:2], joined(writer, args[2:])])

    # Memory

    def _load(self, first: Load, lanes: int, mask: Mask) -> Value:
        value = Value(self.writer.fresh(), _stored(first), lanes)
        text = f"{value.name} = load {value.type}, {', '.join(self._pointer(first, lanes, mask))}"
        if not mask:
            self.writer.line(text)
            return value
        past, out = self._when(mask, partial(self.writer.line, text))
        either = f"phi {value.type} [zeroinitializer, %{past}], [{value.name}, %{out}]"
        return self.writer.value(either, value.dtype, lanes)

    def _store(self, first: Load, values: list[Value]) -> None:
        if first.dtype == "bool":
            values = [convert(self.writer, "zext", value, "uint8") for value in values]
        whole = joined(self.writer, values) if len(values) > 1 else values[0]
        self.writer.line(f"store {whole}, {', '.join(self._pointer(first, len(values), None))}")

    def _update(self, opcode: str, place: Load, term: Value) -> None:
        pointer, align = self._pointer(place, 1, None)
        ordering = 'syncscope("device") monotonic'
        self.writer.assign(f"atomicrmw {opcode} {pointer}, {term} {ordering}, {align}")

    def _pointer(self, place: Load, lanes: int, mask: Mask) -> tuple[str, str]:
        """The end of a load or a store: its address and its alignment."""
        buffer, index = place.buffer, as_index(place.indices[0])
        pointer, space = self.scopes.pointers[buffer], self.spaces[buffer]
        # A constant comes last, where it costs no instruction.
        for part in (Index(index.terms), as_index(index.const)):
            if part.terms or part.const:
                offset = self.integer(part, index_type(part), mask)
                text = f"getelementptr {llvm_type(_stored(place))}, {space} {pointer}, {offset}"
                pointer = self.scopes.once(text, partial(self.writer.assign, text))
        nbytes = lanes * DTYPES[buffer.dtype].size
        self.alignments[buffer] = max(self.alignments.get(buffer, 0), nbytes)
        return f"{space} {pointer}", f"align {nbytes}"

    def _shuffle(self, x: Value, bit: int) -> Value:
        """Only 32-bit words cross a warp, so other types are widened or halved."""
        writer, bits = self.writer, DTYPES[x.dtype].bits

        def moved(word: Value) -> Value:
            operands = [self.warp(), word, literal(bit, "int32"), literal(31, "int32")]
            return writer.call("llvm.nvvm.shfl.sync.bfly.i32", operands, "int32")

        if bits <= 32:
            there, back = ("bitcast", "bitcast") if bits == 32 else ("zext", "trunc")
            return convert(writer, back, moved(convert(writer, there, x, "int32")), x.dtype)
        whole = convert(writer, "bitcast", x, "int64")
        low, high = (
            convert(writer, "zext", moved(convert(writer, "trunc", half, "int32")), "int64")
            for half in (whole, binary(writer, "lshr", whole, 32))
        )
        whole = binary(writer, "or", low, binary(writer, "shl", high, 32))
        return convert(writer, "bitcast", whole, x.dtype)

    # Indices

    def _sum(self, index: Index, dtype: str, mask: Mask) -> Value:
        """Partial sums may wrap, since the whole is known to fit."""
        if dtype == "int64" and index_type(index) == "int32":
            return self.apply("cast", [self.integer(index, "int32", mask)], dtype)
        if index.const:
            rest, term = Index(index.terms), _wrapped(index.const, dtype)
        else:
            atom, n = self.scopes.ordered(index)[-1]
            rest, term = index - Index({atom: n}), self._atom(atom, dtype, mask)
            term = term if n == 1 else binary(self.writer, "mul", term, _wrapped(n, dtype))
        if not rest.terms:
            return term
        return binary(self.writer, "add", self.integer(rest, dtype, mask), term)

    def _atom(self, atom: Expr, dtype: str, mask: Mask) -> Value:
        if isinstance(atom, Var | Size):
            result = self.scopes.variables[atom][1]
        elif isinstance(atom, Op) and is_structured(atom):
            result = self.scopes.once(
                ("atom", atom, mask, self._last_change(atom)),
                partial(self._structured, atom, mask),
                self._hoist(atom, mask),
            )
        else:
            result = self.value(atom, mask)
        return self.apply("cast", [result], dtype)

    def _structured(self, atom: Op, mask: Mask) -> Value:
        args = list(map(as_index, atom.args))
        a, b = (self.integer(arg, index_type(*args), mask) for arg in args)
        if atom.name in ("floordiv", "mod") and bounds(args[0])[0] >= 0:
            return binary(self.writer, "udiv" if atom.name == "floordiv" else "urem", a, b)
        return self.apply(atom.name, [a, b], a.dtype)


def _stored(place: Load) -> str:
    return "uint8" if place.dtype == "bool" else place.dtype


def _wrapped(number: int, dtype: str) -> Value:
    half = 1 << DTYPES[dtype].bits - 1
    return literal((number + half) % (2 * half) - half, dtype)
