"""Checks of the search that print a table each. `benchmarks.search.unseen` is the published one."""

import argparse
import sys

from benchmarks.search import candidates, endurance, neighbour, resnet, transfer

CHECKS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (candidates, neighbour, transfer, resnet, endurance)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--libraries-python", default=sys.executable, metavar="PATH")
    arguments = parser.parse_args()
    for name in arguments.only:
        print(CHECKS[name](arguments), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
