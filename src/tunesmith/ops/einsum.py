"""Sums of products, in the notation of `numpy.einsum`."""

from __future__ import annotations

import functools
import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tunesmith import te
from tunesmith.errors import WorkloadError
from tunesmith.ir.dtypes import computed_in
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.workload import Workload
from tunesmith.ops.sizes import Length
from tunesmith.te.halves import promoted
from tunesmith.te.sizes import as_extent
from tunesmith.te.tensor import Tensor

# Trying every order of contraction takes a time that grows with the factorial of the operands.
MAX_OPTIMAL_OPERANDS = 5
MAX_OPERANDS = 32
TYPICAL_SIZE = 256  # what a size counts as in choosing the order

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")

Labels = tuple[str, ...]


class Notation(NamedTuple):
    """A specification spelt out, with a label for every axis."""

    inputs: list[Labels]
    output: Labels
    extents: dict[str, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.extents[label] for label in self.output)


class _Operand(NamedTuple):
    tensor: Tensor
    labels: Labels

    @property
    def varying(self) -> Labels:
        """Its distinct labels, without those that it is broadcast along."""
        return tuple(
            {label: None for label, n in zip(self.labels, self.tensor.buffer.shape) if n > 1}
        )


def einsum(
    spec: str, *shapes: Sequence[Length], dtype: DTypeLike | Sequence[DTypeLike] = "float32"
) -> Workload:
    """`numpy.einsum(spec, ...)` of arrays with these shapes, and one dtype or one for each.

    Three or more operands are contracted in pairs, in the order of `numpy.einsum_path`.
    """
    notation = parse(spec, shapes)
    dtypes: list[Any] = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(shapes)
    if len(dtypes) != len(shapes):
        raise WorkloadError(f"dtype must be one type or {len(shapes)} of them, not {dtype!r}")
    inputs = [te.placeholder(*pair, f"x{n}") for n, pair in enumerate(zip(shapes, dtypes))]
    common = promoted([tensor.dtype for tensor in inputs])
    contract = functools.partial(_contract, notation.extents, computed_in(common))

    operands = list(map(_Operand, inputs, notation.inputs))
    for n, operand in enumerate(operands):  # What only one operand has is summed before products.
        kept = _needed([operand], operands[:n] + operands[n + 1 :], notation.output)
        if len(operands) > 1 and kept != operand.varying:
            operands[n] = contract([operand], kept, f"sum{n}")
    for step, places in enumerate(_path(operands, notation)[:-1]):
        chosen = [operands[n] for n in sorted(places)]
        operands = [operand for n, operand in enumerate(operands) if n not in places]
        operands.append(contract(chosen, _needed(chosen, operands, notation.output), f"t{step}"))
    return Workload([*inputs, contract(operands, notation.output, "y", common).tensor], "einsum")


def parse(spec: str, shapes: Sequence[Sequence[Length]]) -> Notation:
    """What a specification means for operands of these shapes."""
    if not isinstance(spec, str):
        raise WorkloadError(f"einsum takes subscripts first, such as 'ij,jk->ik', not {spec!r}")
    left, arrow, right = spec.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise WorkloadError(f"{spec!r} has {len(terms)} operands, but {len(shapes)} are given")
    if len(terms) > MAX_OPERANDS:
        raise WorkloadError(f"einsum takes at most {MAX_OPERANDS} operands, not {len(terms)}")
    checked = [_extents(term, shape) for term, shape in zip(terms, shapes)]
    inputs = [_input_labels(term, shape) for term, shape in zip(terms, checked)]

    extents: dict[str, int] = {}
    for labels, shape in zip(inputs, checked):
        own = dict(zip(labels, shape))
        for label, extent in zip(labels, shape):
            known = extents.get(label, 1)
            if own[label] != extent or (known != extent and 1 not in (known, extent)):
                other = known if own[label] == extent else own[label]
                what = label if len(label) == 1 else "an axis of the ellipsis"
                raise WorkloadError(f"in {spec!r}, {what} has the extents {extent} and {other}")
            extents[label] = extent if known == 1 else known
    if len(extents) > len(string.ascii_letters):
        raise WorkloadError(f"{spec!r} has more than {len(string.ascii_letters)} distinct axes")

    dots = _ellipsis(sum(len(label) > 1 for label in extents))
    if not arrow:
        once = [label for label, n in Counter(left).items() if n == 1 and label in extents]
        return Notation(inputs, (*dots, *sorted(once)), extents)
    before, ellipsis, after = _split(right)
    if dots and not ellipsis:
        raise WorkloadError(f"the output of {spec!r} needs '...' for the operands' other axes")
    for label in before + after:
        if label not in extents or right.count(label) > 1:
            fault = "is there twice" if label in extents else "is in no operand"
            raise WorkloadError(f"{label}, in the output of {spec!r}, {fault}")
    return Notation(inputs, (*before, *dots, *after), extents)


