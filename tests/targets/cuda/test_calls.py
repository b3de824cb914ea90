"""Calling a GPU's kernels: on a device if there is one, and else on the stand-in."""

import gc
import operator
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzz.workloads import draw_inputs, draw_workload
from gpu_arrays import CuPy, Jax, PyTorch
from gpu_ir import BARRIER, by_hand
from stand_in import has_device

import tunesmith as ts
from tunesmith import te
from tunesmith.reference import evaluate
from tunesmith.search import make_task

pytestmark = pytest.mark.gpu

RNG = np.random.default_rng(0)
A, B = (RNG.integers(-4, 5, (32, 32)).astype("float32") for _ in range(2))


def compiled(gpu, *tensors):
    return ts.compile(ts.Workload(list(tensors)), target=gpu, database=None)


@pytest.fixture
def matmul(gpu):
    return ts.compile(ts.ops.matmul(32, 32, 32), target=gpu, database=None)


@pytest.fixture
def chain(gpu):
    """`(a * s).T + (a * s)` in two launches, with a workspace and a number."""
    a, s = te.placeholder((32, 32), name="a"), te.scalar("float32", "s")
    scaled = te.compute((32, 32), lambda i, j: a[i, j] * s, name="scaled")
    total = te.compute((32, 32), lambda i, j: scaled[i, j] + scaled[j, i], name="total")
    schedule = ts.Schedule(ts.Workload([a, s, total]), target=gpu)
    for name in ("scaled", "total"):
        rows, columns = schedule.get_loops(schedule.get_block(name))
        schedule.bind(rows, "blockIdx.x")
        schedule.bind(columns, "threadIdx.x")
    kernel = ts.build(schedule)
    assert kernel.workspace_bytes
    return kernel


@pytest.fixture
def vectors(gpu):
    """Reverses each four floats, by loads and stores that need 16 bytes' alignment."""
    body = """
%i = mul i32 %t, 4
%v = load <4 x float>, X[%i], align 16
%w = shufflevector <4 x float> %v, <4 x float> poison, <4 x i32> <i32 3, i32 2, i32 1, i32 0>
store <4 x float> %w, Y[%i], align 16
"""
    return ts.Kernel(by_hand(body, block=16, target=gpu))


def by_fours(array):
    return array.reshape(-1, 4)[:, ::-1].reshape(-1)


@pytest.fixture(params=[PyTorch, CuPy, Jax])
def library(request, gpu, monkeypatch):
    return request.param(monkeypatch)


@pytest.fixture(params=[PyTorch, CuPy])
def mutable(request, gpu, monkeypatch):
    return request.param(monkeypatch)


def test_numpy_arrays_go_there_and_back(matmul, chain):
    assert type(product := matmul(A, B)) is np.ndarray and (product == A @ B).all()
    assert (chain(A, 3) == 3 * (A + A.T)).all()
    out = np.zeros((32, 64), ">f4")[:, ::2]
    assert matmul(A.T, B, out=out) is out and (out == A.T @ B).all()
    assert (matmul(a := A.copy(), B, out=a) == A @ B).all()
    with pytest.raises(ValueError, match=r"input 0 \(A\) is on the host, .* copy=False"):
        matmul(A, B, copy=False)


def test_tensors_come_back_in_their_library(library, matmul, chain):
    with library.other_stream():
        a, b = library.put(A), library.put(B)
        product = matmul(a, b, copy=False)
        total = chain(product, 2.0, copy=False)
        del a, b
        assert type(total) is type(product) is type(library.put(A))
        assert (library.get(total) == 2 * (A @ B + (A @ B).T)).all()
    assert (library.get(matmul(A, library.put(B))) == A @ B).all()


def test_libraries_mix(matmul, monkeypatch):
    cupy, jax = CuPy(monkeypatch), Jax(monkeypatch)
    with cupy.other_stream():
        assert (cupy.get(matmul(cupy.put(A), jax.put(B))) == A @ B).all()
        assert (jax.get(matmul(jax.put(A), cupy.put(B))) == A @ B).all()
        out = cupy.put(A).T
        matmul(jax.put(A), cupy.put(B).T, out=out)
        assert (cupy.get(out) == A @ B.T).all()
    with pytest.raises(ValueError, match=r"out= \(C\) is read-only"):
        matmul(A, B, out=jax.put(A))


def test_a_tensor_that_has_only_dlpack(matmul, monkeypatch):
    class Bare:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    cupy = CuPy(monkeypatch)
    a, out = cupy.put(A), cupy.put(A)
    matmul(Bare(a), B, out=Bare(out))
    assert (cupy.get(out) == A @ B).all()
    with pytest.raises(TypeError, match="so give out="):
        matmul(Bare(a), B)
    with pytest.raises(ValueError, match="its library cannot copy it"):
        matmul(Bare(a.T), B, out=Bare(out))


