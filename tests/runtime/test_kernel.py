"""A kernel takes any array that has the right values, and explains any that has not."""

import ctypes
import gc
import itertools
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import TARGETS, make_binary

import tunesmith as ts
from tunesmith import te
from tunesmith.errors import TunesmithError
from tunesmith.ir.expr import Buffer
from tunesmith.runtime import Kernel
from tunesmith.targets.cpu.native import call
from tunesmith.targets.cpu.native.loader import load

A, B, C, D = (Buffer(name, (2, 3), "float32") for name in "ABCD")

# C is A reversed plus B, an element at a time, so it goes wrong if C overlaps A.
FLIP_ADD = """
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %flipped = sub i64 5, %i
  %a.at = getelementptr float, ptr %arg0, i64 %flipped
  %b.at = getelementptr float, ptr %arg1, i64 %i
  %c.at = getelementptr float, ptr %arg2, i64 %i
  %a = load float, ptr %a.at
  %b = load float, ptr %b.at
  %c = fadd float %a, %b
  store float %c, ptr %c.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 6
  br i1 %more, label %loop, label %done
done:
  ret i32 0
"""
COPY_AND_NEGATE = """
  %a = load <6 x float>, ptr %arg0, align 4
  %negated = fneg <6 x float> %a
  store <6 x float> %a, ptr %arg1, align 4
  store <6 x float> %negated, ptr %arg2, align 4
  ret i32 0
"""
# Passes its workspace to the function at an address, and returns that function's status.
CALL_BACK = """
  %function = load ptr, ptr %arg0
  %status = call i32 %function(ptr %workspace)
  ret i32 %status
"""
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
EXPECTED = [[15, 14, 13], [12, 11, 10]]


@pytest.fixture(scope="module")
def kernel():
    return Kernel(make_binary(FLIP_ADD, [A, B], [C]))


@pytest.fixture(scope="module")
def two_outputs():
    return Kernel(make_binary(COPY_AND_NEGATE, [A], [C, D]))


@pytest.fixture
def a():
    return np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def b():
    return np.full((2, 3), 10, "float32")


