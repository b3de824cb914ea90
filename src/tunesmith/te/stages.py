"""Makes a stage of some values, and a stage before it of each reduction inside them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunesmith.errors import WorkloadError
from tunesmith.ir.bounds import normalized
from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Param, Var, rebuilt, rewriter, walk
from tunesmith.ir.index import has_check
from tunesmith.ir.scans import as_scan
from tunesmith.ir.simplify import TRUE
from tunesmith.ir.stage import Definition, Reducer, Scan, Stage
from tunesmith.ir.validate import MAX_NAME, check_name, check_stage, check_stage_count
from tunesmith.te.folds import Fold
from tunesmith.te.value import Value
from tunesmith.te.weak import settle


def define(
    name: str,
    output_names: Sequence[str],
    axes: tuple[Var, ...],
    values: Sequence[Value],
    reduce_axes: tuple[Var, ...] = (),
    reducer: Reducer | None = None,
) -> Definition:
    """The stage that has these values."""
    roots, read, twins = _parts(name, axes + reduce_axes, values, reducer)

    def typed(nodes: tuple[Expr, ...]) -> Definition:
        shape, (terms, fold) = tuple(axis.extent for axis in axes), _parted(nodes, len(values))
        outputs = tuple(Buffer(check_name(n), shape, x.dtype) for n, x in zip(output_names, terms))
        return _linked(Stage(name, axes, outputs, terms, reduce_axes, fold), read)

    narrow, exact = settle(roots, twins, "float32")
    definition = typed(narrow)
    if exact:
        return definition
    return replace(definition, wide=typed(settle(roots, twins, "float64").values))


def define_scan(
    name: str,
    outputs: tuple[Buffer, ...],
    axes: tuple[Var, ...],
    values: Sequence[Value],
    reduce_axes: tuple[Var, ...],
    reducer: Reducer | None,
) -> Definition:
    """The stage whose values read its own outputs."""
    roots, read, twins = _parts(name, axes + reduce_axes, values, reducer, outputs)
    nodes, fold = _parted(settle(roots, twins, "float32").values, len(values))
    definition = _linked(Stage(name, axes, outputs, nodes, reduce_axes, scan=Scan(fold)), read)
    return replace(definition, stage=as_scan(definition.stage, fold))


def _parts(
    name: str,
    scope: tuple[Var, ...],
    values: Sequence[Value],
    reducer: Reducer | None,
    own: Sequence[Buffer] = (),
) -> tuple[list[Expr], list[Definition], dict[Buffer, Buffer]]:
    """A stage's values and its reducer's, what it may read, and the float64 twins of that."""
    roots, read = Hoisting(name, scope, values, own).result()
    twins = {d.stage.outputs[0]: d.wide.stage.outputs[0] for d in read if d.wide}
    read += [definition.wide for definition in read if definition.wide]
    return roots + ([*reducer.identity, *reducer.combine] if reducer else []), read, twins


def _parted(nodes: tuple[Expr, ...], count: int) -> tuple[tuple[Expr, ...], Reducer | None]:
    """So many values, and the reducer that follows them."""
    middle = (count + len(nodes)) // 2
    identity = tuple(node for node in nodes[count:middle] if isinstance(node, Const))
    return nodes[:count], Reducer(identity, nodes[middle:]) if identity else None


def _linked(stage: Stage, candidates: list[Definition]) -> Definition:
    """A stage, checked and linked to those of `candidates` that it reads."""
    check_stage(stage)
    buffers = {node.buffer for node in walk(stage.values) if isinstance(node, Load)}
    reads = tuple(each for each in candidates if not buffers.isdisjoint(each.stage.outputs))
    depth = 1 + max((each.depth for each in reads), default=0)
    check_stage_count(depth)

    # Users reuse a reduce axis in several stages, but each stage must own its variables.
    own: dict[Expr, Var] = {a: Var(a.name, a.extent) for a in stage.axes + stage.reduce_axes}
    axes, reduce_axes = (tuple(map(own.__getitem__, a)) for a in (stage.axes, stage.reduce_axes))
    values = tuple(map(rewriter(lambda node: own.get(node, node)), stage.values))
    return Definition(
        replace(stage, axes=axes, reduce_axes=reduce_axes, values=values), reads, depth
    )


def replaced(roots: Sequence[Expr], changes: Mapping[Expr, Expr]) -> list[Expr]:
    """Expressions with some nodes replaced. It does not recurse, as their depth is unchecked."""
    done: dict[Expr, Expr] = {}
    for node in walk(roots, stop=changes.__contains__):
        done[node] = changes.get(node) or rebuilt(node, done.__getitem__)
    return [done[root] for root in roots]


class Hoisting:
    """Replaces the reductions in some values by reads of stages over the axes that they use."""

    def __init__(
        self, name: str, scope: tuple[Var, ...], values: Sequence[Value], own: Sequence[Buffer] = ()
    ) -> None:
        self.name, self.scope = name, scope
        self.own = own  # a scan's outputs, which no stage before it can read
        self.roots = [value.node for value in values]
        reads = frozenset().union(*(value.reads for value in values))
        self.read = [each for each in reads if isinstance(each, Definition)]
        self.folds = {b: each for each in reads if isinstance(each, Fold) for b in each.results}
        self.hoisted: dict[Expr, Expr] = {}
        self.names = dict[Fold, str]()

    def result(self) -> tuple[list[Expr], list[Definition]]:
        """The new values, and all the stages that they may read."""
        if not self.folds:
            return self.roots, self.read
        for load in filter(self._is_pending, walk(self.roots)):
            assert isinstance(load, Load)
            self.hoisted[load] = self._hoist(load)
        return replaced(self.roots, self.hoisted), self.read

    def _is_pending(self, node: Expr) -> bool:
        return isinstance(node, Load) and node.buffer in self.folds

    def _is_unknown(self, node: Expr) -> bool:
        if isinstance(node, Load) and node not in self.hoisted:
            return node.buffer in self.folds or node.buffer in self.own
        return isinstance(node, Param)

    def _hoist(self, load: Load) -> Load:
        fold = self.folds[load.buffer]
        name = self.names.setdefault(fold, self._name(fold))
        axes, definition = self._stage(name, fold, load.indices, TRUE)
        # An arm that is not chosen reads nothing, so its reductions must not either.
        if (needed := self.condition([load])) is not TRUE and _may_stray(definition, fold):
            axes, definition = self._stage(name, fold, load.indices, needed)
        self.read.append(definition)
        return Load(definition.stage.outputs[fold.results.index(load.buffer)], axes)

    def _stage(
        self, name: str, fold: Fold, free: tuple[Expr, ...], needed: Expr
    ) -> tuple[tuple[Var, ...], Definition]:
        used = set(walk([*free, needed]))
        axes = tuple(axis for axis in self.scope if axis in used)
        if (key := (free, axes, needed)) not in fold.stages:
            # The stage around it may reduce over the same axes.
            own = tuple(Var(axis.name, axis.extent) for axis in fold.axes)
            renaming: dict[Expr, Expr] = dict(zip(fold.free + fold.axes, free + own))
            nodes = replaced([term.node for term in fold.terms], renaming)
            reads = frozenset(self.read).union(*(term.reads for term in fold.terms))
            if needed is not TRUE:
                pairs = zip(nodes, fold.reducer.identity)
                nodes = [Op("select", (needed, *pair), pair[0].dtype) for pair in pairs]
            outputs = [name] if len(nodes) == 1 else [f"{name}.v{n}" for n in range(len(nodes))]
            terms = [Value(node, reads) for node in nodes]
            fold.stages[key] = define(name, outputs, axes, terms, own, fold.reducer)
        return axes, fold.stages[key]

    def _name(self, fold: Fold) -> str:
        count = sum(other.name == fold.name for other in self.names)
        return f"{self.name[: MAX_NAME // 2]}.{fold.name}{count or ''}"

    def condition(self, loads: Sequence[Load]) -> Expr:
        """What holds wherever some loads are chosen, as far as the stages so far can tell."""
        needed: dict[Expr, Expr] = {}  # for each node around the loads, given that it is needed
        waiting: set[Expr] = set()
        for node in walk(self.roots):
            if self._is_unknown(node) or not waiting.isdisjoint(node.operands):
                waiting.add(node)
            ways = [needed.get(operand) for operand in node.operands]
            match node, ways:
                case Op("select", (test, _, _)), [None, yes, no] if (
                    test not in waiting and yes is not no
                ):
                    arms = ((test, yes), (Op("not", (test,), "bool"), no))
                    ways = [way and _joined("and", chosen, way) for chosen, way in arms]
            if node in loads or any(ways):
                needed[node] = TRUE if node in loads else _any(ways)
        return replaced([_any([needed.get(root) for root in self.roots])], self.hoisted)[0]


def _joined(name: str, a: Expr, b: Expr) -> Expr:
    if TRUE in (a, b):
        return TRUE if name == "or" else (b if a is TRUE else a)
    return a if a is b else Op(name, (a, b), "bool")


def _any(ways: Sequence[Expr | None]) -> Expr:
    return functools.reduce(functools.partial(_joined, "or"), filter(None, ways))


def _may_stray(definition: Definition, fold: Fold) -> bool:
    """Whether the stage of a fold, or that of a fold inside it, may read out of bounds."""
    try:
        if any(map(has_check, normalized(definition.stage).values)):
            return True
    except WorkloadError:
        return True
    inner = (each for term in fold.terms for each in term.reads if isinstance(each, Fold))
    return any(_may_stray(stage, each) for each in inner for stage in each.stages.values())
