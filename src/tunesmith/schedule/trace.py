"""A trace: the instructions that made a schedule, and the decisions that its samplers took."""

from __future__ import annotations

import functools
import hashlib
import html
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol
from weakref import WeakValueDictionary

import numpy as np

from tunesmith.errors import ScheduleError
from tunesmith.schedule.refusal import Refusal

FORMAT = 1
MAX_INSTRUCTIONS = 200_000
MAX_NESTING = 32
POSTPROC = "enter_postproc"

HandleKind = Literal["block", "loop", "value"]
_LETTERS: dict[HandleKind, str] = {"block": "b", "loop": "l", "value": "v"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Handle:
    """Stands for a block (`b3`), a loop (`l4`) or a sampled integer (`v5`) of a schedule."""

    kind: HandleKind
    name: str

    @staticmethod
    def numbered(kind: HandleKind, number: int) -> Handle:
        return Handle(kind, f"{_LETTERS[kind]}{number}")

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: object) -> Handle:
        return self  # A copy of a schedule takes the same handles.


@dataclass(frozen=True, slots=True)
class Declaration:
    """What recording, printing and replaying need to know about a primitive."""

    parameters: tuple[str, ...]
    defaults: Mapping[str, Any]
    variadic: bool  # its one parameter takes any number of arguments
    pure: bool  # it only looks or samples
    returns_list: bool


PRIMITIVES: dict[str, Declaration] = {}


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Instruction:
    """One call of a primitive. Arguments that have their default are left out."""

    kind: str
    args: Mapping[str, Any]
    outputs: tuple[Handle, ...]
    # Never stored: a sampler's choices, or the name of the block that was looked up.
    note: Any = None


