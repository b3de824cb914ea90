"""Other libraries' tensors give their true values, and are written only as their owners allow."""

import itertools

import numpy as np
import pytest

import tunesmith as ts
from tunesmith import te
from tunesmith.runtime import dlpack

VALUES = [[1.0, 2.0], [3.0, 4.0]]
DOUBLED = [[2.0, 4.0], [6.0, 8.0]]
X = np.array(VALUES, "float32")


def doubling(shape):
    A = te.placeholder(shape, name="A", constant=True)
    return ts.build(ts.Workload([A, te.compute(shape, lambda *i: 2 * A[i], "B")]))


@pytest.fixture(scope="module")
def double():
    return doubling((2, 2))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["call", "bind", "einsum"])
def read(request, double):
    """Each way of giving a tensor to a kernel, as a function that returns what the kernel saw."""
    return {
        "call": lambda tensor: (double(tensor) / 2).tolist(),
        "bind": lambda tensor: (double.bind({0: tensor})() / 2).tolist(),
        "einsum": lambda tensor: ts.einsum("ij->ij", tensor, database=None).tolist(),
    }[request.param]


class Tensor:
    """Speaks whichever protocol this NumPy does."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Immutable(OldTensor):
    def __array__(self, dtype=None, copy=None):
        return np.broadcast_to(self.array, self.array.shape)


class Hollow(OldTensor):
    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        dlpack.opened(capsule, "it")[0].data = 0
        return capsule


def test_a_tensor_with_a_null_pointer_is_refused(read):
    with pytest.raises(TypeError, match="has no memory"):
        read(Hollow(X))


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_out_is_written_though_numpy_makes_its_view_read_only(double, kind, monkeypatch):
    def from_dlpack(tensor, real=np.from_dlpack):  # as NumPy 2.0's
        array = real(tensor)
        array.flags.writeable = False
        return array

    monkeypatch.setattr(np, "from_dlpack", from_dlpack)
    for out in np.zeros_like(X), np.zeros_like(X).T:
        double(X, out=kind(out))
        assert out.tolist() == DOUBLED


def test_an_immutable_tensor_is_not_written(double):
    out = np.zeros_like(X)
    with pytest.raises(ValueError, match="read-only"):
        double(X, out=Immutable(out))
    with pytest.raises((TypeError, ValueError), match=r"read-?only"):
        double(X, out=Tensor(np.broadcast_to(out, out.shape)))
    assert not out.any()


def test_out_is_refused_exactly_if_its_elements_share_memory():
    shape = (2, 3, 2)
    kernel, x = doubling(shape), np.arange(12, dtype="float32").reshape(shape)
    for strides in itertools.product([-12, -4, 0, 2, 4, 8, 12, 24, 28], repeat=3):
        out = np.ndarray(shape, "float32", np.zeros(512, "uint8"), 256, strides)
        starts = sorted(np.dot(index, strides) for index in np.ndindex(shape))
        if np.diff(starts).min() < 4:
            with pytest.raises(ValueError, match="elements that share memory"):
                kernel(x, out=out)
        else:
            assert (kernel(x, out=out) == 2 * x).all()


def negated(torch):
    return torch.complex(torch.zeros(2, 2), -torch.tensor(VALUES)).conj().imag


LAZY = {
    "negated": (negated, VALUES),
    "negated and dense": (lambda torch: torch._neg_view(-torch.tensor(VALUES)), VALUES),
    "zero": (lambda torch: torch._efficientzerotensor(2, 2), [[0, 0]] * 2),
    "slice of zero": (lambda torch: torch._efficientzerotensor(3, 2)[1:], [[0, 0]] * 2),
    "sparse": (lambda torch: torch.tensor(VALUES).to_sparse(), VALUES),
    "compressed": (lambda torch: torch.tensor(VALUES).to_sparse_csr(), VALUES),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", LAZY)
def test_lazy_tensors_give_their_values(torch, double, read, kind):
    make, values = LAZY[kind]
    assert read(make(torch)) == values
    with pytest.raises(ValueError, match="needs a copy, but copy=False"):
        double(make(torch), copy=False)


def wrapper(torch):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **keywords):
            return NotImplemented

    return torch.Tensor._make_wrapper_subclass(Wrapper, (2, 2), strides=(2, 1), storage_offset=2)


def shrunk(torch, nbytes):
    tensor = torch.ones(3, 2)[1:]
    tensor.untyped_storage().resize_(nbytes)
    return tensor


HOLLOW = {
    "meta": lambda torch: torch.ones(2, 2, device="meta"),
    "fake": lambda torch: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(3, 2)[1:]),
    "functional": lambda torch: torch._to_functional_tensor(torch.ones(3, 2)[1:]),
    "wrapper": wrapper,
    "freed": lambda torch: shrunk(torch, 0),
    "shrunk": lambda torch: shrunk(torch, 20),
    "nested": lambda torch: torch.nested.nested_tensor([torch.ones(2)] * 2, layout=torch.jagged),
}


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("kind", HOLLOW)
def test_tensors_with_no_values_in_memory_are_refused(torch, double, read, kind):
    for use in read, lambda tensor: double(X, out=tensor):
        with pytest.raises(TypeError, match=r"has no memory|cannot be used as an array"):
            use(HOLLOW[kind](torch))


def test_a_conjugated_view_is_refused_for_its_type(torch, double):
    with pytest.raises(TypeError, match="must be float32, not complex64"):
        double(torch.ones(2, 2, dtype=torch.complex64).conj())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_derivative_is_never_dropped_in_silence(torch, double, read):
    weight = torch.nn.Parameter(torch.tensor(VALUES))
    with pytest.raises(TypeError, match="requires grad"):
        read(weight)
    with torch.no_grad():
        assert read(weight) == VALUES
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2, 2), torch.ones(2, 2))
        for use in read, lambda tensor: double(X, out=tensor):
            with pytest.raises(TypeError, match="has a tangent"):
                use(dual)


def inference(torch):
    with torch.inference_mode():
        return torch.zeros(2, 2)


OUTS = {
    "plain": lambda torch: torch.zeros(2, 2),
    "transposed": lambda torch: torch.zeros(2, 2).T,
    "slice": lambda torch: torch.zeros(3, 2)[1:],
    "expanded": lambda torch: torch.zeros(2).expand(2, 2),
    "parameter": lambda torch: torch.nn.Parameter(torch.zeros(2, 2)),
    "result": lambda torch: torch.zeros(2, 2, requires_grad=True) + 1,
    "inference": inference,
} | {kind: LAZY[kind][0] for kind in ("negated", "negated and dense", "zero", "sparse")}


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
@pytest.mark.parametrize("kind", OUTS)
def test_out_behaves_as_pytorchs_own(torch, double, kind, mode):
    def outcome(write, refusal):
        out = OUTS[kind](torch)
        version = None if out.is_inference() else out._version
        try:
            with getattr(torch, mode)():
                assert write(torch.tensor(VALUES), out=out) is out
        except refusal:
            return "refused"
        return out.tolist(), version is not None and out._version > version

    theirs = outcome(lambda x, out: torch.add(x, x, out=out), RuntimeError)
    assert outcome(double, (TypeError, ValueError)) == theirs


def test_autograd_notices_a_write_to_what_it_saved(torch, double):
    weight, saved = torch.ones(3, 2, requires_grad=True), torch.ones(3, 2)
    loss = (weight * saved).sum()
    double(saved[1:])
    with pytest.raises(TypeError, match="must be float32"):
        double(X.astype("float64"), out=saved[1:])
    loss.backward(retain_graph=True)
    double(X, out=saved[1:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
