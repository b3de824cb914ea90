"""Trying a user's reducer on samples, since schedules rely on its algebra."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import is_float
from tunesmith.ir.expr import Const, Expr, Op, Param, walk
from tunesmith.ir.operators import Array, apply, convert
from tunesmith.ir.stage import Reducer

_SAMPLES = 256
_TOLERANCE = 1e-4
# Few distinct values, so that ties occur; and no three of them cancel.
_POSITIVE = (1.0, 2.0, 3.25, 6.5)
_SIGNED = (*_POSITIVE, -0.375, -5.75)


def _evaluate(roots: Sequence[Expr], operands: Sequence[Array]) -> list[Array]:
    values: dict[Expr, Array] = {}
    for node in walk(roots):
        match node:
            case Const(value, dtype):
                values[node] = np.asarray(value, dtype)
            case Param(position) if position < len(operands):
                values[node] = operands[position]
            case Op(name, args, dtype):
                values[node] = apply(name, [values[arg] for arg in args], dtype)
            case _:
                raise WorkloadError("a reducer's identity must be a constant")
    return [values[root] for root in roots]


def fold_constant(node: Expr) -> Const:
    """The value of an expression of constants, such as `-te.const(math.inf)`."""
    return Const(_evaluate([node], [])[0].item(), node.dtype)


def check_laws(reducer: Reducer, name: str) -> None:
    """Refuse a reducer whose result would depend on the order or the grouping of its terms."""
    rng = np.random.default_rng(0)
    dtypes = [item.dtype for item in reducer.identity]
    # Tuples carry counts and weights, for which negative samples would be unfair.
    pool = _SIGNED if len(dtypes) == 1 else _POSITIVE

    def sample() -> list[Array]:
        return [convert(rng.choice((0, 1) if t == "bool" else pool, _SAMPLES), t) for t in dtypes]

    def join(left: list[Array], right: list[Array]) -> list[Array]:
        return _evaluate(reducer.combine, left + right)

    a, b, c = sample(), sample(), sample()
    unit = [np.full(_SAMPLES, item.value, item.dtype) for item in reducer.identity]
    for fault, law, left, right in (
        ("is not commutative", "f(a, b) == f(b, a)", join(a, b), join(b, a)),
        (
            "is not associative",
            "f(f(a, b), c) == f(a, f(b, c))",
            join(join(a, b), c),
            join(a, join(b, c)),
        ),
        ("has a wrong identity", "f(identity, a) == a", join(unit, a), a),
        # Partial results that have no terms yet are joined too.
        ("has a wrong identity", "f(identity, identity) == identity", join(unit, unit), unit),
    ):
        if not all(map(_agree, left, right)):
            raise WorkloadError(
                f"the reducer {name} {fault}: {law} fails, so schedules would change its result"
            )


def _agree(left: Array, right: Array) -> bool:
    if is_float(left.dtype.name):
        return np.allclose(left, right, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
    return bool(np.all(left == right))
