"""The workloads that are timed."""

import random
from dataclasses import dataclass, field, replace

import tunesmith as ts


@dataclass(frozen=True, slots=True)
class Case:
    """One row of the results: an operator of `ts.ops` at one shape."""

    name: str
    op: str
    sizes: tuple[int, ...]
    options: dict[str, object] = field(default_factory=dict)
    group: str = "suite"  # or "extra"

    @property
    def workload(self) -> ts.Workload:
        return getattr(ts.ops, self.op)(*self.sizes, **self.options)

    @property
    def target(self) -> ts.Target:
        return ts.Target.host()

    @property
    def call(self) -> str:
        """How `ts.ops` spells it."""
        options = [f"{name}={value!r}" for name, value in self.options.items()]
        return f"{self.op}({', '.join([*map(str, self.sizes), *options])})"


def _window(stride: int, padding: int, **others: int) -> dict[str, int]:
    return {"stride": stride, "padding": padding, **others}


_STEM = (1, 224, 224, 3, 64, 7)
_MAIN = [
    Case("C1D", "conv1d", (1, 256, 64, 128, 3), _window(2, 1)),
    Case("C2D", "conv2d", _STEM, _window(2, 3)),
    Case("C3D", "conv3d", (1, 16, 224, 224, 3, 64, 7), _window(2, 3)),
    Case("DIL", "conv2d", _STEM, _window(2, 3, dilation=2)),
    Case("GRP", "conv2d", (1, 56, 56, 64, 128, 3), _window(2, 1, groups=4)),
    Case("DEP", "depthwise_conv2d", (1, 112, 112, 32, 3), _window(1, 1)),
    Case("T2D", "conv2d_transpose", (1, 4, 4, 512, 256, 4), _window(2, 1)),
    Case("CBR", "conv2d_bn_relu", _STEM, _window(2, 3)),
    Case("GMM", "batch_matmul", (1, 128, 128, 128)),
    Case("TBG", "transpose_batch_matmul", (1, 128, 12, 64)),
    Case("NRM", "norm", (1, 256, 256)),
    Case("SFM", "softmax", (256, 256)),
    Case("MM1024", "matmul", (1024, 1024, 1024)),
    Case("MM509", "matmul", (509, 509, 509)),
    Case("GEMV", "gemv", (4096, 4096)),
    Case("QGEMV", "quantized_gemv", (4096, 4096)),
    Case("LN", "layer_norm", (128, 768)),
    Case("RESIZE", "resize", (3, 540, 960, 1080, 1920)),
    Case("HARRIS", "harris", (1080, 1920)),
]
_OTHER_CONFIGURATIONS = [
    Case("GMM-2", "batch_matmul", (1, 512, 32, 512)),
    Case("GMM-3", "batch_matmul", (1, 512, 512, 512)),
    Case("GMM-4", "batch_matmul", (1, 1024, 1024, 1024)),
    Case("C2D-2", "conv2d", (1, 56, 56, 64, 64, 1), _window(1, 0)),
    Case("C2D-3", "conv2d", (1, 14, 14, 256, 256, 3), _window(1, 1)),
    Case("C2D-4", "conv2d", (1, 7, 7, 512, 512, 3), _window(1, 1)),
    Case("DEP-2", "depthwise_conv2d", (1, 112, 112, 64, 3), _window(2, 1)),
    Case("DEP-3", "depthwise_conv2d", (1, 14, 14, 512, 3), _window(2, 1)),
    Case("DEP-4", "depthwise_conv2d", (1, 7, 7, 1024, 3), _window(1, 1)),
    Case("SFM-2", "softmax", (512, 512)),
    Case("SFM-3", "softmax", (1024, 1024)),
    Case("SFM-4", "softmax", (2048, 2048)),
]


def odd_cases(seed: int = 0) -> list[Case]:
    """Ten random shapes whose extents are all odd."""
    rng = random.Random(seed)

    def odd(low: int, high: int) -> int:
        return rng.randrange(low, high) | 1

    def convolution(*channels: int) -> tuple[tuple[int, ...], dict[str, int]]:
        kernel = rng.choice((3, 5))
        sizes = (1, odd(20, 64), odd(20, 64), *channels, kernel)
        return sizes, _window(rng.choice((1, 2)), kernel // 2)

    draws = {
        "matmul": lambda: ((odd(64, 640), odd(64, 640), odd(64, 640)), {}),
        "conv2d": lambda: convolution(odd(16, 96), odd(16, 96)),
        "depthwise_conv2d": lambda: convolution(odd(24, 160)),
        "gemv": lambda: ((odd(512, 2048), odd(512, 2048)), {}),
        "softmax": lambda: ((odd(64, 512), odd(128, 1024)), {}),
        "layer_norm": lambda: ((odd(64, 512), odd(128, 1024)), {}),
    }
    ops = [*draws, *draws][:10]
    return [Case(f"ODD-{number}", op, *draws[op]()) for number, op in enumerate(ops, start=1)]


_EXTRA = [replace(case, group="extra") for case in (*_OTHER_CONFIGURATIONS, *odd_cases())]
CASES = {case.name: case for case in (*_MAIN, *_EXTRA)}
QUICK = ("C2D", "DEP", "GMM", "SFM", "LN")


def names(group: str) -> list[str]:
    """The names of a group's cases."""
    return [name for name, case in CASES.items() if case.group == group]
