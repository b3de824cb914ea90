"""Evicts arrays from the caches of every core, for timing kernels cold."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tunesmith.errors import ConfigError
from tunesmith.llvm.compiler import compile_object, module_header
from tunesmith.runtime.binary import Binary
from tunesmith.target import Target
from tunesmith.targets.cpu.native.loader import Loaded, load

# Streaming through a large buffer would clear only this core's caches, and take longer.
_FLUSH = """
declare void @llvm.x86.sse2.clflush(ptr)
declare void @llvm.x86.sse2.mfence()

define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) nounwind {
entry:
  %start = load ptr, ptr %args
  %second = getelementptr ptr, ptr %args, i64 1
  %end = load ptr, ptr %second
  br label %loop
loop:
  %line = phi ptr [%start, %entry], [%next, %loop]
  call void @llvm.x86.sse2.clflush(ptr %line)
  %next = getelementptr i8, ptr %line, i64 64
  %more = icmp ult ptr %next, %end
  br i1 %more, label %loop, label %done
done:
  call void @llvm.x86.sse2.mfence()
  ret i32 0
}
"""


def require_eviction() -> None:
    """Raises an error if this CPU has no instruction for it that Tunesmith knows."""
    if Target.host(1).isa.arch != "x86_64":
        raise ConfigError("timing with cold caches needs an x86-64 CPU")


def evict(regions: Iterable[tuple[int, int]]) -> None:
    """Sends these regions back to memory. Each is an address aligned to 64 and a size in bytes."""
    for address, size in regions:
        if size:
            _flusher().run([address, address + size], 0)


@functools.cache
def _flusher() -> Loaded:
    host = Target.host(1)
    text = module_header(host) + _FLUSH
    return load(Binary(compile_object(text, host), text, (), (), 0, host))
