"""Parses the command line, and turns a user's mistake into one line."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tqdm import tqdm

from tunesmith.cli import actions
from tunesmith.cli.config import Config, load, unknown
from tunesmith.errors import ConfigError, TunesmithError

_WHAT = """WHAT is one of:
  configs/matmul.toml          a config file
  matmul m=512 n=512 k=512     an operator of tunesmith.ops, with its arguments
  my_kernels.py:attention      a function that returns a Workload, with any arguments
"""

_COMMANDS = {
    "tune": (actions.run_tune, "search for a fast kernel, or continue a search"),
    "replay": (actions.run_replay, "rebuild, check and time the best record"),
}

# Options that stand in for a config's keys of the same name.
_OVERRIDES = ("database", "trials", "more_trials", "time_limit", "seed", "progress")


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
        return actions.INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _run(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        _top_parser().parse_args(argv[:1])  # It only ever prints help, the version or an error.
        raise ConfigError("a command must come first (see tunesmith --help)")
    if argv[0] not in _COMMANDS:
        raise unknown("command", argv[0], _COMMANDS)
    options = _command_parser(argv[0]).parse_intermixed_args(argv[1:])
    return _COMMANDS[argv[0]][0](_configured(options), options)


def _top_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tunesmith", description="An auto-tuner for tensor kernels on CPUs.")
    version = f"tunesmith {importlib.metadata.version('tunesmith')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (_, description) in _COMMANDS.items():
        commands.add_parser(name, help=description)
    return parser


def _command_parser(command: str) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"tunesmith {command}",
        description=f"{_COMMANDS[command][1].capitalize()}.",
        epilog=_WHAT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # Or a later option would break today's abbreviations.
    )
    add = parser.add_argument
    add("what", metavar="WHAT", help="the workloads, in one of the forms below")
    add("arguments", metavar="NAME=VALUE", nargs="*", default=[], help="the function's arguments")
    add("--database", metavar="DIR", help="the folder of records (default: tuning_db)")
    add("--threads", metavar="N", type=int, help="the kernel's threads (default: every CPU)")
    add("--cpu", metavar="NAME", help="the CPU to build for (default: this one)")
    add("--json", action="store_true", help="print one JSON object a line, for each workload")
    if command == "replay":
        add("--show", choices=actions.VIEWS, help="print this view of the kernel")
        return parser
    add("--trials", metavar="N", type=int, help="the total in the database (default: 128)")
    add("--more-trials", metavar="N", type=int, help="trials on top of those in the database")
    add("--time-limit", metavar="S", type=float, help="seconds for each workload")
    add("--seed", metavar="N", type=int, help="the search's seed (default: 0)")
    add("--no-progress", dest="progress", action="store_false", default=None, help="hide the bar")
    return parser


def _configured(options: argparse.Namespace) -> Config:
    """What the command line names, with its options laid over the config's."""
    config = load(options.what, options.arguments)

    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := vars(options).get(name)) is not None}

    if given("trials", "more_trials"):
        config.options.pop("trials", None)
        config.options.pop("more_trials", None)
    config.options.update(given(*_OVERRIDES))
    config.target.update(given("cpu", "threads"))
    return config


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tqdm.write(f"tunesmith: warning: {message}", file=sys.stderr)
