"""Connects to a Ray cluster, or says at once that there is none."""

from __future__ import annotations

import logging
import re
import socket

import ray

from tunesmith.errors import ConfigError

# Ray itself would go on trying for minutes.
ANSWER_SECONDS = 3.0

# A gRPC server answers HTTP/2's greeting, an empty settings frame included, with its own settings.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_SETTINGS = b"\x04"

# Ray's own spelling of each address that was given: a host's name becomes a number.
_heads: dict[str, str] = {}


def connect(address: str) -> None:
    """Joins the cluster whose head is at HOST:PORT, for as long as this process lives."""
    _require_head(address)
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError) as error:
            raise ConfigError(
                f"cannot join the Ray cluster at {address}: {error}. This machine must be one of "
                f"its nodes, if only by `ray start --address={address} --num-cpus=0`"
            ) from error
        _heads[address] = ray.get_runtime_context().gcs_address
    current = ray.get_runtime_context().gcs_address
    if _heads.get(address, address) != current:
        raise ConfigError(f"this process has joined the Ray cluster at {current}, not {address}")


def _require_head(address: str) -> None:
    parts = isinstance(address, str) and re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not parts or not 0 < int(parts[2]) < 1 << 16:
        raise ConfigError(f"a Ray address is HOST:PORT, as `ray start` prints it, not {address!r}")
    try:
        with socket.create_connection((parts[1], int(parts[2])), ANSWER_SECONDS) as head:
            head.sendall(_GREETING)
            if head.recv(4, socket.MSG_WAITALL)[3:] != _SETTINGS:
                raise ConnectionError("something else answers there")
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"there is no Ray cluster at {address} ({getattr(error, 'strerror', None) or error}): "
            "start one with `ray start --head`"
        ) from None