def test_outputs_of_any_layout(mutable, matmul):
    a, b, out = map(mutable.put, (A, B, A))
    assert matmul(a, b, out=out, copy=False) is out and (mutable.get(out) == A @ B).all()
    matmul(a.T, b, out=out.T)
    assert (mutable.get(out).T == A.T @ B).all()
    assert (matmul(a, b, out=np.zeros_like(A)) == A @ B).all()
    for arguments, out_is, flaw in [
        ((a.T, b), None, "not C-contiguous"),
        ((a, b), out.T, "not C-contiguous"),
        ((a, b), a, "overlaps an input"),
    ]:
        with pytest.raises(ValueError, match=f"{flaw}, so it needs a .* copy=False"):
            matmul(*arguments, out=out_is, copy=False)
    assert (mutable.get(matmul(a, b, out=a)) == A @ B).all()


def test_a_view_that_starts_four_bytes_in(mutable, vectors):
    values = np.arange(66, dtype="float32")
    x, y = mutable.put(values), mutable.put(values)
    vectors(x[1:65], out=y[1:65])
    assert (mutable.get(y) == [0, *by_fours(values[1:65]), 65]).all()
    with pytest.raises(ValueError, match=r"not aligned to 16 bytes, .* copy=False"):
        vectors(x[1:65], copy=False)
    longer = mutable.put(np.arange(68, dtype="float32"))
    assert (mutable.get(vectors(longer[4:], copy=False)) == by_fours(np.arange(4, 68))).all()


def test_wrong_tensors(library, matmul):
    a = library.put(A)
    with pytest.raises(TypeError, match=r"input 1 \(B\) must be float32, not int32"):
        matmul(a, library.put(B.astype("int32")))
    with pytest.raises(ValueError, match=r"must have shape \(32, 32\), not \(31, 32\)"):
        matmul(a, library.put(B[1:]))
    with pytest.raises(TypeError, match=r"takes 2 inputs \(A, B\), not 1"):
        matmul(a)
    with pytest.raises(TypeError, match="only the keywords out and copy"):
        matmul(a, a, stream=0)


def test_several_outputs_and_numbers_of_each_size(gpu, mutable):
    x = te.placeholder((5,), "int64", "x")
    wide, narrow = te.scalar("int64", "wide"), te.scalar("int8", "narrow")
    sums = [te.compute((5,), lambda i, n=n: x[i] + n.astype("int64")) for n in (wide, narrow)]
    kernel = compiled(gpu, x, wide, narrow, *sums)
    one, two = kernel(mutable.put(np.arange(5)), -(2**40), -7)
    assert (mutable.get(one) == np.arange(5) - 2**40).all()
    assert (mutable.get(two) == np.arange(5) - 7).all()
    with pytest.raises(ValueError, match="overlaps another output"):
        kernel(np.arange(5), 1, 1, out=(one, one))


def test_a_call_is_captured_in_a_graph(mutable, chain):
    a, out = mutable.put(A), mutable.put(np.zeros_like(A))
    mutable.get(out)
    # It is the first call, so the kernel is loaded during the capture.
    _, replay = mutable.capture(lambda: chain(a, 2.0, out=out))
    assert not mutable.get(out).any()
    a[...] = mutable.put(B)
    replay()
    assert (mutable.get(out) == 2 * (B + B.T)).all()
    with pytest.raises(ts.DeviceError, match="on the host, so the call cannot be captured"):
        mutable.capture(lambda: chain(A, 2.0, out=out))


def weights(gpu):
    """A matmul whose second input is constant, and packed."""
    x, w = te.placeholder((32, 32), name="x"), te.placeholder((32, 32), name="w", constant=True)
    k = te.reduce_axis((0, 32), name="k")
    halved = te.compute((32, 32), lambda i, j: w[i, j] / 2, name="halved")
    y = te.compute((32, 32), lambda i, j: te.sum(x[i, k] * halved[k, j], axis=k), name="y")
    schedule = ts.Schedule(ts.Workload([x, w, y]), target=gpu)
    for name in ("halved", "y"):
        rows, columns, *_ = schedule.get_loops(schedule.get_block(name))
        schedule.bind(rows, "blockIdx.x")
        schedule.bind(columns, "threadIdx.x")
    kernel = ts.build(schedule)
    assert kernel.binary.packing
    return kernel


def test_bound_constants(mutable, gpu):
    kernel = weights(gpu)
    assert (kernel(A, B) == A @ B / 2).all()
    bound = kernel.bind({"w": (w := mutable.put(B))})
    w[...] = mutable.put(A)
    assert (mutable.get(bound(mutable.put(A))) == A @ B / 2).all()
    assert (ts.cuda.emulate(bound, A).outputs == A @ B / 2).all()
    assert bound.workspace_bytes == 0 < kernel.workspace_bytes


