"""Reads what a command line names: a config file, a ready operator or a user's function."""

from __future__ import annotations

import ast
import difflib
import inspect
import math
import runpy
import sys
import tomllib
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunesmith import ops, te
from tunesmith.errors import ConfigError, TunesmithError
from tunesmith.ir.workload import Workload
from tunesmith.search import EvolutionarySearch, GradientBased, RoundRobin
from tunesmith.target import Target, as_target
from tunesmith.te.value import Value
from tunesmith.tuning.samples import shared_out
from tunesmith.tuning.sizes import SizesLike

# The keywords of `tune_many` that TOML can express, and the three kinds of table.
_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "database": ((str,), "a string"),
    "trials": ((int,), "an integer"),
    "more_trials": ((int,), "an integer"),
    "time_limit": ((int, float), "a number"),
    "plateau": ((int,), "an integer"),
    "cold": ((bool,), "true or false"),
    "scheduler": ((str,), "a string"),
    "seed": ((int,), "an integer"),
    "progress": ((bool,), "true or false"),
    "check": ((dict,), "a table of tolerances"),
    "target": ((dict, str), 'a [target] table, or a name such as "cuda"'),
    "sizes": ((list,), "a list of tables, such as [{M = 1}, {M = 32}]"),
    "search": ((dict,), "a [search] table"),
    "workload": ((list,), "written [[workload]]"),
}
_SCHEDULERS = {"gradient": GradientBased, "round_robin": RoundRobin}


@dataclass(frozen=True, slots=True)
class Job:
    """A workload, and the ready operator and arguments that made it, if one did."""

    workload: Workload
    op: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    weight: float = 1

    def at(self, sizes: Mapping[str, int]) -> Job:
        """The job with fixed shapes that this one is at some sizes."""
        if not sizes:
            return self
        given = self.arguments.items()
        arguments = {name: sizes[repr(x)] if isinstance(x, Value) else x for name, x in given}
        return Job(self.workload.at(sizes), self.op, arguments, self.weight)


@dataclass(frozen=True, slots=True)
class Config:
    """Workloads, with keywords for `tune_many`, and a target's `name` or keywords for `Target`."""

    jobs: list[Job]
    options: dict[str, Any] = field(default_factory=dict)
    target: dict[str, Any] = field(default_factory=dict)

    def sizes(self) -> list[SizesLike]:
        """For each job, those of the sizes that it has."""
        return shared_out([job.workload for job in self.jobs], self.options.get("sizes"))

    def machine(self) -> Target:
        """The target that it names."""
        keywords = dict(self.target)
        name = keywords.pop("name", "cpu")
        if name == "cpu":
            return Target(**keywords)
        if keywords:
            raise ConfigError(
                f"only a CPU takes {' and '.join(keywords)}, and the target is {name}"
            )
        return as_target(name)


def unknown(kind: str, name: object, known: Collection[str]) -> ConfigError:
    """An error that offers the nearest right name, or else all of them."""
    if near := difflib.get_close_matches(str(name), known, n=1):
        return ConfigError(f"unknown {kind} {name!r}; did you mean {near[0]!r}?")
    return ConfigError(f"unknown {kind} {name!r}; choose from: {', '.join(known) or 'nothing'}")


def is_model(what: str) -> bool:
    return what.lower().endswith(".onnx")


