"""The module that runs a model's table of calls. Python and C both call it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tunesmith.ir.expr import Const, Expr, Op, walk
from tunesmith.ir.index import Index
from tunesmith.ir.sizes import as_expression
from tunesmith.runtime.program import ALIGNMENT, Place, Program
from tunesmith.target import Target
from tunesmith.targets.cpu.native.templates import module_from_template

# They saturate, so that absurd sizes cannot wrap around and meet the conditions.
_CALLS = {
    "add": "llvm.sadd.sat.i64(i64 {}, i64 {})",
    "mul": "llvm.smul.fix.sat.i64(i64 {}, i64 {}, i32 0)",
    "min": "llvm.smin.i64(i64 {}, i64 {})",
    "max": "llvm.smax.i64(i64 {}, i64 {})",
    "floordiv": "floordiv(i64 {}, i64 {})",
}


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
        PLAN=_plan(program, [size for sizes in starts for size in sizes]),
        BASES=_bases(arrays, slots),
    )
    declarations = (f"declare i32 @{symbol(n)}(ptr, ptr, ptr)\n" for n in range(len(program.parts)))
    return module + "".join(declarations)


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


def _plan(program: Program, kernel_sizes: Sequence[Index]) -> str:
    lines: list[str] = []
    values: dict[Expr, str] = {}

    def emit(text: str) -> str:
        lines.append(f"%v{len(lines)} = {text}")
        return f"%v{len(lines) - 1}"

    def apply(name: str, a: str, b: str) -> str:
        if name == "mod":
            return emit(f"sub i64 {a}, {apply('mul', apply('floordiv', a, b), b)}")
        return emit(f"call i64 @{_CALLS[name].format(a, b)}")

    def value(size: Index) -> str:
        for node in walk([root := as_expression(size)], stop=values.__contains__):
            match node:
                case Const(number):
                    values[node] = str(number)
                case Op(name, (a, b)) if node not in values:
                    values[node] = apply(name, values[a], values[b])
        return values[root]

    margins = []
    for place, size in enumerate(program.sizes):
        address = emit(f"getelementptr i64, ptr %sizes, i64 {place}")
        values[size] = given = emit(f"load i64, ptr {address}")
        margins += [given, emit(f"sub i64 {size.high}, {given}")]
    margins += [value(condition.margin) for condition in program.conditions]
    offsets = ["0"]
    for slot in program.slots:
        most = functools.reduce(functools.partial(apply, "max"), map(value, slot))
        room = emit(f"and i64 {apply('add', most, str(ALIGNMENT - 1))}, {-ALIGNMENT}")
        offsets.append(apply("add", offsets[-1], room))
    for place, number in enumerate([*offsets[:-1], *map(value, kernel_sizes)]):
        address = emit(f"getelementptr i64, ptr %numbers, i64 {place}")
        lines.append(f"store i64 {number}, ptr {address}")
    least = functools.reduce(functools.partial(apply, "min"), margins, "0")
    met = emit(f"icmp eq i64 {least}, 0")
    result = emit(f"select i1 {met}, i64 {offsets[-1]}, i64 -1")
    return "\n  ".join([*lines, f"ret i64 {result}"])
