"""What every target checks of a call before it looks at the arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunesmith.ir.expr import Buffer


def input_label(place: int, buffer: Buffer) -> str:
    return f"input {place} ({buffer.name})"


def output_label(buffer: Buffer) -> str:
    return f"out= ({buffer.name})"


def described(buffers: Iterable[Buffer]) -> str:
    return ", ".join(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}" for buffer in buffers)


def refuse_keywords(unknown: Mapping[str, Any]) -> None:
    if unknown:
        raise TypeError(
            f"a kernel takes its inputs by position, and only the keywords out and copy, "
            f"not {', '.join(unknown)}"
        )


def require_inputs(inputs: Sequence[Buffer], args: Sequence[Any]) -> None:
    if len(args) != len(inputs):
        hint = "; outputs go in out=" if len(args) > len(inputs) else ""
        raise TypeError(f"the kernel takes {_listed(inputs, 'input')}, not {len(args)}{hint}")


def given_outputs(outputs: Sequence[Buffer], out: Any) -> tuple[Any, ...]:
    """What `out=` holds, one for each output."""
    given = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(given) != len(outputs):
        raise TypeError(f"out= must hold {_listed(outputs, 'array')}, not {len(given)}")
    return given


def _listed(buffers: Sequence[Buffer], noun: str) -> str:
    """Such as `2 inputs (A, B)`."""
    names = f" ({', '.join(buffer.name for buffer in buffers)})" if buffers else ""
    return f"{len(buffers)} {noun}{'' if len(buffers) == 1 else 's'}{names}"
