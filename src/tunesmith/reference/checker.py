"""Judges a kernel's outputs against what the workload's stages say they should be."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tunesmith.errors import ConfigError, WorkloadError
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import FLOAT_KINDS, Array
from tunesmith.ir.workload import Workload
from tunesmith.reference.evaluator import bind, evaluate_at, stages_of
from tunesmith.reference.grids import BUDGET, Grid, cost, sample, size
from tunesmith.reference.inputs import Inputs, index_limits, real_inputs, whole_inputs
from tunesmith.reference.intervals import Interval, is_unknown

Check = Mapping[str, float] | Callable[[list[Array], list[Array]], Any] | None

# The byte that fills an output before a run. It makes a NaN that no arithmetic gives, and no
# valid bool; for integers it avoids -1 and 255, which are common results.
POISON = {dtype: 0xA5 if "int" in dtype else 0xFF for dtype in DTYPES}

_GOOD_SHARE = 0.9  # of outputs that are finite, to look no further for inputs
_WORST_SHARE = 0.75  # of outputs that are NaN or unbounded, past which inputs prove nothing
_SPOT_CHECKS = 32

# Two sets of arrays are held here, in the worker, and on their way there.
_COPIES = 6


def poison(array: Array) -> None:
    """Fill an output, so that `Reference.mismatch` can tell what a kernel left unwritten."""
    _bits(array).fill(_poison_bits(array))


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _poison_bits(array: Array) -> int:
    return int.from_bytes(bytes([POISON[array.dtype.name]]) * array.itemsize)


@dataclass(frozen=True, slots=True)
class _Expected:
    """The bounds of one output, at some flat positions or at all."""

    positions: Array | None
    low: Array
    high: Array
    finite: Array  # where NumPy's result is a number, whatever the bounds allow

    @property
    def may_be_nan(self) -> Array:
        return np.asarray(np.isnan(self.low) | is_unknown(Interval(self.low, self.high)))

    def holds(self, found: Array) -> Array:
        with np.errstate(invalid="ignore"):  # bfloat16 warns of a NaN
            return (found >= self.low) & (found <= self.high)

    def fault(self, output: Array) -> str | None:
        found = output.reshape(-1) if self.positions is None else output.take(self.positions)
        wrong = ~self.holds(found)
        if output.dtype.kind in FLOAT_KINDS and not np.isfinite(found).all():
            wrong = wrong & ~(np.isnan(found) & self.may_be_nan) | self.finite & ~np.isfinite(found)
        if not len(suspects := np.flatnonzero(wrong)):
            return None
        first = suspects[0]
        low, high = self.low[first], self.high[first]
        place = _place(first if self.positions is None else self.positions[first], output)
        expected = f"between {low:.9g} and {high:.9g}" if low < high else str(low)
        expected = (
            "finite" if self.finite[first] and not np.isfinite([low, high]).all() else expected
        )
        return (
            f"{place} is {found[first]!s}, and should be {expected} "
            f"({len(suspects)} of {len(found)} checked elements are wrong)"
        )


def _never_written(position: Any, array: Array) -> str:
    return f"{_place(position, array)} was never written, or comes from what never was"


def _place(position: Any, array: Array) -> str:
    return str([int(index) for index in np.unravel_index(position, array.shape)])


@dataclass(frozen=True, slots=True)
class _Case:
    inputs: list[Array]
    expected: list[_Expected]
    # For each output, where a kernel that passed wrote the poison's value, or no finite one.
    excused: dict[int, Array] = field(default_factory=dict)

    def unexcused(self, number: int, suspect: Array) -> Array:
        excused = self.excused.get(number, np.zeros(0, int))
        return np.setdiff1d(np.flatnonzero(suspect), excused, assume_unique=True)

    def excuse(self, number: int, positions: Array) -> None:
        self.excused[number] = np.union1d(self.excused.get(number, positions), positions)

    def share(self, holds: Callable[[Interval], Any]) -> float:
        intervals = [Interval(item.low, item.high) for item in self.expected]
        return float(np.mean([np.mean(holds(interval)) for interval in intervals]))


class Reference:
    """Inputs for a workload, and the means to tell whether a kernel's outputs on them are right.

    `cases` holds the given `inputs`, or else random sets: ordinary values, which are fit for
    timing, and then small whole numbers. By default an output must lie within the rounding error
    that any legal schedule could have. `check` replaces that by `{"rtol": ..., "atol": ...}`, or
    by a function of the lists of inputs and outputs that says whether they are right.
    """

    def __init__(
        self,
        workload: Workload,
        inputs: Sequence[Any] | None = None,
        check: Check = None,
        seed: int = 0,
    ) -> None:
        self.workload, self._check = workload, validated_check(check)
        _require_room(workload)
        self._rng = np.random.default_rng(seed % 2**64)
        if inputs is not None or not workload.inputs:
            given = bind(workload, () if inputs is None else inputs)
            copies = {buffer: array.copy() for buffer, array in given.items()}
            self._cases = [_Case([*copies.values()], []) if self.calls_user else self._case(copies)]
        else:
            limits = index_limits(workload, self._rng)
            kinds = real_inputs, whole_inputs
            found = [self._best_case(kind(workload, limits, self._rng)) for kind in kinds]
            self._cases = [case for case in found if case]
        if not self._cases:
            raise WorkloadError(
                f"on random inputs {workload.name} gives mostly NaN or an index out of range, so "
                "its kernels cannot be checked: give sample arrays with inputs="
                + ", or tolerances with check= if a scan's bounds grow"
                * bool(workload.scans)
            )
        self.cases = [case.inputs for case in self._cases]

    @property
    def calls_user(self) -> bool:
        """Whether the outputs are judged by a function of the user's."""
        return callable(self._check)

    def mismatch(self, case_number: int, outputs: Sequence[Array]) -> str | None:
        """What is wrong with a kernel's outputs for `cases[case_number]`, or None if nothing is.

        Elements that the kernel left unwritten are found if the outputs were given to `poison`.
        """
        case, buffers = self._cases[case_number], self.workload.outputs
        found = [(array.shape, array.dtype.name) for array in outputs]
        wanted = [(buffer.shape, buffer.dtype) for buffer in buffers]
        if found != wanted:
            return f"the outputs are {found}, and should be {wanted}"
        for number, (buffer, array) in enumerate(zip(buffers, outputs)):
            fault = None
            if not self.calls_user:
                fault = case.expected[number].fault(array) or self._not_finite(case, number, array)
            if fault := self._unwritten(case, number, array, fault is not None) or fault:
                return buffer.name + fault
        if callable(self._check) and not self._check(case.inputs, list(outputs)):
            return "the check= function rejected the outputs"
        return None

    def _best_case(self, candidates: Iterable[Inputs]) -> _Case | None:
        best, best_share = None, -1.0
        for inputs in candidates:
            try:
                case = self._case(inputs)
            except IndexError:
                continue
            useless = case.share(lambda interval: np.isnan(interval.low) | is_unknown(interval))
            share = case.share(lambda interval: np.isfinite(interval.low))
            if share > best_share and (useless <= _WORST_SHARE or self.calls_user):
                best, best_share = case, share
            if best_share >= _GOOD_SHARE:
                break
        return best

    def _case(self, inputs: Inputs) -> _Case:
        wanted = sample(stages_of(self.workload), self.workload.outputs, self._rng, BUDGET)
        return _Case(list(inputs.values()), self._expected(inputs, wanted))

    def _expected(self, inputs: Inputs, wanted: Mapping[Buffer, Grid]) -> list[_Expected]:
        tolerances = self._check if isinstance(self._check, dict) else None
        evaluate = functools.partial(evaluate_at, stages_of(self.workload), inputs, wanted)
        intervals = plain = evaluate(bounded=tolerances is None)
        if tolerances is None and any(np.any(is_unknown(interval)) for interval in intervals):
            plain = evaluate(bounded=False)
        expected = []
        for (buffer, grid), interval, value in zip(wanted.items(), intervals, plain):
            positions = None
            if size(grid) < math.prod(buffer.shape):
                positions = np.ravel_multi_index(np.ix_(*grid), buffer.shape).ravel()
            interval = interval.map(np.ravel)
            interval = interval if tolerances is None else _within(interval.low, **tolerances)
            finite = np.ravel(np.isfinite(value.low) & np.isfinite(value.high))
            expected.append(_Expected(positions, interval.low, interval.high, finite))
        return expected

    def _not_finite(self, case: _Case, number: int, array: Array) -> str | None:
        """NaN and infinity are cheap to find, so they are judged outside the sample too."""
        if array.dtype.kind not in FLOAT_KINDS or case.expected[number].positions is None:
            return None
        if not len(suspects := case.unexcused(number, ~np.isfinite(array))):
            return None
        if not (fault := self._expected_at(case, number, array, suspects).fault(array)):
            case.excuse(number, suspects)
        return fault

    def _unwritten(self, case: _Case, number: int, array: Array, wrong: bool) -> str | None:
        """Any integer may be a true result, and so may that NaN, so some of them are worked out."""
        if array.dtype.kind == "b":
            bits = _bits(array).reshape(-1)
            return _never_written(bits.argmax(), array) if bits.max() > 1 else None
        suspects = case.unexcused(number, _bits(array) == _poison_bits(array))
        if not len(suspects) or (wrong and array.dtype.kind not in FLOAT_KINDS):
            return None
        return self._spot_check(case, number, array, suspects)

    def _expected_at(self, case: _Case, number: int, array: Array, suspects: Array) -> _Expected:
        """The bounds of an output at as many of some flat positions as the budget pays for."""
        buffer, stages = self.workload.outputs[number], stages_of(self.workload)
        chosen = np.append(suspects[-1], self._rng.permutation(suspects))[:_SPOT_CHECKS]
        while True:
            grid = (
                tuple(map(np.unique, np.unravel_index(chosen, array.shape))) if array.ndim else ()
            )
            if len(chosen) == 1 or cost(stages, {buffer: grid}) <= BUDGET:
                break
            chosen = chosen[: len(chosen) // 2]
        (expected,) = self._expected(dict(zip(self.workload.inputs, case.inputs)), {buffer: grid})
        return expected

    def _spot_check(self, case: _Case, number: int, array: Array, suspects: Array) -> str | None:
        expected = self._expected_at(case, number, array, suspects)
        # Only the poisoned elements are in question: the others may be for `check=` to judge.
        places = np.arange(array.size) if expected.positions is None else expected.positions
        found = array.take(places)
        possible = expected.holds(found)
        if array.dtype.kind in FLOAT_KINDS:
            possible = expected.may_be_nan & ~expected.finite
        stale = (_bits(found) == _poison_bits(array)) & ~possible
        if stale.any():
            return _never_written(places[stale.argmax()], array)
        case.excuse(number, suspects)
        return None


def _require_room(workload: Workload) -> None:
    buffers = (*workload.inputs, *workload.outputs)
    needed = sum(math.prod(buffer.shape) * DTYPES[buffer.dtype].size for buffer in buffers)
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _COPIES
    if needed > limit:
        raise WorkloadError(
            f"the arrays of {workload.name} take {needed >> 20} MiB, and the limit for measuring "
            f"is {limit >> 20} MiB, 1/{_COPIES} of this machine's memory: tune a smaller shape"
        )


def validated_check(check: Check) -> Check:
    if check is None or callable(check):
        return check
    if not (
        isinstance(check, Mapping)
        and check
        and check.keys() <= {"rtol", "atol"}
        and all(isinstance(x, int | float) and 0 <= x < math.inf for x in check.values())
    ):
        raise ConfigError(
            "check must be a function of (inputs, outputs), or give rtol and atol as numbers of "
            f"at least 0, not {check!r}"
        )
    return dict(check)


def _within(values: Array, rtol: float = 0.0, atol: float = 0.0) -> Interval:
    wide = values.astype("float64")
    margin = np.where(np.isfinite(wide), atol + rtol * np.abs(np.nan_to_num(wide)), 0.0)
    return Interval(wide - margin, wide + margin)
