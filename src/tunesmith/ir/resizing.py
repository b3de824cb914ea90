"""Gives the sizes of a graph values, or other bounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tunesmith.ir.expr import Buffer, Const, Expr, Load, Op, Size, Var, rewriter
from tunesmith.ir.index import Index, as_index, sizes_in
from tunesmith.ir.scans import as_scan
from tunesmith.ir.serial import Graph
from tunesmith.ir.sizes import as_expression, extent_of, is_size, is_sized, normal_size
from tunesmith.ir.stage import Stage
from tunesmith.ir.validate import MAX_SIZED, check_shape


def resized(graph: Graph, values: Mapping[Size, Index]) -> Graph:
    """The same graph with a number or another size in the place of each size."""

    def extent(old: int) -> int:
        return extent_of(normal_size(as_index(old), values), MAX_SIZED) if is_sized(old) else old

    def buffer(old: Buffer) -> Buffer:
        shape = tuple(map(extent, old.shape))
        check_shape(shape, old.name)
        return replace(old, shape=shape)

    def stage(old: Stage) -> Stage:
        axes = {a: Var(a.name, extent(a.extent)) for a in old.axes + old.reduce_axes}
        # An empty range is one term that does not count.
        empty = [axis for axis in old.reduce_axes if axes[axis].extent < 1]
        axes |= {axis: Var(axis.name, 1) for axis in empty}
        of_sizes: set[Expr] = set()

        def change(node: Expr) -> Expr:
            if isinstance(node, Load):
                return Load(buffers[node.buffer], node.indices)
            if isinstance(node, Size):
                of_sizes.add(node := as_expression(values[node]))
            elif isinstance(node, Op) and not of_sizes.isdisjoint(node.args) and is_size(node):
                if not sizes_in(node):  # as it would have been written with numbers
                    node = Const(normal_size(node).const, "int64")
                of_sizes.add(node)
            return axes.get(node, node) if isinstance(node, Var) else node

        reducer, roots = old.scan.reducer if old.scan else old.reducer, old.values
        if empty and reducer:
            roots = roots[: len(roots) - len(reducer.identity)] + reducer.identity
        new = replace(
            old,
            axes=tuple(map(axes.__getitem__, old.axes)),
            reduce_axes=tuple(map(axes.__getitem__, old.reduce_axes)),
            outputs=tuple(map(buffers.__getitem__, old.outputs)),
            values=tuple(map(rewriter(change), roots)),
        )
        return as_scan(new, reducer) if new.scan else new

    made = (output for each in graph.stages for output in each.outputs)
    buffers = {old: buffer(old) for old in (*graph.inputs, *made)}
    inputs, outputs = (tuple(map(buffers.__getitem__, s)) for s in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(map(stage, graph.stages)))
