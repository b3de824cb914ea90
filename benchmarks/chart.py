"""Draws our speed on the suite against TVM's, the libraries' and the machine's limit."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from benchmarks.results import HALIDE, LIBRARIES, Row

_TUNED, _DEFAULT, _RULE = "#1f5fa8", "#e08a1e", "#444444"


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(11, 1.4 + 0.3 * len(rows)), layout="constrained")
    tvm, libraries, limit = figure.subplots(1, 3, sharey=True, width_ratios=(3, 3, 2))
    _speedups(tvm, rows, ["tvm"], "Speed against TVM MetaSchedule")
    _speedups(libraries, rows, [*LIBRARIES, *HALIDE], "Speed against the fastest library or Halide")
    shares = [row.of_limit or 0 for row in rows]
    bars = limit.barh(range(len(rows)), shares, height=0.55, color=_TUNED)
    limit.bar_label(bars, fmt="{:.0%}", padding=3, fontsize=8)
    limit.set_xlim(0, 1.15 * max([1, *shares]))
    limit.xaxis.set_major_formatter(PercentFormatter(1))
    limit.set_title("Share of the machine's limit", fontsize=10)
    tvm.set_yticks(range(len(rows)), [row.name for row in rows])
    tvm.set_ylim(len(rows) - 0.4, -0.6)
    for axes in figure.axes:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False, labelsize=9)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
    figure.legend(*tvm.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=130)


def _speedups(axes, rows: list[Row], rivals: list[str], title: str) -> None:
    tuned, default = (
        {y: ratio for y, row in enumerate(rows) if (ratio := row.speedup(*rivals, of=ours))}
        for ours in ("ours", "default")
    )
    axes.axvline(1, color=_RULE, linewidth=1)
    axes.hlines(list(tuned), 1, list(tuned.values()), color=_TUNED, linewidth=1.5)
    axes.plot(tuned.values(), list(tuned), "o", color=_TUNED, label="Tuned")
    axes.plot(default.values(), list(default), "D", color=_DEFAULT, ms=4, label="No trials")
    for y, ratio in tuned.items():
        rightmost = max(1, ratio, default.get(y, 1))
        style = {"textcoords": "offset points", "va": "center", "size": 8, "color": _TUNED}
        axes.annotate(f"{ratio:.2f}x", (rightmost, y), (7, 0), **style)
    ratios = [0.7, 1.5, *tuned.values(), *default.values()]
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(ratios) / 1.2, max(ratios) * (max(ratios) / min(ratios)) ** 0.16)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:.3g}x")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_title(title, fontsize=10)
