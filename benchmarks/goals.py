"""The speeds that Tunesmith aims for, and whether a run reached them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.results import HALIDE, LIBRARIES, Row
from benchmarks.suite import names

_TIMES, _SHARE, _SECONDS = "{:.2f}x", "{:.1%}", "{:.2f} s"


@dataclass(frozen=True, slots=True)
class Goal:
    """A bound on a figure over some cases: on its geometric mean, its lowest or its highest."""

    title: str
    cases: Sequence[str]
    figure: Callable[[Row], float | None]
    over: str
    bound: float
    pattern: str = _TIMES

    def judge(self, rows: dict[str, Row]) -> tuple[str, str, str, str]:
        """The goal, its bound, the figure and the verdict, as text."""
        found = {name: self.figure(rows[name]) for name in self.cases if name in rows}
        found = {name: value for name, value in found.items() if value is not None}
        several, is_ceiling = len(self.cases) > 1, self.over == "highest"
        title = f"{self.title}: {self.over if several else self.cases[0]}"
        bound = f"{'≤' if is_ceiling else '≥'} {self.pattern.format(self.bound)}"
        if not found:
            return title, bound, "-", "not measured"
        if self.over == "geometric mean":
            value, where = geometric_mean(found.values()), ""
        else:
            worst = (max if is_ceiling else min)(found, key=found.get)
            value, where = found[worst], f" ({worst})" * several
        met = value <= self.bound if is_ceiling else value >= self.bound
        verdict = "met" if met else "**missed**"
        if len(found) < len(self.cases):
            verdict += f" on the {len(found)} of {len(self.cases)} measured"
        return title, bound, self.pattern.format(value) + where, verdict


def _mean_and_lowest(title, cases, rivals, mean, lowest):
    bounds = {"geometric mean": mean, "lowest": lowest}
    return [Goal(title, cases, lambda row: row.speedup(*rivals), *item) for item in bounds.items()]


def _each(title, cases, figure, bound, pattern=_TIMES):
    return [Goal(title, [name], figure, "lowest", bound, pattern) for name in cases]


_SUITE, _EXTRA = names("suite"), names("extra")
_SEQUENCES = ("CBR", "TBG", "QGEMV")
_ONE_CALL = [name for name in _SUITE if name not in (*_SEQUENCES, "HARRIS")]
_DENSE = ("MM1024", "C2D", "C3D", "CBR", "DIL")

GOALS = [
    *_mean_and_lowest("Against TVM", _SUITE, ["tvm"], 1.5, 0.95),
    *_mean_and_lowest("Against the fastest library call", _ONE_CALL, LIBRARIES, 1.2, 0.9),
    *_each(
        "Against the fastest sequence of calls",
        _SEQUENCES,
        lambda row: row.speedup(*LIBRARIES),
        1.3,
    ),
    *_each(
        "Against Halide's best autoscheduler",
        ("RESIZE", "HARRIS"),
        lambda row: row.speedup(*HALIDE),
        1.0,
    ),
    *_each("Share of the FMA peak", _DENSE, lambda row: row.of_peak, 0.8, _SHARE),
    *_each("FLOP rate against ours on MM512", ["MM509"], lambda row: row.of_twin, 0.9),
    Goal(
        "No trials, against TVM",
        _SUITE,
        lambda row: row.speedup("tvm", of="default"),
        "geometric mean",
        1.0,
    ),
    Goal(
        "No trials, time to compile",
        _SUITE,
        lambda row: row.data["compile_seconds"],
        "highest",
        1.0,
        _SECONDS,
    ),
    *_each("Share of the AVX2 peak", names("avx2"), lambda row: row.of_peak, 0.8, _SHARE),
    *_mean_and_lowest("Other shapes, against the fastest library", _EXTRA, LIBRARIES, 1.0, 0.7),
    Goal(
        "Scratch memory as a share of its allowance",
        [*_SUITE, *names("aside"), *names("avx2"), *_EXTRA],
        lambda row: row.data["scratch_bytes"] / row.allowance,
        "highest",
        1.0,
        _SHARE,
    ),
]
