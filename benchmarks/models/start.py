"""Starts one model in a fresh process, and prints its time to the first result and its memory.

python -m benchmarks.models.start onnx|export|peer NAME FOLDER
"""

import json
import re
import sys
import time
from pathlib import Path

start = time.perf_counter()

from benchmarks.models import contenders  # noqa: E402


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def main(way, name, folder):
    source, export = Path(folder, f"{name}.onnx"), Path(folder, f"{name}.tsk")
    if way == "onnx":
        run = contenders.as_function(model := contenders.compiled(source))
    else:
        run = contenders.exported(export) if way == "export" else contenders.onnx_runtime(source)
    run(inputs := contenders.inputs_of(name))
    seconds = time.perf_counter() - start
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from what is resident.
    for _ in range(3):
        run(inputs)
    print(json.dumps({"seconds": seconds, "mib": peak_mib()}))
    if way == "onnx":
        model.export(export)


if __name__ == "__main__":
    main(*sys.argv[1:])
