"""The interpreter computes sound programs, and names the fault in each of some hand-made ones."""

from dataclasses import replace

import numpy as np
import pytest

from tunesmith import Target
from tunesmith.ir.expr import Buffer, Const, Load, Op, Param, Var
from tunesmith.ir.index import as_index
from tunesmith.ir.simplify import TRUE
from tunesmith.ir.stage import Reducer
from tunesmith.lower.interpreter import Fault, interpret
from tunesmith.lower.nodes import Allocate, For, If, LoopTree, Store

A, B, T = (Buffer(name, (4,), "int64") for name in "ABT")
I, K = Var("i", 4), Var("k", 4)  # noqa: E741
i, k = as_index(I), as_index(K)
ZERO = Const(0, "int64")
SUM = Reducer((ZERO,), (Op("add", (Param(0, "int64"), Param(1, "int64")), "int64"),))


def at(buffer, index):
    return Load(buffer, (as_index(index),))


def put(place, value, *guards):
    return Store((place,), (value,), guards)


def add(place, value, term):
    return Store((place,), (value,), reducer=SUM, term=(term,))


def loop(variable, *body, kind="serial"):
    return For((variable,), kind, body)


def scratch(*body):
    return If(TRUE, (Allocate(T, "global", (1,)), *body))


def run(*body):
    program = LoopTree((A,), (B,), body, Target(cpu="haswell"))
    return interpret(program, [np.array([1, 2, 3, 9])])[0].tolist()


def test_a_reduction_is_computed():
    body = put(at(B, i), at(A, i)), loop(K, add(at(B, i), at(A, k), k))
    assert run(loop(I, *body, kind="parallel")) == [16, 17, 18, 24]


@pytest.mark.parametrize(
    ("store", "message"),
    [
        (put(at(B, i), at(A, i + 1)), r"A\[4\] is out of bounds"),
        (put(at(B, i), at(A, i - 1)), r"A\[-1\] is out of bounds"),
        (put(at(B, i * 2), at(A, i)), r"B\[4\] is out of bounds"),
        (put(at(B, i), at(B, 3 - i)), r"B\[3\] is read before it is written"),
        (add(at(B, i), at(A, i), i), r"B\[0\] is read before it is written"),
        (put(at(B, i), at(A, i), 2 - i), "1 elements of B are never written"),
    ],
)
def test_a_faulty_store_is_found(store, message):
    with pytest.raises(Fault, match=message):
        run(loop(I, store))


def test_an_arm_that_is_not_chosen_is_not_read():
    padded = Op("select", (Op("lt", (i, as_index(3)), "bool"), at(A, i + 1), ZERO), "int64")
    assert run(loop(I, put(at(B, i), padded))) == [2, 3, 9, 0]


def test_an_allocation_forgets_the_iteration_before():
    body = put(at(T, 0), at(A, 0), i * -1), put(at(B, i), at(T, 0))
    assert run(scratch(loop(I, *body))) == [1, 1, 1, 1]
    with pytest.raises(Fault, match=r"T\[0\] is read before"):
        run(loop(I, scratch(*body)))


def test_a_term_counted_twice_is_found():
    with pytest.raises(Fault, match=r"term \(0,\) of B is counted twice"):
        run(loop(I, put(at(B, i), ZERO), loop(K, add(at(B, i), at(A, k // 2), k // 2))))


def test_terms_follow_a_partial_result_through_a_tile():
    def steps(term):
        tile = put(at(T, 0), at(B, i)), add(at(T, 0), at(A, term), term), put(at(B, i), at(T, 0))
        return loop(I, put(at(B, i), ZERO), loop(K, scratch(*tile)))

    assert run(steps(k)) == [15] * 4
    with pytest.raises(Fault, match="counted twice"):
        run(steps(k % 3))


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
@pytest.mark.parametrize(
    ("body", "serial"),
    [
        ((put(at(T, 0), at(A, i)), put(at(B, i), at(A, i))), [1, 2, 3, 9]),
        ((put(at(T, i), at(A, i)), put(at(B, i), at(T, i // 2))), [1, 1, 2, 2]),
        ((put(at(B, i), at(T, 3)), put(at(T, i), at(A, i))), [0, 0, 0, 0]),
    ],
    ids=["write after write", "read after write", "write after read"],
)
def test_a_race_is_found(kind, body, serial):
    clear = loop(K, put(at(T, k), ZERO))
    assert run(scratch(clear, loop(I, *body))) == serial
    with pytest.raises(Fault, match="two iterations race for T"):
        run(scratch(clear, loop(I, *body, kind=kind)))


def test_private_storage_and_folded_lanes_do_not_race():
    lanes = replace(loop(K, add(at(T, 0), at(A, k), k), kind="vectorized"), reduce=True)
    body = scratch(put(at(T, 0), i), lanes, put(at(B, i), at(T, 0)))
    assert run(loop(I, body, kind="parallel")) == [15, 16, 17, 18]


def test_an_index_from_data_wraps_or_raises():
    def gather(index):
        return loop(I, put(at(B, i), at(A, Op("checked", (index, as_index(4)), "int64"))))

    assert run(gather(i - 1)) == [9, 1, 2, 3]
    with pytest.raises(IndexError):
        run(gather(at(A, i)))
