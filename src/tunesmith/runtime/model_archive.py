"""The file that holds an exported model. docs/formats.md describes its format."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tunesmith.errors import TunesmithError
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import Index, as_index
from tunesmith.ir.sizes import decode_extent, encode_extent
from tunesmith.runtime import archive
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.runtime.constants import Bound
from tunesmith.runtime.program import Condition, Part, Place, Program, Step
from tunesmith.target import Target

FORMAT = 1
OPENING = b"tunesmith model "
PIECE_BYTES = 8 << 20

_DAMAGED = "it is damaged or cut short, as its checksum shows"
_SECOND_LINE = re.compile(rb"([0-9a-f]{64}) (\d{1,18}) (\d{1,18})\n")


def encode(program: Program) -> list[bytes | memoryview]:
    """The pieces of a file. The weights are not copied."""
    kernels = [archive.encode(part.binary, part.origin, Bound()) for part in program.parts]
    header = {
        "name": program.name,
        "target": program.target.as_json(),
        "sizes": [[size.name, size.low, size.high] for size in program.sizes],
        "conditions": [[encode_extent(margin), demand] for margin, demand in program.conditions],
        **{
            side: [[b.name, list(map(encode_extent, b.shape)), b.dtype] for b in buffers]
            for side, buffers in (("inputs", program.inputs), ("outputs", program.outputs))
        },
        "kernels": [[part.title, len(data)] for part, data in zip(program.parts, kernels)],
        "steps": [[*step[:-1], list(map(encode_extent, step.sizes))] for step in program.steps],
        "slots": [list(map(encode_extent, slot)) for slot in program.slots],
    }
    code, weights = b"".join([json.dumps(header).encode(), b"\n", *kernels]), program.weights.data
    (digest := hashlib.sha256(code)).update(weights)
    lines = f"{FORMAT}\n{digest.hexdigest()} {len(code)} {len(weights)}\n"
    return [OPENING + lines.encode(), code, weights]


def decode(file: io.BufferedReader[Any]) -> Program:
    """What `encode` was given. An error's text follows the name of the file."""
    if (opening := file.readline(64)) != b"%s%d\n" % (OPENING, FORMAT):
        version = opening.removeprefix(OPENING).strip().decode(errors="replace")
        raise TunesmithError(
            f"it has format {version}, and this version of Tunesmith reads format {FORMAT}"
        )
    if not (line := _SECOND_LINE.fullmatch(file.readline(128))):
        raise TunesmithError(_DAMAGED)
    code_bytes, weight_bytes = int(line[2]), int(line[3])
    if file.seekable():
        start, end = file.tell(), file.seek(0, os.SEEK_END)
        if end - file.seek(start) != code_bytes + weight_bytes:
            raise TunesmithError(_DAMAGED)
    code, weights = file.read(code_bytes), aligned_empty((weight_bytes,), "uint8")
    digest = hashlib.sha256(code)
    with ThreadPoolExecutor(1) as hasher:  # It works on one piece while the next is read.
        for start in range(0, weight_bytes, PIECE_BYTES):
            file.readinto(piece := weights.data[start : start + PIECE_BYTES])
            hasher.submit(digest.update, piece)
    if digest.hexdigest().encode() != line[1]:
        raise TunesmithError(_DAMAGED)

    header = json.loads((rest := io.BytesIO(code)).readline())
    parts = []
    for title, nbytes in header["kernels"]:
        binary, origin, _ = archive.decode(rest.read(nbytes))
        parts.append(Part(binary, str(origin), title))
    inputs, outputs = (
        tuple(Buffer(name, tuple(map(decode_extent, s)), dtype) for name, s, dtype in header[side])
        for side in ("inputs", "outputs")
    )
    return Program(
        header["name"],
        Target.from_json(header["target"]),
        tuple(Size(*fields) for fields in header["sizes"]),
        tuple(Condition(_size(margin), demand) for margin, demand in header["conditions"]),
        inputs,
        outputs,
        tuple(parts),
        tuple(_step(*fields) for fields in header["steps"]),
        tuple(tuple(map(_size, slot)) for slot in header["slots"]),
        weights,
    )


def _step(part: int, arrays: list[Any], workspace: Any, packed: Any, sizes: list[Any]) -> Step:
    places = tuple(place and Place(*place) for place in arrays)
    return Step(part, places, Place(*workspace), packed and Place(*packed), (*map(_size, sizes),))


def _size(data: Any) -> Index:
    return as_index(decode_extent(data))
