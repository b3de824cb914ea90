"""`tune`, `replay` and `compile` as users see them: for a workload or for a model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from tunesmith import tuning
from tunesmith.ir.workload import Workload
from tunesmith.model.compiling import compile_model, replay_model
from tunesmith.model.model import Model
from tunesmith.model.tuning import tune_model

P = ParamSpec("P")
A = TypeVar("A", covariant=True)
B = TypeVar("B", covariant=True)


class _Verb(Protocol[P, A, B]):
    @overload
    def __call__(self, workload: Workload, *args: P.args, **options: P.kwargs) -> A: ...
    @overload
    def __call__(self, workload: Model, *args: P.args, **options: P.kwargs) -> B: ...


def _for_both(
    plain: Callable[Concatenate[Workload, P], A], whole: Callable[..., B]
) -> _Verb[P, A, B]:
    @functools.wraps(plain)
    def verb(workload: Any, *args: P.args, **options: P.kwargs) -> A | B:
        return (whole if isinstance(workload, Model) else plain)(workload, *args, **options)

    verb.__module__ = "tunesmith"
    return cast("_Verb[P, A, B]", verb)


tune = _for_both(tuning.tune, tune_model)
replay = _for_both(tuning.replay, replay_model)
compile = _for_both(tuning.compile, compile_model)
