"""Times a run's finalists against each other, and stores the verdict."""

from __future__ import annotations

import warnings

from tunesmith.database import Failure, History, Placing, Record
from tunesmith.database.history import distinct, latency_of
from tunesmith.measure import timing
from tunesmith.tuning.measurer import MAX_FINALISTS, Measurer
from tunesmith.tuning.yardstick import Checked

# Who plays off: a trial's short timing can be this far out, and each finalist needs about so many
# rounds to be placed.
FINALIST_RATIO = 1.35
ROUNDS_PER_FINALIST = 12


def play_off(measurer: Measurer, seconds: float, exhausted: str | None) -> None:
    """Times the finalists against each other for about `seconds`, and stores the verdict."""
    history = measurer.history
    with measurer.time_log("play_off"):
        field: list[Checked] = []
        thrown_out: list[Placing] = []
        waiting = _finalists(history, seconds)
        while waiting and not field:
            for record, proof in zip(waiting, measurer.check_again(waiting)):
                if isinstance(proof, Failure):
                    thrown_out.append(Placing(record.id, error=proof))
                else:
                    field.append(proof)
            gone = {placing.record for placing in thrown_out}
            waiting = [r for r in history.ranking() if r.id not in gone][:MAX_FINALISTS]
        if not field and not thrown_out:
            return
        # A few very lucky timings can leave no other record close, so the anchor gets a chance.
        if measurer.yardstick and not history.standing and len(field) < MAX_FINALISTS:
            anchor = measurer.yardstick.anchor
            if anchor.record.id not in gone | {proof.record.id for proof in field}:
                field.append(anchor)
        binaries, estimates = [p.binary for p in field], [p.seconds for p in field]
        order = measurer.stopwatch.play_off(binaries, estimates, seconds) if field else []
    if isinstance(order, Failure):
        warnings.warn(f"the play-off failed ({order}); the next run holds it", stacklevel=2)
        return
    placed = (Placing(field[n].record.id, time) for n, time in order)
    measurer.judge([*placed, *thrown_out], exhausted)


def _finalists(history: History, seconds: float) -> list[Record]:
    """The holders first, then as many close challengers as there is time for."""
    if not (ranking := history.ranking()):
        return []
    best, holders = latency_of(ranking[0]), history.holders
    judged = verdict.time if (verdict := history.verdict) else 0.0
    # Older records have had their chance, so their lucky timings must not crowd out new ones.
    close = [record for record in ranking if latency_of(record) <= FINALIST_RATIO * best]
    close.sort(key=lambda record: record.time <= judged)
    room = int(seconds / (ROUNDS_PER_FINALIST * timing.sample_cost(best)))
    return distinct(holders + close)[: max(len(holders) + 2, min(room, MAX_FINALISTS))]
