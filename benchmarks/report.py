"""Writes the first suite's tables into a Markdown page, between its marker comments."""

import argparse
from pathlib import Path
from statistics import median

from benchmarks import pages, results
from benchmarks.results import HALIDE, LIBRARIES, TITLES, Row, mean_and_lowest, microseconds, show
from benchmarks.suite import CASES


def write(entries: dict, page: Path) -> None:
    rows = list(results.rows(entries).values())
    suite, extra = ([r for r in rows if CASES[r.name].group == g] for g in ("suite", "extra"))
    page.parent.mkdir(parents=True, exist_ok=True)
    sections = {
        "suite": f"{_table(suite, _SUITE, _AGAINST_TVM | _AGAINST_LIBRARIES)}\n\n{_notes(rows)}",
        "shapes": _table(extra, _SHAPES, _AGAINST_LIBRARIES),
    }
    pages.fill(page, sections)


def _against_tvm(row: Row, ours: str) -> float | None:
    """None where TVM tried one candidate, which is no search."""
    searched = row.data["tvm"] and row.data["tvm"]["trials"] > 1
    return row.speedup("tvm", of=ours) if searched else None


def _time(*contenders: str):
    return lambda row: microseconds(min(filter(None, map(row.time, contenders)), default=None))


def _fastest_library(row: Row) -> str:
    timed = [name for name in (*LIBRARIES, *HALIDE) if row.time(name)]
    name = min(timed, key=row.time, default=None)
    return f"{microseconds(row.time(name))} ({TITLES.get(name, 'Halide')})" if name else "-"


_OURS = {"Tuned": _time("ours"), "No trials": _time("default")}
_SUITE = _OURS | {
    "Of limit": lambda row: show(row.of_limit, "{:.0%}"),
    "TVM": _time("tvm"),
    "Fastest library": _fastest_library,
}
_SHAPES = {"In `ts.ops`": lambda row: f"`{CASES[row.name].call}`"} | _OURS
_SHAPES |= {"Fastest library": _fastest_library}
_AGAINST_TVM = {
    "vs TVM": lambda row: _against_tvm(row, "ours"),
    "No trials vs TVM": lambda row: _against_tvm(row, "default"),
}
_AGAINST_LIBRARIES = {
    "vs library": lambda row: row.speedup(*LIBRARIES, *HALIDE),
    "No trials vs library": lambda row: row.speedup(*LIBRARIES, *HALIDE, of="default"),
}


def _table(rows: list[Row], columns: dict, ratios: dict) -> str:
    if not rows:
        return "Not measured."
    found = [{row.name: ratio(row) for row in rows} for ratio in ratios.values()]
    lines = [
        (row.name, *(cell(row) for cell in columns.values()), *(show(x[row.name]) for x in found))
        for row in rows
    ]
    for title, cells in zip(("Geometric mean", "Lowest"), zip(*map(mean_and_lowest, found))):
        lines.append((title, *[""] * len(columns), *cells))
    return pages.table(("Workload", *columns, *ratios), lines)


def _notes(rows: list[Row]) -> str:
    settings = [row.data["setting"] for row in rows]
    versions = {name: version for item in settings for name, version in item["peers"].items()}
    peers = ", ".join(f"{TITLES.get(name, name.title())} {v}" for name, v in versions.items())
    stamps = " and on ".join(dict.fromkeys(item["stamp"] for item in settings))
    peak = 1e-9 / median(row.time("flop") for row in rows)
    notes = [f"On {stamps}, at an FMA peak of {peak:.0f} GFLOP/s. Peers: {peers or 'none'}."]
    if both := [r.data for r in rows if r.data["tvm"] and r.data["tuning"]["seconds"]]:
        ours, theirs = (median(data[key]["seconds"] for data in both) for key in ("tuning", "tvm"))
        notes.append(f"The median search took {ours:.0f} s, and TVM's {theirs:.0f} s.")
    slowest = max(row.data["compile_seconds"] for row in rows)
    notes.append(f"With no trials, compiling took at most {slowest:.1f} s.")
    if busy := [row.name for row in rows if row.data["busy"]]:
        notes.append(f"**Other programs were running during {', '.join(busy)}.**")
    notes += [
        f"**On {row.name}, {name} was not timed:** {' '.join(fault.split())}."
        for row in rows
        for name, fault in row.data["faults"].items()
    ]
    return "\n".join(notes)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=results.default_path("suite"), metavar="FILE")
    add("--output", type=Path, default=pages.PAGE, metavar="PAGE")
    arguments = parser.parse_args(argv)
    if not (entries := results.load(arguments.results)):
        parser.error(f"no results in {arguments.results}; run python -m benchmarks.run first")
    write(entries, arguments.output)


if __name__ == "__main__":
    main()