def map_values(value: Any, convert: Callable[[Any], Any], depth: int = 0) -> Any:
    """A copy of nested lists and dicts, with everything else passed through `convert`."""
    if depth > MAX_NESTING:
        raise Refusal(f"a value is nested more than {MAX_NESTING} deep")
    if isinstance(value, list | tuple):
        return [map_values(item, convert, depth + 1) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise Refusal("the keys of a dict must be strings")
        return {key: map_values(item, convert, depth + 1) for key, item in value.items()}
    return convert(value)


def storable(value: Any) -> Any:
    """A scalar as a trace holds it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (Handle, int, bool, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise Refusal(
        f"{value!r} cannot be stored in a trace",
        "use strings, finite numbers, booleans, handles, and lists or dicts of them",
    )


class Performer(Protocol):
    """What a trace needs of a schedule."""

    def atomic(self) -> AbstractContextManager[None]: ...

    def perform(self, kind: str, args: dict[str, Any]) -> Sequence[Handle]: ...


class Trace:
    """With every decision it denotes one program; with none, a design space."""

    __slots__ = ("_digest", "decisions", "instructions")

    def __init__(
        self, instructions: tuple[Instruction, ...] = (), decisions: Mapping[int, Any] | None = None
    ) -> None:
        self.instructions = instructions
        self.decisions = dict(decisions or {})  # by the instruction's position
        self._digest = b""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self._canonical() == other._canonical()

    def __hash__(self) -> int:
        return hash(self._canonical())

    def __len__(self) -> int:
        return len(self.instructions)

    def __str__(self) -> str:
        return self.as_python()

    def __repr__(self) -> str:
        return f"<Trace of {len(self)} instructions and {len(self.decisions)} decisions>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Trace.from_json, (self.as_json(),)

    def _canonical(self) -> bytes:
        if not self._digest:
            text = json.dumps(self.as_json(), sort_keys=True)
            self._digest = hashlib.sha256(text.encode()).digest()
        return self._digest

    def _renamed(self) -> dict[Handle, Handle]:
        """Handles numbered in the order of their definition."""
        defined = (handle for step in self.instructions for handle in step.outputs)
        return {handle: Handle.numbered(handle.kind, n) for n, handle in enumerate(defined)}

    def without_postproc(self) -> Trace:
        """The part before `enter_postproc`."""
        kinds = [step.kind for step in self.instructions]
        end = kinds.index(POSTPROC) if POSTPROC in kinds else len(kinds)
        return Trace(self.instructions[:end], {n: d for n, d in self.decisions.items() if n < end})

    def with_decision(
        self, instruction: Instruction | int, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """A trace with another decision for one sampler, given itself or by position."""
        positions = [n for n, step in enumerate(self.instructions) if instruction in (n, step)]
        if not positions or not samples(self.instructions[positions[0]].kind):
            raise ScheduleError(f"with_decision: {instruction!r} is not a sampler of this trace")
        decided = {**self.decisions, positions[0]: map_values(decision, storable)}
        trace = Trace(self.instructions, decided)
        return trace.without_postproc() if remove_postproc else trace

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """A trace without the look-ups and samples that nothing uses."""
        trace = self.without_postproc() if remove_postproc else self
        used: set[Any] = set()
        kept: list[int] = []
        for position, step in reversed(list(enumerate(trace.instructions))):
            if not PRIMITIVES[step.kind].pure or not used.isdisjoint(step.outputs):
                kept.insert(0, position)
                map_values(step.args, used.add)
        decisions = {
            n: trace.decisions[old] for n, old in enumerate(kept) if old in trace.decisions
        }
        return Trace(tuple(trace.instructions[old] for old in kept), decisions)

    def apply_to_schedule(self, schedule: Performer, remove_postproc: bool = False) -> None:
        """Replay the instructions. Samplers that have no decision draw one."""
        trace = self.without_postproc() if remove_postproc else self
        live: dict[str, Handle] = {}
        with schedule.atomic():
            for position in range(len(trace)):
                trace.apply_step(schedule, position, live)

    def apply_step(self, schedule: Performer, position: int, live: dict[str, Handle]) -> None:
        """Replay one instruction. `live` holds the schedule's handles, by their names here."""

        def translate(value: Any) -> Any:
            return live[value.name] if type(value) is Handle else value

        step = self.instructions[position]
        args = {
            name: live[value.name] if type(value) is Handle else map_values(value, translate)
            for name, value in step.args.items()
        }
        if position in self.decisions:
            args["decision"] = self.decisions[position]
        outputs = schedule.perform(step.kind, args)
        if len(outputs) != len(step.outputs):
            raise ScheduleError(
                f"{step.kind}: the trace expects {len(step.outputs)} results at "
                f"instruction {position}, but this workload gives {len(outputs)}"
            )
        for recorded, output in zip(step.outputs, outputs):
            live[recorded.name] = output

    def as_python(self) -> str:
        """The source of a function `apply_trace(sch)` that makes the same calls."""
        return "\n    ".join(["def apply_trace(sch):", *(list(self._statements()) or ["pass"])])

    def _statements(self) -> Iterator[str]:
        names = self._renamed()
        for position, step in enumerate(self.instructions):
            declared = PRIMITIVES[step.kind]
            args = map_values(step.args, lambda value: names.get(value, value))
            if position in self.decisions:
                args["decision"] = self.decisions[position]
            if declared.variadic:
                words = [repr(arg) for arg in args[declared.parameters[0]]]
            else:
                first = declared.parameters[:1]
                words = [f"{args[p]!r}" for p in first if p in args]
                words += [f"{p}={args[p]!r}" for p in declared.parameters[1:] if p in args]
            results = ", ".join(names[handle].name for handle in step.outputs)
            if declared.returns_list and len(step.outputs) == 1:
                results = f"({results},)"
            comment = f"  # {step.note!r}" if isinstance(step.note, str) else ""
            yield f"{results and f'{results} = '}sch.{step.kind}({', '.join(words)}){comment}"

    def as_json(self) -> dict[str, Any]:
        """Plain data. A handle is its name after a `%`, and text that starts so gets another."""
        names = self._renamed()

        def encode(value: Any) -> Any:
            if type(value) is Handle:
                return f"%{names[value].name}"
            return f"%{value}" if type(value) is str and value.startswith("%") else value

        steps = [
            [step.kind, map_values(step.args, encode), [names[out].name for out in step.outputs]]
            for step in self.instructions
        ]
        decisions = [[n, map_values(d, storable)] for n, d in sorted(self.decisions.items())]
        return {"format": FORMAT, "instructions": steps, "decisions": decisions}

    @staticmethod
    def from_json(data: Any) -> Trace:
        """The trace that `as_json` gave. Its form is checked here, and its meaning on replay."""
        match data:
            case {"format": int(version)} if version > FORMAT:
                raise ScheduleError(
                    f"the trace has format {version}, which needs a newer Tunesmith"
                )
            case {"format": 1, "instructions": list(steps), "decisions": list(pairs)}:
                if len(steps) > MAX_INSTRUCTIONS:
                    raise ScheduleError(f"a trace has at most {MAX_INSTRUCTIONS} instructions")
                handles: dict[str, Handle] = {}
                instructions = _shared(tuple(_read_instruction(step, handles) for step in steps))
                return Trace(instructions, dict(_read_decision(p, instructions) for p in pairs))
        raise ScheduleError("a trace is an object with a format, instructions and decisions")


def samples(kind: str) -> bool:
    """Whether a primitive takes a decision."""
    return "decision" in PRIMITIVES[kind].parameters


# The records of a run have nearly the same instructions, so traces that were read share them.
_READ_HANDLES = WeakValueDictionary[str, Handle]()
_READ_INSTRUCTIONS = WeakValueDictionary[str, Instruction]()


@functools.lru_cache(maxsize=256)
def _shared(instructions: tuple[Instruction, ...]) -> tuple[Instruction, ...]:
    return instructions


def _read_instruction(data: Any, handles: dict[str, Handle]) -> Instruction:
    def decode(value: Any) -> Any:
        if not isinstance(value, str) or not value.startswith("%"):
            return storable(value)
        if value.startswith("%%"):
            return value[1:]
        if value[1:] not in handles:
            raise ScheduleError(f"the trace uses {value[1:]!r} before defining it")
        return handles[value[1:]]

    match data:
        case [str(kind), dict(raw), list(names)] if declared := PRIMITIVES.get(kind):
            allowed = set(declared.parameters) - {"decision"}
            args = map_values(raw, decode)
            lists = not declared.variadic or all(isinstance(arg, list) for arg in args.values())
            if not (lists and allowed - set(declared.defaults) <= set(args) <= allowed):
                raise ScheduleError(f"the trace calls {kind} with the wrong arguments")
            for name in names:
                if (
                    not isinstance(name, str)
                    or not re.fullmatch(r"[blv]\d+", name)
                    or name in handles
                ):
                    raise ScheduleError(f"the trace cannot define a handle named {name!r:.40}")
                handles[name] = _READ_HANDLES.setdefault(name, Handle(_KINDS[name[0]], name))
            step = Instruction(kind, args, tuple(handles[name] for name in names))
            return _READ_INSTRUCTIONS.setdefault(repr((kind, args, names)), step)
    raise ScheduleError(f"the trace has an unknown instruction: {data!r:.80}")


def _read_decision(data: Any, instructions: tuple[Instruction, ...]) -> tuple[int, Any]:
    match data:
        case [int(n), decision] if 0 <= n < len(instructions) and samples(instructions[n].kind):
            return n, map_values(decision, storable)
    raise ScheduleError(f"the trace has a decision for no sampler: {data!r:.80}")
