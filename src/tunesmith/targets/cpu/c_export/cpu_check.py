"""LLVM IR that asks the CPU, as a program runs, whether it has a level's instructions."""

from __future__ import annotations

from collections import Counter

from tunesmith.llvm.compiler import byte_array, triple
from tunesmith.target import Isa

# LLVM's names for the CPUs whose code runs on every other.
OLDEST_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}

_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x8000_0000
# The bit of each feature, by CPUID's leaf and register.
_FEATURE_BITS = {
    (1, _ECX): {"ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"avx": 28, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (_EXTENDED + 1, _ECX): {"lzcnt": 5},
}
_PLACES = {
    name: (place, bit) for place, bits in _FEATURE_BITS.items() for name, bit in bits.items()
}
_OSXSAVE = 1 << 27  # in leaf 1's ECX: XGETBV may be used
# The registers that the operating system must preserve, as bits of XCR0, by vector width.
_SAVED_STATE = {32: 0b110, 64: 0b1110_0110}

# LLVM has no intrinsic for CPUID, and llvmlite has no assembler but the host's.
_CPUID = bytes.fromhex(
    "4989d8"  # mov r8, rbx
    "89f8"  # mov eax, edi
    "31c9"  # xor ecx, ecx
    "0fa2"  # cpuid
    "8906"  # mov [rsi], eax
    "895e04"  # mov [rsi + 4], ebx
    "894e08"  # mov [rsi + 8], ecx
    "4c89c3"  # mov rbx, r8
)

_X86 = f"""
define internal void @cpuid(i32 %leaf, ptr %registers) noinline #0 prologue {byte_array(_CPUID)} {{
  ret void
}}

; Whether the CPU has a leaf, and these bits in one of its registers.
define internal i1 @has_bits(i32 %leaf, i32 %register, i32 %bits) #0 {{
  %registers = alloca [3 x i32]
  %first = and i32 %leaf, {_EXTENDED}
  call void @cpuid(i32 %first, ptr %registers)
  %last = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last
  call void @cpuid(i32 %leaf, ptr %registers)
  %at = getelementptr i32, ptr %registers, i32 %register
  %offered = load i32, ptr %at
  %found = and i32 %offered, %bits
  %all = icmp eq i32 %found, %bits
  %has = and i1 %exists, %all
  ret i1 %has
}}

define internal i1 @saves_state(i64 %bits) #0 "target-features"="+xsave" {{
  %saved = call i64 @llvm.x86.xgetbv(i32 0)
  %found = and i64 %saved, %bits
  %all = icmp eq i64 %found, %bits
  ret i1 %all
}}

; The answer is kept, since CPUID takes microseconds in a virtual machine.
@cpu_passed = internal global i8 0
"""


def cpu_check(isa: Isa) -> str:
    """The definition of `i1 @cpu_supported()`, for a module whose `#0` names the oldest CPU."""
    if isa.arch != "x86_64":  # Every AArch64 CPU has NEON.
        return "define internal i1 @cpu_supported() #0 {\n  ret i1 true\n}"
    wanted: Counter[tuple[int, int]] = Counter()
    for place, bit in (_PLACES[feature] for feature in isa.features if feature != "sse2"):
        wanted[place] |= 1 << bit
    state = _SAVED_STATE.get(isa.vector_bytes)
    if state:
        wanted[1, _ECX] |= _OSXSAVE
    tests = [f"@has_bits(i32 {leaf}, i32 {at}, i32 {bits})" for (leaf, at), bits in wanted.items()]
    if state:  # macOS turns the state of AVX-512 on only when a thread first uses it.
        tests.append(f"@saves_state(i64 {state if 'linux' in triple(isa) else _SAVED_STATE[32]})")
    steps = "\n".join(
        f"test{n}:\n  %has{n} = call i1 {test}\n  br i1 %has{n}, label %test{n + 1}, label %no"
        for n, test in enumerate(tests)
    )
    return f"""{_X86}
define internal i1 @cpu_supported() #0 {{
entry:
  %passed = load atomic i8, ptr @cpu_passed monotonic, align 1
  %known = icmp ne i8 %passed, 0
  br i1 %known, label %yes, label %test0
{steps}
test{len(tests)}:
  store atomic i8 1, ptr @cpu_passed monotonic, align 1
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}}"""
