"""Kernels in LLVM IR that measure the machine's FMA peak and bandwidth, on our thread pool."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tunesmith import te
from tunesmith.ir.workload import Workload
from tunesmith.llvm.compiler import function_attributes, module_header
from tunesmith.runtime import Kernel
from tunesmith.runtime.arrays import aligned_empty
from tunesmith.runtime.binary import Source
from tunesmith.runtime.build import compile_source
from tunesmith.target import Target

Call = Callable[[], object]

# Enough work in a call, for each thread, that starting the threads costs under 1% of it.
FMA_STEPS = 200_000
READ_BYTES = 32 << 20
# One stream leaves the prefetchers short of work on some CPUs, and several clash on others.
STREAM_COUNTS = (1, 4)
STEP_BYTES = 512

_MODULE = """{header}
define i32 @kernel(ptr %args, ptr %workspace, ptr %pool) #0 {{
  %data = load ptr, ptr %args
  %run = load ptr, ptr %pool
  %status = call i32 %run(ptr %pool, ptr @task, ptr %data, i64 {threads}, i64 {threads})
  ret i32 %status
}}

define internal i32 @task(ptr %data, i64 %begin, i64 %end, i64 %worker) #0 {{
entry:
  br label %share
share:
  %index = phi i64 [%begin, %entry], [%following, %share]
  %offset = mul i64 %index, {share}
  %mine = getelementptr i8, ptr %data, i64 %offset
  call void @work(ptr %mine)
  %following = add i64 %index, 1
  %more = icmp slt i64 %following, %end
  br i1 %more, label %share, label %done
done:
  ret i32 0
}}

define internal void @work(ptr %data) #0 {{
{work}
}}

attributes #0 = {{ {attributes} }}
"""


def multiplier(target: Target) -> tuple[Call, int]:
    """A call in which every thread does nothing but float32 FMAs, and its FLOPs."""
    lanes, chains = target.vector_bytes // 4, range(target.registers * 3 // 4)
    v = f"<{lanes} x float>"
    fma = f"call {v} @llvm.fmuladd.v{lanes}f32"
    work = [
        "entry:",
        f"%x = load {v}, ptr %data",
        # Volatile, or LLVM would see that the chains are all the same.
        *(f"%first{i} = load volatile {v}, ptr %data" for i in chains),
        "br label %loop",
        "loop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{i} = phi {v} [%first{i}, %entry], [%new{i}, %loop]" for i in chains),
        *(f"%new{i} = {fma}({v} %x, {v} %x, {v} %old{i})" for i in chains),
        "%next = add i64 %step, 1",
        f"%more = icmp ult i64 %next, {FMA_STEPS}",
        "br i1 %more, label %loop, label %done",
        "done:",
        "%sink = getelementptr i8, ptr %data, i64 128",
        *(f"store volatile {v} %new{i}, ptr %sink" for i in chains),
        "ret void",
    ]
    flops = 2 * lanes * len(chains) * FMA_STEPS * target.threads
    return _on_every_thread(work, 256, target), flops


def readers(target: Target, working_set: int) -> tuple[list[Call], int]:
    """Calls that go over a working set of so many bytes in different ways, and what each reads."""
    share = max(1, working_set // target.threads // STEP_BYTES) * STEP_BYTES
    passes = max(1, READ_BYTES // share)
    calls = [
        _on_every_thread(_reads(share, passes, streams, target.vector_bytes), share, target)
        for streams in STREAM_COUNTS
    ]
    return calls, share * passes * target.threads


def _reads(share: int, passes: int, streams: int, width: int) -> list[str]:
    length, step = share // streams, STEP_BYTES // streams
    offsets = [stream * length + at for stream in range(streams) for at in range(0, step, width)]
    return [
        "entry:",
        "br label %pass",
        "pass:",
        "%count = phi i64 [0, %entry], [%counted, %passed]",
        "br label %loop",
        "loop:",
        "%at = phi i64 [0, %pass], [%next, %loop]",
        "%base = getelementptr i8, ptr %data, i64 %at",
        *(f"%place{at} = getelementptr i8, ptr %base, i64 {at}" for at in offsets),
        *(f"load volatile <{width // 4} x float>, ptr %place{at}" for at in offsets),
        f"%next = add i64 %at, {step}",
        f"%more = icmp ult i64 %next, {length}",
        "br i1 %more, label %loop, label %passed",
        "passed:",
        "%counted = add i64 %count, 1",
        f"%again = icmp ult i64 %counted, {passes}",
        "br i1 %again, label %pass, label %done",
        "done:",
        "ret void",
    ]


def _on_every_thread(work: list[str], share: int, target: Target) -> Call:
    """A call in which each thread runs `work` on `share` bytes of its own."""
    llvm_ir = _MODULE.format(
        header=module_header(target),
        attributes=function_attributes(target),
        threads=target.threads,
        share=share,
        work="\n".join(work),
    )
    data = aligned_empty((target.threads * share // 4,), "float32")
    data.fill(1)
    signature = Workload([te.compute(data.shape, lambda i: te.const(1, "float32"))])
    kernel = Kernel(compile_source(Source(llvm_ir, 0, signature, target)))
    return functools.partial(kernel, out=data)