def _split(term: str) -> tuple[str, ...]:
    if not (match := _TERM.fullmatch(term)):
        raise WorkloadError(f"the subscripts {term!r} must be letters, with at most one '...'")
    return match.groups("")


def _extents(term: str, shape: object) -> list[int]:
    found = list(map(as_extent, shape)) if isinstance(shape, tuple | list) else [None]
    if None in found:
        raise WorkloadError(
            f"the shape of {term!r} must be a tuple of integers or sizes, not {shape!r}"
        )
    return [extent for extent in found if extent is not None]


def _input_labels(term: str, shape: Sequence[int]) -> Labels:
    before, ellipsis, after = _split(term)
    spare = len(shape) - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise WorkloadError(f"the subscripts {term!r} do not fit the shape {tuple(shape)}")
    return (*before, *_ellipsis(spare), *after)


def _ellipsis(rank: int) -> Labels:
    """Labels that count from the right, as broadcasting does."""
    return tuple(f"e{n}" for n in reversed(range(rank)))


def _needed(chosen: list[_Operand], others: list[_Operand], output: Labels) -> Labels:
    """The labels of `chosen` that the output or another operand has too."""
    later = set(output).union(*(operand.varying for operand in others))
    return tuple({label: None for each in chosen for label in each.varying if label in later})


def _path(operands: list[_Operand], notation: Notation) -> list[tuple[int, ...]]:
    """The places of the operands that each step takes out. Its result goes to the end."""
    letters = dict(zip(notation.extents, string.ascii_letters))
    terms = [operand.varying for operand in operands]
    *left, right = (
        "".join(letters[label] for label in term if notation.extents[label] > 1)
        for term in (*terms, notation.output)
    )
    typical = {
        x: min(int(n), TYPICAL_SIZE) if is_sized(n) else n for x, n in notation.extents.items()
    }
    stand_ins = [np.broadcast_to(False, [typical[x] for x in term]) for term in terms]
    # Without a limit on memory of its own, NumPy allows no intermediate above the largest operand.
    method = "optimal" if len(terms) <= MAX_OPTIMAL_OPERANDS else "greedy", 2**62
    path, _ = np.einsum_path(f"{','.join(left)}->{right}", *stand_ins, optimize=method)
    return path[1:]


def _contract(
    extents: dict[str, int],
    dtype: str,
    operands: list[_Operand],
    kept: Labels,
    name: str,
    result: str | None = None,
) -> _Operand:
    """The product of operands, summed over every label that is not kept."""
    summed = {
        label: te.reduce_axis((0, extents[label]), label)
        for operand in operands
        for label in operand.varying
        if label not in kept
    }

    def element(*indices: Any) -> Any:
        at = dict(zip(kept, indices)) | summed
        factors = (
            tensor[
                tuple(at[x] if n > 1 else 0 for x, n in zip(labels, tensor.buffer.shape))
            ].astype(dtype)
            for tensor, labels in operands
        )
        product = functools.reduce(operator.mul, factors)
        if not summed:
            return product.astype(result or dtype)
        return te.sum(product, axis=list(summed.values()), dtype=result or dtype)

    return _Operand(te.compute([extents[label] for label in kept], element, name), kept)
