"""The `export` command."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from tunesmith.cli.options import add_json, add_what, configured
from tunesmith.database.base import summary
from tunesmith.errors import ConfigError
from tunesmith.ir.workload import Workload
from tunesmith.runtime.files import write_file
from tunesmith.targets.cpu.c_export.interface import header, identifier
from tunesmith.targets.cpu.c_export.object_file import object_file
from tunesmith.tuning import compile
from tunesmith.tuning.arguments import DEFAULT_DATABASE, open_database

# With any suffix, a name must fit in a file's.
MAX_NAME = 100

_ORIGINS = {
    "tuned": "the best record",
    "transferred": "adapted from a record of another shape or target, and never measured",
    "default": "there is no record for this target, so this is the default schedule",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_what(parser)
    add_json(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", required=True, help="where NAME.tsk, .o and .h go")
    add("--name", help="of the files, and in the C function ts_NAME (default: the workload's)")
    add("--require", choices=["tuned"], help="fail if there is no record for this very target")


def run(options: argparse.Namespace) -> int:
    """Writes each workload's best kernel for `load`, and a CPU's for C."""
    config = configured(options)
    target = config.machine()
    database = open_database(config.options.get("database", DEFAULT_DATABASE))
    listed = dict(zip((job.workload for job in config.jobs), config.sizes()))
    workloads = list(listed)
    names = _names(workloads, options.name)
    kernels = [
        compile(workload, database=database, target=target, require=options.require, sizes=sizes)
        for workload, sizes in listed.items()
    ]
    for workload, name, kernel in zip(workloads, names, kernels):
        paths = [str(Path(options.output, name + suffix)) for suffix in (".tsk", ".o", ".h")]
        kernel.export(paths[0])
        if target.gpu:  # Only Python can launch it.
            del paths[1:]
        else:
            write_file(paths[1], object_file(kernel.binary, name))
            write_file(paths[2], header(kernel.binary, name).encode())
        if options.json:
            data: dict[str, object]
            data = {"workload": summary(workload), "key": workload.key, "target": target.as_json()}
            function = None if target.gpu else f"ts_{name}"
            data |= {"origin": str(kernel.origin), "function": function, "files": paths}
            print(json.dumps(data))
        else:
            print(summary(workload))
            print(f"  target  {target.key}")
            print(f"  origin  {kernel.origin}: {_ORIGINS[str(kernel.origin)]}")
            print(f"  wrote   {', '.join(paths)}")
    return 0


def checked_name(given: str | None, own: str, otherwise: str) -> str:
    """`--name`, or else what C can take of a thing's own name."""
    if given is not None and not (given == identifier(given) and 0 < len(given) <= MAX_NAME):
        raise ConfigError(
            f"--name must be up to {MAX_NAME} letters and digits, with single underscores between "
            f"them, not {given!r}"
        )
    return given or identifier(own[:MAX_NAME]) or otherwise


def _names(workloads: list[Workload], given: str | None) -> list[str]:
    """A name for each workload. Those that would share one have the start of their keys added."""
    names = [checked_name(given, workload.name, "kernel") for workload in workloads]
    folded = [name.lower() for name in names]  # as some file systems do
    return [
        f"{name}_{workload.key[:8]}" if folded.count(name.lower()) > 1 else name
        for name, workload in zip(names, workloads)
    ]
