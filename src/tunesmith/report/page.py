"""Fills in the report's page."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Sequence

import jinja2

from tunesmith.database.base import summary
from tunesmith.report.charts import charts
from tunesmith.report.progress import elapsed
from tunesmith.report.report_data import ReportData, Shares
from tunesmith.tuning.progress import duration


def page(studies: Sequence[ReportData], shares: Shares | None = None) -> bytes:
    """One HTML file, which has no scripts and fetches nothing."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tunesmith.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(charts=charts, duration=duration, elapsed=elapsed, summary=summary)
    version = importlib.metadata.version("tunesmith")
    text = environment.get_template("page.html").render(
        studies=studies, shares=shares, version=version
    )
    return text.encode(errors="backslashreplace")
