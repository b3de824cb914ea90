"""An exported object lives safely in its host: a shared library, a container, or an older CPU."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from native import needs

import tunesmith as ts
from tunesmith import cgroups, te
from tunesmith.target import available_cpus
from tunesmith.targets.cpu.c_export.interface import header
from tunesmith.targets.cpu.c_export.object_file import object_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its programs read /proc")

PRELUDE = r"""
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fenv.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "a.h"
enum { N = 64 * 4096 };
float x[N], y[N];
int threads(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}
"""
UNLOAD = r"""
void run(void *library, const char *name) {
    void (*resize)(int32_t) = dlsym(library, "tunesmith_set_num_threads");
    int32_t (*kernel)(float *, float *, void *) = dlsym(library, name);
    resize(3);
    x[N - 1] += 3;
    assert(kernel(x, y, NULL) == 0 && y[N - 1] == x[N - 1] / 3);
}
void forks(void *library) {
    int status;
    if (!fork()) {
        if (library) run(library, "ts_b"), dlclose(library);
        exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
}
int main(void) {
    for (int round = 0; round < 12; round++) {
        int shared = round % 2, mode = RTLD_NOW | (shared ? RTLD_GLOBAL : RTLD_LOCAL);
        void *a = dlopen("./a.so", mode), *b = dlopen("./b.so", mode);
        run(a, "ts_a"), run(a, "ts_also"), run(b, "ts_b");
        assert(threads() == (shared ? 3 : 5));
        if (round % 3 == 0) usleep(20000); /* so that they are asleep */
        dlclose(a);
        forks(b);
        run(b, "ts_b");
        dlclose(b);
        assert(!dlopen("./a.so", RTLD_NOW | RTLD_NOLOAD));
        assert(!dlopen("./b.so", RTLD_NOW | RTLD_NOLOAD));
        while (threads() > 1) usleep(100); /* A joined thread stays listed for a moment. */
        forks(NULL);
    }
    run(dlopen("./a.so", RTLD_NOW), "ts_a"); /* It is still loaded at exit. */
}
"""
MODES = r"""
#ifdef __x86_64__
#define FLUSH(on) __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8000) | (on) << 15)
#else
#define FZ (1 << 24)
#define FLUSH(on) __builtin_aarch64_set_fpcr((__builtin_aarch64_get_fpcr() & ~FZ) | (on) * FZ)
#endif
int main(void) {
    static float alone[4][N];
    for (int i = 0; i < N; i++) x[i] = i % 2 ? 1 : 2e-38f;
    for (int call = 0; call < 40; call++) {
        int mode = 3 - call % 4;
        tunesmith_set_num_threads(call < 4 ? 1 : 3);
        fesetround(mode & 1 ? FE_DOWNWARD : FE_TONEAREST);
        FLUSH(mode >> 1);
        assert(ts_a(x, call < 4 ? alone[mode] : y, NULL) == 0);
        assert(call < 4 || !memcmp(alone[mode], y, sizeof y));
    }
    assert(alone[0][1] > alone[1][1] && alone[0][0] > 0 && alone[2][0] == 0);
}
"""
BACKTRACE = r"""
void *caller;
void report(int signal) {
    void *frames[32];
    for (int n = backtrace(frames, 32); n--;) if (frames[n] == caller) _exit(0);
    _exit(1);
}
__attribute__((noinline)) int crash(void) {
    caller = __builtin_return_address(0);
    return ts_a(NULL, y, NULL) + 2;
}
int main(void) {
    signal(SIGSEGV, report);
    tunesmith_set_num_threads(1);
    return crash() + 1;
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNESMITH_NUM_THREADS", raising=False)


def export(name, cpu=None):
    """Writes the object and the header of a parallel kernel that divides by 3."""
    X = te.placeholder((64, 4096))
    workload = ts.Workload([X, te.compute(X.shape, lambda i, j: X[i, j] / 3, "Y")])
    schedule = ts.Schedule(workload, target=ts.Target(cpu, threads=4))
    schedule.parallel(schedule.get_loops("Y")[0])
    binary = ts.build(schedule).binary
    Path(f"{name}.o").write_bytes(object_file(binary, name))
    Path(f"{name}.h").write_text(header(binary, name))


def build(program, *arguments, compiler="cc"):
    Path("main.c").write_text(PRELUDE + program)
    command = [compiler, "main.c", *arguments, "-pthread", "-lm", "-ldl", "-o", "main"]
    subprocess.run(command, check=True)


def status(*emulator):
    return subprocess.run([*emulator, "./main"], timeout=60).returncode


@needs("cc")
def test_libraries_unload_and_load_again():
    for name in "a", "also", "b":
        export(name)
    subprocess.run(["cc", "-shared", "a.o", "also.o", "-pthread", "-o", "a.so"], check=True)
    subprocess.run(["cc", "-shared", "b.o", "-pthread", "-o", "b.so"], check=True)
    # With shared symbols, b uses a's pool, which then has to outlive `dlclose(a)`.
    build(UNLOAD)
    assert status() == 0


@needs("cc")
def test_all_threads_use_the_callers_floating_point_mode():
    export("a")
    build(MODES, "a.o")
    assert status() == 0


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize("program", [MODES, BACKTRACE], ids=["modes", "backtrace"])
def test_on_aarch64(program):
    export("a", "neoverse-v3")
    build(program, "a.o", "-static", compiler="aarch64-linux-gnu-gcc")
    assert status("qemu-aarch64") == 0


@needs("cc")
def test_a_backtrace_gets_through_a_kernel():
    export("a")
    build(BACKTRACE, "a.o")
    assert status() == 0


@needs("cc")
@pytest.mark.skipif(available_cpus() < 2, reason="needs two CPUs")
def test_the_default_number_of_threads_respects_the_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    Path("cgroup").write_text("0::/\n")
    Path("mountinfo").write_text(f"9 8 0:3 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    export("a")
    build("int main(void) { ts_a(x, y, NULL); return threads(); }", "a.o")
    for quota, threads in {"50": 1, "150": 2, "max": min(4, len(os.sched_getaffinity(0)))}.items():
        Path("cpu.max").write_text(f"{quota} 100\n")
        assert status() == threads


@needs("cc", "qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize(
    ("level", "enough", "lacking"),
    [
        ("x86-64-v2", ["Nehalem"], ["qemu64", "Penryn", "Nehalem,-popcnt"]),
        (
            "x86-64-v3",
            ["max"],
            ["Nehalem", "SandyBridge", "max,level=6"]
            + [f"max,-{name}" for name in ("avx2", "fma", "f16c", "movbe", "abm", "xsave")],
        ),
        ("x86-64-v4", [], ["qemu64", "Haswell"]),
    ],
)
def test_a_call_on_a_cpu_without_the_instructions_returns_a_status(level, enough, lacking):
    export("a", level)
    program = """int main(void) {
        x[0] = 21;
        int first = ts_a(x, y, NULL), second = ts_a(x, y, NULL);
        return first != second ? 1 : first == TUNESMITH_UNSUPPORTED_CPU ? 100 + y[0] : y[0];
    }"""
    build(program, "a.o")
    found = {cpu: status("qemu-x86_64", "-cpu", cpu) for cpu in enough + lacking}
    assert found == dict.fromkeys(enough, 7) | dict.fromkeys(lacking, 100)
    assert status() == (7 if ts.Target(level).runs_here else 100)
