"""The arguments that several commands take, and the config that they add up to."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from tunesmith.cli.config import Config, load
from tunesmith.errors import ConfigError
from tunesmith.tuning.arguments import DEFAULT_DATABASE

_WHAT = """WHAT is one of:
  configs/matmul.toml          a config file
  matmul m=512 n=512 k=512     an operator of tunesmith.ops, with its arguments
  matmul m=M n=768 k=768       the same, for any M; --size M=1,32,512 says where to be fast
  my_kernels.py:attention      a function that returns a Workload, with any arguments
  model.onnx                   a whole model
"""

# Options that stand in for a config's keys of the same name.
_OVERRIDES = (
    "database",
    "trials",
    "more_trials",
    "time_limit",
    "plateau",
    "cold",
    "seed",
    "progress",
)


def add_database(parser: argparse.ArgumentParser, default: str | None = DEFAULT_DATABASE) -> None:
    """Adds `--database`."""
    text = f"the folder of records (default: {DEFAULT_DATABASE})"
    parser.add_argument("--database", metavar="DIR", default=default, help=text)


def add_json(parser: argparse.ArgumentParser) -> None:
    """Adds `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def add_what(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments that name workloads, their target and their database."""
    parser.epilog = _WHAT
    add = parser.add_argument
    add("what", metavar="WHAT", help="the workloads, in one of the forms below")
    add("arguments", metavar="NAME=VALUE", nargs="*", default=[], help="the function's arguments")
    add_database(parser, default=None)
    add("--target", metavar="NAME", help="cpu (the default), cuda, cuda:1 or cuda:sm_80")
    add("--size", metavar="NAME=N,N", action="append", help="a size's values, as in M=1,32,512")
    add("--threads", metavar="N", type=int, help="the kernel's threads (default: every CPU)")
    add("--cpu", metavar="NAME", help="the CPU to build for (default: this one)")


def configured(options: argparse.Namespace) -> Config:
    """What the arguments of `add_what` name, with the options laid over the config's."""
    sizes = _sizes(options.size or ())
    config = load(options.what, options.arguments, sizes[0] if sizes else ())
    config.options.update({"sizes": sizes} if sizes else {})

    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := vars(options).get(name)) is not None}

    if given("trials", "more_trials"):
        config.options.pop("trials", None)
        config.options.pop("more_trials", None)
    config.options.update(given(*_OVERRIDES))
    if options.target is not None:
        if options.target != "cpu":
            config.target.clear()  # A config's CPU and threads give way.
        config.target["name"] = options.target
    config.target.update(given("cpu", "threads"))
    return config


def _sizes(given: Sequence[str]) -> list[dict[str, int]]:
    """The first values of all sizes go together, then the second, and so on. One serves for all."""
    columns: dict[str, list[int]] = {}
    for text in given:
        name, _, values = map(str.strip, text.partition("="))
        if name in columns:
            raise ConfigError(f"--size {name} is given twice")
        try:
            columns[name] = [int(value) for value in values.split(",")]
        except ValueError:
            raise ConfigError(f"expected --size NAME=N,N, such as M=1,32, not {text!r}") from None
    count = max(map(len, columns.values()), default=0)
    if any(len(values) not in (1, count) for values in columns.values()):
        raise ConfigError("each --size needs as many values as the others, or just one")
    return [
        {name: values[n % len(values)] for name, values in columns.items()} for n in range(count)
    ]
