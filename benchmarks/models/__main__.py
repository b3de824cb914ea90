"""Measures whole models beside ONNX Runtime, and prints tables in Markdown.

    python benchmarks/models/sources.py FOLDER
    python -m benchmarks.models FOLDER start speed sizes decode growth
    python -m benchmarks.models FOLDER tuned --models resnet18

`start` compiles and exports each model, and `speed`, `sizes` and `decode` load those exports.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tunesmith as ts
from benchmarks.models import contenders
from benchmarks.models.contenders import SIZES, inputs_of

# The two take turns. Each turn has a pause, in which the other's threads stop spinning, a call
# that is not timed, and then calls for this long.
ROUNDS, PAUSE_SECONDS, TURN_SECONDS = 7, 0.06, 0.1
PROMPT, TOKENS = [464, 3139, 286, 4881, 318, 257, 1748, 326], 32
CHAINS = 500, 5000


def alternated(ours, theirs, rounds=ROUNDS):
    """The median seconds of each, and the median over the rounds of their ratio."""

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

    pairs = [(turn(ours), turn(theirs)) for _ in range(rounds)]
    return *map(median, zip(*pairs)), median(b / a for a, b in pairs)


def difference(found, wanted):
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, wanted))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def race(label, ours, theirs, inputs, rounds=ROUNDS):
    found, wanted = ours(inputs), theirs(inputs)
    same = np.array_equal(found[0].argmax(-1), wanted[0].argmax(-1))
    a, b, ratio = alternated(lambda: ours(inputs), lambda: theirs(inputs), rounds)
    gap = f"{difference(found, wanted):.0e}"
    row(label, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{ratio:.2f}x", gap, "yes" if same else "no")


RACE = "Tunesmith, ms", "ONNX Runtime, ms", "Speed", "Difference", "Same argmax"


def both(folder, name):
    return contenders.exported(folder / f"{name}.tsk"), contenders.onnx_runtime(
        folder / f"{name}.onnx"
    )


def start(options):
    table(
        "Model",
        "Ready, s",
        "From an export, s",
        "MiB running: compiled, loaded, peer",
        "MiB in all",
    )
    for name in options.models:
        command = [sys.executable, "-m", "benchmarks.models.start"]
        runs = [
            json.loads(subprocess.check_output([*command, way, name, options.folder]))
            for way in ("onnx", "export", "peer")
        ]
        memory = (", ".join(str(run[key]) for run in runs) for key in ("running_mib", "whole_mib"))
        row(name, f"{runs[0]['seconds']:.1f}", f"{runs[1]['seconds']:.2f}", *memory)


def speed(options):
    table("Model", *RACE)
    for name in options.models:
        race(name, *both(options.folder, name), inputs_of(name))
    if "minilm_quantized" in options.models:
        exact = contenders.onnx_runtime(options.folder / "minilm.onnx")
        samples = [inputs_of("minilm", seed) for seed in range(64)]
        wanted = np.array([exact(inputs) for inputs in samples])
        for who, run in zip(
            ("Tunesmith", "ONNX Runtime"), both(options.folder, "minilm_quantized")
        ):
            error = np.array([run(inputs) for inputs in samples]) - wanted
            print(
                f"\n{who}'s quantised MiniLM is {error.std() / wanted.std():.4f} RMS from float32"
            )


def sizes(options):
    table("MiniLM, batch x length", *RACE)
    ours, theirs = both(options.folder, "minilm")
    for batch, length in [(1, 8), (1, 19), (1, 64), (1, 256), (3, 45), (8, 8), (8, 100), (8, 256)]:
        inputs = inputs_of("minilm", batch_size=batch, sequence_length=length)
        race(f"{batch} x {length}", ours, theirs, inputs, rounds=5)


def decode(options):
    table("Tokens", "Tunesmith, ms each", "ONNX Runtime, ms each", "Speed", "Same tokens")
    ours, theirs = both(options.folder, "distilgpt2")
    calls = [lambda run=run: contenders.generate(run, PROMPT, TOKENS) for run in (ours, theirs)]
    same, (a, b, ratio) = calls[0]() == calls[1](), alternated(*calls)
    each = (f"{seconds / TOKENS * 1e3:.1f}" for seconds in (a, b))
    row(f"{len(PROMPT)} + {TOKENS}", *each, f"{ratio:.2f}x", "yes" if same else "no")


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


def growth(options):
    def seconds(proto):
        began = time.perf_counter()
        ts.from_onnx(proto)
        return time.perf_counter() - began

    table(*(f"Import of {length} nodes, s" for length in CHAINS), "Ratio")
    protos = list(map(chain, CHAINS))
    short, long = map(median, zip(*(map(seconds, protos) for _ in range(3))))
    row(f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}")


def tuned(options):
    table("Model", *RACE)
    database, target = options.folder / "tuning_db", ts.Target(threads=contenders.THREADS)
    for name in options.models:
        path, listed = options.folder / f"{name}.onnx", SIZES[name] and [SIZES[name]]
        result = ts.tune(
            ts.from_onnx(path),
            database=database,
            target=target,
            time_limit=options.seconds,
            sizes=listed,
        )
        untuned, theirs = both(options.folder, name)
        race(f"{name}, untuned", untuned, theirs, inputs_of(name))
        ours = contenders.as_function(result.kernel)
        race(f"{name}, {result.trials} trials", ours, theirs, inputs_of(name))


PARTS = {part.__name__: part for part in (start, speed, sizes, decode, growth, tuned)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--models", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=300, help="of tuning, for each model")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options)
