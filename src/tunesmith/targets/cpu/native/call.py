"""Makes a loaded kernel a Python function: native for plain arrays, through Python for the rest."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunesmith.errors import TunesmithError
from tunesmith.ir.expr import Buffer
from tunesmith.ir.operators import Array
from tunesmith.runtime import calls, pytorch
from tunesmith.runtime.arrays import (
    aligned_empty,
    as_input,
    as_output,
    empty_for,
    layout_flaw,
    placed_empty,
)
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.by_size import BySize, direct_readings
from tunesmith.runtime.constants import Bound
from tunesmith.targets.cpu.native.entry import (
    READABLE,
    WRITABLE,
    Binding,
    Descriptor,
    Parameter,
    Sizing,
)
from tunesmith.targets.cpu.native.loader import Loaded, load

Function = Callable[..., Any]

_NEVER_READ = 1  # an address that is not null
_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@dataclass(frozen=True, slots=True)
class _Callee:
    """Native code with a kernel's signature, and what a call must give it."""

    address: int
    pool: int
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    workspace_bytes: int
    loaded: Loaded
    memory: object = None  # whatever else the addresses point into


def make_function(binary: Binary, bound: Bound) -> Function:
    """Load a binary as `function(*inputs, out=None, copy=True)`, which keeps its code alive."""
    loaded, idle_workspaces = load(binary), list[Array]()

    def fixed(binary: Binary) -> Function:
        native = functools.partial(_native_function, callee := _callee(binary, bound, loaded))
        # Two entries, since one that led back to itself would be a cycle, and be freed late.
        converter = _Converter(callee.inputs, callee.outputs, native(idle_workspaces, _refuse))
        return native(idle_workspaces, converter)

    if not binary.sizes:
        return fixed(binary)
    by_size, callee = BySize(binary, bound.free(binary), fixed), _callee(binary, bound, loaded)
    readings = direct_readings(binary.sizes, callee.inputs)
    if readings is None:
        return by_size
    ranks = [len(buffer.shape) for buffer in binary.inputs + binary.outputs]
    offsets = list(itertools.accumulate(ranks, initial=0))
    descriptor = _descriptor(callee, idle_workspaces, by_size)
    places = [*bound.free(binary), *range(len(binary.inputs), len(ranks))]
    for parameter, place in zip(descriptor.parameters[: len(places)], places):
        parameter.shape = ctypes.cast(offsets[place], ctypes.POINTER(ctypes.c_int64))
        parameter.nbytes = parameter.dtype.itemsize
    sizing = Sizing(
        descriptor=ctypes.pointer(descriptor),
        shapes=loaded.shapes_address,
        sizes=len(readings),
        readings=(ctypes.c_int64 * (4 * len(readings)))(*itertools.chain(*readings)),
        extents=offsets[-1],
        more_bytes=binary.packed_bytes if bound.packed is None else 0,
    )
    return _python_function(loaded.shared.sized, sizing, callee)


def _callee(binary: Binary, bound: Bound, loaded: Loaded) -> _Callee:
    outputs, size = binary.outputs, binary.workspace_bytes
    address, pool = loaded.address, loaded.shared.pool
    if not bound.arrays and not binary.values:
        return _Callee(address, pool, binary.inputs, outputs, size, loaded)
    arguments = [0] * (len(binary.inputs) + len(outputs))
    for position, array in bound.arrays.items():
        arguments[position] = _NEVER_READ if array is None else array.ctypes.data
    sizes = (ctypes.c_int64 * len(binary.values))(*binary.values)
    if binary.sizes:
        arguments.append(ctypes.addressof(sizes) if binary.values else 0)
    if bound.packed is not None:
        address, size = loaded.compute_address, binary.scratch_bytes
        arguments.append(bound.packed.ctypes.data)
    binding = Binding(address, pool, len(arguments), (ctypes.c_void_p * len(arguments))(*arguments))
    inputs = tuple(binary.inputs[position] for position in bound.free(binary))
    memory = binding, bound, sizes
    return _Callee(
        loaded.shared.bound, ctypes.addressof(binding), inputs, outputs, size, loaded, memory
    )