def load(what: str, assignments: Sequence[str] = (), sizes: Collection[str] = ()) -> Config:
    """The config that WHAT and the NAME=VALUE words after it stand for. Some values name sizes."""
    script, _, function = what.rpartition(":")
    if script.endswith(".py"):
        given = {k: te.var(x) if x in list(sizes) else x for k, x in _parse(assignments).items()}
        return Config([Job(_from_script(Path(script).expanduser(), function, given))])
    if what.endswith(".py"):
        raise ConfigError(f"name the function that returns the workload, as in {what}:NAME")
    if is_model(what):  # `cli/models.py` reads it.
        if assignments:
            raise ConfigError(f"a model takes no arguments, but got {assignments[0]!r}")
        return Config([])
    if what.isidentifier():
        return Config([_from_op(what, _parse(assignments))])
    if assignments:
        raise ConfigError(f"a config file takes no arguments, but got {assignments[0]!r}")
    try:
        return _from_toml(tomllib.loads(Path(what).expanduser().read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(f"cannot read {what}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{what} is not valid TOML: {error}") from None
    except TunesmithError as error:
        raise ConfigError(f"{what}: {error}") from None


def _parse(assignments: Sequence[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"expected NAME=VALUE, such as m=512, not {assignment!r}")
        if name in arguments:
            raise ConfigError(f"{name} is given twice")
        try:
            arguments[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            arguments[name] = text  # A bare word, as in dtype=float64.
    return arguments


def _from_toml(data: dict[str, Any]) -> Config:
    for key, value in data.items():
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
        types, description = _KEYS[key]
        if type(value) not in types:
            raise ConfigError(f"{key} must be {description}, not {value!r}")
    jobs = [_from_table(table) for table in data.pop("workload", [])]
    if not jobs:
        raise ConfigError("there is no [[workload]] table")
    target = data.pop("target", {})
    for key in () if isinstance(target, str) else target:
        if key not in ("cpu", "threads"):
            raise unknown("[target] key", key, ("cpu", "threads"))
    if search := data.pop("search", None):
        _check_arguments("[search]", EvolutionarySearch, search)
        data["strategy"] = EvolutionarySearch(**search)
    if (name := data.get("scheduler")) is not None:
        if name not in _SCHEDULERS:
            raise unknown("scheduler", name, _SCHEDULERS)
        data["scheduler"] = _SCHEDULERS[name]()
    return Config(jobs, data, {"name": target} if isinstance(target, str) else target)


def _from_table(table: object) -> Job:
    if not isinstance(table, dict) or "op" not in table:
        raise ConfigError('each [[workload]] needs an operator, such as op = "matmul"')
    op, weight = table.pop("op"), table.pop("weight", 1)
    if type(weight) not in (int, float) or not 0 < weight < math.inf:
        raise ConfigError(f"weight must be a positive number, not {weight!r}")
    if misplaced := next((key for key in table if key in _KEYS), None):
        raise ConfigError(f"{misplaced} belongs at the top of the file, above every table")
    return _from_op(op, table, weight)


def _from_op(op: str, arguments: dict[str, Any], weight: float = 1) -> Job:
    if op not in ops.__all__:
        raise unknown("operator", op, ops.__all__)
    function: Callable[..., Workload] = _einsum if op == "einsum" else getattr(ops, op)
    _check_arguments(op, function, arguments)
    types = inspect.get_annotations(function)
    for name, value in arguments.items():
        if types.get(name) == "Length" and isinstance(value, str) and value.isidentifier():
            arguments[name] = te.var(value)
    return Job(function(**arguments), op, arguments, weight)


def _einsum(spec: str, shapes: object, dtype: str = "float32") -> Workload:
    """`ops.einsum`, with a name for its shapes."""
    if not isinstance(shapes, list | tuple):
        raise ConfigError(f"shapes must be a list such as [[2, 3], [3, 4]], not {shapes!r}")
    return ops.einsum(spec, *shapes, dtype=dtype)


def _from_script(path: Path, name: str, arguments: dict[str, Any]) -> Workload:
    if not path.is_file():
        raise ConfigError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # Its neighbours import, as under `python`.
    names = _users_code(path, lambda: runpy.run_path(str(path)))
    functions = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise unknown(f"function of {path}", name, functions)
    _check_arguments(name, functions[name], arguments)
    workload = _users_code(path, lambda: functions[name](**arguments))
    if not isinstance(workload, Workload):
        raise ConfigError(f"{name} must return a Workload, not {type(workload).__name__}")
    return workload


def _users_code(path: Path, run: Callable[[], Any]) -> Any:
    """Runs it, and reports whatever it raises by its line in the user's file."""
    try:
        return run()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise ConfigError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None


def _check_arguments(what: str, function: Callable[..., Any], arguments: Collection[str]) -> None:
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        for name in arguments:
            if name not in named:
                raise unknown(f"{what} argument", name, named)
    if missing := [n for n, p in named.items() if p.default is p.empty and n not in arguments]:
        raise ConfigError(f"{what} needs a value for {', '.join(missing)}")
