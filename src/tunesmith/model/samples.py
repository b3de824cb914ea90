"""Made-up inputs, on which a model can be timed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tunesmith.errors import ConfigError
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.operators import Array
from tunesmith.model.model import Model
from tunesmith.model.sizes import listed_sizes, typical_sizes
from tunesmith.runtime.compiled_model import CompiledModel, shapes_at
from tunesmith.tuning.sizes import SizesLike


def sample_calls(
    model: Model, compiled: CompiledModel, sizes: SizesLike
) -> Iterator[tuple[dict[str, int], list[Array]]]:
    """The sizes and the inputs of a call at each of `sizes`, or else of a usual one.

    Floats are normal. Integers are ones, which suit a mask, or zeros if an index must be less.
    """
    rng = np.random.default_rng(0)
    for call in typical_sizes(model.plan)[:1] if sizes is None else listed_sizes(model.plan, sizes):
        for whole in (1, 0):
            try:
                inputs = [
                    np.asarray(rng.standard_normal(b.shape), b.dtype)
                    if is_float(b.dtype)
                    else np.full(b.shape, whole, b.dtype)
                    for b in shapes_at(compiled.program, call).inputs
                ]
                compiled(*inputs)
                break
            except (IndexError, ValueError) as error:
                reason = error
        else:
            raise ConfigError(f"{model.name} cannot be timed at the sizes {dict(call)}: {reason}")
        yield dict(call), inputs
