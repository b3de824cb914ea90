"""The stored form of entries: one JSON object to a line. It is frozen, see docs/formats.md."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tunesmith.database.base import Signature, summary
from tunesmith.database.entries import Entry, Failure, Placing, Pruned, Record, Verdict, Versions
from tunesmith.errors import DatabaseError, ScheduleError, WorkloadError
from tunesmith.ir.workload import Workload
from tunesmith.schedule import Trace
from tunesmith.schedule.trace import FORMAT as TRACE_FORMAT
from tunesmith.target import Target, key_of

FORMAT = 1

# A record is a few kilobytes. Parsing a line can take some thirty times its size in memory.
MAX_BYTES = 4 << 20
LIMIT = f"{MAX_BYTES >> 20} MiB for a line"
PROGRAMS_PER_LINE = 10_000

# Any product or ratio of a few times is finite, and any time of day has a date.
MIN_SECONDS, MAX_SECONDS = 1e-15, 1e11

_TRACE_START = re.compile(rb',"trace":\{"format":\d+,')

Json = dict[str, Any]
T = TypeVar("T")


class DamagedLine(Exception):
    """A line is not a valid entry. It costs that entry alone."""


def encode(workload: Workload, target: Target, entry: Entry | None) -> bytes:
    """An entry's line, or for None the line that defines the workload.

    Raises `DatabaseError` rather than give a line that would not be read back.
    """
    try:
        text = _dump(_as_json(workload, target, entry)) + b"\n"
        if len(text) > MAX_BYTES:
            raise DamagedLine(f"it is past the limit of {LIMIT}")
        decode(parse(text), workload.key, target.key)
    except (DamagedLine, TypeError, ValueError) as error:
        what = "the definition" if entry is None else "an entry"
        raise DatabaseError(f"cannot store {what} of {workload.name}: {error}") from None
    return text


def encode_pruned(neighbour: Json, programs: Sequence[str]) -> Iterator[bytes]:
    """The lines, without endings, that keep these programs counted beside another line."""
    head = {"format": FORMAT, "kind": "pruned"} | {k: neighbour[k] for k in ("workload", "target")}
    for start in range(0, len(programs), PROGRAMS_PER_LINE):
        entry = Pruned(programs=tuple(programs[start : start + PROGRAMS_PER_LINE]))
        yield _dump(head | {"id": entry.id, "time": entry.time, "programs": entry.programs})


def _dump(data: Json) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def _as_json(workload: Workload, target: Target, entry: Entry | None) -> Json:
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
    return head | stamp | body


def _failure_json(failure: Failure | None) -> Json | None:
    return None if failure is None else {"kind": failure.kind, "message": failure.message}


def parse(line: bytes) -> Json:
    """A line's object."""
    try:
        return _object(json.loads(line.decode()))
    except (ValueError, RecursionError):
        raise DamagedLine("it is not a whole JSON object") from None


def decode(data: Json, workload: str, target: str) -> Entry | None:
    """The entry in a line that is filed under these keys.

    None is for a workload's definition and for kinds that came later. A newer format raises
    `DatabaseError`.
    """
    _require_format("it", _field(data, "format", _count), FORMAT)
    kind = _field(data, "kind", _text)
    if kind != "workload" and kind not in _READERS:
        return None
    if data.get("workload") != workload or _field(data, "target", _target_key) != target:
        raise DamagedLine("it belongs to another workload or target")
    if kind == "workload":
        _field(data, "summary", _printable)
        return None
    stamp = {"id": _field(data, "id", _word), "time": _field(data, "time", _seconds)}
    return _READERS[kind](data, stamp)


def skim(line: bytes, workload: str, target: str) -> Record | None:
    """A trial's record with an empty trace, if the line ends in its trace as `encode` writes it.

    That is enough to rank it. None says nothing about the line.
    """
    if line.endswith(b"}}") and (start := _TRACE_START.search(line)):
        with contextlib.suppress(DamagedLine, DatabaseError):
            data = parse(line[: start.end()] + b'"instructions":[],"decisions":[]}}')
            if isinstance(entry := decode(data, workload, target), Record):
                return entry
    return None