class Tensor:
    """Another library's array."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Subclass(np.ndarray):
    pass


def unaligned(array):
    result = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, "uint8"), 1)
    result[...] = array
    return result


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


NEED_A_COPY = {
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
USED_IN_PLACE = {
    "dlpack": Tensor,
    "subclass": lambda array: array.view(Subclass),
    "unpickled dtype": lambda array: array.view(pickle.loads(pickle.dumps(array.dtype))),
}


def test_plain_calls_never_reach_python(kernel, two_outputs, a, b, monkeypatch):
    monkeypatch.delattr(call._Converter, "__call__")
    c, d = np.zeros_like(a), np.zeros_like(a)
    assert kernel(a, b).tolist() == EXPECTED
    assert kernel(read_only(a), b, out=None).tolist() == EXPECTED
    assert kernel(a, b, copy=False, out=c) is c
    assert c.tolist() == EXPECTED
    assert two_outputs(a, out=(c, d))[1] is d
    assert (c.tolist(), d.tolist()) == (a.tolist(), (-a).tolist())
    assert [array.tolist() for array in two_outputs(a)] == [a.tolist(), (-a).tolist()]


@pytest.mark.parametrize("form", NEED_A_COPY.values(), ids=NEED_A_COPY)
def test_awkward_layouts_are_copied_unless_that_is_forbidden(kernel, a, b, form):
    assert kernel(form(a), b).tolist() == EXPECTED
    out = form(np.zeros_like(a))
    assert kernel(a, b, out=out) is out
    assert out.tolist() == EXPECTED
    with pytest.raises(ValueError, match=r"input 1 \(B\) is .* copy=False"):
        kernel(a, form(b), copy=False)
    with pytest.raises(ValueError, match=r"out= \(C\) is .* copy=False"):
        kernel(a, b, out=out, copy=False)


@pytest.mark.parametrize("form", USED_IN_PLACE.values(), ids=USED_IN_PLACE)
def test_other_kinds_of_array_are_used_in_place(kernel, a, b, form):
    c = np.zeros_like(a)
    out = form(c)
    assert kernel(form(a), b, out=out, copy=False) is out
    assert c.tolist() == EXPECTED


@pytest.mark.parametrize("shift", range(-6, 7))
def test_out_may_overlap_an_input(kernel, a, b, shift):
    memory = np.zeros(18, "float32")
    source, out = (memory[start : start + 6].reshape(2, 3) for start in (6, 6 + shift))
    source[...] = a
    assert kernel(source, b, out=out).tolist() == EXPECTED
    if abs(shift) == 6:
        assert kernel(source, b, out=out, copy=False).tolist() == EXPECTED
    else:
        with pytest.raises(ValueError, match="overlaps an input"):
            kernel(source, b, out=out, copy=False)


def test_outputs_may_interleave_but_not_overlap(two_outputs, a, b):
    both = np.zeros((2, 3, 2), "float32")
    two_outputs(a, out=[both[..., 0], both[..., 1]])
    assert both.tolist() == np.stack([a, -a], axis=-1).tolist()
    with pytest.raises(ValueError, match=r"\(D\) overlaps another output"):
        two_outputs(a, out=(b, b))
    for out in (b, (b,), (b, b, b)):
        with pytest.raises(TypeError, match=r"out= must hold 2 arrays \(C, D\)"):
            two_outputs(a, out=out)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda k, a: k(a), TypeError, r"takes 2 inputs \(A, B\), not 1"),
        (lambda k, a: k(a, a, a), TypeError, "outputs go in out="),
        (lambda k, a: k(a, B=a), TypeError, "by position.* not B"),
        (lambda k, a: k(a, a, output=a), TypeError, "not output"),
        (lambda k, a: k(a, a.astype("f8")), TypeError, r"\(B\) must be float32, not float64"),
        (lambda k, a: k(a, a.view("i4")), TypeError, r"\(B\) must be float32, not int32"),
        (lambda k, a: k(a, a.astype("O")), TypeError, r"\(B\) must be float32, not object"),
        (lambda k, a: k(a.reshape(3, 2), a), ValueError, r"\(A\) .* \(2, 3\), not \(3, 2\)"),
        (lambda k, a: k(a[..., None], a), ValueError, r"not \(2, 3, 1\)"),
        (lambda k, a: k(a.tolist(), a), TypeError, r"\(A\) must be a NumPy array .* not list"),
        (lambda k, a: k(1.0, a), TypeError, "not float"),
        (lambda k, a: k(np.ma.array(a), a), TypeError, "masked"),
        (lambda k, a: k(Tensor(a.astype(">f4")), a), TypeError, r"\(A\) cannot be used"),
        (lambda k, a: k(a, a, out=read_only(a)), ValueError, r"out= \(C\) is read-only"),
        (lambda k, a: k(a, a, out=a.astype("f8")), TypeError, r"\(C\) must be float32"),
        (lambda k, a: k(a, a, out=a[0].copy()), ValueError, r"\(C\) must have shape"),
    ],
)
def test_mistakes_are_explained(kernel, a, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(kernel, a)


def identity(dtype, bits):
    body = f"%x = load i{bits}, ptr %arg0\nstore i{bits} %x, ptr %arg1\nret i32 0"
    buffers = [Buffer("alpha", (), dtype, scalar=True)], [Buffer("y", (), dtype)]
    return Kernel(make_binary(body, *buffers))


def test_scalars_take_python_numbers_and_rank_0_outputs_are_arrays():
    real, byte = identity("float32", 32), identity("uint8", 8)
    for number in (0.1, 3, True, np.float32(2.5), np.array(-1, "float32")):
        np.testing.assert_array_equal(real(number), np.array(number, "float32"), strict=True)
    assert type(byte(255)) is np.ndarray
    assert byte(255) == 255
    with pytest.raises(TypeError, match=r"\(alpha\) must be uint8, not the float 1.5"):
        byte(1.5)
    with pytest.raises(ValueError, match="must fit in uint8"):
        byte(256)
    with pytest.raises(TypeError, match="must be a number, not str"):
        real("1")
    with pytest.raises(TypeError, match="not float32"):
        real(1, out=np.float32(0))


def test_no_inputs_and_a_large_output_on_a_cache_line():
    body = "store i64 7, ptr %arg0\nret i32 0"
    kernel = Kernel(make_binary(body, [], [Buffer("y", (100, 100), "int64")]))
    for result in [kernel() for _ in range(8)]:
        assert (result.shape, result[0, 0], result.ctypes.data % 64) == ((100, 100), 7, 0)


def calling_back(workspace_bytes=1000):
    """A function that runs a Python function of the workspace's address inside a kernel."""
    buffers = [Buffer("function", (), "int64")], [C]
    kernel = Kernel(make_binary(CALL_BACK, *buffers, workspace_bytes=workspace_bytes))

    def run(function, holder=None):
        callback = CALLBACK(lambda workspace: function(workspace) or 0)
        holder = np.empty((), "int64") if holder is None else holder
        holder[...] = ctypes.cast(callback, ctypes.c_void_p).value
        return kernel(holder)

    return run


def test_a_status_raises_and_the_workspace_is_used_again():
    run, seen, holder = calling_back(), [], np.empty((), "int64")
    run(seen.append, holder)
    with pytest.raises(IndexError, match="out of range"):
        run(lambda workspace: 1)
    run(seen.append, holder)
    assert seen[0] == seen[1]
    assert seen[0] % 64 == 0


