"""Writes the tables and the chart of a run into a Markdown page, between its marker comments."""

import argparse
import sys
from pathlib import Path
from statistics import median

from benchmarks import pages, results
from benchmarks.goals import GOALS
from benchmarks.results import HALIDE, LIBRARIES, TITLES, Row, microseconds, show
from benchmarks.suite import CASES


def write(entries: dict, page: Path) -> None:
    page.parent.mkdir(parents=True, exist_ok=True)
    pages.fill(page, _sections(results.rows(entries), page.with_suffix(".png")))


def _sections(rows: dict[str, Row], picture: Path) -> dict[str, str]:
    def group(*groups: str) -> list[Row]:
        return [row for row in rows.values() if CASES[row.name].group in groups]

    main, everything = group("suite", "aside"), list(rows.values())
    pipelines = [row for row in main if row.speedup(*HALIDE)]
    goals = [goal.judge(rows) for goal in GOALS]
    return {
        "machine": _machine(everything),
        "chart": _chart(group("suite"), picture),
        "targets": pages.table(("What", "Target", "Measured", "Verdict"), goals),
        "suite": _table(main, _times("ours", "default", "tvm", *LIBRARIES) | _RATIOS | _LIMIT),
        "halide": _table(pipelines, _times("ours", *HALIDE) | _AGAINST_HALIDE),
        "avx2": _table(group("avx2"), _times("ours", "default") | _PEAK),
        "shapes": _table(group("extra"), _CALL | _times("ours", "default", *LIBRARIES) | _LIBRARY),
        "costs": _table(everything, _COSTS),
        "variants": _table(main, {TITLES[name]: _variant(name) for name in LIBRARIES}),
        "faults": _faults(everything),
    }


def _times(*contenders: str) -> dict:
    titles = TITLES | {"ours": "Tuned", "default": "No trials"}
    return {
        titles.get(name, name): lambda row, name=name: microseconds(row.time(name))
        for name in contenders
    }


def _variant(name: str):
    return lambda row: row.data["variants"].get(name, "-")


def _tuning(account: dict | None) -> str:
    if not account:
        return "-"
    trials, seconds = account["trials"], account["seconds"]
    return f"{trials} in {seconds:.0f} s" if seconds else str(trials)


_CALL = {"In `ts.ops`": lambda row: f"`{CASES[row.name].call}`"}
_LIBRARY = {"vs library": lambda row: show(row.speedup(*LIBRARIES))}
_RATIOS = {
    "vs TVM": lambda row: show(row.speedup("tvm")),
    **_LIBRARY,
    "No trials vs TVM": lambda row: show(row.speedup("tvm", of="default")),
}
_LIMIT = {"Of limit": lambda row: f"{show(row.of_limit, '{:.0%}')} ({row.bound})"}
_AGAINST_HALIDE = {"vs best": lambda row: show(row.speedup(*HALIDE))}
_PEAK = {
    "Peak, GFLOP/s": lambda row: f"{1e-9 / row.time('flop'):.0f}",
    "Of peak": lambda row: show(row.of_peak, "{:.0%}"),
}
_COSTS = {
    "Our trials": lambda row: _tuning(row.data["tuning"]),
    "TVM's trials": lambda row: _tuning(row.data["tvm"]),
    "Compile with no trials": lambda row: f"{row.data['compile_seconds']:.2f} s",
    "Scratch, kB": lambda row: f"{row.data['scratch_bytes'] / 1e3:.0f}",
    "Allowance, kB": lambda row: f"{row.allowance / 1e3:.0f}",
}


def _table(rows: list[Row], columns: dict) -> str:
    cells = [(row.name, *(cell(row) for cell in columns.values())) for row in rows]
    return pages.table(("Workload", *columns), cells) if rows else "Not measured."


def _machine(rows: list[Row]) -> str:
    settings = [row.data["setting"] for row in rows]
    versions = {name: version for item in settings for name, version in item["peers"].items()}
    peers = ", ".join(f"{TITLES.get(name, name.title())} {v}" for name, v in versions.items())
    native = [row for row in rows if CASES[row.name].group != "avx2"] or rows
    peak, first = 1e-9 / median(row.time("flop") for row in native), settings[0]
    text = (
        f"Measured on {first['machine']} with {first['threads']} threads, in {first['rounds']} "
        f"rounds. The FMA peak was {peak:.0f} GFLOP/s. Peers: {peers or 'none'}."
    )
    if len({(item["code"], item["machine"], item["threads"]) for item in settings}) > 1:
        text += " **The rows come from more than one machine or version of the code.**"
    if busy := [row.name for row in rows if row.data["busy"]]:
        text += f" **Other programs were running during {', '.join(busy)}.**"
    return text


def _chart(rows: list[Row], picture: Path) -> str:
    try:
        from benchmarks import chart
    except ModuleNotFoundError as error:
        print(f"no chart: {error}", file=sys.stderr)
        return ""
    if not rows:
        return ""
    chart.draw(rows, picture)
    return f"![Speed against TVM, the libraries and the machine's limit]({picture.name})"


def _faults(rows: list[Row]) -> str:
    lines = [
        f"- {row.name}: {name} was not timed: {' '.join(fault.split())}"
        for row in rows
        for name, fault in row.data["faults"].items()
    ]
    return "\n".join(lines) or "Every contender's output passed the check."


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=results.default_path(), metavar="FILE")
    parser.add_argument("--output", type=Path, default=pages.PAGE, metavar="PAGE")
    arguments = parser.parse_args(argv)
    if not (entries := results.load(arguments.results)):
        parser.error(f"no results in {arguments.results}; run python -m benchmarks.run first")
    write(entries, arguments.output)


if __name__ == "__main__":
    main()