def defined_signature(data: Json) -> Signature | None:
    """That of a `workload` line, without the work of making the workload. None if malformed."""
    try:
        definition = _object(data.get("definition"))
        buffers = dict(enumerate(_many(_object)(definition.get("buffers"))))
        listed = _many(_count)(_list(definition.get("inputs")) + _list(definition.get("outputs")))
        arrays = [(_text(buffers[n]["dtype"]), _many(_size)(buffers[n]["shape"])) for n in listed]
        return Signature(_text(definition.get("name")), tuple(arrays))
    except (KeyError, ValueError):
        return None


def defined_workload(data: Json) -> Workload:
    """That of a `workload` line. Raises `WorkloadError` unless it has the line's key."""
    workload = Workload.from_json(data.get("definition"))
    if workload.key != data["workload"]:
        raise WorkloadError("the definition is not that of the workload's key")
    return workload


def defined_target(data: Json) -> Target:
    """That of a line. Raises `ConfigError` if its features are not known here."""
    return Target.from_json(data["target"])


def _require_format(what: str, version: object, known: int) -> None:
    if type(version) is int and version > known:
        raise DatabaseError(
            f"{what} is in format {version}, and this release of Tunesmith reads up to format "
            f"{known}: upgrade Tunesmith"
        )


def _target_key(value: Any) -> str:
    data = _object(value)
    name, count = ("gpu", "multiprocessors") if "gpu" in data else ("cpu", "threads")
    checks = {name: _word, "features": _word, count: _count}
    return key_of({field: check(data.get(field)) for field, check in checks.items()})


def _trace(value: Any) -> Trace:
    _require_format("its trace", _object(value).get("format"), TRACE_FORMAT)
    return Trace.from_json(value)


def _record(data: Json, stamp: Json) -> Record:
    record = Record(
        trace=_field(data, "trace", _trace),
        program=_field(data, "program", _word),
        latency=_field(data, "latency", _optional(_seconds)),
        error=_field(data, "error", _optional(_failure)),
        seconds=_field(data, "seconds", _many(_seconds)),
        yardstick=_field(data, "yardstick", _optional(_text)),
        yardstick_seconds=_field(data, "yardstick_seconds", _many(_seconds)),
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
        exhausted=_field(data, "exhausted", _optional(_message)),
        versions=_field(data, "versions", _versions),
        **stamp,
    )


def _pruned(data: Json, stamp: Json) -> Pruned:
    return Pruned(programs=_field(data, "programs", _many(_word)), **stamp)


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


def _size(value: Any) -> int:
    if _count(value) < 1:
        raise ValueError("expected a positive integer")
    return _count(value)


def _printable(value: Any) -> str:
    if not _text(value).isprintable():
        raise ValueError("expected printable characters")
    return _text(value)


def _word(value: Any) -> str:
    if not 0 < len(_printable(value)) <= 200:
        raise ValueError("expected 1 to 200 characters")
    return _text(value)


def _message(value: Any) -> str:
    """JSON can spell half a surrogate pair, which no stream would take."""
    return _text(value).encode(errors="replace").decode()


def _seconds(value: Any) -> float:
    if type(value) not in (int, float) or not MIN_SECONDS <= value <= MAX_SECONDS:
        raise ValueError(f"expected seconds from {MIN_SECONDS:g} to {MAX_SECONDS:g}")
    return float(value)


def _optional(read: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else read(value)


def _many(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda value: tuple(map(read, _list(value)))


_parse_once: Callable[[str], Versions] = functools.lru_cache(maxsize=16)(json.loads)


def _versions(value: Any) -> Versions:
    """One object for all the records of a run."""
    return _parse_once(json.dumps(_object(value)))


def _failure(value: Any) -> Failure:
    data = _object(value)
    return Failure(_word(data.get("kind")), _message(data.get("message")))


def _placing(value: Any) -> Placing:
    data = _object(value)
    return Placing(
        _text(data.get("record")),
        _optional(_seconds)(data.get("seconds")),
        _optional(_failure)(data.get("error")),
    )
