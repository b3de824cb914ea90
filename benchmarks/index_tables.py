"""Times resizes with and without the tables of `cache_index`, each after a search of its own."""

from functools import partial

import numpy as np

import tunesmith as ts
from benchmarks import arrays, pages, timing
from benchmarks.results import microseconds, show
from tunesmith.measure import LocalBuilder, LocalRunner
from tunesmith.space import CacheIndex, default_rules

TRIALS = 24
SHAPES = [(3, 540, 960, 1080, 1920), (3, 480, 640, 701, 933), (3, 1080, 1920, 224, 224)]


class AlwaysTables(CacheIndex):
    def apply(self, schedule, block):
        return super().apply(schedule, block)[-1:]


def times(workload: ts.Workload, **parts) -> tuple[float, float]:
    """The seconds of a call without tables and with them."""
    direct = [rule for rule in default_rules() if not isinstance(rule, CacheIndex)]
    tabled = [AlwaysTables() if isinstance(r, CacheIndex) else r for r in default_rules()]
    inputs, out = arrays.random_inputs(workload.inputs), arrays.empty(workload.outputs[0].shape)
    bursts = {}
    for name, rules in {"direct": direct, "tabled": tabled}.items():
        kernel = ts.tune(workload, rules=rules, trials=TRIALS, database=None, **parts).kernel
        bursts[name] = partial(timing.burst, partial(kernel, *inputs, out=out))
    seconds = timing.alternate(bursts)
    return np.median(seconds["direct"]), np.median(seconds["tabled"])


def main() -> None:
    rows = []
    with LocalBuilder() as builder, LocalRunner() as runner:
        for method in ("nearest", "bilinear"):
            for shape in SHAPES:
                pair = times(ts.ops.resize(*shape, method=method), builder=builder, runner=runner)
                sizes = "{1}x{2} to {3}x{4}".format(*shape)
                rows.append((method, sizes, *map(microseconds, pair), show(pair[0] / pair[1])))
    header = ("Method", "Three channels", "Direct", "Tables", "Gain")
    print(pages.table(header, rows))


if __name__ == "__main__":
    main()
