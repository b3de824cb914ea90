"""The manual's Python runs, and its links lead somewhere."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r"^(?P<skipped> *<!-- not run -->\n+)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


def script_of(text):
    """A page's Python blocks as one script, each on the lines that it has in the page."""
    script = ""
    for block in FENCE.finditer(text):
        if block["language"] == "python" and not block["skipped"]:
            line = text.count("\n", 0, block.start("code"))
            script += "\n" * (line - script.count("\n")) + textwrap.dedent(block["code"])
    return script


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_only_unmarked_python_blocks_make_the_script():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n"
    assert script_of(page + "  ```python\n  d\n  ```\n") == "\na\n" + "\n" * 9 + "d\n"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page.read_text())], ids=lambda page: page.name
)
def test_the_python_of_a_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text()))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors_of(linked), f"{path}#{anchor}"
