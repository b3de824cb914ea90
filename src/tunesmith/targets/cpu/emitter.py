"""Emits a program as an LLVM module: its loops, its buffers and its tasks for the thread pool."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from tunesmith.ir.expr import Buffer, Expr
from tunesmith.ir.index import ZERO, as_index, bounds, extreme, sizes_in, variables
from tunesmith.ir.simplify import inequality
from tunesmith.ir.sizes import greatest, is_sized, not_negative, total, volume
from tunesmith.llvm import memory
from tunesmith.llvm.compiler import function_attributes, module_header
from tunesmith.llvm.expressions import STATUS, Expressions, Mask
from tunesmith.llvm.instructions import binary, compare, select
from tunesmith.llvm.laziness import with_masked_places
from tunesmith.llvm.preloading import preload
from tunesmith.llvm.scopes import Scopes
from tunesmith.llvm.sizes import bind_sizes
from tunesmith.llvm.stores import emit_stores
from tunesmith.llvm.text import Value, Writer, literal
from tunesmith.lower.constants import Packing, Parts, split_constants, uses_sizes
from tunesmith.lower.expand import expand
from tunesmith.lower.nodes import (
    Allocate,
    Body,
    For,
    If,
    LoopTree,
    Statement,
    Store,
    buffers_used,
    statements,
)
from tunesmith.lower.repeats import root_nests
from tunesmith.schedule.primitives.annotations import PREFETCH
from tunesmith.target import CACHE_LINE
from tunesmith.targets.cpu.atomics import emit_atomic
from tunesmith.targets.cpu.costs import has_fast_gathers
from tunesmith.targets.cpu.lowering import MAX_LOCAL_BYTES, local_bytes
from tunesmith.targets.cpu.outlining import Outline, outline
from tunesmith.targets.cpu.prefetch import prefetch
from tunesmith.targets.cpu.shapes import shapes_function
from tunesmith.targets.cpu.stretches import Stretch, interior_stretch
from tunesmith.targets.cpu.tiles import emit_tile, extension_attribute
from tunesmith.targets.cpu.weights import prefetch_weights
from tunesmith.targets.cpu.workspace import Plan

# A local up to this size gets a slot of its own in each copy of the code, so that LLVM can cut each
# into registers in its own way.
MAX_REGISTER_BYTES = 2 << 10
# LLVM's time grows faster than a function does, so with more nests than this each gets its own.
MAX_INLINE_NESTS = 16

_SIGNATURE = "(ptr %args, ptr %workspace, ptr %pool)"
_PACK_AND_COMPUTE = """\
define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) #0 {{
  %all = alloca {{ [{count} x ptr], ptr }}
  %given = load [{count} x ptr], ptr %args
  store [{count} x ptr] %given, ptr %all
  %last = getelementptr ptr, ptr %all, i64 {count}
  store ptr %workspace, ptr %last
  %scratch = getelementptr i8, ptr %workspace, i64 {packed}
  %first = call i32 @pack(ptr %all, ptr %scratch, ptr %pool)
  %second = call i32 @compute(ptr %all, ptr %scratch, ptr %pool)
  %status = or i32 %first, %second
  ret i32 %status
}}
"""


@dataclass(slots=True)
class _Module:
    program: LoopTree
    plan: Plan
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    workspace_bytes: int = 0
    constants: Collection[Buffer] = ()  # those that are packed
    outlines: dict[Statement, Outline] = field(default_factory=dict)  # of nests that are called
    nests: dict[Hashable, tuple[str, int]] = field(default_factory=dict)  # name and workspace


def emit_module(
    program: LoopTree, arrays: Sequence[Buffer] = ()
) -> tuple[str, int, Packing | None]:
    """The LLVM IR of a lowered program, the size of its workspace, and its work on constants.

    If it has sizes, it needs its `arrays` with their shapes from before they were flattened.
    """
    nests: list[Statement] = [s for s in root_nests(program.body) if not isinstance(s, Allocate)]
    outlines = {nest: outline(nest) for nest in nests} if len(nests) > 1 else {}
    loops = [each.key for nest, each in outlines.items() if isinstance(nest, For)]
    one_frame = sum(local_bytes(program.body).values()) <= MAX_LOCAL_BYTES
    if len(nests) <= MAX_INLINE_NESTS and len(set(loops)) == len(loops) and one_frame:
        program, outlines = expand(program), {}
    module = _Module(program, Plan(program.target.threads), outlines=outlines)
    if split := split_constants(program):
        _emit_parts(module, split)
    else:
        _emit_entry(module, "kernel", program.body, {})
    if program.sizes:
        scratch = total((module.workspace_bytes, -split.packing.nbytes if split else 0))
        writer = Writer(program.target.isa, module.declarations)
        module.functions.append(shapes_function(writer, program.sizes, arrays, scratch))
    listed = function_attributes(program.target) + extension_attribute(program.target.isa)
    attributes = f"attributes #0 = {{ {listed} }}\n"
    parts = [module_header(program.target), *module.functions, *module.declarations, attributes]
    return "\n".join(parts), module.workspace_bytes, split.packing if split else None


def _emit_entry(module: _Module, name: str, body: Body, packed: dict[Buffer, int]) -> None:
    """A function with a kernel's signature. The packed memory, if any, is its last argument."""
    for nest in filter(module.outlines.__contains__, root_nests(body)):
        module.plan.calls[nest] = _emit_nest(module, nest)
    arguments = module.program.inputs + module.program.outputs
    function = _Function(module, arguments)
    if name != "pack":
        function.read_sizes(len(arguments))
    for buffer, offset in packed.items():
        start = function.read_slot("%args", len(arguments) + bool(module.program.sizes), "ptr")
        function.scopes.pointers[buffer] = memory.step(function.writer, start, "uint8", offset)
    module.workspace_bytes = greatest((module.workspace_bytes, module.plan.add(body)))
    function.body(body, None)
    module.functions.append(f"define i32 @{name}{_SIGNATURE} {function.text()}")