def test_work_outlives_its_kernel(mutable, gpu):
    a, out = mutable.put(A), mutable.put(A)
    mutable.get(out)
    _, replay = mutable.capture(lambda: weights(gpu).bind({"w": B})(a, out=out))
    product = weights(gpu).bind({"w": A})(a)
    gc.collect()
    replay()
    assert (mutable.get(out) == A @ B / 2).all() and (mutable.get(product) == A @ A / 2).all()


def test_export_load_and_pickle(gpu, tmp_path):
    kernel = weights(gpu).bind({"w": B})
    kernel.export(tmp_path / "kernel.tsk")
    for copy in (ts.load(tmp_path / "kernel.tsk"), pickle.loads(pickle.dumps(kernel))):
        assert (copy(A) == A @ B / 2).all()
        assert (copy.target.key, copy.assembly) == (gpu.key, kernel.assembly)


def test_an_index_out_of_range(gpu):
    table, places = te.placeholder((8,), name="table"), te.placeholder((4,), "int32", "places")
    kernel = compiled(gpu, table, places, te.compute((4,), lambda i: table[places[i]]))
    values = np.arange(8, dtype="float32")
    with pytest.raises(IndexError, match="out of range"):
        kernel(values, np.array([1, 8, 2, 3], "int32"))
    assert kernel(values, np.array([1, 7, 2, 3], "int32")).tolist() == [1, 7, 2, 3]


def test_shared_memory_past_48_kib(gpu):
    body = f"""
%v = load float, X[%t]
%i = sub i32 14999, %t
store float %v, S[%i]
{BARRIER}
%j = add i32 14936, %t
%w = load float, S[%j]
store float %w, Y[%t]
"""
    values = np.arange(64, dtype="float32")
    assert (ts.Kernel(by_hand(body, shared=15000, target=gpu))(values) == values[::-1]).all()
    with pytest.raises(ts.DeviceError, match="needs 4000000 bytes of shared memory"):
        ts.Kernel(by_hand(body, shared=10**6, target=gpu))(values)


def test_calls_from_several_threads(chain):
    with ThreadPoolExecutor(4) as pool:
        for scale, found in enumerate(pool.map(lambda scale: chain(A, scale), range(8))):
            assert (found == scale * (A + A.T)).all()


def test_pytorchs_own_rules(matmul, monkeypatch):
    library = PyTorch(monkeypatch)
    torch, a, out = library.torch, library.put(A), library.put(A)
    with pytest.raises(TypeError, match="requires grad"):
        matmul(library.put(A).requires_grad_(), a)
    with torch.no_grad():
        assert (library.get(matmul(library.put(A).requires_grad_(), a)) == A @ A).all()
    version = out._version
    matmul(a, a, out=out)
    assert out._version > version
    with pytest.raises(ValueError, match="elements that share memory"):
        matmul(a, a, out=out[:1].expand(32, 32))


def test_random_kernels_give_the_emulators_bits(gpu):
    """Only a device runs the PTX, so it gets many more."""
    for seed in range(150 if has_device() else 4):
        rng = random.Random(seed)
        workload = draw_workload(rng)
        sampled = make_task(workload, gpu).sample(rng) if seed % 2 else None
        kernel = ts.build(sampled or ts.dlight.default_schedule(workload, gpu))
        inputs = draw_inputs(workload, seed)
        assert_same(kernel(*inputs), evaluate(workload, inputs), seed)
        for array in (array for array in inputs if array.dtype.kind == "f"):
            array *= np.random.default_rng(seed).random(array.shape)
        assert_same(kernel(*inputs), ts.cuda.emulate(kernel, *inputs).outputs, seed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_gives_the_emulators_bits(gpu, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    special = np.array([0, -0.0, 1, -1, tiny, 1e-30, 88.5, -104, 1e30, np.inf, -np.inf, np.nan])
    values = np.concatenate([special, RNG.normal(0, 4, 20)]).astype(dtype)
    x = te.placeholder(values.shape, dtype, "x")
    functions = [te.exp, te.log, te.tanh, te.erf, te.sqrt, lambda v: v.astype("int32")]
    pairs = [operator.pow, operator.truediv, operator.mod, te.max, te.min]
    outputs = [te.compute((32,), lambda i, f=f: f(x[i])) for f in functions]
    outputs += [te.compute((32, 32), lambda i, j, f=f: f(x[i], x[j])) for f in pairs]
    kernel = compiled(gpu, x, *outputs)
    assert_same(kernel(values), ts.cuda.emulate(kernel, values).outputs, dtype)


def assert_same(found, expected, note):
    found, expected = ([x] if isinstance(x, np.ndarray) else x for x in (found, expected))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, str(note), strict=True)


def test_an_empty_tensor_needs_no_memory(mutable, gpu):
    X = te.placeholder((te.var("n"), 4))
    workload = ts.Workload([X, te.compute(X.shape, lambda i, j: X[i, j] + 1)])
    kernel = ts.compile(workload, target="cuda", sizes=[{"n": 4}], database=None)
    assert mutable.get(kernel(mutable.put(np.zeros((0, 4), "float32")))).shape == (0, 4)
