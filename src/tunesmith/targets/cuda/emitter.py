"""Emits a program as an LLVM module with a function for each launch, and plans those launches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Load
from tunesmith.ir.index import Index, as_index, bounds, combination
from tunesmith.ir.sizes import bytes_of, greatest
from tunesmith.llvm.compiler import module_header
from tunesmith.llvm.expressions import STATUS
from tunesmith.llvm.instructions import compare, select
from tunesmith.llvm.scopes import Scopes
from tunesmith.llvm.sizes import bind_sizes
from tunesmith.llvm.text import Value, literal, llvm_type
from tunesmith.lower.constants import Packing, split_constants, uses_sizes
from tunesmith.lower.nodes import (
    Allocate,
    Barrier,
    Body,
    For,
    If,
    Statement,
    Store,
    buffers_used,
    statements,
    stores,
)
from tunesmith.lower.placing import rounded_up
from tunesmith.targets.cuda.double_buffers import stages_of
from tunesmith.targets.cuda.expressions import GLOBAL, LOCAL, SHARED, ThreadExpressions, index_type
from tunesmith.targets.cuda.launches import (
    ALIGNMENT,
    MAX_BLOCKS,
    Argument,
    Launch,
    Memory,
    Plan,
    SharedBuffer,
)
from tunesmith.targets.cuda.lifetimes import lay_out, size_of
from tunesmith.targets.cuda.lowering import VECTOR_BYTES, Lowered, unrolled_rounds
from tunesmith.targets.cuda.remainder import ThreadWriter
from tunesmith.targets.cuda.shuffles import WARP, is_collective
from tunesmith.targets.cuda.threads import threads_of

_SHARED = f"@shared = external addrspace(3) global [0 x i8], align {VECTOR_BYTES}"
_BARRIER = "void @llvm.nvvm.barrier.cta.sync.aligned.all"
_REGISTERS = [f"{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz"]
# A loop between barriers comes unrolled as far as its registers allow, and ptxas must leave it so.
_METADATA = '!0 = distinct !{!0, !1}\n!1 = !{!"llvm.loop.unroll.disable"}\n'


@dataclass(slots=True)
class _Module:
    lowered: Lowered
    sizes: Buffer  # the call's
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    alignments: dict[Buffer, int] = field(default_factory=dict)
    workspace_bytes: int = 0


def emit_module(lowered: Lowered) -> tuple[str, Plan, Packing | None]:
    """The LLVM IR of a lowered program, how to launch it, and its work on constants."""
    program = lowered.program
    module = _Module(lowered, Buffer("sizes", (len({s.name for s in program.sizes}),), "int64"))
    parts = split_constants(program)
    packing, packed = (parts.packing, parts.offsets) if parts else (None, {})
    pack = _launches(module, parts.pack, packed) if parts else ()
    compute = _launches(module, parts.compute if parts else program.body, packed)
    arrays = program.inputs + program.outputs
    alignments = tuple(module.alignments.get(b, DTYPES[b.dtype].size) for b in arrays)
    plan = Plan(compute, pack, module.workspace_bytes, packing.nbytes if packing else 0, alignments)
    text = [module_header(program.target), *module.functions, *module.declarations, _METADATA]
    return "\n".join(text), plan, packing


def _launches(module: _Module, body: Body, packed: Mapping[Buffer, int]) -> tuple[Launch, ...]:
    program, workspace = module.lowered.program, lay_out(body, "global", ALIGNMENT)
    used = rounded_up(size_of(workspace), ALIGNMENT)
    module.workspace_bytes = greatest((module.workspace_bytes, used))
    arrays = {b: place for place, b in enumerate((*program.inputs, *program.outputs, module.sizes))}
    places: dict[Buffer, tuple[Memory, int]] = {b: ("array", n) for b, n in arrays.items()}
    places |= {buffer: ("workspace", offset) for buffer, offset in workspace.items()}
    places |= {buffer: ("packed", offset) for buffer, offset in packed.items()}
    return unrolled_rounds(body, lambda nest: _Function(module, nest).emit(places))


class _Function:
    def __init__(self, module: _Module, launch: For) -> None:
        program = module.lowered.program
        self.module, self.launch = module, launch
        self.writer = ThreadWriter(program.target.isa, module.declarations)
        self.scopes = Scopes(self.writer)
        self.emitter = ThreadExpressions(self.scopes, program.inputs, self._warp)
        self.slots: list[str] = []
        self.written = {place.buffer for store in stores(launch.body) for place in store.places}
        self.shared: dict[Buffer, int] = {}

    def emit(self, places: Mapping[Buffer, tuple[Memory, int]]) -> Launch:
        """Add the function to the module."""
        module, emitter, used = self.module, self.emitter, buffers_used(self.launch.body)
        given = [buffer for buffer in used if buffer in places]
        sizes = module.lowered.program.sizes
        given += [module.sizes] if sizes and uses_sizes(self.launch) else []
        for position, buffer in enumerate(given):
            self.scopes.pointers[buffer], emitter.spaces[buffer] = f"%a{position}", GLOBAL
        for buffer in filter(module.lowered.shared.__contains__, used):
            self.shared[buffer] = offset = module.lowered.shared[buffer]
            start = self.writer.assign(f"getelementptr i8, {SHARED} @shared, i32 {offset}")
            self.scopes.pointers[buffer], emitter.spaces[buffer] = start, SHARED
            module.declarations[_SHARED] = None
        if module.sizes in given:
            loads = [Load(module.sizes, (as_index(n),)) for n in range(module.sizes.shape[0])]
            bind_sizes(emitter, sizes, lambda n: emitter.value(loads[n], None).name)
        for axis, register in zip(self.launch.variables, _REGISTERS):
            if axis.extent > 1:
                function = f"i32 @llvm.nvvm.read.ptx.sreg.{register}()"
                module.declarations[f"declare {function}"] = None
                call = f"call range(i32 0, {min(int(axis.extent), MAX_BLOCKS)}) {function}"
                self.scopes.bind(axis, self.writer.value(call, "int32"))
        self.body(self.launch.body)

        arguments: list[Argument] = []
        parameters: list[str] = []
        for buffer in given:
            written, align = buffer in self.written, emitter.alignments[buffer]
            module.alignments[buffer] = max(module.alignments.get(buffer, 0), align)
            arguments.append(Argument(buffer.name, *places[buffer], bytes_of(buffer), written))
            parameters.append(f"{GLOBAL}{self._promises(buffer)} align {align} %a{len(parameters)}")
        if emitter.reports:
            arguments.append(Argument("status", "status", 0, 4, True))
            parameters.append(f"{GLOBAL} noalias align 4 {STATUS}")
        x, y, z, *block = (axis.extent for axis in self.launch.variables)
        launch = Launch(
            f"launch{len(module.functions)}",
            (x, y, z),
            (block[0], block[1], block[2]),
            size_of(self.shared),
            tuple(arguments),
            tuple(SharedBuffer(b.name, offset, b.nbytes) for b, offset in self.shared.items()),
        )
        module.functions.append(self._text(launch, parameters))
        return launch

    def _promises(self, buffer: Buffer) -> str:
        """What LLVM and ptxas may assume of a parameter. Either lets accesses cross barriers."""
        if buffer in self.written:
            return "" if is_collective(self.launch.body) else " noalias"
        # A read-only load would be moved down to its use, which undoes a prefetch.
        loops = (each for each in statements(self.launch.body) if isinstance(each, For))
        ahead = tuple(loop for loop in loops if stages_of(loop.annotations) > 1)
        return " noalias" if buffer in buffers_used(ahead) else " noalias readonly"

    def _text(self, launch: Launch, parameters: list[str]) -> str:
        """The comment makes the text differ between programs that differ only in their launches."""
        number, threads = len(self.module.functions), ",".join(map(str, launch.block))
        # ptxas spills a little to fit more blocks on a multiprocessor, even if there are no more.
        gpu = self.module.lowered.program.target.gpu
        alone = ' "nvvm.minctasm"="1"' if gpu and prod(launch.grid) <= gpu.multiprocessors else ""
        memory = ", ".join(f"{each.memory} {int(each.place)}" for each in launch.arguments)
        lines = [
            f"; grid {tuple(map(int, launch.grid))}, {launch.shared_bytes} shared bytes: {memory}",
            f"define ptx_kernel void @{launch.function}({', '.join(parameters)}) #{number} {{",
            "entry:",
            *self.slots,
            *self.writer.lines,
            "  ret void\n}",
            f'attributes #{number} = {{ nounwind "nvvm.reqntid"="{threads}"{alone} }}\n',
        ]
        return "\n".join(lines)

    def _warp(self) -> Value:
        """The lanes of a thread's warp, of which a block's last one may lack some."""
        axes = threads_of(self.launch)
        extents = [axis.extent for axis in axes]
        whole, rest = divmod(prod(extents), WARP)
        if not rest:
            return literal(-1, "int32")
        number = combination((as_index(axis), prod(extents[:n])) for n, axis in enumerate(axes))
        early = compare(self.writer, "ult", self._integer(number, "int32"), whole * WARP)
        return select(self.writer, early, literal(-1, "int32"), (1 << rest) - 1)

    def _integer(self, index: Index, dtype: str) -> Value:
        return self.emitter.integer(index, dtype, None)

    def body(self, body: Body) -> None:
        for are_stores, run in groupby(body, lambda statement: isinstance(statement, Store)):
            if are_stores:
                self.emitter.stores([each for each in run if isinstance(each, Store)])
            else:
                for statement in run:
                    self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Allocate(buffer, "local"):
                self._allocate(buffer)
            case Barrier():
                self.module.declarations[f"declare {_BARRIER}(i32)"] = None
                self.writer.line(f"call {_BARRIER}(i32 0)")
                spaces = self.emitter.spaces
                self.emitter.stored([b for b in self.written if spaces.get(b, LOCAL) != LOCAL])
            case If():
                self._branch(statement)
            case For(limits=(start, stop)):
                self._loop(statement, start, stop)

    def _allocate(self, buffer: Buffer) -> None:
        element = llvm_type("uint8" if buffer.dtype == "bool" else buffer.dtype)
        if buffer not in self.scopes.pointers:
            self.scopes.pointers[buffer], self.emitter.spaces[buffer] = self.writer.fresh(), LOCAL
            slot = f"alloca [{buffer.shape[0]} x {element}], align {DTYPES[buffer.dtype].size}"
            self.slots.append(f"  {self.scopes.pointers[buffer]} = {slot}")

    def _branch(self, branch: If) -> None:
        test = self.emitter.value(branch.condition, None)
        yes, no, end = (self.writer.fresh(prefix) for prefix in ("then", "else", "end"))
        lines = [f"  br {test}, label %{yes}, label %{no}"]
        for label, body in ((yes, branch.body), (no, branch.otherwise)):
            with self.scopes.nested() as inside:
                self.body(body)
            lines += [f"{label}:", *inside, f"  br label %{end}"]
        self.writer.lines += [*lines, f"{end}:"]

    def _loop(self, loop: For, start: Index, stop: Index) -> None:
        writer, dtype = self.writer, index_type(start, stop)
        first, last = self._integer(start, dtype), self._integer(stop, dtype)
        runs, collective = bounds(stop - start)[0] > 0, is_collective(loop.body)
        enter, head, latch, end = (writer.fresh(p) for p in ("enter", "loop", "latch", "end"))
        counter, following, more = Value(writer.fresh(), dtype), writer.fresh(), writer.fresh()
        self.emitter.stored()  # later iterations see what earlier ones wrote
        # No load moves out of a loop with a barrier, which may be what makes its value ready.
        with self.scopes.nested(() if collective else loop.body, runs) as inside:
            self.scopes.bind(loop.variables[0], counter)
            self.body(loop.body)
        test = literal(True, "bool") if runs else compare(writer, "slt", first, last)
        either = f"[{first.name}, %{enter}], [{following}, %{latch}]"
        writer.lines += [
            f"  br {test}, label %{enter}, label %{end}",
            f"{enter}:\n  br label %{head}\n{head}:",
            f"  {counter.name} = phi {counter.type} {either}",
            *inside,
            f"  br label %{latch}\n{latch}:",
            f"  {following} = add nsw {counter}, 1",
            f"  {more} = icmp slt {counter.type} {following}, {last.name}",
            f"  br i1 {more}, label %{head}, label %{end}{', !llvm.loop !0' * collective}\n{end}:",
        ]
