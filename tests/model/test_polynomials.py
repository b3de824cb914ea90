"""Polynomials simplify only in ways that keep their values."""

import itertools
import operator
import random

from tunesmith.model.folding import tabulated
from tunesmith.model.polynomials import Axis, Symbol, maximum, minimum, nonnegative, substituted
from tunesmith.model.tensors import flattened, unflattened

N, M = Symbol("n", 4), Symbol("m", 3)
ROW, COLUMN = Axis(N.poly), Axis(4)
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul)),
    (minimum, min),
    (maximum, max),
]


def drawn(rng, points, depth):
    """A polynomial, and its values at some points as Python's integers give them."""
    if not depth:
        leaf = rng.choice([N, M, ROW, COLUMN, rng.randint(-2, 8)])
        return (
            (leaf, [leaf] * len(points))
            if isinstance(leaf, int)
            else (leaf.poly, [p[leaf] for p in points])
        )
    left, lefts = drawn(rng, points, depth - 1)
    if rng.random() < 0.4:
        right = rng.choice([2, 3, 4, N.poly, N.poly * 4, N.poly + M.poly])
        ours = theirs = rng.choice([operator.floordiv, operator.mod])
        rights = [int(tabulated(right, point)) for point in points]
    else:
        (right, rights), (ours, theirs) = drawn(rng, points, depth - 1), rng.choice(OPERATIONS)
    return ours(left, right), list(map(theirs, lefts, rights))


def test_values_are_kept_and_proofs_hold():
    rng, proofs = random.Random(0), 0
    grid = itertools.product(range(1, 5), range(4), range(4), range(4))
    points = [dict(zip((N, M, ROW, COLUMN), point)) for point in grid if point[2] < point[0]]
    for _ in range(400):
        dim, values = drawn(rng, points, rng.randint(1, 3))
        assert [tabulated(dim, point) for point in points] == values, dim
        assert substituted(dim, points[-1]) == values[-1]
        proofs += (proved := nonnegative(dim))
        assert not proved or min(values) >= 0, dim
    assert proofs > 100


def test_a_reshape_and_its_inverse_leave_no_division():
    shape = [N.poly, M.poly + 1, 4]
    index = [Axis(dim).poly for dim in shape]
    assert unflattened(flattened(index, shape), shape) == index
    position = Axis(N.poly * (M.poly + 1) * 4).poly
    assert flattened(unflattened(position, shape), shape) == position
