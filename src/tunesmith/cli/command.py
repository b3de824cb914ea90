"""Parses the command line, and turns a user's mistake into one line."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from tqdm import tqdm

from tunesmith.cli import db, export, models, report, sample, tune
from tunesmith.cli.config import is_model, unknown
from tunesmith.errors import ConfigError, TunesmithError


class _Command(NamedTuple):
    description: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]  # It returns the exit status.


_COMMANDS = {
    "tune": _Command(
        "search for a fast kernel, or continue a search", tune.tune_arguments, tune.run_tune
    ),
    "replay": _Command(
        "rebuild, check and time the best record", tune.replay_arguments, tune.run_replay
    ),
    "export": _Command("write the best kernel for Python and C", export.add_arguments, export.run),
    "report": _Command("write a page that shows how tuning went", report.add_arguments, report.run),
    "sample": _Command(
        "measure generated workloads, for the cost model", sample.add_arguments, sample.run
    ),
    "db list": _Command("list the workloads and targets", db.list_arguments, db.run_list),
    "db merge": _Command("add the records of other databases", db.merge_arguments, db.run_merge),
    "db prune": _Command("drop all but the best records", db.prune_arguments, db.run_prune),
    "db check": _Command("find damaged and invalid records", db.check_arguments, db.run_check),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _run(list(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()
            return status
    except TunesmithError as error:
        print("tunesmith: error:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tunesmith: interrupted", file=sys.stderr)
        return tune.INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _run(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        _top_parser().parse_args(argv[:1])  # It only ever prints help, the version or an error.
        raise ConfigError("a command must come first (see tunesmith --help)")
    name, *rest = argv
    # A name of two words, such as `db list`, belongs to a group.
    if group := [known.split()[1] for known in _COMMANDS if known.startswith(f"{name} ")]:
        if not rest or rest[0].startswith("-"):
            _top_parser(f"{name} ").parse_args(rest[:1])
            raise ConfigError(f"{name} needs a command: {', '.join(group)}")
        if rest[0] not in group:
            raise unknown(f"{name} command", rest[0], group)
        name = f"{name} {rest.pop(0)}"
    if name not in _COMMANDS:
        raise unknown("command", name, dict.fromkeys(known.split()[0] for known in _COMMANDS))
    command = _COMMANDS[name]
    parser = _Parser(
        prog=f"tunesmith {name}",
        description=f"{command.description[0].upper()}{command.description[1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # Or a later option would break today's abbreviations.
    )
    command.add_arguments(parser)
    options = parser.parse_intermixed_args(rest)
    for_model = name in models.COMMANDS and is_model(options.what)
    return (models.COMMANDS[name] if for_model else command.run)(options)


def _top_parser(group: str = "") -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"tunesmith {group}".strip(),
        description="An auto-tuner for tensor kernels on CPUs and NVIDIA GPUs.",
    )
    version = f"tunesmith {importlib.metadata.version('tunesmith')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, command in _COMMANDS.items():
        if name.startswith(group):
            commands.add_parser(name.removeprefix(group), help=command.description)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tqdm.write(f"tunesmith: warning: {message}", file=sys.stderr)
