"""The module that runs a model's table of calls. Python and C both call it."""

from __future__ import annotations

from collections.abc import Sequence

from tunesmith.ir.index import Index
from tunesmith.llvm import arithmetic, memory
from tunesmith.llvm.instructions import binary, compare
from tunesmith.llvm.text import Writer, literal
from tunesmith.runtime.program import ALIGNMENT, Place, Program
from tunesmith.target import Target
from tunesmith.targets.cpu.native.templates import module_from_template
from tunesmith.targets.cpu.shapes import SizeArithmetic


def symbol(part: int) -> str:
    """The name by which the module calls a kernel."""
    return f"kernel{part}"


def steps_module(program: Program, target: Target) -> str:
    """LLVM IR of `run` and `arena_bytes`, which `steps.ll` describes."""
    arrays, slots = len(program.inputs + program.outputs), len(program.slots)
    starts, count = {}, slots  # where each kernel's sizes are among the numbers
    for sizes in dict.fromkeys(step.sizes for step in program.steps):
        starts[sizes], count = count, count + len(sizes)

    def located(place: Place | None) -> tuple[int, int]:
        if place is None or place.memory == "weights":
            return arrays + slots, place.position if place else 0
        return place.position + arrays * (place.memory == "slot"), 0

    steps, places = [], list[tuple[int, int]]()
    for step in program.steps:
        own = list(map(located, step.arrays))
        own += [(arrays + slots + 1, 8 * starts[step.sizes])] if step.sizes else []
        own += [located(step.packed)] if step.packed else []
        steps.append(f"%Step {{ ptr @{symbol(step.part)}, i64 {len(places)}, i64 {len(own)} }}")
        places += [*own, located(step.workspace)]
    writer = Writer(target.isa, {})
    module = module_from_template(
        ["steps.ll"],
        target,
        STEP_COUNT=len(steps),
        STEPS=", ".join(steps),
        PLACE_COUNT=len(places),
        PLACES=", ".join(f"%Place {{ i64 {base}, i64 {offset} }}" for base, offset in places),
        NUMBER_COUNT=count,
        BASE_COUNT=arrays + slots + 2,
        MOST_ARGUMENTS=max((len(step.arrays) for step in program.steps), default=0) + 3,
        PLAN=_plan(writer, program, [size for sizes in starts for size in sizes]),
        BASES=_bases(arrays, slots),
    )
    declarations = (f"declare i32 @{symbol(n)}(ptr, ptr, ptr)" for n in range(len(program.parts)))
    return "\n".join([module, *declarations, *writer.declarations])


def _bases(arrays: int, slots: int) -> str:
    lines = []
    for n in range(arrays):
        lines.append(f"%given{n} = getelementptr ptr, ptr %arrays, i64 {n}")
        lines.append(f"%base{n} = load ptr, ptr %given{n}")
    for n in range(slots):
        lines.append(f"%offset{n}.at = getelementptr i64, ptr %numbers, i64 {n}")
        lines.append(f"%offset{n} = load i64, ptr %offset{n}.at")
        lines.append(f"%base{arrays + n} = getelementptr i8, ptr %arena, i64 %offset{n}")
    for n, base in enumerate(
        [*(f"%base{n}" for n in range(arrays + slots)), "%weights", "%numbers"]
    ):
        lines.append(f"%base{n}.at = getelementptr ptr, ptr %bases, i64 {n}")
        lines.append(f"store ptr {base}, ptr %base{n}.at")
    return "\n  ".join(lines)


def _plan(writer: Writer, program: Program, kernel_sizes: Sequence[Index]) -> str:
    sized, offsets = SizeArithmetic(writer, program.sizes), [literal(0, "int64")]
    sized.tests += (compare(writer, "sge", sized.value(c.margin), 0) for c in program.conditions)
    for slot in program.slots:
        end = offsets[-1]
        for nbytes in slot:
            own = binary(writer, "add", offsets[-1], sized.value(nbytes))
            end = arithmetic.emit(writer, "max", [end, own], "int64")
        offsets.append(binary(writer, "and", binary(writer, "add", end, ALIGNMENT - 1), -ALIGNMENT))
    for place, number in enumerate([*offsets[:-1], *map(sized.value, kernel_sizes)]):
        writer.line(f"store {number}, ptr {memory.step(writer, '%numbers', 'int64', place)}")
    sized.finish(offsets[-1])
    return "\n".join(writer.lines)
