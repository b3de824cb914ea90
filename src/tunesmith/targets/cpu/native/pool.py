"""The native thread pool, as an LLVM module over pthreads.

A kernel's `pool` argument is the address of `tunesmith_pool`, whose first field points to

    i32 parallel_for(ptr pool, ptr task, ptr context, i64 count, i64 workers)

That calls `i32 task(ptr context, i64 begin, i64 end, i64 worker)` on ranges that cover 0 to `count`
once, and returns the bitwise or of the results. `worker` is below both `workers` and the pool's
size, and calls that overlap in time have different ones. A caller that finds the pool busy runs the
whole range itself. `void tunesmith_set_num_threads(i32)` sets the size, and 0 is the default.
Workers run a job in its caller's floating-point mode, and on its caller's CPUs.
"""

from __future__ import annotations

import os
import signal

from tunesmith import cgroups
from tunesmith.llvm.compiler import byte_array, triple
from tunesmith.target import MAX_THREADS, Target
from tunesmith.targets.cpu.native.templates import module_from_template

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
# How long the workers' affinity may lag behind a caller's. Asking for it is a system call, which
# would cost the shortest jobs several percent.
AFFINITY_NANOSECONDS = 100_000

# Workers block all signals but these, which a thread raises itself: blocked, they would kill the
# process without running its handlers.
FAULTS = (
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGSYS,
    signal.SIGTRAP,
)

_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # most cores treat `yield` as a no-op
}

# The rounding direction, flushing to zero and the traps.
_FLOAT_MODES = {
    "x86_64": """
define internal i64 @float_mode() #0 {
  %at = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %at)
  %mxcsr = load i32, ptr %at
  %control = and i32 %mxcsr, -64 ; The low bits only record past exceptions.
  %mode = zext i32 %control to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) #0 {
  %at = alloca i32
  %mxcsr = trunc i64 %mode to i32
  store i32 %mxcsr, ptr %at
  call void @llvm.x86.sse.ldmxcsr(ptr %at)
  ret void
}""",
    "aarch64": """
define internal i64 @float_mode() #0 {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) #0 {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}""",
}

# macOS has neither affinities nor quotas, so its default size is the number of CPUs.
_MACOS = f"""
declare i64 @sysconf(i32)
define internal i64 @cpu_quota() #0 {{
  %online = call i64 @sysconf(i32 58) ; _SC_NPROCESSORS_ONLN
  %cpus = call i64 @llvm.smin.i64(i64 %online, i64 {MAX_THREADS})
  ret i64 %cpus
}}
define internal i64 @follow_affinity() #0 {{
  ret i64 {MAX_THREADS}
}}
define internal void @apply_affinity(i64 %worker) #0 {{
  ret void
}}"""

_QUOTA_STRINGS = {
    "read": "re",
    "comma": ",",
    "slash": "/",
    "up": "/..",
    "cpu": ",cpu,",
    "mount": "%*s %*s %*s %4095s %4095s",
    "escape": "\\%3hho",
    "first": "%ld",
    "second": "%*s %ld",
    "v1.group": "%*d:%250[^:]:%4095[^\n]",
    "v1.type": " - cgroup ",
    "v1.quota": "%s/cpu.cfs_quota_us",
    "v1.period": "%s/cpu.cfs_period_us",
    "v2.group": "0::%4095[^\n]",
    "v2.type": " - cgroup2 ",
    "v2.limit": "%s/cpu.max",
}

# The C library runs or drops a shared library's handlers as it unloads, and knows them by a handle.
_UNLOADABLE = {
    "DECLARE_LIBRARY": "@__dso_handle = external hidden global i8",
    "LIBRARY": "@__dso_handle",
    "AT_UNLOAD": "call i32 @__cxa_atexit(ptr @stop_workers, ptr null, ptr @__dso_handle)",
}
_PERMANENT = {"DECLARE_LIBRARY": "", "LIBRARY": "null", "AT_UNLOAD": ""}


def pool_module(target: Target, *, unloadable: bool = False) -> str:
    """The pool's LLVM IR. An unloadable pool is for the system's linker, and ends its threads."""
    system, arch = triple(target.isa), target.isa.arch
    is_linux = "linux" in system
    paths = {"groups": cgroups.PROCESS / "cgroup", "mounts": cgroups.PROCESS / "mountinfo"}
    return module_from_template(
        [
            "pool.ll",
            "pool_threads.ll",
            *(["pool_affinity.ll", "pool_quota.ll"] if is_linux else []),
        ],
        target,
        **(_UNLOADABLE if unloadable else _PERMANENT),
        IDLE=0,
        POSTED=1,
        WORKING=2,
        ASLEEP=3,
        # glibc keeps `pthread_atfork` in a static library, as a wrapper that adds the handle.
        AT_FORK="__register_atfork" if system.endswith("gnu") else "pthread_atfork",
        PLATFORM=_FLOAT_MODES[arch] + ("" if is_linux else _MACOS),
        PAUSE=_PAUSES[arch],
        QUOTA_STRINGS="\n".join(_string(*item) for item in (_QUOTA_STRINGS | paths).items()),
        SIG_SETMASK=int(signal.SIG_SETMASK),
        SPARE_FAULTS="\n".join(f"call i32 @sigdelset(ptr %blocked, i32 {n:d})" for n in FAULTS),
        MAX_THREADS=MAX_THREADS,
        CHUNKS_PER_SHARE=CHUNKS_PER_SHARE,
        SPIN_NANOSECONDS=SPIN_NANOSECONDS,
        AFFINITY_NANOSECONDS=AFFINITY_NANOSECONDS,
        WORKER_SPINS=WORKER_SPINS,
        CALLER_SPINS=CALLER_SPINS,
        STACK_BYTES=STACK_BYTES,
    )


def _string(name: str, text: str | os.PathLike[str]) -> str:
    data = os.fsencode(text) + b"\0"
    return f"@text.{name} = private constant {byte_array(data)}"
