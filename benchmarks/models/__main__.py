"""Measures whole models beside ONNX Runtime, and writes their tables into the manual.

    python benchmarks/models/sources.py FOLDER
    python -m benchmarks.models FOLDER
    python -m benchmarks.models FOLDER --parts tuned --models resnet18

The part `untuned` compiles and exports each model, and the others load those exports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tunesmith as ts
from benchmarks import pages, timing
from benchmarks.models import contenders
from benchmarks.models.contenders import SIZES, inputs_of
from benchmarks.results import Row, show

# Each turn has a pause, in which the others' threads stop spinning, a call that is not timed, and
# then calls for this long.
ROUNDS, PAUSE_SECONDS, TURN_SECONDS = 9, 0.06, 0.1
TUNING_SECONDS = 120
PROMPT, TOKENS = [464, 3139, 286, 4881, 318, 257, 1748, 326], 32
SENTENCES = (1, 8), (1, 19), (1, 64), (1, 256), (3, 45), (8, 8), (8, 100), (8, 256)
CHAINS = 500, 5000
TITLES = {
    "minilm": "all-MiniLM-L6-v2",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "vit": "ViT-B/16",
    "distilgpt2": "distilgpt2",
    "minilm_quantized": "MiniLM, quantised",
}


def turn(call):
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    call()
    start = time.perf_counter()
    times = [start - began] if start - began > 3 * TURN_SECONDS else []  # Long ones are warm.
    while not times or sum(times) < TURN_SECONDS:
        call()
        times.append(time.perf_counter() - start - sum(times))
    return median(times)


def race(runs, given):
    turns = {who: lambda run=run: turn(lambda: run(given)) for who, run in runs.items()}
    return Row("", {"seconds": timing.alternate(turns, ROUNDS)})


def difference(runs, inputs):
    pairs = zip(runs["ours"](inputs), runs["peer"](inputs), strict=True)
    return f"{max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs):.0e}"


def both(folder, name):
    ours = contenders.exported(folder / f"{name}.tsk")
    return {"ours": ours, "peer": contenders.onnx_runtime(folder / f"{name}.onnx")}


def figures(row):
    return f"{row.time('ours') * 1e3:.1f}", show(row.speedup("peer"))


def reported(*cells):
    print(*cells, sep=" | ", flush=True)
    return cells


def untuned(options):
    def line(name):
        command = [sys.executable, "-m", "benchmarks.models.start"]
        new, loaded, peer = (
            json.loads(subprocess.check_output([*command, way, name, options.folder]))
            for way in ("onnx", "export", "peer")
        )
        runs, inputs = both(options.folder, name), inputs_of(name)
        speed = *figures(race(runs, inputs)), difference(runs, inputs)
        ready = f"{new['seconds']:.1f}", f"{loaded['seconds']:.2f}"
        return reported(TITLES[name], *speed, *ready, loaded["mib"], peer["mib"])

    header = "Model", "ms", "Speed", "Difference", "Ready, s", "From an export, s"
    return pages.table((*header, "MiB", "ONNX Runtime's MiB"), map(line, options.models))


def tuned(options):
    lines, exact, sides = [], [], ("ours", "default")
    for name in options.models:
        with tempfile.TemporaryDirectory() as database:
            result = ts.tune(
                ts.from_onnx(options.folder / f"{name}.onnx"),
                database=database,
                target=ts.Target(threads=contenders.THREADS),
                time_limit=options.seconds,
                sizes=SIZES[name] and [SIZES[name]],
            )
        runs, inputs = both(options.folder, name), inputs_of(name)
        runs |= {"default": runs["ours"], "ours": contenders.as_function(result.kernel)}
        row = race(runs, inputs)
        speeds = [row.speedup("peer", of=side) for side in sides]
        cells = *figures(row), show(speeds[1]), difference(runs, inputs)
        lines.append(reported(TITLES[name], result.trials, *cells))
        exact += [speeds] * ("quantized" not in name)
    if exact:
        ours, default = (show(geometric_mean(column)) for column in zip(*exact))
        lines.append(("Geometric mean in float32", "", "", f"**{ours}**", default, ""))
    return pages.table(("Model", "Trials", "ms", "Speed", "Untuned", "Difference"), lines)


def sizes(folder):
    runs = both(folder, "minilm")
    speeds = {
        f"{b} x {n}": race(runs, inputs_of("minilm", batch_size=b, sequence_length=n))
        for b, n in SENTENCES
    }
    ranked = sorted((row.speedup("peer"), size) for size, row in speeds.items())
    (first, *_, last), ends = speeds, (f"{show(x)} ({size})" for x, size in (ranked[0], ranked[-1]))
    title = f"One untuned MiniLM, at {len(speeds)} sizes from {first} to {last}"
    return title, "From {} to {}".format(*ends)


def decoding(folder):
    runs = {
        who: lambda prompt, run=run: contenders.generate(run, prompt, TOKENS)
        for who, run in both(folder, "distilgpt2").items()
    }
    same = "the same" if runs["ours"](PROMPT) == runs["peer"](PROMPT) else "**other**"
    title = f"distilgpt2, {TOKENS} greedy tokens after a prompt of {len(PROMPT)}"
    return title, f"{show(race(runs, PROMPT).speedup('peer'))}, with {same} tokens"


def quantization(folder):
    exact = contenders.onnx_runtime(folder / "minilm.onnx")
    samples = [inputs_of("minilm", seed) for seed in range(64)]
    wanted, runs = np.array(list(map(exact, samples))), both(folder, "minilm_quantized").values()
    errors = ((np.array(list(map(run, samples))) - wanted).std() / wanted.std() for run in runs)
    title = "The quantised MiniLM's RMS distance from the float32 one"
    return title, "{:.3f}, and {:.3f} in ONNX Runtime".format(*errors)


def chain(length):
    """A model of layers, activations and views, one after the other."""
    weights = [numpy_helper.from_array(np.eye(16, dtype="float32"), "w")]
    steps = [("MatMul", "w"), ("Add", "w"), ("Relu",), ("Transpose",), ("Tanh",)]
    nodes = [
        helper.make_node(steps[n % 5][0], [f"v{n}", *steps[n % 5][1:]], [f"v{n + 1}"])
        for n in range(length)
    ]
    first, last = (
        [helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [16, 16])] for n in (0, length)
    )
    return helper.make_model(helper.make_graph(nodes, "chain", first, last, weights))


def growth():
    def seconds(proto):
        began = time.perf_counter()
        ts.from_onnx(proto)
        return time.perf_counter() - began

    protos = list(map(chain, CHAINS))
    times = map(median, zip(*(map(seconds, protos) for _ in range(3))))
    title = "Importing a chain of {} nodes, and of {:,}".format(*CHAINS)
    return title, "{:.2f} s and {:.1f} s".format(*times)


def others(options):
    lines = [measure(options.folder) for measure in (sizes, decoding, quantization)]
    return pages.table(("What", "Result"), [*lines, growth()])


PARTS = {part.__name__: part for part in (untuned, others, tuned)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--models", nargs="+", choices=TITLES, default=list(TITLES), help="and only print")
    add("--seconds", type=float, default=TUNING_SECONDS, help="of tuning each, and only print")
    options = parser.parse_args()
    for part in options.parts:
        table = PARTS[part](options)
        if (options.models, options.seconds) == (list(TITLES), TUNING_SECONDS):
            pages.publish(f"models {part}", table)
        else:
            print(table)


if __name__ == "__main__":
    main()
