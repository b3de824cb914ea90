"""Writes the files that users ask for."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from tunesmith.errors import TunesmithError


def write_file(path: str | os.PathLike[str], *pieces: bytes | memoryview) -> None:
    """Replace a file in one step, so that a failure leaves the old one. Makes missing folders."""
    try:
        place = Path(path).expanduser()
        if place.exists() and not place.is_file():
            _write(place, pieces)  # such as a pipe, which must not be replaced
            return
        place = place.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        draft = place.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            _write(draft, pieces)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TunesmithError(f"cannot write {path}: {error.strerror}") from error


def _write(path: Path, pieces: tuple[bytes | memoryview, ...]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
