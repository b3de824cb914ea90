"""A GPU's results as Markdown."""

from statistics import geometric_mean

from benchmarks.gpu.cases import CASES
from benchmarks.results import Row, microseconds, show

_RATIOS = {
    "Over PyTorch": lambda row: row.speedup("torch"),
    "Over torch.compile": lambda row: row.speedup("compiled"),
    "No trials, of tuned": lambda row: row.speedup("ours", of="default"),
    "Of a copy": lambda row: row.speedup("copy"),
}


def table(entries):
    """Ratios are medians over the rounds, and above 1 where Tunesmith is faster."""
    rows = [Row(name, entries[name]) for name in CASES if name in entries]
    lines = [["Case", "Tuned, µs", "GFLOP/s", "Trials", *_RATIOS], ["---"] * (4 + len(_RATIOS))]
    for row in rows:
        seconds = row.time("ours")
        rate = show(seconds and row.data["flops"] / seconds / 1e9, "{:.0f}")
        trials = show(row.data.get("tuning", {}).get("trials"), "{}")
        ratios = [show(ratio(row)) for ratio in _RATIOS.values()]
        lines.append([row.name, microseconds(seconds), rate, trials, *ratios])
    suite = [row for row in rows if CASES[row.name].group == "suite"]
    means = [_mean([ratio(row) for row in suite]) for ratio in list(_RATIOS.values())[:-1]]
    lines.append(["Geometric mean of the suite", "", "", "", *means, ""])
    text = [f"| {' | '.join(line)} |" for line in lines]
    faults = [f"- {row.name}, {n}: {why}" for row in rows for n, why in row.data["faults"].items()]
    if tests := entries.get("tests"):
        text += ["", f"The GPU's tests: {tests['summary']}"]
    return "\n".join(text + (["", "Failed:", *faults] if faults else [])) + "\n"


def _mean(ratios):
    known = [ratio for ratio in ratios if ratio]
    return f"{geometric_mean(known):.2f}x of {len(known)}" if known else "-"
