"""What DLPack leaves out of a PyTorch tensor: lazy values, and autograd's rules for writing.

PyTorch is never imported here. Whoever has a tensor has done that.
"""

from __future__ import annotations

import sys
from typing import Any

from tunesmith.ir.operators import Array
from tunesmith.runtime import dlpack


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def input_view(tensor: Any, label: str, copy: bool) -> Array:
    """An array of a tensor's values, on its own memory if that holds them."""
    return _view(readable(tensor, label, copy), label)


def output_view(tensor: Any, label: str) -> Array:
    """A writable array on the memory of a tensor that PyTorch itself would take as `out=`."""
    return dlpack.writable(_view(writable(tensor, label), label))


def readable(tensor: Any, label: str, copy: bool) -> Any:
    """A tensor whose memory holds this one's values."""
    tensor = _untracked(tensor, label)
    if form := _lazy_form(tensor):
        if not copy:
            raise ValueError(f"{label} {form}, so it needs a copy, but copy=False")
        strided = tensor.layout == sys.modules["torch"].strided
        return tensor.clone() if strided else tensor.to_dense()
    return tensor


def writable(tensor: Any, label: str) -> Any:
    """The tensor without its history, if PyTorch itself would take it as `out=`."""
    if tensor.is_inference() and not sys.modules["torch"].is_inference_mode_enabled():
        raise ValueError(f"{label} is an inference tensor, so it is read-only outside that mode")
    tensor = _untracked(tensor, label)
    if (form := _lazy_form(tensor)) and not is_negated(tensor):
        raise ValueError(f"{label} {form}, so it cannot be written")
    return tensor


def require_memory(tensor: Any, reach: int, label: str) -> None:
    """Refuse a tensor whose storage does not hold so many elements from its first."""
    # Fake, functional and wrapper tensors, and those whose storage was freed, export any address.
    storage = tensor.untyped_storage()
    try:
        size = storage.nbytes() if storage.device.type != "meta" and storage.data_ptr() else 0
    except RuntimeError:
        size = 0
    if reach and size < (reach + tensor.storage_offset()) * tensor.element_size():
        raise TypeError(f"{label} has no memory that holds its values")


def is_negated(value: Any) -> bool:
    """Whether it is a tensor whose memory holds the negatives of its values."""
    return is_tensor(value) and bool(value.is_neg())


def note_write(value: Any) -> None:
    """Tell autograd that a tensor changes, so that it refuses a gradient that needs the old one."""
    if is_tensor(value) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


def _untracked(tensor: Any, label: str) -> Any:
    """The tensor without its history, unless that would lose a derivative."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{label} requires grad, which a kernel cannot track: use detach() or torch.no_grad(), "
            f"or make the kernel a custom operator"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"{label} has a tangent, which a kernel cannot track: use detach()")
    return tensor.detach() if tensor.requires_grad else tensor


def _lazy_form(tensor: Any) -> str | None:
    """Why a tensor's values must be worked out before they can be read, if they must."""
    if tensor.is_neg():
        return "is a negated view"
    if tensor.is_conj():
        return "is a conjugated view"
    if tensor._is_zerotensor():
        return "is a zero tensor with no memory"
    if tensor.layout != sys.modules["torch"].strided and not (tensor.is_meta or tensor.is_nested):
        return f"has the layout {tensor.layout}"
    return None


def _view(tensor: Any, label: str) -> Array:
    array = dlpack.view(tensor, label)
    require_memory(tensor, _reach(array) // array.itemsize if array.size else 0, label)
    return array


def _reach(array: Array) -> int:
    """The bytes from the start of the first element to the end of the last."""
    if array.flags.c_contiguous:
        return array.nbytes
    return array.itemsize + sum((n - 1) * step for n, step in zip(array.shape, array.strides))
