"""Emits a program as an LLVM module: its loops, its buffers and its tasks for the thread pool."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Load, walk
from tunesmith.ir.index import Index, as_index, bounds, reads_memory
from tunesmith.llvm import memory
from tunesmith.llvm.compiler import function_attributes, module_header
from tunesmith.llvm.expressions import STATUS, Expressions, Mask
from tunesmith.llvm.instructions import binary, compare
from tunesmith.llvm.scopes import Scopes
from tunesmith.llvm.stores import emit_store, preload_squares
from tunesmith.llvm.text import Value, Writer, literal
from tunesmith.lower.constants import Packing, Parts, split_constants
from tunesmith.lower.memory import CACHE_LINE
from tunesmith.lower.nodes import Allocate, Body, For, If, LoopTree, Store, statements
from tunesmith.schedule.primitives.annotations import PREFETCH
from tunesmith.targets.cpu.lowering import MAX_LOCAL_BYTES

# A local up to this size gets a slot of its own in each copy of the code, so that LLVM can cut each
# into registers in its own way.
MAX_REGISTER_BYTES = 2 << 10

_PACK_AND_COMPUTE = """\
define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) #0 {{
  %all = alloca {{ [{count} x ptr], ptr }}
  %given = load [{count} x ptr], ptr %args
  store [{count} x ptr] %given, ptr %all
  %packed = getelementptr i8, ptr %workspace, i64 {scratch}
  %last = getelementptr ptr, ptr %all, i64 {count}
  store ptr %packed, ptr %last
  %first = call i32 @pack(ptr %all, ptr %workspace, ptr %pool)
  %second = call i32 @compute(ptr %all, ptr %workspace, ptr %pool)
  %status = or i32 %first, %second
  ret i32 %status
}}
"""


@dataclass(slots=True)
class _Module:
    program: LoopTree
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    offsets: dict[Buffer, int] = field(default_factory=dict)
    workspace_bytes: int = 0


def emit_module(program: LoopTree) -> tuple[str, int, Packing | None]:
    """The LLVM IR of a lowered program, the size of its workspace, and its work on constants."""
    module = _Module(program)
    if split := split_constants(program):
        _emit_parts(module, split)
    else:
        _emit_entry(module, "kernel", program.body, {})
    attributes = f"attributes #0 = {{ {function_attributes(program.target)} }}\n"
    parts = [module_header(program.target), *module.functions, *module.declarations, attributes]
    return "\n".join(parts), module.workspace_bytes, split.packing if split else None


def _emit_entry(module: _Module, name: str, body: Body, packed: dict[Buffer, int]) -> None:
    """A function with a kernel's signature. The packed memory, if any, is its last argument."""
    function, arguments = _Function(module), module.program.inputs + module.program.outputs
    for position, buffer in enumerate(arguments):
        function.scopes.pointers[buffer] = function.read_slot("%args", position, "ptr")
    for buffer, offset in packed.items():
        start = function.read_slot("%args", len(arguments), "ptr")
        function.scopes.pointers[buffer] = memory.step(function.writer, start, "uint8", offset)
    function.body(body, None)
    function.finish(f"i32 @{name}(ptr %args, ptr %workspace, ptr %pool)")


def _emit_parts(module: _Module, parts: Parts) -> None:
    """`pack` and `compute`, and a kernel that calls both and packs at the end of its workspace."""
    scratch = 0
    for name, body in (("pack", parts.pack), ("compute", parts.compute)):
        module.offsets, module.workspace_bytes = {}, 0
        _emit_entry(module, name, body, parts.offsets)
        scratch = max(scratch, module.workspace_bytes)
    count = len(module.program.inputs + module.program.outputs)
    module.functions.append(_PACK_AND_COMPUTE.format(count=count, scratch=scratch))
    module.workspace_bytes = scratch + parts.packing.nbytes


