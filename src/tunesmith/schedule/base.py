"""Declares primitives, hands out handles, and records each call that succeeds."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np

from tunesmith.forking import cached_property
from tunesmith.ir.expr import Buffer
from tunesmith.ir.workload import Workload
from tunesmith.schedule.ordering import check_own_nests
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import ROOT, SCOPES, Block, State
from tunesmith.schedule.tiles import check_tiles
from tunesmith.schedule.trace import (
    PRIMITIVES,
    Declaration,
    Handle,
    HandleKind,
    Instruction,
    Trace,
    map_values,
    storable,
)
from tunesmith.target import Target, TargetLike, as_target

BlockArg = Handle | str
Integer = Handle | int

Method = TypeVar("Method", bound=Callable[..., Any])

_BODIES: dict[str, Callable[..., Any]] = {}
_STATES = ("_state", "_tried", "_recorded")
_PLAIN = frozenset((Handle, int, bool, str, type(None)))


def _stored(value: Any) -> Any:
    """An argument as a trace holds it. Most are flat lists, which need no walk."""
    if type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value)):
        return list(value)
    return map_values(value, storable)


def _listed(value: Any) -> Any:
    """An argument, with a NumPy array turned into a list."""
    return value.tolist() if isinstance(value, np.ndarray) else value


def primitive(method: Method) -> Method:
    """Make a method a primitive: traced, replayable, and without effect if it is refused."""
    signature = inspect.signature(method)
    parameters = list(signature.parameters.values())[1:]
    kind = method.__name__
    declared = PRIMITIVES[kind] = Declaration(
        parameters=tuple(p.name for p in parameters),
        defaults={p.name: p.default for p in parameters if p.default is not p.empty},
        variadic=any(p.kind is p.VAR_POSITIONAL for p in parameters),
        pure=kind.startswith(("get_", "sample_")),
        returns_list=signature.return_annotation.startswith("list"),
    )
    _BODIES[kind] = method
    required = len(parameters) - len(declared.defaults)

    @functools.wraps(method)
    def call(self: ScheduleBase, *args: Any, **keywords: Any) -> Any:
        args = tuple(map(_listed, args))
        keywords = {name: _listed(value) for name, value in keywords.items()}
        if declared.variadic and not keywords:
            named = {declared.parameters[0]: args}
        elif not keywords and required <= len(args) <= len(parameters):
            named = dict(zip(declared.parameters, args))
        else:
            named = signature.bind(self, *args, **keywords).arguments
            del named["self"]
        with self.atomic():
            outputs = self.perform(kind, named)
        return list(outputs) if declared.returns_list else next(iter(outputs), None)

    return cast(Method, call)


class ScheduleBase:
    """The part of a schedule that all families of primitives build on."""

    def __init__(
        self, workload: Workload, *, target: TargetLike = None, seed: int | None = None
    ) -> None:
        if not isinstance(workload, Workload):
            hint = "; compile takes a whole model" * hasattr(workload, "workloads")
            raise TypeError(f"a schedule needs a Workload, not {type(workload).__name__}{hint}")
        if not isinstance(target, Target | str | None):
            raise TypeError(f"target must be a Target, not {type(target).__name__}")
        self.workload = workload
        self.target = as_target(target)
        self._state = State(workload, self.target)
        self._seed = seed
        self._subjects: dict[Handle, int] = {}
        self._first_handles: dict[int, Handle] = {}
        self._instructions: list[Instruction] = []
        self._decisions: dict[int, Any] = {}
        self._recorded: dict[str, Any] = {}

    @cached_property
    def _random(self) -> random.Random:
        return random.Random(self._seed)

    @property
    def trace(self) -> Trace:
        """The calls that made this schedule."""
        return Trace(tuple(self._instructions), self._decisions)

    def seed(self, seed: int | None) -> None:
        """Start the samplers' random numbers anew."""
        self._seed = seed
        vars(self).pop("_random", None)

    def copy(self) -> Self:
        """An independent schedule in the same state, in which the same handles are valid."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._state, other._subjects = self._state.copy(), self._subjects.copy()
        other._first_handles = self._first_handles.copy()
        other._instructions, other._decisions = self._instructions.copy(), self._decisions.copy()
        if "_random" in vars(self):
            other._random = copy.copy(self._random)
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        """All but the loop nest, which belongs to this process's expressions."""
        return {name: value for name, value in vars(self).items() if name not in _STATES}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        again = type(self)(self.workload, target=self.target)
        self.trace.apply_to_schedule(again)
        self._state, self._recorded = again._state, {}

    @contextlib.contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo all the primitives called inside if an exception comes out."""
        state, steps, handles = self._state, len(self._instructions), len(self._subjects)
        self._state = state.copy()
        try:
            yield
        except BaseException:
            self._state = state
            del self._instructions[steps:]
            self._decisions = {n: d for n, d in self._decisions.items() if n < steps}
            while len(self._subjects) > handles:
                self._subjects.popitem()
            raise

    def perform(self, kind: str, args: dict[str, Any]) -> Sequence[Handle]:
        """Run a primitive with its arguments by name, and record it. For use inside `atomic`."""
        declared, blocks = PRIMITIVES[kind], self._state.blocks.copy()
        try:
            if type(args.get("block")) is str:
                args["block"] = self._lookup(args["block"])
            self._recorded = recorded = args.copy()
            if declared.variadic:
                result = _BODIES[kind](self, *args[declared.parameters[0]])
            else:
                result = _BODIES[kind](self, **args)
            if not declared.pure:
                check_own_nests(self._state)
                check_tiles(self._state)
            if not recorded and args:  # an earlier instruction has the answer
                return (result,)
            note, decision = recorded.pop("note", None), recorded.pop("decision", None)
            stored = {
                name: value if type(value) in _PLAIN else _stored(value)
                for name, value in recorded.items()
                if name not in declared.defaults or value != declared.defaults[name]
            }
        except Refusal as refusal:
            refusal.request = f"{kind}{self._describe(args, blocks)}"
            raise
        outputs = tuple(result) if declared.returns_list else (result,) if result else ()
        if decision is not None:
            self._decisions[len(self._instructions)] = decision
        self._instructions.append(Instruction(kind, stored, outputs, note))
        return outputs

    def _describe(self, args: dict[str, Any], blocks: dict[int, Block]) -> str:
        """The block that a refused call was about, among those that there were before it."""
        first = next(iter(args.values()), None)
        first = args.get("block", first[0] if isinstance(first, list | tuple) and first else first)
        names = {ROOT: "root"} | {number: block.name for number, block in blocks.items()}
        if isinstance(first, Handle) and first.kind != "value" and first in self._subjects:
            subject = self._subjects[first]
            inside = (block for block in blocks.values() if subject in block.loops)
            owner = min(inside, key=lambda block: block.depth_of(block.placed_at), default=None)
            first = owner.name if owner else names.get(subject)
        return f" on block {first!r}" if isinstance(first, str) and first in names.values() else ""

    # Handles and arguments

    def _lookup(self, name: str) -> Handle:
        recorded = self._recorded
        (handle,) = self.perform("get_block", {"name": name})
        self._recorded = recorded
        return handle

    def _named(self, parameter: str) -> Any:
        """An argument, with a block's name turned into its handle."""
        if isinstance(self._recorded[parameter], str):
            self._recorded[parameter] = self._lookup(self._recorded[parameter])
        return self._recorded[parameter]

    def _handle(self, kind: HandleKind, subject: int) -> Handle:
        handle = Handle.numbered(kind, len(self._subjects))
        self._subjects[handle] = subject
        if kind == "block" and self._known(subject) is None:
            self._first_handles[subject] = handle
        return handle

    def _known(self, block: int) -> Handle | None:
        """The first handle of a block, unless that has been undone."""
        handle = self._first_handles.get(block)
        return handle if handle in self._subjects else None

    def _subject(self, handle: Any, kind: HandleKind, wanted: str) -> int:
        if type(handle) is not Handle or handle.kind != kind:
            raise Refusal(f"expected {wanted}, not {handle!r:.60}")
        if handle not in self._subjects:
            raise Refusal(f"{handle} belongs to another schedule", "look it up in this one")
        return self._subjects[handle]

    def _block(self, handle: Any, root: bool = False) -> int:
        number = self._subject(handle, "block", "a block or its name")
        if number == ROOT and not root:
            raise Refusal("the root block only takes annotations", self._block_names())
        if number != ROOT and number not in self._state.blocks:
            raise Refusal(f"block {handle} has been inlined", self._block_names())
        return number

    def _stage_block(self, handle: Any, any_kind: bool = False) -> int:
        """A block that computes a stage, rather than one that initialises another."""
        number = self._block(handle)
        if self._state.blocks[number].init_of is not None:
            raise Refusal("it only initialises a reduction", "just its loops can be changed")
        if self._state.blocks[number].stage.scan and not any_kind:
            raise Refusal("it is a scan, which reads itself", "change its loops or its storage")
        if number in self._state.atomic and not any_kind:
            raise Refusal("it is updated atomically", "change its loops or its storage")
        return number

    def _block_names(self) -> str:
        return f"the blocks are {', '.join(repr(b.name) for b in self._state.blocks.values())}"

    def _loop(self, handle: Any) -> int:
        number = self._subject(handle, "loop", "a loop")
        if self._state.member(number) is not None:
            return number
        raise Refusal(f"loop {handle} no longer exists", "get_loops gives the present ones")

    def _integer(self, value: Any, what: str, least: int | None = None) -> int:
        if type(value) is Handle:
            value = self._subject(value, "value", f"an integer for {what}")
        elif type(value) is not int and type(value := storable(value)) is not int:
            raise Refusal(f"{what} must be an integer, not {value!r:.60}")
        if least is not None and value < least:
            raise Refusal(f"{what} must be at least {least}, not {value}")
        if abs(value) >= 1 << 48:
            raise Refusal(f"{what} must be less than 2**48")
        return int(value)

    def _list(self, value: Any, what: str) -> Sequence[Any]:
        if not isinstance(value, list | tuple) or not value:
            raise Refusal(f"{what} must be a list with at least one item, not {value!r:.60}")
        return value

    def _scope(self, scope: Any) -> str:
        if not isinstance(scope, str) or scope not in SCOPES:
            raise Refusal(f"{scope!r:.60} is not a scope", f"the scopes are {', '.join(SCOPES)}")
        return scope

    def _buffer(self, parameter: str, buffers: Sequence[Buffer], verb: str) -> Buffer:
        """The buffer that an argument gives by position, name or object. Records the position."""
        given = self._recorded[parameter]
        given = getattr(given, "buffer", given)
        if isinstance(given, str | Buffer):
            found = [n for n, buffer in enumerate(buffers) if given in (buffer, buffer.name)]
        else:
            found = [n for n in [self._integer(given, "the buffer")] if 0 <= n < len(buffers)]
        if len(found) != 1:
            listed = ", ".join(f"{n}: {buffer.name!r}" for n, buffer in enumerate(buffers))
            raise Refusal(
                f"it {verb} {'several buffers named' if found else 'no buffer'} "
                f"{getattr(given, 'name', given)!r}",
                f"it {verb} {listed or 'nothing'}",
            )
        self._recorded[parameter] = found[0]
        return buffers[found[0]]
