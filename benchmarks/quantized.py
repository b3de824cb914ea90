"""Times default schedules of 8-bit layers and 4-bit weights beside ONNX Runtime and PyTorch.

Weights are constant on every side. Each peer enters its fastest form that gives the exact result.
"""

import contextlib
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.nibbles import SPELLINGS
from benchmarks.peers.process import Peer
from tunesmith import ops

ROUNDS = 11
# Rows, columns and terms.
DENSE = [(128, 768, 768), (128, 3072, 768), (128, 768, 3072), (384, 1024, 1024)]
# The image's side, the channels in and out, the kernel and the stride.
CONVOLUTIONS = [
    (224, 3, 64, 7, 2),
    (56, 64, 64, 3, 1),
    (56, 64, 128, 3, 2),
    (28, 128, 128, 3, 1),
    (14, 256, 256, 3, 1),
    (7, 512, 512, 3, 1),
    (56, 64, 256, 1, 1),
    (14, 1024, 256, 1, 1),
]
NIBBLES = [(m, n, 4096) for m in (1, 32) for n in (4096, 11008)]


def build(workload, inputs):
    """A call of the default schedule with its constants bound, and its output."""
    given = list(zip(workload.inputs, inputs))
    kernel = ts.compile(workload).bind({b.name: x for b, x in given if b.constant})
    (output,) = workload.outputs
    out = arrays.aligned(np.zeros(output.shape, output.dtype))
    call = partial(kernel, *(x for b, x in given if not b.constant), out=out)
    call()
    return call, out


def race(calls, peers, op, options, inputs, expected):
    """Each contender's times, and the label of each peer's form."""
    bursts, labels = {name: partial(timing.burst, call) for name, call in calls.items()}, {}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "expected"), expected.astype("float32"))
        for number, array in enumerate(inputs):
            np.save(Path(folder, f"input{number}"), array)
        job = {"op": op, "options": options, "threads": ts.Target.host().threads}
        for peer in peers:
            labels |= peer.ask("prepare", folder=folder, **job)[0]
            if peer.name in labels:
                bursts[peer.name] = partial(peer.ask, "burst", name=peer.name)
    return {
        name: np.array(times) for name, times in timing.alternate(bursts, ROUNDS).items()
    }, labels


def in_float32(workload):
    """A call of a ready layer, with all but its data constant."""
    data = workload.as_json()
    for position in data["inputs"][1:]:
        data["buffers"][position]["constant"] = True
    workload = ts.Workload.from_json(data)
    return build(workload, arrays.random_inputs(workload.inputs))[0]


def layers():
    for m, n, k in DENSE:
        yield f"dense {m}x{n}x{k}", ops.quantized_dense(m, n, k), ops.dense(m, n, k), {}
    for side, before, after, kernel, stride in CONVOLUTIONS:
        sizes = 1, side, side, before, after, kernel
        options = {"stride": stride, "padding": kernel // 2}
        name = f"conv {side}x{side}, {before} to {after}, {kernel}x{kernel}/{stride}"
        yield (
            name,
            ops.quantized_conv2d(*sizes, **options),
            ops.conv2d_bias(*sizes, **options),
            options,
        )


def layer_case(workload, options):
    """Bytes over their whole range, and the result by NumPy. Scales are powers of two."""
    rng, (data, weights, *_) = np.random.default_rng(0), workload.inputs
    x = rng.integers(0, 256, data.shape, "uint8")
    w = rng.integers(-128, 128, weights.shape, "int8")
    centred, channels = x - 121.0, w.shape[-1]
    if options:
        pad, step = (options["padding"],) * 2, options["stride"]
        padded = np.pad(centred, [(0, 0), pad, pad, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:2], (1, 2))
        centred = np.moveaxis(windows[:, ::step, ::step], 3, -1)
    sums = np.tensordot(centred, w.astype(float), w.ndim - 1)
    scale = np.exp2(np.round(np.log2(40 / sums.std())) - rng.integers(0, 2, channels))
    zeros = [np.zeros(channels, dtype) for dtype in ("int8", "int32")]
    inputs = [x, w, np.uint8(121), *zeros, scale.astype("float32"), np.uint8(130)]
    return [arrays.aligned(x) for x in inputs], np.clip(np.rint(sums * scale) + 130, 0, 255)


def nibble_case(m, n, k):
    rng = np.random.default_rng(0)
    x, scales = (rng.uniform(-1, 1, shape).astype("float32") for shape in ((m, k), (n, k // 32)))
    w = rng.integers(0, 256, (n, k // 32, 16), "uint8")
    levels = np.stack([w & 15, w >> 4], -1).reshape(n, -1, 32) - np.float32(8)
    return list(map(arrays.aligned, (x, w, scales))), x @ (levels * scales[..., None]).reshape(
        n, k
    ).T


def speedup(times, other):
    return statistics.median(times[other] / times["ours"])


def microseconds(times):
    return f"{1e6 * statistics.median(times):,.0f}"


def bytes_table(peers):
    rows, ratios = [], []
    for name, workload, floats, options in layers():
        inputs, expected = layer_case(workload, options)
        call, out = build(workload, inputs)
        np.testing.assert_array_equal(out, expected)
        calls = {"ours": call, "float32": in_float32(floats)}
        times, labels = race(calls, peers, workload.name, options, inputs, expected)
        best = min(labels, key=partial(speedup, times))
        ratios.append((speedup(times, best), speedup(times, "float32")))
        form = f"{best.split('_')[0]}: {labels[best]}"
        rows.append((name, microseconds(times["ours"]), form, *(f"{x:.2f}x" for x in ratios[-1])))
    means = (f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*ratios))
    header = "Layer", "µs", "Fastest exact peer", "vs that", "vs our float32"
    return pages.table(header, [*rows, ("Geometric mean", "", "", *means)])


def nibbles_table(peers):
    rows = []
    for m, n, k in NIBBLES:
        inputs, expected = nibble_case(m, n, k)
        calls, workloads = {}, {"ours": ops.matmul_nbits(m, n, k)}
        workloads |= {name: spell(m, n, k) for name, spell in SPELLINGS.items()}
        for name, workload in workloads.items():
            shaped = [x.view(b.dtype).reshape(b.shape) for x, b in zip(inputs, workload.inputs)]
            calls[name], out = build(workload, shaped)
            if fault := arrays.mismatch(out, expected):
                raise SystemExit(f"{name}: {fault}")
        times, (peer,) = race(calls, peers[:1], "matmul_nbits", {}, inputs, expected)
        spelt = (microseconds(times[name]) for name in workloads)
        rows.append((f"{m}x{n}x{k}", f"{speedup(times, peer):.2f}x", *spelt))
    header = "Rows, columns, terms", "vs `MatMulNBits`", "`matmul_nbits`, µs", *SPELLINGS
    return pages.table(header, rows)


def main(names):
    tables = {"bytes": bytes_table, "nibbles": nibbles_table}
    with contextlib.ExitStack() as stack:
        peers = [
            stack.enter_context(
                contextlib.closing(
                    Peer(f"{name}_quantized", sys.executable, ts.Target.host().threads)
                )
            )
            for name in ("onnxruntime", "torch")
        ]
        for name in names or tables:
            pages.publish(name, tables[name](peers))


if __name__ == "__main__":
    main(sys.argv[1:])
