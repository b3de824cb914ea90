"""The native thread pool, as an LLVM module over pthreads.

A kernel's `pool` argument is the address of `tunesmith_pool`, whose first field points to

    i32 parallel_for(ptr pool, ptr task, ptr context, i64 count, i64 workers)

That calls `i32 task(ptr context, i64 begin, i64 end, i64 worker)` on ranges that cover 0 to `count`
once, and returns the bitwise or of the results. `worker` is below both `workers` and the pool's
size, and calls that overlap in time have different ones. A caller that finds the pool busy runs the
whole range itself. `void tunesmith_set_num_threads(i32)` sets the size, and 0 is the default.
"""

from __future__ import annotations

from tunesmith.codegen.compiler import module_from_template, triple
from tunesmith.target import MAX_THREADS, Target

# More chunks even out unequal threads better, but each costs an atomic operation and a call.
CHUNKS_PER_SHARE = 8
# How long a worker stays ready after a job. It burns that time, but a wake-up is 100 times slower.
SPIN_NANOSECONDS = 200_000
# Spins between yields, as powers of two. A yield costs the caller more, since the job cannot end
# while another process has its core.
WORKER_SPINS = 256
CALLER_SPINS = 2048
# As much as a main thread has, where macOS would give 512 KB.
STACK_BYTES = 8 << 20

_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # most cores treat `yield` as a no-op
}

_COUNT_ALLOWED_CPUS = """
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
define internal i64 @count_cpus() #0 {
  %set = alloca [128 x i64]
  call void @llvm.memset.p0.i64(ptr %set, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  %count = call i32 @__sched_cpucount(i64 1024, ptr %set) ; what CPU_COUNT stands for
  %wide = sext i32 %count to i64
  ret i64 %wide
}"""
_COUNT_ONLINE_CPUS = """
declare i64 @sysconf(i32)
define internal i64 @count_cpus() #0 {
  %count = call i64 @sysconf(i32 58) ; macOS's _SC_NPROCESSORS_ONLN
  ret i64 %count
}"""


def pool_module(target: Target) -> str:
    """The pool's LLVM IR."""
    # glibc keeps `pthread_atfork` in a static library, as a wrapper that adds a fourth argument.
    is_glibc = triple(target.isa).endswith("gnu")
    return module_from_template(
        "pool.ll",
        target,
        IDLE=0,
        POSTED=1,
        WORKING=2,
        ASLEEP=3,
        AT_FORK="__register_atfork" if is_glibc else "pthread_atfork",
        COUNT_CPUS=_COUNT_ALLOWED_CPUS if "linux" in triple(target.isa) else _COUNT_ONLINE_CPUS,
        PAUSE=_PAUSES[target.isa.arch],
        MAX_THREADS=MAX_THREADS,
        CHUNKS_PER_SHARE=CHUNKS_PER_SHARE,
        SPIN_NANOSECONDS=SPIN_NANOSECONDS,
        WORKER_SPINS=WORKER_SPINS,
        CALLER_SPINS=CALLER_SPINS,
        STACK_BYTES=STACK_BYTES,
    )
