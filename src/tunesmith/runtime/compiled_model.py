"""The compiled model that users call with arrays."""

from __future__ import annotations

import dataclasses
import functools
import io
import os
import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from tunesmith.backend import backend_of
from tunesmith.ir.dtypes import teach_numpy
from tunesmith.ir.expr import Buffer
from tunesmith.ir.sizes import Values, is_sized, value_at
from tunesmith.runtime import model_archive
from tunesmith.runtime.arrays import shape_of
from tunesmith.runtime.by_size import Given, read_sizes
from tunesmith.runtime.calls import described
from tunesmith.runtime.files import write_file
from tunesmith.runtime.program import Program, Shapes, input_label
from tunesmith.target import Target

# The shapes of so many sets of sizes are kept.
CACHED_SHAPES = 2048
# A profile takes the medians of at least so many runs, and of as many as fit in these seconds.
PROFILE_RUNS, PROFILE_SECONDS = 3, 0.2


class KernelTime(NamedTuple):
    """One kernel's part in an inference."""

    workload: str
    origin: str
    calls: int
    seconds: float  # of all its calls
    share: float


class Profile(list[KernelTime]):
    """The kernels of a model, the costliest first. It prints as a table."""

    def __str__(self) -> str:
        rows = (
            f"{k.share:6.1%} {k.seconds * 1e3:9.3f} {k.calls:6}  {k.origin:12}{k.workload}"
            for k in self
        )
        return "\n".join([f"{'share':>6} {'ms':>9} {'calls':>6}  {'origin':12}kernel", *rows])


class CompiledModel:
    """`model(*inputs, **named)`, which returns an array, or a tuple for several outputs.

    It takes the arrays that a kernel of its target takes. An inference is one native call that
    releases the GIL, or one CUDA graph, and is safe from several threads.
    """

    def __init__(self, program: Program) -> None:
        teach_numpy(buffer.dtype for buffer in program.inputs + program.outputs)
        self.program = program
        self._session = backend_of(program.target).session(program)
        self._places = {buffer.name: place for place, buffer in enumerate(program.inputs)}
        self._sized = [n for n, buffer in enumerate(program.inputs) if is_sized(*buffer.shape)]
        self._labels = list(map(input_label, program.inputs))
        sized = [program.inputs[place] for place in self._sized]
        self._shapes = functools.lru_cache(CACHED_SHAPES)(
            functools.partial(_shapes, program, sized)
        )

    @property
    def target(self) -> Target:
        """What the model was compiled for."""
        return self.program.target

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return self.program.inputs

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.program.outputs

    @property
    def origin(self) -> str:
        """The least of its kernels' origins."""
        return min((part.origin for part in self.program.parts), default="tuned")

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        outputs = self._session.run(*self._arguments(args, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def profile(self, /, *args: Any, **named: Any) -> Profile:
        """Runs the model a few times on these inputs, and times each kernel in its place."""
        arguments, program = self._arguments(args, named), self.program
        self._session.run(*arguments)
        runs, end = list[list[float]](), time.perf_counter() + PROFILE_SECONDS
        while len(runs) < PROFILE_RUNS or time.perf_counter() < end:
            runs.append(self._session.profile(*arguments))
        calls: list[list[float]] = [[] for _ in program.parts]
        for step, seconds in zip(program.steps, zip(*runs)):
            calls[step.part].append(median(seconds))
        total = sum(map(sum, calls)) or 1.0
        rows = (
            KernelTime(part.title, part.origin, len(own), sum(own), sum(own) / total)
            for part, own in zip(program.parts, calls)
        )
        return Profile(sorted(rows, key=lambda row: -row.seconds))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the code and the packed weights to one file, which `load` runs without `onnx`."""
        write_file(path, *model_archive.encode(self.program))

    def _arguments(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Shapes, list[Any]]:
        names = list(self._places)
        if len(args) + len(named) != len(names) or not named.keys() >= set(names[len(args) :]):
            raise TypeError(f"{_mismatch(names, len(args), named)}; it takes {', '.join(names)}")
        values = [*args, *(named[name] for name in names[len(args) :])]
        return self._shapes(*[shape_of(values[n], self._labels[n]) for n in self._sized]), values

    def __reduce__(self) -> tuple[Any, ...]:
        return _decode, (b"".join(model_archive.encode(self.program)),)

    def __repr__(self) -> str:
        inputs, outputs = described(self.inputs), described(self.outputs)
        return f"<CompiledModel {self.program.name}({inputs}) -> ({outputs}) for {self.target.key}>"


def _decode(data: bytes) -> CompiledModel:
    return CompiledModel(model_archive.decode(io.BufferedReader(io.BytesIO(data))))


def _mismatch(names: list[str], count: int, named: Mapping[str, Any]) -> str:
    if unknown := [name for name in named if name not in names]:
        return f"the model has no input {unknown[0]!r}"
    if twice := [name for name in names[:count] if name in named]:
        return f"the model's input {twice[0]!r} is given twice"
    if missing := [name for name in names[count:] if name not in named]:
        return f"the model's input {missing[0]!r} is missing"
    return f"the model is given {count} inputs"


def _shapes(program: Program, sized: Sequence[Buffer], *shapes: tuple[int, ...]) -> Shapes:
    given = [Given(input_label(buffer), buffer, shape) for buffer, shape in zip(sized, shapes)]
    told = read_sizes(program.sizes, given)
    if missing := [size.name for size in program.sizes if size.name not in told]:
        raise ValueError(f"no shape of this call tells {' or '.join(missing)}")
    return shapes_at(program, told)


def shapes_at(program: Program, sizes: Values) -> Shapes:
    """The shapes of a call with some sizes. Those that the model cannot take raise `ValueError`."""
    values = {size.name: sizes[size.name] for size in program.sizes}
    for margin, demand in program.conditions:
        if value_at(margin, values) < 0:
            raise ValueError(f"the model needs {demand}, but the inputs have the sizes {values}")

    @functools.cache
    def fixed(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([value_at(extent, values) for extent in shape])

    inputs, outputs = (
        tuple([dataclasses.replace(buffer, shape=fixed(buffer.shape)) for buffer in side])
        for side in (program.inputs, program.outputs)
    )
    return Shapes(values, inputs, outputs)
