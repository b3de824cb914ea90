"""The stored form of entries: one JSON object to a line. It is frozen, see docs/formats.md."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tunesmith.database.base import summary
from tunesmith.database.entries import Entry, Failure, Placing, Pruned, Record, Verdict, Versions
from tunesmith.errors import DatabaseError, ScheduleError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.target import Target

FORMAT = 1

Json = dict[str, Any]
T = TypeVar("T")


class DamagedLine(Exception):
    """A line is not a valid entry. It costs that entry alone."""


def encode(workload: Workload, target: Target, entry: Entry | None) -> bytes:
    """An entry's line, or for None the line that defines the workload."""
    body: Json
    match entry:
        case None:
            kind = "workload"
            body = {"summary": summary(workload), "definition": workload.as_json()}
        case Record():
            kind = "trial"
            body = {
                "program": entry.program,
                "latency": entry.latency,
                "error": _failure_json(entry.error),
                "seconds": entry.seconds,
                "yardstick": entry.yardstick,
                "yardstick_seconds": entry.yardstick_seconds,
                "versions": dict(entry.versions),
                "trace": entry.trace.as_json(),
            }
        case Verdict():
            kind = "verdict"
            body = {
                "trials": entry.trials,
                "placings": [
                    {"record": p.record, "seconds": p.seconds, "error": _failure_json(p.error)}
                    for p in entry.placings
                ],
                "supersedes": entry.supersedes,
                "exhausted": entry.exhausted,
                "versions": dict(entry.versions),
            }
        case Pruned():
            kind = "pruned"
            body = {"programs": entry.programs}
    head = {"format": FORMAT, "kind": kind, "workload": workload.key, "target": target.as_json()}
    stamp = {"id": entry.id, "time": entry.time} if entry else {}
    return json.dumps(head | stamp | body, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _failure_json(failure: Failure | None) -> Json | None:
    return None if failure is None else {"kind": failure.kind, "message": failure.message}


def parse(line: bytes) -> Json:
    """A line's object. Raises `DatabaseError` if it is in a newer format."""
    try:
        data = _object(json.loads(line))
    except (ValueError, RecursionError):
        raise DamagedLine("it is not a whole JSON object") from None
    if (version := _field(data, "format", _count)) > FORMAT:
        raise DatabaseError(
            f"it is in format {version}, and this release of Tunesmith reads up to format {FORMAT}"
        )
    return data


def decode(data: Json, workload: Workload, target: Target) -> Entry | None:
    """A line's entry. None is for a workload's definition and for kinds that came later."""
    read = _READERS.get(_field(data, "kind", _text))
    if read is None:
        return None
    stored = _field(data, "target", _object)
    if data.get("workload") != workload.key or stored != stored | target.as_json():
        raise DamagedLine("it belongs to another workload or target")
    return read(data, {"id": _field(data, "id", _text), "time": _field(data, "time", _positive)})


def _record(data: Json, stamp: Json) -> Record:
    record = Record(
        trace=_field(data, "trace", Trace.from_json),
        program=_field(data, "program", _text),
        latency=_field(data, "latency", _optional(_positive)),
        error=_field(data, "error", _optional(_failure)),
        seconds=_field(data, "seconds", _many(_positive)),
        yardstick=_field(data, "yardstick", _optional(_text)),
        yardstick_seconds=_field(data, "yardstick_seconds", _many(_positive)),
        versions=_field(data, "versions", _versions),
        **stamp,
    )
    if (record.latency is None) == (record.error is None):
        raise DamagedLine("a trial needs either a latency or an error")
    return record


def _verdict(data: Json, stamp: Json) -> Verdict:
    return Verdict(
        placings=_field(data, "placings", _many(_placing)),
        trials=_field(data, "trials", _count),
        supersedes=_field(data, "supersedes", _many(_text)),
        exhausted=_field(data, "exhausted", _optional(_text)),
        versions=_field(data, "versions", _versions),
        **stamp,
    )


def _pruned(data: Json, stamp: Json) -> Pruned:
    return Pruned(programs=_field(data, "programs", _many(_text)), **stamp)


_READERS: dict[str, Callable[[Json, Json], Entry]] = {
    "trial": _record,
    "verdict": _verdict,
    "pruned": _pruned,
}


def _field(data: Json, name: str, read: Callable[[Any], T]) -> T:
    try:
        return read(data.get(name))
    except (ValueError, ScheduleError) as error:
        raise DamagedLine(f"its {name!r} is not valid: {error}") from None


def _exactly(kind: type[T], description: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if type(value) is not kind:
            raise ValueError(f"expected {description}")
        return value

    return read


_text = _exactly(str, "a string")
_count = _exactly(int, "an integer")
_object = _exactly(dict, "an object")
_list = _exactly(list, "a list")


def _positive(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= sys.float_info.max:
        raise ValueError("expected a positive number")
    return float(value)


def _optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def _many(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda value: tuple(map(read, _list(value)))


def _versions(value: Any) -> Versions:
    return _object(value)


def _failure(value: Any) -> Failure:
    data = _object(value)
    return Failure(_text(data.get("kind")), _text(data.get("message")))


def _placing(value: Any) -> Placing:
    data = _object(value)
    return Placing(
        _text(data.get("record")),
        _optional(_positive)(data.get("seconds")),
        _optional(_failure)(data.get("error")),
    )