def _emit_nest(module: _Module, nest: Statement) -> int:
    """A root nest as a kernel of its own, unless an equal one is there. Returns its workspace."""
    key, arguments = module.outlines[nest]
    if key not in module.nests:
        body, name = expand(replace(module.program, body=(nest,))).body, f"@nest{len(module.nests)}"
        module.nests[key] = name, module.plan.add(body)
        function = _Function(module, arguments)
        if uses_sizes(nest):
            function.read_sizes(len(arguments))
        function.body(body, None)
        module.functions.append(f"define internal i32 {name}{_SIGNATURE} {function.text()}")
    return module.nests[key][1]


def _emit_parts(module: _Module, parts: Parts) -> None:
    """`pack` and `compute`, and a kernel that calls both and packs ahead of their workspace."""
    module.constants = parts.offsets
    for name, body in (("pack", parts.pack), ("compute", parts.compute)):
        _emit_entry(module, name, body, parts.offsets)
    program, packed = module.program, parts.packing.nbytes
    count = len(program.inputs + program.outputs) + bool(program.sizes)
    module.functions.append(_PACK_AND_COMPUTE.format(count=count, packed=packed))
    module.workspace_bytes = total((module.workspace_bytes, packed))


def _is_plain_store(statement: Statement) -> bool:
    return isinstance(statement, Store) and not statement.atomic


