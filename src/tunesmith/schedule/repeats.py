"""Where each root nest runs: before a repeat, in its rounds, or after it.

A repeat's marks have no blocks. So to every primitive its state looks like inputs and outputs, and
only the nests that it shares can go wrong.
"""

from __future__ import annotations

from tunesmith.ir.access import buffers_read
from tunesmith.schedule.refusal import Refusal
from tunesmith.schedule.state import State


def earliest_places(state: State) -> dict[int, int]:
    """For each block, the first position among the workload's stages at which its nest can run.

    So a nest that reads nothing of a repeat's runs once, before it.
    """
    repeats, blocks = state.workload.repeats, state.blocks
    ready = {repeat.counter: repeat.body.start for repeat in repeats}
    for repeat in repeats:
        for _, current, following, final in repeat.carries:
            ready |= {current: repeat.body.start, following: repeat.body.start}
            ready[final] = repeat.body.stop
    roots = {number: (*block.loops, number)[0] for number, block in blocks.items()}
    places = dict.fromkeys(roots.values(), 0)
    while True:
        before = places.copy(), ready.copy()
        for number, block in blocks.items():
            # Outputs count too, which keeps a reduction and its separate start together.
            written = blocks[number if block.init_of is None else block.init_of].stage.outputs
            used = (ready.get(buffer, 0) for buffer in (*buffers_read(block.stage), *written))
            places[roots[number]] = place = max(places[roots[number]], *used)
            ready |= dict.fromkeys(written, place)
        if (places, ready) == before:
            return {number: places[root] for number, root in roots.items()}


def check_repeats(state: State) -> None:
    """Check that each repeat's state is ready before its first round, and by the end of each."""
    places = earliest_places(state) if state.workload.repeats else {}
    for repeat in state.workload.repeats:
        for start, _, following, _ in repeat.carries:
            for buffer, end in ((start, repeat.body.start), (following, repeat.body.stop)):
                if (number := state.writer(buffer)) is not None and places[number] >= end:
                    raise Refusal(
                        f"{buffer.name!r} would not be ready for the steps of te.iterate",
                        "keep stages before, in and after the steps in separate nests",
                    )
