"""Draws a study's charts with Matplotlib. No text of a user's goes into them."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tunesmith.database import Record
from tunesmith.report.progress import Predictions, elapsed
from tunesmith.report.report_data import ReportData
from tunesmith.report.roofline import Roofline
from tunesmith.tuning.progress import duration

INK, DOT, ACCENT, FAILED = "#44505f", "#9db4d0", "#1f62c4", "#c8402f"
# Trials slower than the best by more than this are drawn at the top edge, so that gains show.
SLOWEST_SHOWN = 8

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tunesmith",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c3cad4",
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "xtick.color": INK,
    "ytick.color": INK,
    "legend.edgecolor": "none",
    "legend.labelcolor": INK,
}


def charts(study: ReportData) -> dict[str, str]:
    """Those of the charts that there are data for, each as the URL of an inline picture."""
    drawn, records = {}, study.records
    with matplotlib.style.context(["default", _STYLE]):
        if any(record.latency for record in records):
            label = "trial" if len(records) >= study.trials else "record kept"
            drawn["trials"] = _progress(records, range(1, len(records) + 1), label)
            drawn["trials"].xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            drawn["seconds"] = _progress(records, elapsed(records), "seconds of tuning")
        if study.predictions.measured:
            drawn["predictions"] = _predictions(study.predictions)
        if study.best and study.best.roofline and study.workload.flops:
            drawn["roofline"] = _roofline(study.best.roofline)
        return {name: _url(axes) for name, axes in drawn.items()}


def _progress(records: Sequence[Record], places: Sequence[float], label: str) -> Axes:
    axes, x = _axes(label, "time of a call"), np.array(places)
    times = np.array([record.latency or np.nan for record in records])
    best = np.fmin.accumulate(times)
    top = min(np.nanmax(times), max(SLOWEST_SHOWN * best[-1], np.nanmax(best))) * 1.15
    axes.plot(x, np.where(times <= top, times, np.nan), ".", color=DOT, label="trial")
    axes.step(x, best, where="post", color=ACCENT, linewidth=2, label="best so far")
    for which, marker, color, name in [
        (times > top, "^", DOT, "slower"),
        (np.isnan(times), "x", FAILED, "failed"),
    ]:
        if which.any():
            edge = np.full(which.sum(), top)
            axes.plot(x[which], edge, marker, color=color, markersize=4, label=name, clip_on=False)
    axes.set(yscale="log", ylim=(best[-1] / 1.1, top))
    _in_seconds(axes.yaxis)
    _legend(axes)
    return axes


def _predictions(found: Predictions) -> Axes:
    axes, times = _axes("measured", "predicted"), found.measured + found.predicted
    ends = min(times) / 1.2, max(times) * 1.2
    axes.loglog(found.measured, found.predicted, ".", color=ACCENT, alpha=0.5, label="trial")
    axes.plot(ends, ends, color=INK, linewidth=0.8, linestyle="--", label="exact")
    axes.set(xlim=ends, ylim=ends)
    _in_seconds(axes.xaxis)
    _in_seconds(axes.yaxis)
    _legend(axes)
    return axes


def _roofline(roof: Roofline) -> Axes:
    axes, ridge = _axes("FLOPs per byte of input and output", "GFLOP/s"), roof.peak / roof.bandwidth
    x = np.array([min(ridge, roof.intensity) / 8, ridge, max(ridge, roof.intensity) * 8])
    limits = f"{roof.bandwidth / 1e9:.0f} GB/s, {roof.peak / 1e9:.0f} GFLOP/s"
    axes.loglog(x, np.minimum(x * roof.bandwidth, roof.peak) / 1e9, color=INK, label=limits)
    axes.plot(roof.intensity, roof.flops / roof.seconds / 1e9, "o", color=ACCENT, label="best")
    axes.margins(0, 0.15)
    for axis in (axes.xaxis, axes.yaxis):
        _ticks(axis, FuncFormatter(lambda value, _: f"{value:g}"))
    _legend(axes)
    return axes


def _axes(xlabel: str, ylabel: str) -> Axes:
    return Figure((3.7, 2.9), layout="constrained").add_subplot(xlabel=xlabel, ylabel=ylabel)


def _legend(axes: Axes) -> None:
    spacing = {"columnspacing": 0.9, "handlelength": 1.1, "handletextpad": 0.4, "borderpad": 0}
    axes.legend(loc="lower right", bbox_to_anchor=(1.02, 1.01), ncols=4, **spacing)


def _in_seconds(axis: Axis) -> None:
    _ticks(axis, FuncFormatter(lambda seconds, _: duration(seconds)))


def _ticks(axis: Axis, formatter: FuncFormatter) -> None:
    """A handful of round ticks on a logarithmic axis, however much it spans."""
    low, high = axis.get_view_interval()
    steps = (1.0, 2.0, 5.0) if high / low < 100 else (1.0,)
    axis.set_major_locator(MaxNLocator(4) if high / low < 5 else LogLocator(subs=steps))
    axis.set_major_formatter(formatter)
    axis.set_minor_formatter(NullFormatter())


def _url(axes: Axes) -> str:
    figure, file = axes.get_figure(), io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
