"""What a stage reads, how its axes move those reads, and what it does with them."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod

from tunesmith.ir.dtypes import DTYPES, is_float
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Var, walk
from tunesmith.ir.index import Index, as_index, combination, is_structured, reads_memory, variables
from tunesmith.ir.operators import SLOW
from tunesmith.ir.sizes import is_sized, volume
from tunesmith.ir.stage import Stage

# The stride of a loop that moves an index in no regular way.
SCATTERED = 1000.0

Operations = Mapping[tuple[str, str], int]  # how many there are of each name and type


@dataclass(frozen=True, slots=True)
class Access:
    """One place where a buffer is read."""

    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def offset(self) -> Index:
        """The position in the dense buffer. A row whose length is a size has a gap after it."""
        shape = tuple(n + is_sized(n) for n in self.buffer.shape)
        return combination(zip(self.indices, dense_strides(shape)))


@functools.lru_cache(maxsize=1 << 10)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a row-major array, in elements."""
    return tuple(volume(shape[dim + 1 :]) for dim in range(len(shape)))


@functools.lru_cache(maxsize=1 << 10)
def accesses(stage: Stage) -> tuple[Access, ...]:
    """The distinct loads of a stage in normal form, in the order in which they are written."""
    loads = (node for node in walk(stage.values) if isinstance(node, Load))
    return tuple(Access(load.buffer, tuple(map(as_index, load.indices))) for load in loads)


@functools.lru_cache(maxsize=1 << 10)
def buffers_read(stage: Stage) -> tuple[Buffer, ...]:
    """The distinct buffers among a stage's accesses."""
    return tuple(dict.fromkeys(access.buffer for access in accesses(stage)))


@functools.lru_cache(maxsize=1 << 10)
def operations(stage: Stage, fixed: frozenset[Var] = frozenset()) -> Operations:
    """What one point of a stage does with data, less what depends on some `fixed` axes alone."""
    ops = [n for n in walk(stage.values) if isinstance(n, Op) and reads_memory(n)]
    ops = [op for op in ops if not (fixed and fixed >= variables(op))]
    if stage.reducer:
        ops += [node for node in walk(stage.reducer.combine) if isinstance(node, Op)]
    return counted(ops)


def counted(ops: Iterable[Op]) -> Counter[tuple[str, str]]:
    """Operations by name and type. An integer's division by a constant is a product and a shift."""
    found = Counter[tuple[str, str]]()
    for op in ops:
        quick = (
            op.name in ("floordiv", "mod") and type(op.args[1]) is Const and not is_float(op.dtype)
        )
        found.update((name, op.dtype) for name in (("mul", "shr") if quick else (op.name,)))
    return found


def is_costly(node: Expr) -> bool:
    """Whether a node is an operation on data that takes many instructions."""
    return type(node) is Op and node.name in SLOW and reads_memory(node)


@functools.lru_cache(maxsize=1 << 10)
def divisors(stage: Stage) -> dict[Var, tuple[int, ...]]:
    """For each axis, the constants that a stage divides it by, in rising order."""
    found = defaultdict[Var, set[int]](set)
    for node in walk(stage.values):
        if isinstance(node, Op) and node.name in ("floordiv", "mod") and is_structured(node):
            for atom, n in as_index(node.args[0]).terms.items():
                if n == 1 and isinstance(atom, Var):
                    found[atom].add(as_index(node.args[1]).const)
    return {axis: tuple(sorted(each)) for axis, each in found.items()}


@functools.lru_cache(maxsize=1 << 10)
def points(stage: Stage) -> int:
    """How many times a stage's values are needed."""
    return prod(axis.extent for axis in stage.axes + stage.reduce_axes)


@functools.lru_cache(maxsize=1 << 10)
def item_size(stage: Stage) -> int:
    """The size of the widest data that a stage works on. Indices count only if they are all."""
    dtypes = {node.dtype for node in walk(stage.values) if reads_memory(node)}
    dtypes |= {output.dtype for output in stage.outputs}
    return max(DTYPES[dtype].size for dtype in dtypes - {"int64", "uint64", "bool"} or dtypes)


def slopes(index: Index) -> dict[Var, float]:
    """How far a step of each variable moves an index, on average."""
    found: dict[Var, float] = {}
    for atom, n in index.terms.items():
        if type(atom) is Var:
            found[atom] = found.get(atom, 0) + n
        else:
            for variable, slope in _atom_slopes(atom).items():
                found[variable] = found.get(variable, 0) + n * slope
    return found


@functools.lru_cache(maxsize=1 << 12)
def _atom_slopes(atom: Expr) -> dict[Var, float]:
    if isinstance(atom, Op) and is_structured(atom):
        a, b = map(as_index, atom.args)
        scale = 1 / b.const if atom.name == "floordiv" else 1
        return {variable: slope * scale for variable, slope in (slopes(b) | slopes(a)).items()}
    return dict.fromkeys(variables(atom), SCATTERED)


def in_loops(index: Index, bindings: Mapping[Var, Index]) -> Index:
    """An index in terms of loops. An opaque part stands as a jump in each axis that it uses."""
    opaque = [a for a in index.terms if type(a) is not Var and not is_structured(a)]
    jumps = [(bindings[axis], int(SCATTERED)) for atom in opaque for axis in variables(atom)]
    plain = index.substitute(bindings)
    return combination([(plain, 1), *jumps]) if jumps else plain
