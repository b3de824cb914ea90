"""The `report` command."""

from __future__ import annotations

import argparse
import warnings

from tqdm import tqdm

from tunesmith.cli.options import add_database
from tunesmith.database import JSONDatabase
from tunesmith.errors import NoRecordError, TunesmithError
from tunesmith.report.report_data import study
from tunesmith.runtime.files import write_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", default="report.html", help="(default: report.html)")
    text = "only the workloads whose line in `db list` has this name, shape, key or target"
    add("--match", metavar="TEXT", default="", help=text)


def run(options: argparse.Namespace) -> int:
    """Writes the page of a database's workloads."""
    try:
        from tunesmith.report.page import page
    except ModuleNotFoundError as error:
        message = f"the report needs {error.name}: pip install 'tunesmith[report]'"
        raise TunesmithError(message) from None
    database, studies = JSONDatabase(options.database), []
    holdings = sorted(
        (h for h in database.holdings() if options.match in f"{h.workload} {h.target} {h.summary}"),
        key=lambda holding: (holding.summary, holding.workload, holding.target),
    )
    for holding in tqdm(holdings, unit="workload", leave=False, disable=None):
        if defined := database.definition(holding):
            studies.append(study(database, *defined))
        else:
            message = f"skipped {holding.summary} for {holding.target}, which cannot be read"
            warnings.warn(f"{message} (see tunesmith db check)", stacklevel=1)
    if not studies:
        matching = f" that match {options.match!r}" if options.match else ", so tune first"
        raise NoRecordError(f"{database.path} has no records{matching}")
    write_file(options.output, page(studies))
    print(f"wrote {options.output}")
    return 0
