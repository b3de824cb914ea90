"""Reads the modules that are written in LLVM IR by hand."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from string import Template

from tunesmith.llvm.compiler import function_attributes, module_header
from tunesmith.target import Target


def module_from_template(names: Sequence[str], target: Target, **values: object) -> str:
    """One module of these `.ll` files of this package, with `values` put in for their `$NAMES`."""
    text = "\n".join(Path(__file__).with_name(name).read_text() for name in names)
    body = Template(text).substitute(values)
    return f"{module_header(target)}\n{body}\nattributes #0 = {{ {function_attributes(target)} }}\n"
