"""Which kernel the candidates are timed beside.

Each latency is a ratio to the yardstick's, so an error in that one passes into all later ones. Two
kernels can each lead in some states of a shared machine, and would take turns as the yardstick,
lowering every latency each time. So a successor must also lead when timed beside an *anchor*, an
early yardstick that stays.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tunesmith.database import Failure, Record
from tunesmith.database.history import distinct, latency_of
from tunesmith.measure.timing import CLEAR_RATIO, Stopwatch, limit_beside
from tunesmith.runtime.binary import Binary

# An anchor serves until it is this far behind, which no state of the machine should explain.
ANCHOR_RATIO = 4.0


@dataclass(frozen=True, slots=True)
class Checked:
    """A record's kernel, found right in this run, with what a call last took."""

    record: Record
    binary: Binary
    seconds: float


@dataclass(frozen=True, slots=True)
class Yardstick:
    kernel: Checked
    anchor: Checked

    def challenged(self, rival: Checked, stopwatch: Stopwatch) -> Yardstick:
        """The yardstick after a rival with a lower latency has been timed beside the anchor."""
        anchor, bar = self.anchor, CLEAR_RATIO * latency_of(self.kernel.record)
        if latency_of(rival.record) >= bar:
            return self
        timing = stopwatch.time(rival.binary, anchor.binary, limit_beside(anchor.seconds))
        if isinstance(timing, Failure) or timing.ratio * latency_of(anchor.record) >= bar:
            return self
        return Yardstick(rival, anchor if _near(anchor.record, rival.record) else rival)


def earlier_yardsticks(record: Record, records: Mapping[str, Record]) -> list[Record]:
    """A record's yardstick and the anchor of that one, as far as they are stored and near it."""
    chain: dict[str, Record] = {}
    link = record
    while (before := records.get(link.yardstick or "")) and before.id not in chain:
        if not _near(before, record):
            break
        chain[before.id] = link = before
    line = list(chain.values())
    return distinct(line[:1] + line[-1:])


def _near(anchor: Record, record: Record) -> bool:
    return latency_of(anchor) < ANCHOR_RATIO * latency_of(record)
