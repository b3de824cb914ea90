"""The file that holds an exported kernel. docs/formats.md describes its format."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import re
from typing import Any

import numpy as np

from tunesmith.errors import TunesmithError
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.operators import Array
from tunesmith.ir.sizes import decode_extent, encode_extent
from tunesmith.llvm.compiler import triple
from tunesmith.lower.constants import Packing
from tunesmith.runtime.arrays import aligned_copy
from tunesmith.runtime.binary import Binary
from tunesmith.runtime.constants import Bound
from tunesmith.target import Target

# It also covers how a kernel's code is called, and how that calls the pool.
FORMAT = 1
SIZED_FORMAT = 2  # of a kernel that has sizes

_OPENING = re.compile(rb"tunesmith kernel (\d{1,9})\n")


def encode(binary: Binary, origin: str | None, bound: Bound) -> bytes:
    """All that makes a kernel, as the bytes of a file."""
    sections = {"object": binary.object_code, "llvm_ir": binary.llvm_ir.encode()}
    for name, array in (*sorted(bound.arrays.items()), ("packed", bound.packed)):
        if array is not None:
            sections[str(name)] = array.tobytes()

    def described(buffer: Buffer) -> dict[str, Any]:
        fields = {field.name: getattr(buffer, field.name) for field in dataclasses.fields(buffer)}
        return fields | {"shape": list(map(encode_extent, buffer.shape))}

    header: dict[str, object] = {
        "target": binary.target.as_json(),
        "triple": triple(binary.target.isa),
        "origin": origin,
        "inputs": list(map(described, binary.inputs)),
        "outputs": list(map(described, binary.outputs)),
        "workspace_bytes": encode_extent(binary.workspace_bytes),
        "packing": dataclasses.asdict(binary.packing) if binary.packing else None,
        "bound": sorted(bound.arrays),
        "sections": [[name, len(section)] for name, section in sections.items()],
    }
    if binary.plan is not None:
        header["plan"] = binary.plan
    if binary.sizes:
        header["sizes"] = [[size.name, size.low, size.high] for size in binary.sizes]
    content = b"".join([json.dumps(header).encode(), b"\n", *sections.values()])
    return b"tunesmith kernel %d\n%s%s" % (
        SIZED_FORMAT if binary.sizes else FORMAT,
        _digest(content),
        content,
    )


def decode(data: bytes) -> tuple[Binary, str | None, Bound]:
    """What `encode` was given. An error's text follows the name of the file."""
    file = io.BytesIO(data)
    if not (opening := _OPENING.fullmatch(file.readline())):
        raise TunesmithError("it is not a kernel that Kernel.export wrote")
    if (version := int(opening[1])) not in (FORMAT, SIZED_FORMAT):
        raise TunesmithError(
            f"it has format {version}, and this version of Tunesmith reads formats {FORMAT} and "
            f"{SIZED_FORMAT}"
        )
    if file.readline() != _digest(memoryview(data)[file.tell() :]):
        raise TunesmithError("it is damaged or cut short, as its checksum shows")
    header = json.loads(file.readline())
    sections = {name: file.read(size) for name, size in header["sections"]}
    target = Target.from_json(header["target"])
    if _system(header["triple"]) != _system(triple(target.isa)):
        raise TunesmithError(
            f"it was built for {header['triple']}, and this system is {triple(target.isa)}"
        )
    inputs, outputs = (
        tuple(
            Buffer(**fields | {"shape": tuple(map(decode_extent, fields["shape"]))})
            for fields in header[side]
        )
        for side in ("inputs", "outputs")
    )
    if packing := header["packing"]:
        packing = Packing(packing["nbytes"], tuple(packing["sources"]), tuple(packing["replaced"]))
    code, llvm_ir = sections["object"], sections["llvm_ir"].decode()
    scratch, plan = decode_extent(header["workspace_bytes"]), header.get("plan")
    sizes = tuple(Size(*fields) for fields in header.get("sizes", ()))
    binary = Binary(code, llvm_ir, inputs, outputs, scratch, target, packing, plan, sizes)

    def array(name: str, dtype: str) -> Array | None:
        return aligned_copy(np.frombuffer(sections[name], dtype)) if name in sections else None

    arrays = {
        position: array(str(position), inputs[position].dtype) for position in header["bound"]
    }
    return binary, header["origin"], Bound(arrays, array("packed", "uint8"))


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"\n"


def _system(llvm_triple: str) -> str:
    """The operating system in a triple, without its version."""
    return llvm_triple.split("-")[2].rstrip("0123456789.")