class _Function:
    def __init__(self, module: _Module, worker: Value | None = None) -> None:
        self.module, self.worker = module, worker
        self.writer = Writer(module.program.target.isa, module.declarations)
        self.scopes = Scopes(self.writer)
        self.emitter = Expressions(self.scopes, module.program.inputs)
        self.workspace = "%workspace"
        self.slots = [f"  {STATUS} = alloca i32", f"  store i32 0, ptr {STATUS}"]
        self.stack_slots: dict[Buffer, str] = {}
        self.stack_bytes = 0

    def finish(self, signature: str) -> None:
        self.writer.line(f"ret i32 {self.writer.assign(f'load i32, ptr {STATUS}')}")
        lines = [f"define {signature} #0 {{", "entry:", *self.slots, *self.writer.lines, "}\n"]
        self.module.functions.append("\n".join(lines))

    def _slot(self, of_type: str) -> str:
        name = self.writer.fresh()
        self.slots.append(f"  {name} = alloca {of_type}, align {CACHE_LINE}")
        return name

    def read_slot(self, table: str, position: int, of_type: str) -> str:
        pointer = memory.step(self.writer, table, "int64", position)
        return self.writer.assign(f"load {of_type}, ptr {pointer}")

    def body(self, body: Body, mask: Mask) -> None:
        for statement in body:
            match statement:
                case Store():
                    emit_store(self.emitter, statement, mask)
                case Allocate(buffer, scope, _, inside):
                    place = self._on_stack if scope == "local" else self._in_workspace
                    self.scopes.pointers[buffer] = place(buffer)
                    self.body(inside, mask)
                    del self.scopes.pointers[buffer]
                case If():
                    self._branch(statement, mask)
                case For(kind="parallel"):
                    self._parallel(statement)
                case For((lane,), "vectorized", inside):
                    self.emitter.lane = lane
                    self.emitter.preloaded = preload_squares(self.emitter, lane, inside)
                    self.body(inside, None)
                    self.emitter.lane, self.emitter.preloaded = None, {}
                case For(limits=(start, stop)):
                    limits = (self.emitter.value(start, None), self.emitter.value(stop, None))
                    runs = bounds(stop - start)[0] > 0
                    self._loop(statement, *limits, runs, mask)

    def _on_stack(self, buffer: Buffer) -> str:
        small = buffer.nbytes <= MAX_REGISTER_BYTES
        if buffer not in self.stack_slots or (small and self.stack_bytes < MAX_LOCAL_BYTES // 2):
            self.stack_slots[buffer] = self._slot(f"[{buffer.nbytes} x i8]")
            self.stack_bytes += buffer.nbytes
        if small:
            self.emitter.registers.add(buffer)
        return self.stack_slots[buffer]

    def _in_workspace(self, buffer: Buffer) -> str:
        """Inside a parallel loop each thread has a slice of its own."""
        module, size = self.module, buffer.nbytes + -buffer.nbytes % CACHE_LINE
        if buffer not in module.offsets:
            module.offsets[buffer] = module.workspace_bytes
            module.workspace_bytes += size * (module.program.target.threads if self.worker else 1)
        pointer = memory.step(self.writer, self.workspace, "uint8", module.offsets[buffer])
        if not self.worker:
            return pointer
        return memory.step(
            self.writer, pointer, "uint8", binary(self.writer, "mul", self.worker, size)
        )

    def _branch(self, branch: If, mask: Mask) -> None:
        emitter, writer = self.emitter, self.writer
        test = emitter.value(branch.condition, mask)
        if test.lanes > 1:
            self.body(branch.body, emitter.both(mask, test))
            if branch.otherwise:
                self.body(
                    branch.otherwise, emitter.both(mask, emitter.apply("not", [test], "bool"))
                )
            return
        yes, no, end = (writer.fresh(prefix) for prefix in ("then", "else", "end"))
        lines = [f"  br {test}, label %{yes}, label %{no}"]
        for label, body in ((yes, branch.body), (no, branch.otherwise)):
            with self.scopes.nested() as inside:
                self.body(body, mask)
            lines += [f"{label}:", *inside, f"  br label %{end}"]
        writer.lines += [*lines, f"{end}:"]

    def _loop(self, loop: For, start: Value, stop: Value, runs: bool, mask: Mask) -> None:
        """A loop from `start` up to `stop`. If it is known to run, it is entered without a test."""
        writer = self.writer
        enter, head, latch, end = (writer.fresh(p) for p in ("enter", "loop", "latch", "end"))
        counter, following = Value(writer.fresh(), "int64"), writer.fresh()
        self.emitter.stored()  # later iterations see what earlier ones wrote
        with self.scopes.nested(loop.body) as inside:
            self._iteration(loop, mask, counter)
        test = literal(True, "bool") if runs else compare(writer, "slt", start, stop)
        more = writer.fresh()
        writer.lines += [
            f"  br {test}, label %{enter}, label %{end}",
            f"{enter}:\n  br label %{head}\n{head}:",
            f"  {counter.name} = phi i64 [{start.name}, %{enter}], [{following}, %{latch}]",
            *inside,
            f"  br label %{latch}\n{latch}:",
            f"  {following} = add nsw {counter}, 1",
            f"  {more} = icmp ne i64 {following}, {stop.name}",
            f"  br i1 {more}, label %{head}, label %{end}\n{end}:",
        ]

    def _iteration(self, loop: For, mask: Mask, counter: Value) -> None:
        for variable in loop.variables[:0:-1]:
            self.scopes.bind(variable, binary(self.writer, "urem", counter, variable.extent))
            counter = binary(self.writer, "udiv", counter, variable.extent)
        self.scopes.bind(loop.variables[0], counter)
        if distance := loop.annotations.get(PREFETCH):
            self._prefetch(loop, distance)
        self.body(loop.body, mask)

    def _prefetch(self, loop: For, distance: int) -> None:
        """Ask for the lines that the loop's own statements will read so many iterations on."""
        variable = loop.variables[-1]
        lines: dict[Load, None] = {}
        stores = (s for s in statements(loop.body) if isinstance(s, Store))
        lanes = {
            s.variables[0]
            for s in statements(loop.body)
            if isinstance(s, For) and s.kind == "vectorized"
        }
        for node in walk(value for store in stores for value in store.values):
            if isinstance(node, Load) and node.buffer in self.scopes.pointers:
                index = as_index(node.indices[0])
                terms = {atom: n for atom, n in index.terms.items() if atom not in lanes}
                known = all(atom in self.scopes.variables for atom in terms)
                if known and variable in terms and not reads_memory(index):
                    per_line = CACHE_LINE // DTYPES[node.dtype].size
                    ahead = (index.const + terms[variable] * distance) // per_line * per_line
                    lines[Load(node.buffer, (Index(terms, ahead),))] = None
        self.module.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        for line in lines:
            pointer = self.emitter.address(line, None).pointer
            self.writer.line(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    def _parallel(self, loop: For) -> None:
        """Move the loop into a task, and hand that to the pool with a table of all it needs."""
        writer, scopes = self.writer, self.scopes
        task = _Function(self.module, Value("%worker", "int64"))
        passed = [f"ptr {self.workspace}"]
        task.workspace = task.read_slot("%table", 0, "ptr")
        for buffer, pointer in scopes.pointers.items():
            task.scopes.pointers[buffer] = task.read_slot("%table", len(passed), "ptr")
            passed.append(f"ptr {pointer}")
        for variable, (_, value) in scopes.variables.items():
            task.scopes.bind(variable, Value(task.read_slot("%table", len(passed), "i64"), "int64"))
            passed.append(str(value))
        begin, end = Value("%begin", "int64"), Value("%end", "int64")
        task._loop(loop, begin, end, False, None)
        name = f"@task{len(self.module.functions)}"
        task.finish(f"internal i32 {name}(ptr %table, i64 %begin, i64 %end, i64 %worker)")

        table = self._slot(f"[{len(passed)} x i64]")
        for position, operand in enumerate(passed):
            writer.line(f"store {operand}, ptr {memory.step(writer, table, 'int64', position)}")
        count, threads = prod(v.extent for v in loop.variables), self.module.program.target.threads
        run = writer.assign("load ptr, ptr %pool")
        call = f"call i32 {run}(ptr %pool, ptr {name}, ptr {table}, i64 {count}, i64 {threads})"
        self.emitter.report(writer.value(call, "int32"))
        self.emitter.stored()