def _native_function(callee: _Callee, idle_workspaces: list[Array], fallback: Function) -> Function:
    descriptor = _descriptor(callee, idle_workspaces, fallback)
    return _python_function(callee.loaded.shared.entry, descriptor, callee)


def _python_function(entry: int, structure: ctypes.Structure, callee: _Callee) -> Function:
    state = (ctypes.addressof(structure), structure, callee)
    function: Function = _new_function(_method_address(entry), state, None)
    return function


def _descriptor(callee: _Callee, idle_workspaces: list[Array], fallback: Function) -> Descriptor:
    parameters = [_parameter(buffer, READABLE) for buffer in callee.inputs]
    parameters += [_parameter(buffer, WRITABLE) for buffer in callee.outputs]
    return Descriptor(
        kernel=callee.address,
        pool=callee.pool,
        inputs=len(callee.inputs),
        outputs=len(callee.outputs),
        parameters=(Parameter * len(parameters))(*parameters),
        ndarray=np.ndarray,
        out_keyword=sys.intern("out"),
        copy_keyword=sys.intern("copy"),
        fallback=fallback,
        make_small=np.empty,
        make_large=placed_empty,
        # Workspaces are kept, as many as there have been calls at once: fresh memory page-faults.
        take_workspace=idle_workspaces.pop,
        make_workspace=_new_workspace,
        idle_workspaces=idle_workspaces,
        workspace_bytes=callee.workspace_bytes,
    )


def _new_workspace(nbytes: int) -> Array:
    return aligned_empty((nbytes,), "uint8")


def _parameter(buffer: Buffer, flags: int) -> Parameter:
    shape = (ctypes.c_int64 * len(buffer.shape))(*buffer.shape)
    return Parameter(np.dtype(buffer.dtype), len(buffer.shape), shape, buffer.nbytes, flags)


@functools.cache
def _method_address(entry: int) -> int:
    method = _MethodDef(b"kernel", entry, _METH_FASTCALL_WITH_KEYWORDS, None)
    # It is never freed: a function reads its definition even as it is destroyed at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return ctypes.addressof(method)


def _refuse(*args: Any, **keywords: Any) -> None:
    raise TunesmithError("an array changed its shape, dtype or flags during the call")


@dataclass(frozen=True, slots=True)
class _Converter:
    """Takes the calls that the native entry does not, and makes them plain or says why not."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    native: Function

    def __call__(self, /, *args: Any, out: Any = None, copy: bool = True, **unknown: Any) -> Any:
        calls.refuse_keywords(unknown)
        calls.require_inputs(self.inputs, args)
        arrays = [
            as_input(value, buffer, calls.input_label(position, buffer), copy)
            for position, (value, buffer) in enumerate(zip(args, self.inputs))
        ]
        if out is None:
            return self.native(*arrays)
        given = calls.given_outputs(self.outputs, out)
        self._run_into(arrays, given, copy)
        return given[0] if len(given) == 1 else given

    def _run_into(self, arrays: list[Array], given: tuple[Any, ...], copy: bool) -> None:
        views: list[Array] = []
        written: list[Array] = []
        for value, buffer in zip(given, self.outputs):
            label = calls.output_label(buffer)
            view = as_output(value, buffer, label)
            if any(np.shares_memory(view, other) for other in views):
                raise ValueError(f"{label} overlaps another output")
            flaw = "is a negated view" if pytorch.is_negated(value) else layout_flaw(view)
            if flaw is None and any(np.may_share_memory(view, array) for array in arrays):
                flaw = "overlaps an input"
            if flaw and not copy:
                raise ValueError(f"{label} {flaw}, so it needs a temporary, but copy=False")
            views.append(view)
            written.append(empty_for(buffer) if flaw else view)
        for value in given:  # first, since a call that fails may have written too
            pytorch.note_write(value)
        self.native(*arrays, out=written[0] if len(written) == 1 else tuple(written))
        for value, view, array in zip(given, views, written):
            if array is not view:
                np.copyto(view, -array if pytorch.is_negated(value) else array)
