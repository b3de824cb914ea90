"""Checks the arguments that the entry points share."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from tunesmith.database import Database, JSONDatabase, MemoryDatabase
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload

DEFAULT_DATABASE = "tuning_db"
DEFAULT_TRIALS = 128

DatabaseLike = Database | str | os.PathLike[str] | None


def open_database(database: DatabaseLike) -> Database:
    """The database that an argument stands for. None gets an empty one that is not kept."""
    if database is None:
        return MemoryDatabase()
    if isinstance(database, str | os.PathLike) and os.fspath(database):
        return JSONDatabase(database)
    if isinstance(database, Database):
        return database
    raise ConfigError(f"database must be a path, a Database or None, not {database!r}")


def check_workload(workload: object) -> None:
    if not isinstance(workload, Workload):
        raise TypeError(
            f"expected a Workload, such as Workload([A, B, C]), not a {type(workload).__name__}"
            + "; give a model to ts.tune or ts.compile" * hasattr(workload, "workloads")
        )


def one_each(name: str, given: Any, default: list[Any]) -> list[Any]:
    """An argument that has an item for each workload."""
    if given is None:
        return default
    if not hasattr(given, "__len__") or isinstance(given, dict) or len(given) != len(default):
        raise ConfigError(
            f"{name} must be a list of {len(default)}, with an item for each workload"
        )
    return list(given)


def check_count(name: str, value: object, least: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_positive(name: str, value: object, unit: str = "") -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a positive number{unit}, not {value!r}")


def check_part(name: str, part: object, *methods: str) -> None:
    """Refuses a part of the user's own that lacks a method of its protocol."""
    if part is not None and (
        isinstance(part, type) or not all(callable(getattr(part, m, None)) for m in methods)
    ):
        wanted = " and ".join(f"{method}()" for method in methods)
        raise ConfigError(f"{name} must be an object with {wanted}, not {part!r}")


@dataclass(frozen=True, slots=True)
class Budget:
    """How much tuning a call asks for."""

    trials: int | None = None
    more_trials: int | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        for name, count in (("trials", self.trials), ("more_trials", self.more_trials)):
            if count is not None:
                check_count(name, count)
        if self.trials is not None and self.more_trials is not None:
            raise ConfigError("give trials (the total) or more_trials (on top of it), not both")
        if self.time_limit is not None:
            check_positive("time_limit", self.time_limit, " of seconds")

    def total(self, done: int, workloads: int) -> int | None:
        """The trial count to end on, when the database holds `done`. None is for no cap."""
        if self.more_trials is not None:
            return done + int(self.more_trials)
        if self.trials is not None:
            return int(self.trials)
        return DEFAULT_TRIALS * workloads if self.time_limit is None else None
