"""What the scripts share: made-up databases, and child processes that report what they store."""

import json
import random
import subprocess
import sys
import uuid
from pathlib import Path

import tunesmith as ts
from tunesmith import ops
from tunesmith.cli import main
from tunesmith.database import History, format, maintenance
from tunesmith.database.folder import Folder, folders
from tunesmith.dlight import default_schedule

TARGET = ts.Target(threads=1)
TINY = ops.matmul(48, 64, 40)


def workload(number: int) -> ts.Workload:
    return ops.matmul(256 + number, 256, 256)


def fabricate(root: Path, workloads: int, records: int, rng: random.Random) -> None:
    """Adds records that have a real trace and made-up timings."""
    timings = (1.234567890123e-3,) * 3
    model = ts.Record(
        trace=default_schedule(workload(0), TARGET).trace,
        program="-",
        latency=1.0,
        seconds=timings,
        yardstick=uuid.uuid4().hex,
        yardstick_seconds=timings,
    )
    data = json.loads(format.encode(workload(0), TARGET, model))
    for each in map(workload, range(workloads)):
        texts = [format.encode(each, TARGET, None).strip()]
        for _ in range(records):
            name = uuid.uuid4().hex
            data |= {"workload": each.key, "id": name, "program": name[:24]}
            data["latency"] = rng.uniform(1e-3, 1e-2)
            texts.append(json.dumps(data, separators=(",", ":")).encode())
        Folder(root / each.key / TARGET.key).publish(texts)


def histories(root: Path) -> dict[tuple[str, str], History]:
    """Everything that a database holds, read afresh."""
    return {folder.keys: maintenance.read(folder).history for folder in folders(root)}


def start(*words: object) -> subprocess.Popen[str]:
    """Runs `grow DATABASE TRIALS` or a `db` command in a process, until it has done its imports."""
    command = [sys.executable, "-m", __name__, *map(str, words)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    require(child.stdout.readline() == "ready\n", f"{words[0]} did not start")
    return child


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {complaint}")


def _grow(database: str, trials: str) -> None:
    """Tunes, and prints the id of each record once it is stored."""
    callbacks = [lambda status: print(status.record.id, flush=True)]
    options = {"target": TARGET, "progress": False, "callbacks": callbacks}
    ts.tune(TINY, database=database, more_trials=int(trials), **options)


if __name__ == "__main__":
    print("ready", flush=True)
    sys.exit(_grow(*sys.argv[2:]) if sys.argv[1] == "grow" else main(sys.argv[1:]))
