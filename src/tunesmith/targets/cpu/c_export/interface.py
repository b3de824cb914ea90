"""The functions through which a C program calls a kernel, and the header that declares them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tunesmith.ir.dtypes import HALVES
from tunesmith.ir.expr import Buffer, Size
from tunesmith.ir.index import as_index, sizes_in
from tunesmith.ir.sizes import extent_of, normal_size, value_at
from tunesmith.runtime.binary import Binary
from tunesmith.target import CACHE_LINE, Target

OUT_OF_MEMORY = 2
UNSUPPORTED_CPU = 3
BAD_SIZE = 4

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_C_TYPES |= dict.fromkeys(HALVES, "uint16_t")  # their bits, since C99 has no such types

_COMMON = f"""\
#ifndef TUNESMITH_COMMON
#define TUNESMITH_COMMON
enum {{
    TUNESMITH_OK = 0,
    TUNESMITH_INDEX_ERROR = 1,
    TUNESMITH_OUT_OF_MEMORY = {OUT_OF_MEMORY},
    TUNESMITH_UNSUPPORTED_CPU = {UNSUPPORTED_CPU},
    TUNESMITH_BAD_SIZE = {BAD_SIZE}
}};

/* Sizes the one thread pool that all kernels share, the calling thread included. The default,
 * and 0, is TUNESMITH_NUM_THREADS, or else the CPUs that the caller may use, up to the
 * container's CPU quota. */
void tunesmith_set_num_threads(int32_t threads);
#endif
"""


@dataclass(frozen=True, slots=True)
class Parameter:
    """What a C function passes on in one slot of a kernel's `args`."""

    slot: int
    name: str
    buffer: Buffer | None  # None for the packed memory
    written: bool


@dataclass(frozen=True, slots=True)
class Function:
    """A C function, which takes its parameters, any sizes, and then a workspace."""

    symbol: str
    callee: str | None  # in the kernel's module
    parameters: tuple[Parameter, ...]
    workspace_bytes: int
    purpose: str
    sizes: tuple[Size, ...] = ()  # which it takes ahead of the workspace


def identifier(name: str) -> str:
    """What is left of a name in C. It may be a keyword or a number, so it needs a prefix."""
    return "_".join(re.findall("[A-Za-z0-9]+", name))


def array_parameters(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> tuple[Parameter, ...]:
    return (
        *(Parameter(n, f"in{n}", buffer, False) for n, buffer in enumerate(inputs)),
        *(Parameter(len(inputs) + n, f"out{n}", buffer, True) for n, buffer in enumerate(outputs)),
    )


def functions(binary: Binary, name: str) -> list[Function]:
    """The C functions of a kernel, for a `name` that is its own `identifier`."""
    every = array_parameters(binary.inputs, binary.outputs)
    whole = Function(
        f"ts_{name}", "kernel", every, binary.workspace_bytes, "Runs the kernel.", binary.sizes
    )
    constants = [p for p in every if p.buffer and p.buffer.constant]
    if not constants:
        return [whole]
    # The signatures follow from the workload alone, so that callers survive another tuning.
    others = [parameter for parameter in every if parameter not in constants]
    packed, least = len(every) + bool(binary.sizes), {size.name: size.low for size in binary.sizes}
    return [
        whole,
        Function(
            f"ts_{name}_pack",
            "pack" if binary.packing else None,
            (*constants, Parameter(packed, "packed", None, True)),
            value_at(binary.scratch_bytes, least) if binary.packing else 0,
            f"Packs the constants into ts_{name}_PACKED_BYTES, which must not be moved afterwards.",
        ),
        Function(
            f"ts_{name}_packed",
            "compute" if binary.packing else "kernel",
            (*others, Parameter(packed, "packed", None, False)),
            binary.scratch_bytes,
            "Runs the kernel on constants that were packed. Any number of calls may share them.",
            binary.sizes,
        ),
    ]


def packed_layout(binary: Binary) -> tuple[dict[int, int], int]:
    """Where the constants that are only copied lie in the packed memory, by slot, and its size."""
    offsets, size = {}, binary.packed_bytes
    for slot, buffer in enumerate(binary.inputs):
        if buffer.constant and not (binary.packing and slot in binary.packing.replaced):
            offsets[slot] = size
            size += buffer.nbytes + -buffer.nbytes % CACHE_LINE
    return offsets, size


def with_slack(nbytes: int) -> int:
    """How much memory holds `nbytes` that start on a cache line, wherever it starts itself."""
    return nbytes and nbytes + CACHE_LINE - 1


def header(binary: Binary, name: str) -> str:
    """The header of a kernel's object file, for C99 and C++."""
    return declared(functions(binary, name), name, binary.target, packed_layout(binary)[1])


def declared(exported: list[Function], name: str, target: Target, packed_bytes: int = 0) -> str:
    """The header of some functions."""
    lines = [
        f"/* ts_{name}: a kernel that Tunesmith built for {target.cpu} ({target.isa.name}), on at "
        f"most {target.threads} threads.",
        " *",
        " * Arrays are dense and row-major, and an output must overlap no other array. A workspace",
        " * holds the function's WORKSPACE_BYTES, and serves one call at a time. With NULL, a call",
        " * allocates its own. The result is TUNESMITH_OK or an error. Link with -pthread -lm. */",
        f"#ifndef ts_{name}_H\n#define ts_{name}_H\n",
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        _COMMON,
        "/* Whether this CPU has the instructions that the kernel uses. */",
        f"bool ts_{name}_supported(void);\n",
    ]
    if size := with_slack(packed_bytes):
        lines.append(f"#define ts_{name}_PACKED_BYTES ((size_t){size})\n")
    for function in exported:
        lines += [
            f"/* {function.purpose} */",
            _workspace(function),
            f"int32_t {function.symbol}(",
            *map(_declaration, function.parameters),
            *(
                f"    int64_t size{n}, /* {_bounds(size)} */"
                for n, size in enumerate(function.sizes)
            ),
            "    void *workspace);\n",
        ]
    return "\n".join([*lines, "#ifdef __cplusplus\n}\n#endif\n#endif\n"])


def _workspace(function: Function) -> str:
    if not function.sizes:
        size = with_slack(function.workspace_bytes)
        return f"#define {function.symbol}_WORKSPACE_BYTES ((size_t){size})"
    sizes = ", ".join(f"int64_t size{n}" for n in range(len(function.sizes)))
    return f"int64_t {function.symbol}_WORKSPACE_BYTES({sizes}); /* -1 if a call is refused */"


def _bounds(size: Size) -> str:
    return f"{identifier(size.name)}, from {size.low} to {size.high}"


def _spelt(extent: int) -> str:
    """An extent, with only what is left of its sizes' names in C."""
    size = as_index(extent)
    plain = {s: as_index(Size(identifier(s.name) or "size", s.low, s.high)) for s in sizes_in(size)}
    return repr(extent_of(normal_size(size, plain))).replace("//", "/")


def _declaration(parameter: Parameter) -> str:
    const, buffer = "" if parameter.written else "const ", parameter.buffer
    if buffer is None:
        return f"    {const}void *{parameter.name},"
    element = _C_TYPES.get(buffer.dtype, f"{buffer.dtype}_t")
    text = f"{element} " if buffer.scalar else f"{const}{element} *"
    extents = "".join(f"[{_spelt(extent)}]" for extent in buffer.shape)
    bits = f", as the bits of {buffer.dtype}" * (buffer.dtype in HALVES)
    return f"    {text}{parameter.name}, /* {identifier(buffer.name)}{extents}{bits} */"
