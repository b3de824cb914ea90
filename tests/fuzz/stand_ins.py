"""Runs a kernel for another CPU here, with its own instructions written out in plain IR.

Each stand-in follows the operation in Intel's or Arm's manual.
"""

import re
from dataclasses import replace

import tunesmith as ts
from tunesmith.llvm.compiler import function_attributes, module_header
from tunesmith.runtime.build import compile_source

# How each instruction widens its two factors.
WIDENINGS = {
    "vpdpbusd": ("zext", "sext"),
    "vpdpwssd": ("sext", "sext"),
    "pmaddw.d": ("sext", "sext"),
    "pmadd.wd": ("sext", "sext"),
    "sdot": ("sext", "sext"),
    "udot": ("zext", "zext"),
    "smull": ("sext", "sext"),
    "dpbf16ps": ("fpext", "fpext"),
}
CALL = re.compile(
    r"(?P<result>%\w+) = call <(?P<lanes>\d+) x (?P<element>\w+)> "
    rf"@llvm\.[\w.]*?\.(?P<name>{'|'.join(WIDENINGS)})[\w.]*\((?P<arguments>.*)\)"
)


def _written_out(call):
    result, lanes, element = call["result"], int(call["lanes"]), call["element"]
    *start, a, b = re.findall(r"<\d+ x \w+> (?:splat \([^)]*\)|<[^>]*>|[^,]+)", call["arguments"])
    count, f = int(re.match(r"<(\d+)", a)[1]), "f" * (element == "float")
    depth, wide, sums = count // lanes, f"<{count} x {element}>", f"<{lanes} x {element}>"
    lines = [
        f"{result}.{name} = {how} {factor} to {wide}"
        for name, how, factor in zip("ab", WIDENINGS[call["name"]], (a, b))
    ]
    lines.append(f"{result}.p = {f}mul {wide} {result}.a, {result}.b")
    total = start[0] if start else f"{sums} zeroinitializer"
    for term in reversed(range(depth)):  # vdpbf16ps adds the odd product first.
        picks = ", ".join(f"i32 {depth * lane + term}" for lane in range(lanes))
        name = f"{result}.s{term}" if term else result
        lines += [
            f"{result}.t{term} = shufflevector {wide} {result}.p, {wide} poison, "
            f"<{lanes} x i32> <{picks}>",
            f"{name} = {f}add {total}, {result}.t{term}",
        ]
        total = f"{sums} {name}"
    return "\n".join(lines)


def binary_here(source):
    """The binary of a kernel, with stand-ins if this CPU cannot run it."""
    if source.target.runs_here:
        return compile_source(source)
    host = ts.Target(threads=source.target.threads)
    text = source.llvm_ir.replace(module_header(source.target), module_header(host))
    text = re.sub(r"(?<=attributes #0 = \{ ).*(?= \})", function_attributes(host), text)
    return compile_source(replace(source, llvm_ir=CALL.sub(_written_out, text), target=host))
