"""Fits the CPU's cost model to the records of `tunesmith sample`, and writes its file."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from tunesmith.database import JSONDatabase
from tunesmith.runtime.files import write_file
from tunesmith.targets.cpu.formula.trained import PATH
from tunesmith.training.fitting import fit
from tunesmith.training.probes import probes
from tunesmith.training.samples import groups_of


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tunesmith.training", description=__doc__)
    parser.add_argument("databases", metavar="DIR", nargs="+", type=Path)
    parser.add_argument("-o", dest="output", metavar="FILE", type=Path, default=PATH)
    options = parser.parse_args()
    groups = [group for path in options.databases for group in groups_of(JSONDatabase(path))]
    if not groups:
        parser.error("these databases have no workload with two timed programs for a CPU")
    data = {
        "targets": sorted({group.target.key for group in groups}),
        "workloads": len(groups),
        "programs": sum(len(group.samples) for group in groups),
        **fit(groups),
    }
    data["probes"] = probes(groups, data["prices"])
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in data.items())
    write_file(options.output, ("{" + ",\n".join(lines) + "}\n").encode())


if __name__ == "__main__":
    main()
