"""The intrinsics that this process knows, by name. A trace holds only the name."""

from __future__ import annotations

import functools

from tunesmith.errors import ConfigError
from tunesmith.intrinsics import cpu, cuda
from tunesmith.intrinsics.declaration import Intrinsic
from tunesmith.target import TargetLike, as_target

_registered: dict[str, Intrinsic] = {}


@functools.cache
def _built_in() -> dict[str, Intrinsic]:
    return {each.name: each for each in (*cpu.intrinsics(), *cuda.intrinsics())}


def register(intrinsic: Intrinsic) -> None:
    """Make an intrinsic known to `tensorize` and to the rules, in place of any of its name."""
    if not isinstance(intrinsic, Intrinsic):
        raise ConfigError(f"register takes an Intrinsic, not a {type(intrinsic).__name__}")
    if intrinsic.name in _built_in():
        raise ConfigError(f"{intrinsic.name!r} is the name of a built-in intrinsic")
    _registered[intrinsic.name] = intrinsic


def registered() -> tuple[Intrinsic, ...]:
    """Those of users."""
    return tuple(_registered.values())


def known() -> dict[str, Intrinsic]:
    """Those of users, and then the built-in ones with the best of each kind first."""
    return _registered | _built_in()


def available(target: TargetLike = None) -> list[Intrinsic]:
    """The intrinsics that a target has the features for. The default is this machine's CPU."""
    found = as_target(target)
    return [
        each
        for each in known().values()
        if found.features.issuperset(each.features) and bool(each.thread_axes) == bool(found.gpu)
    ]
