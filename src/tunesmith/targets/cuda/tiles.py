"""Spells out a warp's tensorized loops: each thread's fragments, the instruction and its results.

An operand comes by `ldmatrix` where it lies in shared memory in aligned runs of 16 bytes, along
either of its axes. Otherwise each thread gathers its own elements.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import cast

from tunesmith.errors import ScheduleError
from tunesmith.intrinsics import Intrinsic
from tunesmith.intrinsics.cuda import DEPTH_BYTES, SUMS
from tunesmith.ir.dtypes import DTYPES
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var
from tunesmith.ir.index import ZERO, Index, as_index, buffers_in, extreme, has_check, variables
from tunesmith.ir.simplify import nonnegative, substitution
from tunesmith.lower.nodes import (
    Allocate,
    Body,
    For,
    If,
    LoopTree,
    Statement,
    Store,
    rewritten,
    statements,
)
from tunesmith.lower.tiles import TILE, operands, with_intrinsics
from tunesmith.schedule.tiles import TENSORIZED
from tunesmith.targets.cuda.shuffles import RESULT, WARP
from tunesmith.targets.cuda.threads import coarse, threads_of

# The values of these are four registers.
LDMATRIX, LDMATRIX_TRANSPOSED = "ldmatrix", "ldmatrix.trans"  # of this lane's row
UNZIPPED = "unzipped"  # of pairs of bytes, whether the later two came first, and if it is A
GATHERED = "gathered"  # of its elements
# The name of an intrinsic follows. It takes two fragments and the sums so far, and gives the sums.
INSTRUCTION = "tile "

_RUN_BYTES = 16


def with_guarded_tiles(program: LoopTree) -> LoopTree:
    """A program in which guards choose between a whole tile and its plain loops.

    Unlike a branch, those may differ among a thread's virtual threads.
    """

    def change(choice: Statement) -> Body:
        match choice:
            case If(_, (For(kind="tensorized", body=(Store() as update,)) as whole,), plain):
                cut = -1 - reduce(partial(extreme, "min"), update.guards)

                def guarded(each: Statement) -> Body:
                    if isinstance(each, Store):
                        each = replace(each, guards=(cut, *each.guards))
                    return (each,)

                return whole, *rewritten(plain, guarded)
        return (choice,)

    def coarsened(each: Statement) -> Body:
        """An axis that is padded to a call's size has a guard, which cuts no tile."""
        if isinstance(each, Store):
            each = replace(each, guards=tuple(map(coarse, each.guards)))
        return (each,)

    program = with_intrinsics(replace(program, body=rewritten(program.body, coarsened)))
    return replace(program, body=rewritten(program.body, change))


def with_fragments(launch: For) -> For:
    """A launch whose tensorized loops are single stores. Its barriers must have been placed."""
    if not any(isinstance(s, For) and s.kind == TENSORIZED for s in statements(launch.body)):
        return launch
    x = threads_of(launch)[0]
    scopes = {s.buffer: s.scope for s in statements(launch.body) if isinstance(s, Allocate)}

    def change(loop: Statement) -> Body:
        if not isinstance(loop, For) or loop.kind != TENSORIZED:
            return (loop,)
        _check(loop.annotations[TILE].intrinsic, x)
        update = partial(_update, loop, x, scopes)
        return rewritten(loop.body, lambda s: (update(s) if isinstance(s, Store) else s,))

    return replace(launch, body=rewritten(launch.body, change))


def _check(intrinsic: Intrinsic, x: Var) -> None:
    axes, inputs = intrinsic.axes, intrinsic.computes.inputs
    found = [sorted(map(axes.index, intrinsic.layouts[buffer])) for buffer in inputs]
    if (
        (intrinsic.stage.outputs[0].shape, intrinsic.thread_axes, len(axes)) != (SUMS, 2, 6)
        or found != [[0, 2, 5], [1, 3, 4, 5]]
        or {DTYPES[buffer.dtype].size * axes[-1].extent for buffer in inputs} != {DEPTH_BYTES}
    ):
        raise ScheduleError(f"{intrinsic.name} must have the axes of the built-in mma intrinsics")
    if x.extent % WARP:
        raise ScheduleError(
            f"a launch needs whole warps along threadIdx.x for {intrinsic.name}, and has "
            f"{x.extent} threads there; bind its other loops to a multiple of {WARP}"
        )


