"""Groups the accesses of a warp's threads into requests, and counts what those cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tunesmith.ir.operators import Array
from tunesmith.targets.cuda.emulator.rewriting import Site

WARP = 32
SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4


class Counter:
    """Takes the machine's log, whose rows are a round, a thread, a site and an address."""

    def __init__(self) -> None:
        self.sectors = self.bank_conflicts = 0
        self._parts: list[Array] = []

    def add(self, log: Array, sites: Sequence[Site], finished: bool = False) -> None:
        """Count the rounds that have now been logged to their end."""
        self._parts.append(log.copy())
        if not finished and self._parts[0][0, 0] == log[-1, 0]:
            return
        log = np.concatenate(self._parts)
        ended = len(log) if finished else np.searchsorted(log[:, 0], log[-1, 0])
        self._parts = [] if finished else [log[ended:]]
        if not ended:
            return
        rounds, thread, site, address = log[:ended].T
        # The n-th times that the threads of a warp come to one instruction make one request.
        request = _groups(rounds, thread // WARP, site, _visits(_groups(rounds, thread, site)))
        shared = np.array([each.memory == "shared" for each in sites])[site]
        size = np.array([each.size for each in sites])[site]
        self.sectors += _sectors(request[~shared], address[~shared], size[~shared])
        lane = thread % WARP
        self.bank_conflicts += _conflicts(*(x[shared] for x in (request, lane, address, size)))


def _sectors(request: Array, address: Array, size: Array) -> int:
    ends = np.concatenate([address, address + size - 1]) // SECTOR_BYTES
    return len(_firsts(_groups(np.tile(request, 2), ends)))


def _conflicts(request: Array, lane: Array, address: Array, size: Array) -> int:
    """The passes beyond the first, each of which gives one word of each bank."""
    # Wide accesses are served a half or a quarter of the warp at a time. Aligned ones collide in
    # all their banks or in none, so their first words are enough.
    words = np.maximum(size // BANK_BYTES, 1)
    phase, word = _groups(request, lane * words // BANKS), address // BANK_BYTES
    distinct = _firsts(_groups(phase, word))
    phase, word = phase[distinct], word[distinct]
    extra = np.zeros(len(phase), np.int64)
    np.maximum.at(extra, phase, _visits(_groups(phase, word % BANKS)))
    return int(extra.sum())


def _groups(*columns: Array) -> Array:
    """A number from 0 for each row, which is equal for equal rows."""
    order = np.lexsort(columns)
    changes = np.zeros(len(order), bool)
    for column in columns:
        changes[1:] |= np.diff(column[order]) != 0
    groups = np.empty(len(order), np.int64)
    groups[order] = np.cumsum(changes)
    return groups


def _firsts(groups: Array) -> Array:
    return np.unique(groups, return_index=True)[1]


def _visits(groups: Array) -> Array:
    """For each row, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    visits = np.empty(len(order), np.int64)
    visits[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return visits
