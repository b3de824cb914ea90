"""The command `sample`, which measures generated workloads for the cost model to learn from."""

from __future__ import annotations

import argparse
import itertools

from tqdm import tqdm

from tunesmith.cli.options import add_database
from tunesmith.errors import ConfigError
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.search import EvolutionarySearch
from tunesmith.target import Target
from tunesmith.training import generated
from tunesmith.tuning import tune

# A model learns more from varied programs than from the very best, and from more of them.
STRATEGY = EvolutionarySearch(candidates_per_trial=8, eps_greedy=0.4, descent=False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_database(parser)
    add = parser.add_argument
    add("--workloads", metavar="N", type=int, default=300, help="how many (default: 300)")
    add("--trials", metavar="N", type=int, default=32, help="for each workload (default: 32)")
    add("--seed", metavar="N", type=int, default=0, help="chooses the workloads (default: 0)")
    add("--threads", metavar="N", type=int, help="the kernels' threads (default: every CPU)")
    add("--no-progress", dest="progress", action="store_false", help="hide the bar")


def run(options: argparse.Namespace) -> int:
    if options.workloads < 1 or options.trials < 1:
        raise ConfigError("--workloads and --trials must be 1 or more")
    workloads = itertools.islice(generated(options.seed), options.workloads)
    bar = tqdm(workloads, total=options.workloads, unit="workload", disable=not options.progress)
    target, new, total = Target(threads=options.threads), 0, 0
    with LocalBuilder() as builder, LocalRunner() as runner:
        for workload in bar:
            result = tune(
                workload,
                database=options.database,
                trials=options.trials,
                target=target,
                progress=False,
                strategy=STRATEGY,
                builder=builder,
                runner=runner,
            )
            if result.reason == "interrupted":
                raise KeyboardInterrupt
            new, total = new + result.new_trials, total + result.trials
    print(f"workloads: {options.workloads}; trials: {total}, of which {new} are new")
    return 0
