"""GPU kernels written in LLVM IR by hand, for faults that the compiler would never make."""

import re

from tunesmith import Target
from tunesmith.ir.expr import Buffer
from tunesmith.llvm.compiler import compile_object, module_header
from tunesmith.runtime import Binary
from tunesmith.targets.cuda.launches import Argument, Launch, Plan, SharedBuffer

SM_80 = Target.cuda(arch="sm_80")
BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"

_SHORTHAND = re.compile(r"(.*)\b(X|Y|S)\[(.*?)\](.*)")


def by_hand(body, size=64, *, grid=1, block=64, shared=0, target=SM_80):
    """A kernel from `X` to `Y`, both of `size` floats, with `shared` floats in `S`.

    In the body `%t` and `%b` are the thread and the block, and `X[%t]` is a pointer operand.
    """
    lines = []
    for number, line in enumerate(body.splitlines()):
        if found := _SHORTHAND.fullmatch(line):
            before, name, index, after = found.groups()
            space, base = (3, "@shared") if name == "S" else (1, f"%{name}")
            pointer = f"ptr addrspace({space})"
            lines.append(f"%at{number} = getelementptr float, {pointer} {base}, i32 {index}")
            line = f"{before}{pointer} %at{number}{after}"
        lines.append(line)
    text = "\n".join(
        [
            module_header(target),
            "@shared = external addrspace(3) global [0 x i8], align 16",
            "define ptx_kernel void @launch0(ptr addrspace(1) %X, ptr addrspace(1) %Y) #0 {",
            "entry:",
            "%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
            "%b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
            *lines,
            "ret void\n}",
            f'attributes #0 = {{ nounwind "nvvm.reqntid"="{block},1,1" }}',
        ]
    )
    arguments = tuple(Argument("XY"[n], "array", n, 4 * size, bool(n)) for n in range(2))
    parts = (SharedBuffer("S", 0, 4 * shared),) if shared else ()
    launch = Launch("launch0", (grid, 1, 1), (block, 1, 1), 4 * shared, arguments, parts)
    plan = Plan((launch,), (), 0, 0, (16, 16)).as_json()
    x, y = (Buffer(name, (size,), "float32") for name in "XY")
    return Binary(compile_object(text, target), text, (x,), (y,), 0, target, None, plan)
