"""The `report` command."""

from __future__ import annotations

import argparse
import warnings
from collections import Counter

from tqdm import tqdm

from tunesmith.cli.options import add_database
from tunesmith.database import Database, JSONDatabase
from tunesmith.errors import NoRecordError, TunesmithError
from tunesmith.model.compiling import compile_model
from tunesmith.model.model import Model, from_onnx
from tunesmith.model.samples import sample_calls
from tunesmith.report.report_data import ReportData, Shares, study
from tunesmith.runtime.files import write_file
from tunesmith.target import Target
from tunesmith.targets.cpu.backend import set_num_threads
from tunesmith.tuning.sizes import served_sizes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database(parser)
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        nargs="?",
        help="an .onnx file: its kernels' shares, and only them",
    )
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
    if model := options.model and from_onnx(options.model):
        keys = _keys(model, database)
        holdings = [holding for holding in holdings if holding.workload in keys]
    for holding in tqdm(holdings, unit="workload", leave=False, disable=None):
        if defined := database.definition(holding):
            studies.append(study(database, *defined))
        else:
            message = f"skipped {holding.summary} for {holding.target}, which cannot be read"
            warnings.warn(f"{message} (see tunesmith db check)", stacklevel=1)
    if not studies and not model:
        matching = f" that match {options.match!r}" if options.match else ", so tune first"
        raise NoRecordError(f"{database.path} has no records{matching}")
    write_file(options.output, page(studies, _shares(model, database, studies) if model else None))
    print(f"wrote {options.output}")
    return 0


def _keys(model: Model, database: Database) -> set[str]:
    """Those that the records of a model's workloads have, at whatever sizes they were tuned."""
    return {
        (workload.up_to(sizes) if sizes else workload).key
        for workload in model.workloads
        for sizes in served_sizes(workload, [], [database], None) or [{}]
    }


def _shares(model: Model, database: Database, studies: list[ReportData]) -> Shares:
    """Runs the model, for the target that most of its records have if that is this machine's."""
    targets = Counter(each.target for each in studies if each.target.runs_here)
    target = targets.most_common(1)[0][0] if targets else Target.host()
    compiled = compile_model(model, database=database, target=target)
    if not target.gpu:
        set_num_threads(target.threads)
    sizes, inputs = next(sample_calls(model, compiled, None))
    return Shares(model.name, target, sizes, compiled.profile(*inputs))
