"""The `db` commands, which list, merge, prune and check a database."""

from __future__ import annotations

import argparse
import dataclasses
import json
import warnings
from collections import Counter
from typing import Any

from tunesmith.cli.options import add_database, add_json
from tunesmith.database import JSONDatabase, maintenance
from tunesmith.database.folder import Folder, folders
from tunesmith.database.reader import read_folder
from tunesmith.errors import ConfigError, DatabaseError
from tunesmith.tuning.progress import duration
from tunesmith.tuning.rebuild import refusal

DEFAULT_KEEP = 8


def list_arguments(parser: argparse.ArgumentParser) -> None:
    add_database(parser)
    add_json(parser)


def run_list(options: argparse.Namespace) -> int:
    """Prints a row for each workload and target."""
    rows = []
    for folder in _existing(options.database):
        try:
            contents = maintenance.read(folder)
        except DatabaseError as error:
            warnings.warn(str(error), stacklevel=1)
            continue
        if contents.entries:
            rows.append(_row(folder, contents))
    rows.sort(key=lambda row: (row["workload"], row["key"], row["target"]))
    if options.json:
        for row in rows:
            print(json.dumps(row))
        return 0
    names = ("key", "target", "trials", "records", "failures", "best", "workload")
    table = [list(names)]
    for row in rows:
        row |= {"key": row["key"][:8], "best": duration(row["latency"]) if row["latency"] else "-"}
        table.append([str(row[name]) for name in names])
    widths = [max(map(len, column)) for column in zip(*table)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
    return 0


def _row(folder: Folder, contents: maintenance.Contents) -> dict[str, Any]:
    history, (key, target) = contents.history, folder.keys
    best = next(iter(history.ranking()), None)
    summaries = (line.data["summary"] for line in contents.definitions)
    return {
        "workload": next(summaries, f"workload {key}"),
        "key": key,
        "target": target,
        "trials": history.trials,
        "records": len(history.records),
        "failures": sum(record.error is not None for record in history.records.values()),
        "record": best.id if best else None,
        "latency": history.seconds(best) if best else None,
    }


def merge_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="a database to copy from")
    list_arguments(parser)


def run_merge(options: argparse.Namespace) -> int:
    """Copies into the database what it lacks of the sources."""
    root = JSONDatabase(options.database).path
    pairs = []
    for source in options.sources:
        if not (found := _existing(source)):
            raise DatabaseError(f"{source} holds no records: name the folder above the workloads'")
        pairs += [(folder, Folder(root.joinpath(*folder.keys))) for folder in found]
    maintenance.require_readable({folder: None for pair in pairs for folder in pair})
    added = sum(maintenance.merge(*pair) for pair in pairs)
    print(json.dumps({"added": added}) if options.json else f"added {_count(added, 'record')}")
    return 0


def prune_arguments(parser: argparse.ArgumentParser) -> None:
    text = f"the best records to keep of each workload and target (default: {DEFAULT_KEEP})"
    parser.add_argument("--keep", metavar="N", type=int, default=DEFAULT_KEEP, help=text)
    list_arguments(parser)


def run_prune(options: argparse.Namespace) -> int:
    """Drops all but the best records."""
    if options.keep < 1:
        raise ConfigError(f"--keep must be at least 1, not {options.keep}")
    found = _existing(options.database)
    maintenance.require_readable(found)
    total = Counter(kept=0, dropped=0, torn=0)
    for folder in found:
        total.update(dataclasses.asdict(maintenance.prune(folder, options.keep, refusal)))
    text = f"kept {_count(total['kept'], 'record')}, dropped {total['dropped']}"
    if total["torn"]:
        text += f"; set {_count(total['torn'], 'damaged line')} aside in *.damaged files"
    print(json.dumps(total) if options.json else text)
    return 0


def check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="replay every record, not just the best")
    list_arguments(parser)


def run_check(options: argparse.Namespace) -> int:
    """Prints what is wrong with the database, and fails if anything is. It writes nothing."""
    problems: list[str] = []
    records = 0
    for folder in _existing(options.database):
        try:
            contents = maintenance.Contents(read_folder(folder))
        except DatabaseError as error:
            problems.append(str(error))
            continue
        records += len(contents.history.records)
        problems += maintenance.problems(contents, refusal, thorough=options.all)
    if options.json:
        print(json.dumps({"records": records, "problems": problems}))
    else:
        for problem in problems:
            print(" ".join(problem.split()))
        print(f"{_count(records, 'record')}, {_count(len(problems), 'problem')}")
    return 1 if problems else 0


def _existing(path: str) -> list[Folder]:
    root = JSONDatabase(path).path
    found = folders(root)
    if not root.is_dir():
        raise DatabaseError(f"there is no database at {root}")
    return found


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