class _Function:
    def __init__(self, module: _Module, arguments: Sequence[Buffer] = ()) -> None:
        self.module = module
        self.writer = Writer(module.program.target.isa, module.declarations)
        self.scopes = Scopes(self.writer)
        gathers = has_fast_gathers(module.program.target)
        self.emitter = Expressions(
            self.scopes, module.program.inputs, predicts_branches=True, gathers=gathers
        )
        self.workspace = "%workspace"
        self.room = 0  # where the present statement's part of the workspace starts
        self.slots = [f"  {STATUS} = alloca i32", f"  store i32 0, ptr {STATUS}"]
        self.stack_slots: dict[Buffer, str] = {}
        self.stack_bytes = 0
        self.loops: list[For] = []  # those around the present statement
        self.sizes = "null"  # the address of the call's
        for position, buffer in enumerate(arguments):
            self.scopes.pointers[buffer] = self.read_slot("%args", position, "ptr")

    def text(self) -> str:
        """All that follows the signature."""
        self.writer.line(f"ret i32 {self.writer.assign(f'load i32, ptr {STATUS}')}")
        return "\n".join(["#0 {", "entry:", *self.slots, *self.writer.lines, "}\n"])

    def _slot(self, of_type: str) -> str:
        name = self.writer.fresh()
        self.slots.append(f"  {name} = alloca {of_type}, align {CACHE_LINE}")
        return name

    def read_slot(self, table: str, position: int, of_type: str) -> str:
        pointer = memory.step(self.writer, table, "int64", position)
        return self.writer.assign(f"load {of_type}, ptr {pointer}")

    def read_sizes(self, slot: int) -> None:
        """Bind the program's sizes, if it has any, whose address is among the arguments."""
        if sizes := self.module.program.sizes:
            self.sizes = self.read_slot("%args", slot, "ptr")
            bind_sizes(self.emitter, sizes, lambda n: self.read_slot(self.sizes, n, "i64"))

    def _number(self, extent: int) -> Value | int:
        return self.emitter.value(as_index(extent), None) if is_sized(extent) else extent

    def body(self, body: Body, mask: Mask) -> None:
        room, offsets = self.room, self.module.plan.offsets
        called = self.module.outlines
        for stores, run in groupby(body, lambda s: _is_plain_store(s) and s not in called):
            if stores:
                emit_stores(self.emitter, [each for each in run if isinstance(each, Store)], mask)
                continue
            for statement in run:
                self.room = total((room, offsets.get(statement, 0)))
                self._statement(statement, mask)
        self.room = room

    def _statement(self, statement: Statement, mask: Mask) -> None:
        match statement:
            case _ if statement in self.module.outlines:
                self._call_nest(self.module.outlines[statement])
            case Store():
                emit_atomic(self.emitter, with_masked_places(statement))
            case Allocate(buffer, "local"):
                self.scopes.pointers[buffer] = self._on_stack(buffer)
            case Allocate(buffer):
                self.scopes.pointers[buffer] = self._in_workspace()
            case If():
                self._branch(statement, mask)
            case For((lane,), "vectorized", inside):
                with self.emitter.in_lanes(lane):
                    preload(self.emitter, lane, inside)
                    self.body(inside, None)
            case For(kind="tensorized"):
                emit_tile(self.emitter, statement)
            case For(kind="parallel"):
                self._call_task(statement)
            case For(limits=(start, stop)):
                limits = (self.emitter.value(start, None), self.emitter.value(stop, None))
                self._loop(statement, *limits, bounds(stop - start)[0] > 0, mask)

    def _on_stack(self, buffer: Buffer) -> str:
        small = buffer.nbytes <= MAX_REGISTER_BYTES
        if buffer not in self.stack_slots or (small and self.stack_bytes < MAX_LOCAL_BYTES // 2):
            self.stack_slots[buffer] = self._slot(f"[{buffer.nbytes} x i8]")
            self.stack_bytes += buffer.nbytes
        if small:
            self.emitter.registers.add(buffer)
        return self.stack_slots[buffer]

    def _in_workspace(self) -> str:
        return memory.step(self.writer, self.workspace, "uint8", self._number(self.room))

    def _branch(self, branch: If, mask: Mask) -> None:
        emitter, writer = self.emitter, self.writer
        test = emitter.value(branch.condition, mask)
        if test.lanes > 1:
            lanes = emitter.both(mask, test) if mask else self._counted(test, branch.condition)
            self.body(branch.body, lanes)
            if branch.otherwise:
                self.body(
                    branch.otherwise, emitter.both(mask, emitter.apply("not", [test], "bool"))
                )
            return
        with self.scopes.nested() as body:
            self.body(branch.body, mask)
        with self.scopes.nested() as otherwise:
            self.body(branch.otherwise, mask)
        writer.lines += self._either(test, body, otherwise)

    def _counted(self, mask: Value, condition: Expr) -> Value:
        """A mask, with the number of its first lanes if a size cuts off the others."""
        lane, index = self.emitter.lane, inequality(condition)
        if not (lane and index and sizes_in(index)):
            return mask
        if lane in variables(count := index + as_index(lane) + 1):
            return mask
        count = extreme("max", extreme("min", count, as_index(mask.lanes)), ZERO)
        return replace(mask, first_lanes=self.emitter.value(count, None))

    def _loop(self, loop: For, start: Value, stop: Value, runs: bool, mask: Mask) -> None:
        """A loop from `start` up to `stop`. If it is known to run, it is entered without a test."""
        writer = self.writer
        enter, head, latch, end = (writer.fresh(p) for p in ("enter", "loop", "latch", "end"))
        counter, following = Value(writer.fresh(), "int64"), writer.fresh()
        self.emitter.stored()  # later iterations see what earlier ones wrote
        if stretch := interior_stretch(loop, self.emitter.lane):
            inside, advance = self._stretch_or_step(loop, stretch, counter, stop, mask)
        else:
            with self.scopes.nested(loop.body, runs) as inside:
                self._iteration(loop, mask, counter)
            advance = f"add nsw {counter}, 1"
        test = literal(True, "bool") if runs else compare(writer, "slt", start, stop)
        more = writer.fresh()
        writer.lines += [
            f"  br {test}, label %{enter}, label %{end}",
            f"{enter}:\n  br label %{head}\n{head}:",
            f"  {counter.name} = phi i64 [{start.name}, %{enter}], [{following}, %{latch}]",
            *inside,
            f"  br label %{latch}\n{latch}:",
            f"  {following} = {advance}",
            f"  {more} = icmp ne i64 {following}, {stop.name}",
            f"  br i1 {more}, label %{head}, label %{end}\n{end}:",
        ]

    def _stretch_or_step(
        self, loop: For, stretch: Stretch, counter: Value, stop: Value, mask: Mask
    ) -> tuple[list[str], str]:
        """Lines that run all the interior, or else one step of the border; and the next counter."""
        writer, branch = self.writer, stretch.branch
        last = self.emitter.apply("min", [stop, self.emitter.value(stretch.end, None)], "int64")
        with self.scopes.nested(loop.body) as test:
            self.scopes.bind(loop.variables[0], counter)
            inside = self.emitter.value(branch.condition, None)
            following = select(writer, inside, last, binary(writer, "add", counter, 1))
        room = self.room
        self.room = total((room, self.module.plan.offsets.get(branch, 0)))
        with self.scopes.nested() as interior:
            self._loop(replace(loop, body=branch.body), counter, last, True, mask)
        with self.scopes.nested(loop.body) as border:
            self._iteration(replace(loop, body=branch.otherwise), mask, counter)
        self.room = room
        return [*test, *self._either(inside, interior, border)], f"add {following}, 0"

    def _either(self, test: Value, body: list[str], otherwise: list[str]) -> list[str]:
        yes, no, end = (self.writer.fresh(prefix) for prefix in ("then", "else", "end"))
        return [
            f"  br {test}, label %{yes}, label %{no}",
            *(f"{yes}:", *body, f"  br label %{end}"),
            *(f"{no}:", *otherwise, f"  br label %{end}"),
            f"{end}:",
        ]

    def _iteration(self, loop: For, mask: Mask, counter: Value) -> None:
        for variable in loop.variables[:0:-1]:
            extent = self._number(variable.extent)
            self.scopes.bind(variable, binary(self.writer, "urem", counter, extent))
            counter = binary(self.writer, "udiv", counter, extent)
        self.scopes.bind(loop.variables[0], counter)
        if distance := loop.annotations.get(PREFETCH):
            prefetch(self.emitter, loop, distance)
        self.loops.append(loop)
        prefetch_weights(self.emitter, self.loops, self.module.constants)
        self.body(loop.body, mask)
        self.loops.pop()

    def _table(self, operands: Sequence[str]) -> str:
        table = self._slot(f"[{len(operands)} x i64]")
        for position, operand in enumerate(operands):
            pointer = memory.step(self.writer, table, "int64", position)
            self.writer.line(f"store {operand}, ptr {pointer}")
        return table

    def _call(self, call: str) -> None:
        self.emitter.report(self.writer.value(f"call i32 {call}", "int32"))
        self.emitter.stored()

    def _call_nest(self, nest: Outline) -> None:
        pointers = [self.scopes.pointers[buffer] for buffer in nest.arguments]
        pointers += [self.sizes] * bool(self.module.program.sizes)
        table = self._table([f"ptr {pointer}" for pointer in pointers])
        name, _ = self.module.nests[nest.key]
        self._call(f"{name}(ptr {table}, ptr {self._in_workspace()}, ptr %pool)")

    def _call_task(self, loop: For) -> None:
        """Move a parallel loop into a function for the pool, with a table of all that it needs."""
        module, writer, scopes, task = self.module, self.writer, self.scopes, _Function(self.module)
        passed, start = [f"ptr {self._in_workspace()}"], task.read_slot("%table", 0, "ptr")
        inner = {s.buffer for s in statements(loop.body) if isinstance(s, Allocate)}
        for buffer in (each for each in buffers_used(loop.body) if each not in inner):
            task.scopes.pointers[buffer] = task.read_slot("%table", len(passed), "ptr")
            passed.append(f"ptr {scopes.pointers[buffer]}")
        for variable, (_, value) in scopes.variables.items():
            task.scopes.bind(variable, Value(task.read_slot("%table", len(passed), "i64"), "int64"))
            passed.append(str(value))
        room = task._number(module.plan.rooms.get(loop, 0))
        own = binary(task.writer, "mul", Value("%worker", "int64"), room)
        task.workspace = memory.step(task.writer, start, "uint8", own)
        task._loop(loop, Value("%begin", "int64"), Value("%end", "int64"), False, None)
        name = f"@task{len(module.functions)}"
        signature = "(ptr %table, i64 %begin, i64 %end, i64 %worker)"
        module.functions.append(f"define internal i32 {name}{signature} {task.text()}")

        table, run = self._table(passed), writer.assign("load ptr, ptr %pool")
        trips = volume(not_negative(variable.extent) for variable in loop.variables)
        count, threads = self.emitter.value(as_index(trips), None), module.program.target.threads
        self._call(f"{run}(ptr %pool, ptr {name}, ptr {table}, {count}, i64 {threads})")