def test_calls_at_once_have_workspaces_of_their_own():
    run, seen, barrier = calling_back(), [], threading.Barrier(3, timeout=20)

    def meet(workspace):
        barrier.wait()
        seen.append(workspace)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(run, [meet] * 3))
    assert len(seen) == 3
    assert np.diff(sorted(seen)).min() >= 1000


def test_a_workspace_that_cannot_be_had_is_a_memory_error():
    with pytest.raises(MemoryError):
        calling_back(2**60)(print)


def test_the_gil_is_released():
    body = "%held = call i32 @PyGILState_Check()\nstore i32 %held, ptr %arg0\nret i32 0"
    rest = "declare i32 @PyGILState_Check()"
    assert Kernel(make_binary(body, [], [Buffer("held", (), "int32")], rest=rest))() == 0


def test_calls_leak_no_references(kernel, a, b):
    c, strided = np.zeros_like(a), np.asfortranarray(a)
    before = [sys.getrefcount(array) for array in (a, b, c, strided)]
    for source in [a, strided] * 10:
        kernel(source, b, out=c)
        result = weakref.ref(kernel(source, b))
        assert result() is None
    del source
    assert [sys.getrefcount(array) for array in (a, b, c, strided)] == before


def test_code_lives_exactly_as_long_as_its_kernel(kernel, a, b, monkeypatch):
    libraries = []

    def watched_load(binary):
        loaded = load(binary)
        libraries.append(weakref.ref(loaded))
        return loaded

    monkeypatch.setattr(call, "load", watched_load)
    other = Kernel(kernel.binary)
    gc.collect()
    assert other(a, b).tolist() == other(np.asfortranarray(a), b).tolist() == EXPECTED
    del other
    assert libraries[0]() is None


def test_a_kernel_is_called_without_a_tuple_or_a_dict(kernel):
    find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
    assert find(("PyVectorcall_Function", ctypes.pythonapi))(kernel)


def test_a_kernel_does_not_become_a_method(kernel, a, b):
    class Layer:
        forward = kernel

    assert Layer().forward(a, b).tolist() == EXPECTED


def test_a_subclass_may_wrap_the_call(kernel, a, b):
    class Listing(Kernel):
        def __call__(self, *inputs):
            return super().__call__(*inputs).tolist()

    assert Listing(kernel.binary)(a, b) == EXPECTED


def test_attributes_and_pickling(kernel, a, b):
    copy = pickle.loads(pickle.dumps(Kernel(kernel.binary, origin="tuned")))
    assert copy(a, b).tolist() == EXPECTED
    assert (kernel.origin, copy.origin, copy.workspace_bytes) == (None, "tuned", 0)
    assert "fadd float" in copy.llvm_ir
    assert "-> (C: float32[2, 3])" in repr(copy)


def test_a_kernel_for_another_cpu_can_be_read_but_not_called(a, b):
    target = next(target for target in TARGETS.values() if not target.runs_here)
    kernel = Kernel(make_binary(FLIP_ADD, [A, B], [C], target=target))
    assert "add" in kernel.assembly
    with pytest.raises(TunesmithError, match=f"built for {target.cpu}"):
        kernel(a, b)
    with pytest.raises(TunesmithError, match="cannot run on this CPU"):
        load(kernel.binary)


@pytest.mark.parametrize("length", [20_000, te.var("n")], ids=["fixed", "sized"])
def test_fresh_outputs_lie_apart_from_the_largest_input_and_from_each_other(length):
    s, x = te.placeholder((4,)), te.placeholder((length,))
    pair = te.compute((length,), lambda i: (x[i] + s[0], x[i] * s[1]))
    kernel, memory = ts.build(ts.Workload([s, x, *pair])), np.ones(22_000, "float32")
    for start in range(0, 1024, 100):
        arrays = [view := memory[start : start + 20_000], *kernel(memory[:4] * 3, view)]
        assert [set(array) for array in arrays] == [{1}, {4}, {3}]
        assert all(array.ctypes.data % 64 == 0 for array in arrays[1:])
        for a, b in itertools.permutations(arrays, 2):
            assert (a.ctypes.data - b.ctypes.data) % 4096 > 900


def test_the_workspace_lies_apart_from_the_first_array_wherever_that_is():
    run, seen, memory = calling_back(), [], np.empty(600, "int64")
    for start in range(0, 600, 37):
        run(seen.append, view := memory[start, ...])
        assert seen[-1] % 64 == 0
        assert 2700 < (seen[-1] - view.ctypes.data) % 4096 < 2900
