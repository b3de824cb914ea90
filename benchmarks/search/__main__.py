"""Measures the search, and writes the tables of docs/search-speed.md."""

import argparse
import sys
from pathlib import Path

from benchmarks import pages
from benchmarks.search import candidates, endurance, model, neighbour, quick, resnet, transfer

CHECKS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (candidates, quick, model, neighbour, transfer, resnet, endurance)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    add("--database", default="tuning_db", metavar="DIR", help="holds the 256-trial kernels")
    add("--output", type=Path, default=pages.DOCS / "search-speed.md", metavar="PAGE")
    for peers in ("tvm", "libraries"):
        add(f"--{peers}-python", default=sys.executable, metavar="PATH")
    arguments = parser.parse_args()
    for name in arguments.only:
        pages.publish(arguments.output, name, CHECKS[name](arguments))


if __name__ == "__main__":
    main()
