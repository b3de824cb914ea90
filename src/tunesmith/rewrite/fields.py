"""Keeps a sum's weights of a few bits in words, in one order, however they were packed.

Only their range matters, so no spelling of the shifts and masks has to be recognised.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import prod

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics.matching import fits
from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var, rebuilt, rewriter
from tunesmith.ir.index import Index, as_index, bounds, buffers_in, has_check, variables
from tunesmith.ir.operators import UNROUNDED, constant
from tunesmith.ir.simplify import nonnegative, simplify, substitution
from tunesmith.ir.sizes import is_sized
from tunesmith.ir.stage import Stage
from tunesmith.rewrite.factors import digits_of, is_safe, widened

WORD_BITS = 32


@functools.lru_cache(maxsize=1 << 8)
def field_stages(stage: Stage, name: str, most_bits: int, staged: bool) -> list[Stage]:
    """The words, with `staged` the weights that come of them, and the sum over one reduce axis."""
    if is_sized(*(axis.extent for axis in stage.reduce_axes)):
        raise ScheduleError("it needs a fixed number of terms")
    k = Var(stage.reduce_axes[-1].name, prod(axis.extent for axis in stage.reduce_axes))
    if len(stage.reduce_axes) == 1:
        (k,) = stage.reduce_axes
    joined = substitution(digits_of(k, stage.reduce_axes))
    values = [rewriter(_in_integers)(joined(value)) for value in stage.values]
    odd = Var("odd", 2)
    in_pairs = substitution({k: as_index(Var("pair", -(-k.extent // 2))) * 2 + as_index(odd)})
    added: list[Stage] = []

    def is_field(node: Expr) -> bool:
        if DTYPES[node.dtype].kind not in ("signed", "unsigned") or len(buffers_in(node)) != 1:
            return False
        low, high = bounds(node)
        narrow = 0 < high - low < 1 << most_bits and fits(node, "int32") and is_safe(node)
        # A zero point is as narrow, but stays the same for a group of terms.
        return narrow and odd in variables(in_pairs(node)) and bool(_used(stage.axes, node))

    @functools.cache
    def repack(node: Expr) -> Expr:
        if has_check(node) or not is_field(node):
            return simplify(rebuilt(node, repack))
        words, field = _words(f"{name}_words{len(added) or ''}", node, stage.axes, k)
        added.append(words)
        return field if node.dtype == "int32" else Op("cast", (field,), node.dtype)

    values = [rewriter(_in_integers)(repack(value)) for value in values]
    if not added:
        raise ScheduleError(f"it reads no weights of at most {most_bits} bits")
    if staged:
        values = _staged(name, values, [*added], added, stage.axes, k)
    return [
        *added,
        Stage(stage.name, stage.axes, stage.outputs, tuple(values), (k,), stage.reducer),
    ]


def _used(axes: Sequence[Var], node: Expr) -> list[Var]:
    return [axis for axis in axes if axis in variables(node)]


def _in_integers(node: Expr) -> Expr:
    """Small integers reach float32 from int32, and take a whole zero point with them."""
    match node:
        case Op("cast", (x,), "float32") if fits(x, "int16") and not isinstance(x, Index):
            return Op("cast", (widened(x, 32),), "float32")
        case Op("add" | "sub" as name, (Op("cast", (x,)), Const(zero)), "float32") if (
            fits(x, "int16") and abs(zero) < 1 << 15 and zero == int(zero)
        ):
            level = Op(name, (widened(x, 32), constant(zero, "int32")), "int32")
            return Op("cast", (level,), "float32")
    return node


def _words(name: str, level: Expr, spatial: Sequence[Var], k: Var) -> tuple[Stage, Expr]:
    """A stage of words that hold a level's values along `k`, and the level as a field of those."""
    low, high = bounds(level)
    bits = 1 << ((high - low).bit_length() - 1).bit_length()
    count, signed = WORD_BITS // bits, low == -(1 << bits - 1)
    word, mask = Var(k.name, -(-k.extent // count)), (1 << bits) - 1

    def op(name: str, a: Expr, b: Expr | int) -> Expr:
        return Op(name, (a, constant(b, "int32") if isinstance(b, int) else b), "int32")

    stored = op("sub", widened(level, 32), low)
    fields = []
    for place in range(min(count, k.extent)):
        at = as_index(word) * count + place
        arms = substitution({k: at})(stored), constant(0, "int32")
        field = simplify(Op("select", (nonnegative(k.extent - 1 - at), *arms), "int32"))
        fields.append(op("shl", field, place * bits))
    value = functools.reduce(functools.partial(op, "or"), fields)
    if signed:
        value = op("xor", value, sum(-low << place * bits for place in range(count)))
    axes = (*_used(spatial, level), word)
    buffer = Buffer(name, tuple(axis.extent for axis in axes), "int32")
    stage = Stage(name, axes, (buffer,), (value,))

    read = Load(buffer, (*map(as_index, axes[:-1]), as_index(k) // count))
    start = as_index(k) % count * bits
    if signed:  # Two shifts give the sign too, where a mask would leave a subtraction.
        top = op("shl", read, simplify(Op("cast", (WORD_BITS - bits - start,), "int32")))
        return stage, op("shr", top, WORD_BITS - bits)
    field = op("and", op("shr", read, simplify(Op("cast", (start,), "int32"))), mask)
    return stage, op("add", field, low) if low else field


def _staged(
    name: str,
    values: list[Expr],
    words: list[Stage],
    added: list[Stage],
    spatial: Sequence[Var],
    k: Var,
) -> list[Expr]:
    """The values, with a stage for each largest float that is made of the words' axes alone."""
    buffers = {each.outputs[0] for each in words}
    own = {k}.union(*(each.axes for each in words))

    @functools.cache
    def split(node: Expr) -> Expr:
        if buffers.isdisjoint(buffers_in(node)):
            return node
        plain = isinstance(node, Op) and node.name != UNROUNDED and is_float(node.dtype)
        if not (plain and variables(node) <= own and is_safe(node) and not has_check(node)):
            return rebuilt(node, split)
        *batch, column = _used(spatial, node)
        axes = (*batch, k, column)
        label = f"{name}_weights{len(added) - len(words) or ''}"
        buffer = Buffer(label, tuple(axis.extent for axis in axes), node.dtype)
        added.append(Stage(label, axes, (buffer,), (node,)))
        return Load(buffer, tuple(map(as_index, axes)))

    return list(map(split, values))
