"""Markdown tables, and the places in the manual's pages that hold them."""

import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import tunesmith as ts

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "benchmarks.md"


def stamp() -> str:
    """This machine, and the last commit that changed the package."""

    def git(*words: str) -> str:
        command = ["git", "-C", DOCS.parent, *words, "--", "src"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    host, commit = ts.Target.host(), git("log", "-1", "--format=%h") or "unknown"
    changed = " with changes" * bool(git("status", "--porcelain"))
    return f"{host.cpu} ({host.isa.name.upper()}), {host.threads} threads, commit {commit}{changed}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def fill(page: Path, sections: dict[str, str]) -> None:
    """Replace what is between each pair of markers. A pair that is missing is added at the end."""
    text = page.read_text() if page.exists() else ""
    for name, body in sections.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        if begin not in text and end not in text:
            text += f"\n{begin}\n{end}\n"
        before, _, rest = text.partition(begin)
        if end not in rest:
            raise SystemExit(f"{page} needs {begin} and then {end}")
        text = f"{before}{begin}\n{body}\n{end}{rest.partition(end)[2]}"
    page.write_text(text)


def publish(name: str, body: str) -> None:
    """Print a section that has just been measured, and put it in the manual as this CPU's."""
    print(body, end="\n\n", flush=True)
    fill(PAGE, {f"{name} on {ts.Target.host().cpu}": f"{body}\n\nOn {stamp()}."})
