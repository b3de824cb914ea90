"""Markdown tables, and the places in the manual's pages that hold them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "benchmarks.md"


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


def publish(page: Path, name: str, body: str) -> None:
    """Print a section, and put it in its page."""
    print(body, end="\n\n", flush=True)
    fill(page, {name: body})
