"""Gives every buffer one dimension and every serial loop one variable, and spells out updates."""

from __future__ import annotations

from dataclasses import replace

from tunesmith.ir.access import dense_strides
from tunesmith.ir.expr import Buffer, Expr, Load, Op, rewriter
from tunesmith.ir.folding import folded
from tunesmith.ir.index import Index, as_index, combination, product, reads_memory
from tunesmith.ir.simplify import simplify
from tunesmith.ir.sizes import volume
from tunesmith.lower.nodes import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    For,
    If,
    LoopTree,
    Statement,
    Store,
)
from tunesmith.schedule.state import BOUND
from tunesmith.schedule.tiles import TENSORIZED


def flatten(program: LoopTree) -> LoopTree:
    """The same program on flat buffers. Only atomic stores and folds of lanes keep a reducer."""
    flat = {
        buffer: (replace(buffer, shape=(volume(buffer.shape),)), dense_strides(buffer.shape))
        for buffer in program.inputs + program.outputs
    }

    def address(node: Expr) -> Expr:
        if isinstance(node, Load):
            buffer, strides = flat[node.buffer]
            steps = map(product, map(as_index, node.indices), map(as_index, strides))
            return Load(buffer, (combination((step, 1) for step in steps),))
        return node.args[0] if isinstance(node, Op) and node.name == "tabled" else simplify(node)

    rewrite = rewriter(address)

    def flat_index(index: Index) -> Index:
        return as_index(rewrite(index)) if reads_memory(index) else index

    def visit(body: Body, folds: bool = False) -> Body:
        return tuple(flat for statement in body for flat in visit_one(statement, folds))

    def visit_one(statement: Statement, folds: bool) -> Body:
        match statement:
            case Allocate(buffer, _, strides):
                size = volume((*buffer.shape[:1], *strides[:1]))
                flat[buffer] = Buffer(buffer.name, (size,), buffer.dtype), strides
                return (replace(statement, buffer=flat[buffer][0], strides=(1,)),)
            case If(condition, body, otherwise):
                condition = rewrite(condition) if reads_memory(condition) else condition
                return (If(condition, visit(body), visit(otherwise)),)
            case AllReduce(buffers):
                return (replace(statement, buffers=tuple(flat[b][0] for b in buffers)),)
            case Barrier():
                return (statement,)
            case For(variables, kind, body):
                digits = tuple(d for d in variables if d.extent > 1 or statement.limits)
                if statement.limits:
                    start, stop = map(flat_index, statement.limits)
                    statement = replace(statement, limits=(start, stop))
                body = visit(body, bool(digits) and kind == "vectorized" and statement.reduce)
                whole = kind in BOUND or kind == TENSORIZED
                if whole or (digits and kind == "parallel" and program.target.threads > 1):
                    return (replace(statement, variables=digits, body=body),)
                kind = "serial" if kind == "parallel" else kind
                for digit in reversed(digits):
                    body = (replace(statement, variables=(digit,), kind=kind, body=body),)
                return body
        places = tuple(place for place in map(rewrite, statement.places) if isinstance(place, Load))
        values, reducer = tuple(map(rewrite, statement.values)), statement.reducer
        if reducer and not (folds or statement.atomic):
            values, reducer = folded(reducer, places, values), None
        guards = tuple(map(flat_index, statement.guards))
        return (Store(places, values, guards, reducer, atomic=statement.atomic),)

    inputs, outputs = (
        tuple(flat[b][0] for b in side) for side in (program.inputs, program.outputs)
    )
    return replace(program, inputs=inputs, outputs=outputs, body=visit(program.body))
