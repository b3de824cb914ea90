"""A workload's order, key and JSON."""

import copy
import json
import math
import pickle

import pytest

from tunesmith import ops, te
from tunesmith.errors import WorkloadError
from tunesmith.ir.validate import MAX_DEPTH
from tunesmith.ir.workload import Workload


def diamond(names="ABCD", flip=False, factor=2.0, **options):
    a = te.placeholder((8,), name=names[0], **options)
    define = [
        lambda: te.compute((8,), lambda i: a[i] * factor, names[1]),
        lambda: te.compute((8,), lambda j: a[j] + 1, names[2]),
    ]
    b, c = [f() for f in define[::-1]][::-1] if flip else [f() for f in define]
    return Workload([a, te.compute((8,), lambda i: b[i] - c[i], names[3])], names)


def varied():
    x, alpha = te.placeholder((3, 4), constant=True), te.scalar()
    k = te.reduce_axis((1, 4))
    best = te.compute((3,), lambda i: te.argmax(te.max(x[i, k], math.nan), axis=k))
    y = te.compute((3,), lambda i: te.if_then_else(i > 0, x[i - 1, best[i]] * alpha, -0.0))
    return Workload([x, y, alpha, best])


def test_the_key_ignores_names_and_the_order_of_definition():
    first, second = diamond(), diamond("zzyy", flip=True)
    assert first == second
    assert len({first, second}) == 1
    assert [stage.name for stage in diamond(flip=True).stages] == ["B", "C", "D"]


def test_the_key_sees_everything_else():
    changes = [{}, {"factor": 0.0}, {"factor": -0.0}, {"dtype": "float64"}, {"constant": True}]
    assert len({diamond(**change).key for change in changes}) == len(changes)
    a, b = te.placeholder((2,)), te.placeholder((2,))
    c, d = te.compute((2,), lambda i: a[i] - b[i]), te.compute((2,), lambda i: a[i] * 2)
    lists = [a, b, c, d], [b, a, c, d], [a, b, d, c], [a, c, b, d]
    assert len({Workload(tensors) for tensors in lists}) == 3


def test_flops():
    assert ops.matmul(3, 5, 7).flops == 2 * 3 * 5 * 7
    assert ops.conv2d(1, 4, 4, 2, 3, 3, padding=1).flops == 2 * 4 * 4 * 3 * 18
    assert diamond().flops == 24


def test_round_trips():
    workload = varied()
    text = json.dumps(workload.as_json(), allow_nan=False)
    for other in (Workload.from_json(json.loads(text)), pickle.loads(pickle.dumps(workload))):
        assert other.key == workload.key
        assert json.dumps(other.as_json()) == text
        assert [(item.constant, item.scalar) for item in other.inputs] == [(1, 0), (0, 1)]


def test_whole_floats_may_lose_their_point():
    text = json.dumps(diamond().as_json())
    assert Workload.from_json(json.loads(text.replace("2.0", "2"))) == diamond()


def test_deep_and_shared_expressions_stay_small():
    a = te.placeholder((4,))

    def body(i):
        value = a[i]
        for _ in range(MAX_DEPTH - 2):
            value = value * value
        return value

    workload = Workload([a, te.compute((4,), body)])
    assert len(workload.as_json()["stages"][0]["nodes"]) == MAX_DEPTH
    assert Workload.from_json(workload.as_json()) == workload


def test_huge_tensors_can_be_defined():
    assert ops.matmul(2**17, 2**17, 4).outputs[0].nbytes == 2**36


def test_mistakes():
    a = te.placeholder((16,), name="A")
    b = te.compute((16,), lambda i: a[i], "B")
    for tensors, message in (
        ([b], "A, which is not listed"),
        ([a], "needs an output"),
        ([a, a, b], "A is listed twice"),
        ([a, b, b], "B is listed twice"),
        ([a, b[0]], "not a Value"),
        (b, "a list of tensors"),
        ([a, te.compute((16,), lambda i: a[i + 1])], "out of bounds"),
    ):
        with pytest.raises(WorkloadError, match=message):
            Workload(tensors)


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


def test_damaged_json_is_refused_or_still_a_workload():
    original = [varied().as_json()]
    absent = object()
    junk = [absent, None, True, -1, 0, 2, 10**5000, math.nan, "add", "int8", [], [[]], {}]
    refused = total = 0
    for *path, last in list(places(original))[1:]:
        for value in junk:
            data = parent = copy.deepcopy(original)
            for key in path:
                parent = parent[key]
            if value is absent:
                del parent[last]
            else:
                parent[last] = value
            total += 1
            try:
                workload = Workload.from_json(data[0] if data else None)
            except WorkloadError:
                refused += 1
            else:
                assert Workload.from_json(workload.as_json()) == workload
    assert refused > 0.85 * total
