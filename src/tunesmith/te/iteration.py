"""States that go through steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tunesmith.errors import WorkloadError
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, walk
from tunesmith.ir.index import reads_memory
from tunesmith.ir.repeats import MAX_STEPS, copy_stage, counter_stage
from tunesmith.ir.stage import Definition, Mark, Rounds, Stage
from tunesmith.ir.validate import shown
from tunesmith.te.axes import is_integer
from tunesmith.te.functions import const
from tunesmith.te.reducers import as_tuple
from tunesmith.te.tensor import Tensor, compute
from tunesmith.te.value import Value

# Up to so many steps are written out as stages, and more become a loop.
MAX_WRITTEN_STEPS = 16
# A round of that loop has as many steps of a stencil as fit in so many stages, to share a tile.
ROUND_STAGES = 12

State = tuple[Tensor, ...]
Step = Callable[[Value, State], State]


def iterate(steps: int, state: Tensor | Sequence[Tensor], step: Callable[..., Any]) -> Any:
    """The state, a tensor or a tuple of them, after `step(t, *state)` for each `t` from 0.

    Many steps become a loop, for which `step` is called just a few times.
    """
    if not (is_integer(steps) and 0 <= steps <= MAX_STEPS):
        raise WorkloadError(f"te.iterate takes from 0 to {MAX_STEPS} steps, not {shown(steps)}")
    if not callable(step):
        raise WorkloadError(
            "te.iterate needs a function of t and the state, such as lambda t, A: ..."
        )
    tensors, steps, done = _as_state(state, "the state of te.iterate"), int(steps), 0
    first = _kinds(tensors)

    def advance(t: Value, before: State) -> State:
        after = _as_state(step(t, *before), "the result of a step")
        if (found := _kinds(after)) != first:
            raise WorkloadError(f"the state of te.iterate is {first}, but a step gives {found}")
        return after

    if steps > MAX_WRITTEN_STEPS:
        result, stages = _repeated(steps, 1, tensors, advance)
        if _ingredients(result) != _ingredients(_repeated(steps, 1, tensors, advance)[0]):
            raise WorkloadError(
                f"past {MAX_WRITTEN_STEPS} steps, the function of te.iterate must give the same "
                "stages each time that it is called: let t choose what differs, or use a for loop"
            )
        length = _round_length(steps, stages)
        done = steps - steps % length
        tensors = _repeated(done // length, length, tensors, advance)[0] if length > 1 else result
    for t in range(done, steps):
        tensors = advance(const(t), tensors)
    return tensors if isinstance(state, tuple | list) else tensors[0]


def _as_state(given: object, what: str) -> State:
    tensors = tuple(item for item in as_tuple(given) if isinstance(item, Tensor))
    if not tensors or len(tensors) < len(as_tuple(given)):
        raise WorkloadError(f"{what} must be a tensor, or a tuple of tensors")
    return tensors


def _kinds(tensors: State) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.buffer.shape)}" for tensor in tensors)


def _repeated(count: int, length: int, state: State, step: Step) -> tuple[State, list[Stage]]:
    """The state after so many rounds of so many steps, and the stages of a round."""
    rounds = Rounds(count)
    counter = Definition(counter_stage(rounds, "round"), (), 1)
    entering = [_copy(x, Mark(rounds, "enter", n), [counter]) for n, x in enumerate(state)]
    number: Expr = Load(counter.stage.outputs[0], ())
    for name, end in (("max", 0), ("min", count - 1)):  # These tell its range.
        number = Op(name, (number, Const(end, "int64")), "int64")
    current, start = _tensors(entering), Value(number, frozenset([counter]), weak=True)
    for offset in range(length):
        current = step(start * length + offset if length > 1 else start, current)

    stages = {each.stage for each, depends in _behind(current, counter).items() if depends}
    results = list[Tensor]()
    for x in current:  # Each is written where the next round reads it, so it must be a new tensor.
        is_new = x.definition and x.definition.stage in stages and not x.definition.stage.mark
        results.append(x if is_new and x.buffer not in (y.buffer for y in results) else _anew(x))
    leaving = [_copy(x, Mark(rounds, "leave", n), entering) for n, x in enumerate(results)]
    # Any of the results needs all the others.
    others = (tuple(other for other in leaving if other is not each) for each in leaving)
    finals = [Definition(x.stage, x.reads + more, x.depth) for x, more in zip(leaving, others)]
    return _tensors(finals), [s for s in stages if not s.mark or s.mark.rounds is not rounds]


def _copy(tensor: Tensor, mark: Mark, needs: Sequence[Definition]) -> Definition:
    copy = Buffer(tensor.name, tensor.buffer.shape, tensor.dtype)
    reads = (*filter(None, [tensor.definition]), *needs)
    return Definition(copy_stage(tensor.buffer, copy, mark), reads, 1 + max(x.depth for x in reads))


def _anew(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *i: tensor[i].astype(tensor.dtype), tensor.name)


def _tensors(definitions: Sequence[Definition]) -> State:
    return tuple(Tensor(each.stage.outputs[0], each) for each in definitions)


def _ingredients(tensors: State) -> set[Expr | Buffer]:
    """The numbers and the inputs that some tensors are made of."""
    stages = [each.stage for each in _behind(tensors)]
    nodes = list(walk(value for stage in stages for value in stage.values))
    read = {node.buffer for node in nodes if isinstance(node, Load)}
    read.difference_update(*(stage.outputs for stage in stages))
    return {*read, *(node for node in nodes if isinstance(node, Const))}


def _behind(tensors: State, *sources: Definition) -> dict[Definition, bool]:
    """The definitions behind some tensors, and whether each has one of `sources` behind it."""
    depends = dict.fromkeys(sources, True)
    pending = [x.definition for x in tensors if x.definition]
    while pending:
        if unknown := [each for each in pending[-1].reads if each not in depends]:
            pending += unknown
        else:
            last = pending.pop()
            depends.setdefault(last, any(map(depends.__getitem__, last.reads)))
    return depends


def _round_length(steps: int, stages: Sequence[Stage]) -> int:
    """How many steps make a round. Only those that read near each point gain by sharing one."""
    shapes = {stage.outputs[0].shape for stage in stages}
    loads = (node for stage in stages for node in walk(stage.values) if isinstance(node, Load))
    far = any(x.buffer.shape in shapes and any(map(reads_memory, x.indices)) for x in loads)
    if far or any(stage.reducer or stage.scan or stage.mark for stage in stages):
        return 1
    longest = max(min(ROUND_STAGES // max(len(stages), 1), steps // 2), 1)
    # Steps that are left over are written out, so a somewhat shorter round that leaves none wins.
    return min(range(longest, longest // 2, -1), key=lambda length: steps % length)
