"""What the entries of one workload and target add up to: the trial count and the ranking."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable
from statistics import median

from tunesmith.database.entries import Entry, Placing, Pruned, Record, Verdict

# A record made after the last play-off (by a run that was killed, say) displaces the winner only
# below this ratio. Nearer to 1 a lucky timing would do it; further, real gains would go unused.
CLEAR_LEAD = 0.9
# So many trials outlast a spell of another program's work.
SCALE_TRIALS = 64


class History:
    """A set of entries. Their order and any repeats make no difference, so merging is a union."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.records: dict[str, Record] = {}
        self.programs: set[str] = set()
        self._verdicts: dict[str, Verdict] = {}
        self.update(entries)

    def update(self, entries: Iterable[Entry]) -> list[Record]:
        """Takes in entries, and returns the records among them that are new."""
        new = []
        for entry in entries:
            match entry:
                case Record():
                    if entry.id not in self.records:
                        new.append(entry)
                    self.records[entry.id] = entry  # The database's copy replaces its writer's.
                    self.programs.add(entry.program)
                case Verdict():
                    self._verdicts[entry.id] = entry
                case Pruned():
                    self.programs.update(entry.programs)
        return new

    @property
    def trials(self) -> int:
        """How many distinct programs were attempted."""
        return len(self.programs)

    @property
    def standing(self) -> list[Verdict]:
        """The verdicts that none supersedes, newest first. A merge can leave several."""
        superseded = {old for verdict in self._verdicts.values() for old in verdict.supersedes}
        verdicts = (verdict for verdict in self._verdicts.values() if verdict.id not in superseded)
        return sorted(verdicts, key=lambda verdict: (verdict.time, verdict.id), reverse=True)

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that serves."""
        return next(iter(self.standing), None)

    @property
    def settled(self) -> bool:
        """Whether one verdict stands, covers every trial and names a winner that is here."""
        match self.standing:
            case [verdict]:
                return verdict.trials >= self.trials and bool(self.placed(verdict))
        return False

    def placed(self, verdict: Verdict) -> list[Record]:
        """The records that finished a play-off, winner first."""
        records = (self.records.get(p.record) for p in verdict.placings if p.error is None)
        return [record for record in records if record and record.latency is not None]

    @property
    def holders(self) -> list[Record]:
        """The winner of each standing verdict."""
        return self._trusted(r for verdict in self.standing for r in self.placed(verdict)[:1])

    @property
    def wrong(self) -> list[Placing]:
        """Those that failed a check which others passed. One that all fail may be at fault."""
        placings = (
            p for verdict in self.standing if self.placed(verdict) for p in verdict.placings
        )
        return [p for p in placings if p.error and p.error.kind == "wrong"]

    def ranking(self) -> list[Record]:
        """One record for each program that worked, best first."""
        timed = sorted((r for r in self.records.values() if r.latency is not None), key=latency_of)
        if (verdict := self.verdict) is None:
            return distinct(timed)
        placed = self.placed(verdict)
        bar = CLEAR_LEAD * latency_of(placed[0]) if placed else 0.0
        leaders = [r for r in timed if r.time > verdict.time and latency_of(r) < bar]
        thrown_out = {placing.record for placing in verdict.placings if placing.error}
        return distinct(
            self._trusted(r for r in (*leaders, *placed, *timed) if r.id not in thrown_out)
        )

    def _trusted(self, records: Iterable[Record]) -> list[Record]:
        """Without those of programs that were found wrong, under whichever record."""
        wrong = {r.program for placing in self.wrong if (r := self.records.get(placing.record))}
        return [record for record in records if record.program not in wrong]

    def seconds(self, record: Record) -> float:
        """The most trustworthy time of a record: the play-off's, if it took part."""
        for placing in verdict.placings if (verdict := self.verdict) else ():
            if placing.record == record.id and placing.seconds is not None:
                return placing.seconds
        return latency_of(record) * self.scale

    @property
    def scale(self) -> float:
        """The seconds that a latency of 1 stands for.

        Latencies rest on the timing of a first trial, which a busy machine may have doubled. This
        rests on the play-off, or until then on the latest trials.
        """
        placings = self.standing[0].placings if self.settled else ()
        timed = [(self.records.get(p.record), p.seconds) for p in placings] or [
            (record, median(record.seconds))
            for record in heapq.nlargest(SCALE_TRIALS, self.records.values(), lambda r: r.time)
            if record.seconds
        ]
        ratios = [
            time / record.latency for record, time in timed if time and record and record.latency
        ]
        return median(ratios or [1.0])


def latency_of(record: Record) -> float:
    """A key that sorts failures last."""
    return math.inf if record.latency is None else record.latency


def distinct(records: Iterable[Record]) -> list[Record]:
    """The first record of each program."""
    first: dict[str, Record] = {}
    for record in records:
        first.setdefault(record.program, record)
    return list(first.values())
