"""The image pipelines in Halide, stage for stage as in `ts.ops`, under each CPU autoscheduler."""

from functools import partial
from hashlib import sha256
from importlib.metadata import version
from math import gcd
from pathlib import Path

import halide as hl
import numpy as np

from benchmarks.arrays import ALIGNMENT, aligned
from benchmarks.peers.job import Variant

VERSION = version("halide")
AUTOSCHEDULERS = ("Adams2019", "Li2018", "Mullapudi2016")
CACHE = Path(__file__).parents[1] / "scratch" / "halide"
# Adams2019's tiles may read past the image. Spare pixels allow that, where a clamp would slow it.
MARGIN = 16

c, i, j = hl.Var("c"), hl.Var("i"), hl.Var("j")


def variants(job):
    if job.op not in PIPELINES:
        return
    (x,), target = job.inputs, hl.get_jit_target_from_environment()
    margins = [0] * (x.ndim - 2) + [MARGIN] * 2
    source = hl.Buffer(aligned(np.pad(x, [(margin, margin) for margin in margins])))
    source.set_min([-margin for margin in reversed(margins)])
    result = hl.Buffer(job.out)
    for name in AUTOSCHEDULERS:
        image = hl.ImageParam(hl.Float(32), x.ndim, "X")
        y = PIPELINES[job.op](image, x.shape, job.out.shape)
        _fix_shape(image, source)
        _fix_shape(y.output_buffer(), result)
        y.set_estimates([hl.Range(0, size) for size in reversed(job.out.shape)])
        function = _scheduled(y, image, name, job, target).compile_to_callable([image], target)
        yield Variant(name, partial(function, source, result), name=name)


def _scheduled(y, image, name, job, target):
    """The pipeline as that autoscheduler leaves it. It is kept, since a search takes seconds."""
    shapes = job.inputs[0].shape, job.out.shape
    key = repr((Path(__file__).read_text(), VERSION, str(target), job.threads, shapes))
    path = CACHE / f"{job.op}-{name}-{sha256(key.encode()).hexdigest()[:12]}.hlpipe"
    if path.exists():
        return hl.deserialize_pipeline(path.read_bytes(), {"X": image.parameter()})
    plugin = next(Path(hl.install_dir()).glob(f"lib*/*autoschedule_{name.lower()}.*"))
    hl.load_plugin(str(plugin))
    pipeline = hl.Pipeline(y)
    settings = hl.AutoschedulerParams(name, {"parallelism": str(job.threads)})
    pipeline.apply_autoscheduler(target, settings)
    CACHE.mkdir(parents=True, exist_ok=True)
    path.write_bytes(hl.serialize_pipeline(pipeline))
    return pipeline


def _fix_shape(parameter, buffer):
    """Tell Halide all that our kernels know about an array."""
    parameter.set_host_alignment(ALIGNMENT)
    for axis in range(buffer.dimensions()):
        known = buffer.dim(axis)
        dimension = parameter.dim(axis).set_bounds(known.min(), known.extent())
        dimension.set_stride(known.stride()).set_estimate(known.min(), known.extent())


def _stage(name, axes, value):
    function = hl.Func(name)
    function[axes] = value
    return function


def resize(x, shape, out_shape):
    def blend(read, at, size, out_size):
        terms = (2 * size, size - out_size, 2 * out_size)
        slope, offset, denominator = (term // gcd(*terms) for term in terms)
        numerator = slope * at + offset
        low, weight = numerator // denominator, hl.f32(numerator % denominator) / denominator
        first, second = read(hl.max(low, 0)), read(hl.min(low + 1, size - 1))
        return first + (second - first) * weight

    wide = _stage("wide", (j, i, c), blend(lambda at: x[at, i, c], j, shape[2], out_shape[2]))
    return _stage("Y", (j, i, c), blend(lambda at: wide[j, at, c], i, shape[1], out_shape[1]))


def harris(x, shape, out_shape):
    def sobel(at):
        return (at(0, 2) - at(0, 0)) + 2 * (at(1, 2) - at(1, 0)) + (at(2, 2) - at(2, 0))

    def box(name, first, second):
        p = _stage(f"p{name}", (j, i), first[j, i] * second[j, i])
        rows = _stage(f"r{name}", (j, i), p[j, i] + p[j, i + 1] + p[j, i + 2])
        return _stage(f"s{name}", (j, i), rows[j, i] + rows[j + 1, i] + rows[j + 2, i])[j, i]

    gx = _stage("gx", (j, i), sobel(lambda a, b: x[j + b, i + a]))
    gy = _stage("gy", (j, i), sobel(lambda a, b: x[j + a, i + b]))
    xx, yy, xy = box("xx", gx, gx), box("yy", gy, gy), box("xy", gx, gy)
    return _stage("Y", (j, i), xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))


PIPELINES = {"resize": resize, "harris": harris}
