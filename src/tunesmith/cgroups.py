"""Reads the CPU quota that Linux's control groups put on this process, as in a container."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")

# The files that hold a quota and then its period, by the type of the file system.
_LIMITS = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def cpu_quota() -> int | None:
    """How many CPUs' worth of time this process may use, rounded up, or None if it has no limit."""
    quotas = [_quota(folder, _LIMITS[kind]) for kind, folder in _folders()]
    return min(filter(None, quotas), default=None)


def _folders() -> Iterator[tuple[str, Path]]:
    """The groups that hold this process, and their ancestors as far up as they are mounted."""
    groups = {}
    for number, controllers, path in re.findall(
        r"(?m)^(\d+):(.*?):(.*)", _read(PROCESS / "cgroup")
    ):
        if number == "0" or "cpu" in controllers.split(","):
            groups["cgroup2" if number == "0" else "cgroup"] = PurePosixPath(path)
    mounts = re.findall(
        r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) ", _read(PROCESS / "mountinfo")
    )
    for root, mount, kind in mounts:
        if kind in groups and groups[kind].is_relative_to(_unescaped(root)):
            below = groups[kind].relative_to(_unescaped(root))
            if ".." not in below.parts:  # as it is for a group outside our namespace
                yield from ((kind, _unescaped(mount) / path) for path in (below, *below.parents))


def _quota(folder: Path, names: tuple[str, ...]) -> int | None:
    match " ".join(_read(folder / name) for name in names).split():
        case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
            return -(-int(quota) // int(period))
    return None  # The files are absent, or say `max` or -1.


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
