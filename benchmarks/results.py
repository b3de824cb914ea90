"""The file of results, and the figures that follow from one case's timings."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import tunesmith as ts
from benchmarks.suite import CASES

LIBRARIES = ("numpy", "torch", "onnxruntime")
HALIDE = ("Adams2019", "Li2018", "Mullapudi2016")
TITLES = {"tvm": "TVM", "numpy": "NumPy", "torch": "PyTorch", "onnxruntime": "ONNX Runtime"}


def default_path(name: str) -> Path:
    return Path(__file__).with_name("measured") / ts.Target.host().key / f"{name}.json"


def load(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def save(path: Path, entries: dict) -> None:
    """Write an entry a line. An interruption leaves the old file whole."""
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)


def rounded(seconds: dict[str, list[float]]) -> dict[str, list[float]]:
    """Timings as they are saved."""
    return {name: [float(f"{each:.5g}") for each in row] for name, row in seconds.items()}


@dataclass(frozen=True, slots=True)
class Row:
    """One case's result. A figure is None if a contender that it needs was not timed."""

    name: str
    data: dict

    def time(self, contender: str) -> float | None:
        """The median seconds."""
        seconds = self.data["seconds"].get(contender)
        return median(seconds) if seconds else None

    def speedup(self, *rivals: str, of: str = "ours") -> float | None:
        """How many times as fast we are as the fastest of the rivals."""
        seconds = self.data["seconds"]
        ratios = [self._ratio(seconds[rival], of) for rival in rivals if rival in seconds]
        return min(ratios) if ratios and of in seconds else None

    @property
    def of_limit(self) -> float | None:
        """The least time that the machine could take, as a share of ours."""
        return self._ratio(list(map(max, self._least("flop"), self._least("byte"))))

    @property
    def bound(self) -> str:
        """Which of the two sets the limit."""
        return "FMA" if median(self._least("flop")) >= median(self._least("byte")) else "memory"

    def _least(self, unit: str) -> list[float]:
        return [self.data[f"{unit}s"] * each for each in self.data["seconds"][unit]]

    def _ratio(self, theirs: list[float], of: str = "ours") -> float | None:
        ours = self.data["seconds"].get(of)
        return median(a / b for a, b in zip(theirs, ours)) if ours else None


def rows(entries: dict) -> dict[str, Row]:
    """The results in the order of the suite."""
    return {name: Row(name, entries[name]) for name in CASES if name in entries}


def show(value: float | None, pattern: str = "{:.2f}x") -> str:
    return "-" if value is None else pattern.format(value)


def mean_and_lowest(ratios: dict[str, float | None]) -> tuple[str, str]:
    """The geometric mean of those that there are, and the lowest with its name."""
    if not (found := {name: ratio for name, ratio in ratios.items() if ratio}):
        return "-", "-"
    lowest = min(found, key=found.get)
    return f"**{show(geometric_mean(found.values()))}**", f"{show(found[lowest])} ({lowest})"


def microseconds(seconds: float | None) -> str:
    return show(seconds and seconds * 1e6, "{:.1f}" if seconds and seconds < 1e-4 else "{:.0f}")
