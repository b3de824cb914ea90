"""The instructions that only some CPUs of a level have. Records are not filed under them."""

from __future__ import annotations

import functools
import platform
import sys

import llvmlite.binding as llvm

_RAPIDS = "diamondrapids emeraldrapids graniterapids graniterapids-d graniterapids_d sapphirerapids"
_BF16 = f"{_RAPIDS} cooperlake novalake znver4 znver5"

# By LLVM's names for features and for CPUs.
_HAVE = {
    "avx512bf16": _BF16.split(),
    "avx512vnni": f"""
        {_BF16} cascadelake icelake-client icelake-server icelake_client icelake_server rocketlake
        tigerlake
    """.split(),
    "avxvnni": f"""
        {_RAPIDS} alderlake arrowlake arrowlake-s arrowlake_s clearwaterforest gracemont grandridge
        lunarlake meteorlake novalake pantherlake raptorlake sierraforest wildcatlake znver5
    """.split(),
}
_LACK_DOTPROD = """
    a64fx apple-a10 apple-a11 apple-a12 apple-a7 apple-a8 apple-a9 apple-s4 apple-s5 carmel
    cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 cyclone exynos-m3 falkor
    generic kryo thunderx thunderx2t99 thunderx3t110 thunderxt81 thunderxt83 thunderxt88
"""


def extensions_of(cpu: str, arch: str) -> frozenset[str]:
    """Those of a CPU by its name, among the ones that built-in intrinsics use."""
    if arch == "aarch64":
        return frozenset(() if cpu in _LACK_DOTPROD.split() else ["dotprod"])
    return frozenset(feature for feature, cpus in _HAVE.items() if cpu in cpus)


@functools.cache
def host_features() -> frozenset[str]:
    """All that this CPU reports, which in a virtual machine may be less than its name promises."""
    if sys.platform == "darwin" and platform.machine() == "arm64":  # LLVM cannot ask there.
        return extensions_of(llvm.get_host_cpu_name(), "aarch64")
    return frozenset(name for name, there in llvm.get_host_cpu_features().items() if there)
