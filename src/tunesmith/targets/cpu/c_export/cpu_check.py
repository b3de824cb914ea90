"""LLVM IR that asks the CPU, as a program runs, whether it has a level's instructions."""

from __future__ import annotations

from collections import Counter

from tunesmith.errors import TunesmithError
from tunesmith.llvm.compiler import byte_array, triple
from tunesmith.target import Isa

# LLVM's names for the CPUs whose code runs on every other.
OLDEST_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}

_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x8000_0000
# The bit of each feature, by CPUID's leaf, subleaf and register.
_FEATURE_BITS = {
    (1, 0, _ECX): {"ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"avx": 28, "f16c": 29},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"gfni": 8, "avx512vnni": 11, "avx512vpopcntdq": 14},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (_EXTENDED + 1, 0, _ECX): {"lzcnt": 5},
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
    "89d1"  # mov ecx, edx
    "0fa2"  # cpuid
    "8906"  # mov [rsi], eax
    "895e04"  # mov [rsi + 4], ebx
    "894e08"  # mov [rsi + 8], ecx
    "4c89c3"  # mov rbx, r8
)

_X86 = f"""
define internal void @cpuid(i32 %leaf, ptr %registers, i32 %subleaf) noinline #0
    prologue {byte_array(_CPUID)} {{
  ret void
}}

; Whether the CPU has a leaf, and these bits in one of its registers.
define internal i1 @has_bits(i32 %leaf, i32 %subleaf, i32 %register, i32 %bits) #0 {{
  %registers = alloca [3 x i32]
  %first = and i32 %leaf, {_EXTENDED}
  call void @cpuid(i32 %first, ptr %registers, i32 0)
  %last = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last
  call void @cpuid(i32 %leaf, ptr %registers, i32 %subleaf)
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

_ANY_CPU = "define internal i1 @cpu_supported() #0 {\n  ret i1 true\n}"

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_DOTPROD = f"""
declare i64 @getauxval(i64)

define internal i1 @cpu_supported() #0 {{
  %offered = call i64 @getauxval(i64 {_AT_HWCAP})
  %found = and i64 %offered, {_HWCAP_ASIMDDP}
  %has = icmp ne i64 %found, 0
  ret i1 %has
}}"""


def cpu_check(isa: Isa) -> str:
    """The definition of `i1 @cpu_supported()`, for a module whose `#0` names the oldest CPU."""
    if unknown := set(isa.extensions).difference(_PLACES, ["dotprod"]):
        raise TunesmithError(f"a C object cannot ask the CPU for {', '.join(sorted(unknown))}")
    if isa.arch != "x86_64":  # Every AArch64 CPU has NEON, and every Mac the dot products.
        return _DOTPROD if isa.extensions and "linux" in triple(isa) else _ANY_CPU
    wanted: Counter[tuple[int, int, int]] = Counter()
    for place, bit in (_PLACES[each] for each in isa.features + isa.extensions if each != "sse2"):
        wanted[place] |= 1 << bit
    state = _SAVED_STATE.get(isa.vector_bytes)
    if state:
        wanted[1, 0, _ECX] |= _OSXSAVE
    tests = ["@has_bits(i32 {}, i32 {}, i32 {}, i32 {})".format(*at, n) for at, n in wanted.items()]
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
