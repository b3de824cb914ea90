"""What convolutions and pooling share: a window that slides over a padded, channels-last image."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ops.sizes import Length, at_least, per_axis
from tunesmith.te.axes import ReduceAxis
from tunesmith.te.value import Operand, Symbolic, Value

PerAxis = int | Sequence[int]


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel slides over the spatial axes."""

    sizes: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def outputs(self) -> list[int]:
        padded = [size + 2 * p for size, p in zip(self.sizes, self.padding)]
        spans = [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation)]
        if any(span > size for span, size in zip(spans, padded)):
            raise WorkloadError(f"the kernel spans {spans}, more than the padded input's {padded}")
        return [(size - span) // s + 1 for size, span, s in zip(padded, spans, self.stride)]

    def reads(self, place: Sequence[Value], taps: Sequence[ReduceAxis]) -> list[Value]:
        steps = zip(place, self.stride, taps, self.dilation)
        return [_times(at, s) + _times(tap, d) for at, s, tap, d in steps]


def sliding(
    sizes: dict[str, int], kernel: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> Window:
    """The window of an operator's arguments, which this checks."""
    at_least(1, **sizes)
    rank = len(sizes)
    return Window(
        tuple(map(int, sizes.values())),
        per_axis("kernel", kernel, rank),
        per_axis("stride", stride, rank),
        per_axis("padding", padding, rank, least=0),
        per_axis("dilation", dilation, rank),
    )


def pad(x: te.Tensor, before: Sequence[int], after: Sequence[int], fill: float = 0) -> te.Tensor:
    """`x` with a border of `fill` on its spatial axes."""
    if not any((*before, *after)):
        return x
    batch, *sizes, channels = x.shape

    def element(n: Value, place: Sequence[Value], c: Value) -> Value:
        inside = []
        for at, size, low, high in zip(place, sizes, before, after):
            inside += [at >= low] * (low > 0) + [at < low + size] * (high > 0)
        source = [at - low if low else at for at, low in zip(place, before)]
        return te.if_then_else(te.all(*inside), x[n, *source, c], te.const(fill, x.dtype))

    return image_stage((batch, *map(sum, zip(before, sizes, after)), channels), element, "pad", "c")


def image_stage(
    shape: tuple[Length, ...],
    element: Callable[[Value, Sequence[Value], Value], Operand],
    name: str,
    channel: str,
) -> te.Tensor:
    """A stage over a batch, any number of spatial axes and channels, with the usual axis names."""

    def body(*axes: Value) -> Operand:
        return element(axes[0], axes[1:-1], axes[-1])

    names = ["n", *_spatial_names(len(shape) - 2), channel]
    parameters = [inspect.Parameter(axis, inspect.Parameter.POSITIONAL_ONLY) for axis in names]
    body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return te.compute(shape, body, name)


def _spatial_names(rank: int) -> str:
    return "dhw"[-rank:]


def tap_axes(counts: Sequence[int]) -> list[ReduceAxis]:
    """A reduce axis for each axis of a kernel."""
    names = _spatial_names(len(counts))
    return [te.reduce_axis((0, count), f"r{name}") for name, count in zip(names, counts)]


def _times(value: Symbolic, factor: int) -> Value:
    return value.as_value() if factor == 1 else value * factor