def _update(loop: For, x: Var, scopes: dict[Buffer, str], store: Store) -> Store:
    intrinsic, (r, s, c, k) = loop.annotations[TILE].intrinsic, loop.variables
    half, line = Var("half", 2), Var("line", 8)  # of an operand's 16 rows or columns
    rows = {x: as_index(line) * 4, r: as_index(half)}
    columns = {x: as_index(line) // 2, c: as_index(line) % 2, s: as_index(half)}
    fragments = []
    for operand, place in zip(operands(store), (rows, columns)):
        if local := [b.name for b in buffers_in(operand) if scopes.get(b) == "local"]:
            raise ScheduleError(
                f"a launch needs the operands of {intrinsic.name} where all of a warp can read "
                f"them, and {local[0]!r} is local; make it shared"
            )
        shared = [buffer for buffer in scopes if scopes[buffer] == "shared"]
        element = substitution(place)(operand)
        fragments.append(
            _fragment(element, (half, line, k), as_index(x) % WARP, shared, place is rows)
        )
    points = (dict(zip((r, s, c), map(as_index, each))) for each in product(range(2), repeat=3))
    places = tuple(cast(Load, substitution(point)(store.places[0])) for point in points)
    dtype = places[0].dtype
    sums = Op(INSTRUCTION + intrinsic.name, (*fragments, *places), dtype)
    results = (Op(RESULT, (sums, Const(n, "int32")), dtype) for n in range(len(places)))
    return Store(places, tuple(results), store.guards)


def _fragment(
    element: Expr,
    axes: tuple[Var, Var, Var],
    lane: Index,
    shared: Collection[Buffer],
    is_left: bool,
) -> Expr:
    """A thread's registers of an operand, whose axes are a half, a line in that, and a term."""
    (half, line, term), run = axes, _RUN_BYTES // DTYPES[element.dtype].size

    def at(*place: Index | int) -> Expr:
        return substitution(dict(zip(axes, map(as_index, place))))(element)

    def lies(steps: dict[Var, int]) -> bool:
        """Whether these digits, with these strides, fill aligned runs of shared memory."""
        if not isinstance(element, Load) or element.buffer not in shared or has_check(element):
            return False
        rest = as_index(element.indices[0]) - Index(dict(steps.items()))
        aligned = not any(n % run for n in (rest.const, *rest.terms.values()))
        return aligned and variables(rest).isdisjoint(steps)

    # Lanes 8 q to 8 q + 7 name the rows of register q.
    row, low, high = lane % 8, lane // 8 % 2, lane // 16
    odd, late = (low, high) if is_left else (high, low)
    if lies({term: 1}):
        return Op(LDMATRIX, (at(odd, row, late * run),), "int32")
    if run == 8 and lies({line: 1}):
        return Op(LDMATRIX_TRANSPOSED, (at(odd, ZERO, late * run + row),), "int32")
    if run == 16 and lies({half: 1, line: 2}):
        # It transposes pairs of bytes, so a thread gets its four terms of both halves two at a
        # time. Some take the later two first, so that the rows of a matrix lie in different banks.
        pair = (low + row // 4) % 2
        pairs = at(ZERO, ZERO, high * run + row // 2 * 4 + pair * 2 + row % 2)
        words = Op(LDMATRIX_TRANSPOSED, (pairs,), "int32")
        return Op(UNZIPPED, (words, nonnegative(lane % 4 - 2), Const(is_left, "bool")), "int32")
    size, registers = run // 4, (q if is_left else q[::-1] for q in product(range(2), repeat=2))
    own = (
        at(odd, lane // 4, lane % 4 * size + late * run + n)
        for late, odd in registers
        for n in range(size)
    )
    return Op(GATHERED, tuple(own), "int32")
