"""What the trained trees know of a block.

Each trait is taken relative to the target's registers, caches or threads, so that what was learnt
on one CPU means the same on another.
"""

from __future__ import annotations

from collections.abc import Iterator

from tunesmith.targets.cpu.formula.tally import Bill, Tally

# So many sums in flight hide their latency on any CPU.
ENOUGH_CHAINS = 10


def traits(counted: Tally, billed: Bill) -> Iterator[dict[str, float]]:
    """Those of each block."""
    target, whole = counted.target, billed.total
    l1, l2 = target.caches
    for n, sharing, cost, cycles in zip(
        counted.blocks, counted.sharings, billed.costs, billed.cycles
    ):
        loads = n.loads.vectors + n.loads.gathered_lanes
        yield {
            # The call
            "blocks": len(counted.blocks),
            "cycles": cycles,
            "share": cycles / whole,
            "resident": n.resident / l2,
            "scratch": counted.scratch_bytes / l2,
            # The threads
            "jobs": sharing.jobs / target.threads if sharing.forks else 0,
            "balance": sharing.balance,
            "job_cycles": cost.cycles / (sharing.jobs * max(sharing.forks, 1)),
            "job_footprint": n.job_footprint / l2,
            "job_run_bytes": n.job_footprint / max(n.job_runs, 1),
            "job_runs": n.job_runs,
            "written_run": n.written_run,
            "fused": n.fused,
            # The caches
            "read_step": n.read_step,
            "write_step": n.write_step,
            "misalignment": n.misalignment,
            "compute_share": cost.compute / cost.cycles,
            "l1_rate": n.l1_traffic / cost.cycles,
            "l2_rate": n.l2_traffic / cost.cycles,
            "tile_footprint": n.tile_footprint / l1,
            "row_footprint": n.row_footprint / l1,
            "loop_runs": n.loop_runs,
            "streams": n.streams,
            "prefetch": n.prefetch,
            # The loops
            "trips": n.trips,
            "outer_trips": n.outer_trips,
            "loop_cycles": cost.compute / n.bodies * n.trips,
            "independent_trips": n.independent_trips,
            "depth": n.depth,
            "tiles": n.tiles / n.bodies,
            "lane_folds": n.lane_folds / n.bodies,
            "entry_cycles": cost.cycles / n.entries if n.entries else -1,
            "recomputation": n.recomputation,
            "lane_use": n.lane_use,
            "tail_share": n.tail_share,
            "border_share": n.border_share,
            # The body
            "reduces": n.reduces,
            "scans": n.scans,
            "tensorized": n.tensorized,
            "item": n.item,
            "body_cycles": cost.compute / n.bodies / target.registers,
            "op_rate": n.ops * n.bodies / cost.compute,
            "copies": n.copies / target.registers,
            "vectors": n.vectors,
            "steps": n.steps,
            "chains": min(n.outputs, ENOUGH_CHAINS),
            "accumulators": n.accumulators / target.registers,
            "pressure": n.pressure / target.registers,
            "instructions": (n.ops + loads) / target.registers,
            "spills": n.spills / target.registers,
            # A copy of the statement
            "ops": n.ops / n.copies,
            "loads": loads / n.copies,
            "loads_per_op": cost.loads_per_op,
            "straddles": n.loads.straddles / n.copies,
            "shuffles": n.loads.shuffles / n.copies,
            "gathered_lanes": n.loads.gathered_lanes / n.copies,
            "paddings": n.paddings / n.copies,
            "store_shuffles": n.store.shuffles,
            "scattered_lanes": n.store.gathered_lanes,
        }
