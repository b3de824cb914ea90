"""Puts what the emulator has found into words."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import NamedTuple

from tunesmith.errors import EmulationError
from tunesmith.targets.cuda.emulator.rewriting import REGION_BITS, SHARED_REGION, Function, Kind
from tunesmith.targets.cuda.launches import Dimensions, Launch

# A stamp holds a thread below this, its block's barriers above, and the block from these bits up.
THREADS = 1024
BLOCK_BITS = 36
# Marks on the stamp of a write: it is atomic, it is one of several such, or it is a copy in flight.
UPDATE_BIT, CROWD_BIT, IN_FLIGHT_BIT = (1 << n for n in (60, 61, 62))


class Cause(IntEnum):
    OUTSIDE = 0
    MISALIGNED = 1
    READ_ONLY = 2
    RACE = 3


class Fault(NamedTuple):
    """A bad access, as `accesses.ll` reports it."""

    cause: int
    site: int
    address: int  # for local memory, an offset
    stamp: int
    rival: int  # the stamp of the access that it races with, negated if that is a read


def place(number: int, extents: Dimensions) -> Dimensions:
    """The x, y and z of a block's or a thread's number."""
    x, y, _ = extents
    return number % x, number // x % y, number // (x * y)


def check_launch(launch: Launch, function: Function, addresses: Sequence[int]) -> None:
    """Refuse a launch that breaks what its function has told the compiler."""
    if function.block not in (None, launch.block) or not 0 < prod(launch.block) <= THREADS:
        raise EmulationError(f"{launch.function} cannot run in blocks of {launch.block} threads")
    given = list(zip(launch.arguments, addresses, strict=True))
    for (argument, address), alignment in zip(given, function.alignments, strict=True):
        if address % alignment:
            raise EmulationError(
                f"misaligned: {launch.function} takes {argument.name} to start at a multiple of "
                f"{alignment} bytes"
            )
    for (one, start), (two, other_start) in itertools.combinations(given, 2):
        overlap = start < other_start + two.nbytes and other_start < start + one.nbytes
        if overlap and (one.written or two.written):
            raise EmulationError(f"{one.name} and {two.name} overlap in {launch.function}")


def bad_access(launch: Launch, function: Function, fault: Fault) -> EmulationError:
    site = function.sites[fault.site]
    name, offset = "a local array", fault.address
    if site.memory != "local":
        name, offset = _buffer_at(launch, fault.address)
    verb = "reads" if site.kind is Kind.LOAD else "writes"
    access = (
        f"in {launch.function}, {_stamped(launch, fault.stamp)} {verb} {site.size} "
        f"byte{'s' * (site.size > 1)} at byte {offset} of {name}"
    )
    match fault.cause:
        case Cause.OUTSIDE:
            return EmulationError(f"out of bounds: {access}")
        case Cause.MISALIGNED:
            return EmulationError(f"misaligned: {access}, which is no multiple of {site.align}")
        case Cause.READ_ONLY:
            return EmulationError(f"read-only: {access}")
    if fault.rival >= IN_FLIGHT_BIT:
        return EmulationError(
            f"missing wait: {access}, and thread {_spelt(fault.rival % THREADS, launch.block)} "
            "has not waited for its asynchronous copy to there"
        )
    rival = f"{_stamped(launch, abs(fault.rival))} {'reads' if fault.rival < 0 else 'writes'}"
    if fault.rival >= CROWD_BIT:
        rival = "another thread of its block writes"
    return EmulationError(f"race: {access}, and {rival} there with no barrier between them")


def divergence(launch: Launch, block: int, sites: list[int]) -> EmulationError:
    """For a block in which no thread can go on. `sites` says where each one waits."""

    def state(site: int) -> str:
        return (
            f"waits at {'barrier' if site > 0 else 'shuffle'} {abs(site)}" if site else "has ended"
        )

    shuffling = [thread for thread, site in enumerate(sites) if site < 0]
    one = shuffling[0] if shuffling else next(t for t, site in enumerate(sites) if site)
    company = range(len(sites))[one // 32 * 32 :][:32] if shuffling else range(len(sites))
    others = [
        f"thread {_spelt(thread, launch.block)} {state(sites[thread])}"
        for thread in company
        if sites[thread] != sites[one]
    ]
    return EmulationError(
        f"divergent {'shuffle' if shuffling else 'barrier'}: in {launch.function}, "
        f"{_thread(launch, block, one)} {state(sites[one])}, and "
        f"{others[0] if others else 'its mask is not that of the lanes which have come'}"
    )


def _buffer_at(launch: Launch, address: int) -> tuple[str, int]:
    """The buffer that an address belongs to or has strayed from, and its offset there."""
    region = address + (1 << REGION_BITS - 1) >> REGION_BITS
    offset = address - (region << REGION_BITS)
    if region == SHARED_REGION:
        before = [part for part in launch.shared if part.offset <= max(offset, 0)]
        parts = [part for part in before if offset < part.offset + part.nbytes]
        parts = parts or sorted(before, key=lambda part: part.offset + part.nbytes)[-1:]
        if len(parts) == 1:
            return f"{parts[0].name} ({parts[0].nbytes} bytes, shared)", offset - parts[0].offset
        names = " and ".join(part.name for part in parts) or f"{launch.shared_bytes} bytes"
        return f"shared memory ({names})", offset
    if 0 <= (position := region - SHARED_REGION - 1) < len(launch.arguments):
        argument = launch.arguments[position]
        return f"{argument.name} ({argument.nbytes} bytes)", offset
    return "no buffer", address


def _stamped(launch: Launch, stamp: int) -> str:
    return _thread(launch, (stamp >> BLOCK_BITS) - 1, stamp % THREADS)


def _thread(launch: Launch, block: int, thread: int) -> str:
    return f"thread {_spelt(thread, launch.block)} of block {_spelt(block, launch.grid)}"


def _spelt(number: int, extents: Dimensions) -> str:
    return str(number if extents[1:] == (1, 1) else place(number, extents))
