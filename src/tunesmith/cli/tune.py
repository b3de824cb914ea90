"""The arguments of `tune` and `replay`."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout

from tunesmith.cli import actions
from tunesmith.cli.cluster import on_cluster
from tunesmith.cli.options import add_json, add_what, configured


def tune_arguments(parser: argparse.ArgumentParser) -> None:
    add_what(parser)
    add_json(parser)
    add = parser.add_argument
    add("--trials", metavar="N", type=int, help="in all (default: 128 for each workload)")
    add("--more-trials", metavar="N", type=int, help="trials on top of those in the database")
    add("--time-limit", metavar="S", type=float, help="seconds for the whole run")
    add("--plateau", metavar="N", type=int, help="stop after N trials in a row with no gain")
    add("--cold", action="store_true", default=None, help="time with the arrays out of the caches")
    add("--seed", metavar="N", type=int, help="the search's seed (default: 0)")
    add("--ray", metavar="ADDRESS", help="build and time on the Ray cluster at HOST:PORT")
    add("--no-progress", dest="progress", action="store_false", default=None, help="hide the bar")


def run_tune(options: argparse.Namespace) -> int:
    out = sys.stdout  # for results alone: Ray prints there when a node dies
    with redirect_stdout(sys.stderr), on_cluster(configured(options), options.ray) as config:
        return actions.run_tune(config, options, out)


def replay_arguments(parser: argparse.ArgumentParser) -> None:
    add_what(parser)
    add_json(parser)
    parser.add_argument("--show", choices=actions.VIEWS, help="print this view of the kernel")


def run_replay(options: argparse.Namespace) -> int:
    return actions.run_replay(configured(options), options)
