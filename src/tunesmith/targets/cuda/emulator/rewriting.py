"""Rewrites a GPU's module for the host: threads become coroutines, and accesses checked calls."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from tunesmith.errors import EmulationError
from tunesmith.targets.cuda.emulator import matrices

# A pointer's bits from here up name its region: none, shared memory, and then each parameter's.
REGION_BITS = 44
SHARED_REGION = 1

_NAME = r'%(?:[-\w.$]+|"[^"]*")'
_TYPE = r"(?:<(?P<lanes>\d+) x )?(?P<element>\w+)>?"
_POINTER = rf"ptr(?: addrspace\((?P<space>\d)\))? (?P<pointer>{_NAME}|@shared|getelementptr .*\))"
_ACCESS = re.compile(
    rf"  (?:{_NAME} = load|(?P<store>store))(?P<volatile> volatile)? {_TYPE}.*?, "
    rf"{_POINTER}, align (?P<align>\d+).*"
)
_UPDATE = re.compile(
    rf"  {_NAME} = (?P<store>atomicrmw) \w+ "
    rf"{_POINTER}, {_TYPE} .*, align (?P<align>\d+)"
)
_FUNCTION = re.compile(
    r"^define ptx_kernel void @(\w+)\((.*?)\)([^\n)]*) \{\n(.*?)\n\}$", re.M | re.S
)
_ALLOCA = re.compile(rf"  ({_NAME}) = alloca (.+?)(?:, (i\d+ \d+))?, align (\d+)")
_DERIVED = re.compile(rf"^  ({_NAME}) = getelementptr [^\n]*?, ptr ({_NAME})", re.M)
_INDEX = re.compile(rf"  ({_NAME}) = .*@llvm\.nvvm\.read\.ptx\.sreg\.(tid|ctaid)\.([xyz])\(\).*")
_BARRIER = re.compile(r"  .*@llvm\.nvvm\.barrier\.cta\.sync\.aligned\.all\(i32 0\).*")
_SHUFFLE = re.compile(
    rf"  ({_NAME}) = .*@llvm\.nvvm\.shfl\.sync\.(bfly|idx)\.i32\((.*), i32 31\).*"
)
_COPY = re.compile(
    r"  .*@llvm\.nvvm\.cp\.async\.c[ag]\.shared\.global\.(\d+)(?:\.s)?"
    rf"\((ptr addrspace\(3\) .*), (ptr addrspace\(1\) {_NAME})(?:, i32 (.*))?\)(?: #\d+)?"
)
_GROUP = re.compile(r"  .*@llvm\.nvvm\.cp\.async\.(?:commit|wait)\.group\((?:i32 (\d+))?\).*")
_LDMATRIX = re.compile(
    rf"  ({_NAME}) = .*@llvm\.nvvm\.ldmatrix\.sync\.aligned\.m8n8\.x4(\.trans)?\.b16\.p3\((.*)\).*"
)
_MMA = re.compile(rf"  ({_NAME}) = .*@llvm\.nvvm\.mma\.([\w.]+)\((.*)\).*")
_LABEL = re.compile(r'([-\w.$]+|"[^"]*"):.*')
_UNKNOWN = re.compile(r"@llvm\.nvvm\.|\b(?:load|store|call|atomicrmw|cmpxchg) .*addrspace\(")
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}

_DECLARATIONS = """
declare ptr @emulator_access(ptr, i64, i64, i32, i64)
declare ptr @emulator_local(ptr, i64, i64, i64, ptr, ptr, i64)
declare i32 @emulator_tid(i32)
declare i32 @emulator_ctaid(i32)
declare void @emulator_barrier(i32)
declare void @emulator_offer(i32, i1, i32, i32, i32)
declare i32 @emulator_take()
declare void @emulator_copy(ptr, ptr, i64, i32, i64)
declare void @emulator_commit()
declare void @emulator_await(i64)

define void @emulator_resume(ptr %frame) nounwind {
  call void @llvm.coro.resume(ptr %frame)
  ret void
}
"""

# It starts a thread in the frame that it is given, and returns the bytes that a frame needs.
_COROUTINE = """
define i64 @{name}(ptr %emu.frame) presplitcoroutine nounwind {{
emu.entry:
{allocas}
  %emu.id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %emu.bytes = call i64 @llvm.coro.size.i64()
  %emu.asked = icmp eq ptr %emu.frame, null
  br i1 %emu.asked, label %emu.answer, label %emu.begin
emu.answer:
  ret i64 %emu.bytes
emu.begin:
  %emu.handle = call ptr @llvm.coro.begin(token %emu.id, ptr %emu.frame)
{body}
emu.leave:
  call void @llvm.coro.end(ptr null, i1 false, token none)
  ret i64 0
}}
"""


class Kind(IntEnum):
    LOAD = 0
    STORE = 1
    VOLATILE = 2  # a flag that any thread may raise
    UPDATE = 3  # an atomic one
    COPY = 4  # the write of an asynchronous one


class Site(NamedTuple):
    """A load or a store in the code."""

    memory: Literal["global", "shared", "local"]
    kind: Kind
    size: int
    align: int


@dataclass(slots=True)
class Function:
    """What a kernel's function asks of its launch, and its accesses by their numbers."""

    alignments: list[int]  # of its parameters
    block: tuple[int, ...] | None
    sites: list[Site] = field(default_factory=list)


def for_host(llvm_ir: str) -> tuple[str, dict[str, Function]]:
    """The body of a module for the host, from one as LLVM prints it, with every value named."""
    functions, parts = {}, [_DECLARATIONS, matrices.DECLARATIONS]
    for name, signature, attributes, body in _FUNCTION.findall(llvm_ir):
        parameters = signature.split(", ") if signature else []
        alignments = [int(re.findall(r"align (\d+)", f"align 1 {p}")[-1]) for p in parameters]
        functions[name] = Function(alignments, _required_block(llvm_ir, attributes))
        names = [parameter.split()[-1] for parameter in parameters]
        parts.append(_Rewriter(functions[name], body).coroutine(name, names))
    # LLVM declares intrinsics by itself, and anything else is a mistake that it should report.
    parts += re.findall(r"(?m)^(?:attributes #|!\d).*", llvm_ir)
    text = re.sub(r" addrspace\(\d\)", "", "\n".join(parts))
    return re.sub(r"@shared\b", _region(SHARED_REGION), text), functions


def _required_block(llvm_ir: str, attributes: str) -> tuple[int, ...] | None:
    for group in re.findall(r"#\d+", attributes):
        if found := re.search(rf'attributes {group} = .*"nvvm.reqntid"="([\d,]+)"', llvm_ir):
            return (*map(int, found[1].split(",")), 1, 1)[:3]
    return None


def _region(number: int) -> str:
    return f"inttoptr (i64 {number << REGION_BITS} to ptr)"


class _Rewriter:
    """Rewrites one function's body, a line at a time."""

    def __init__(self, function: Function, body: str) -> None:
        self.function, self.body = function, body
        self.lines: list[str] = []
        self.waits = 0
        self.label = ""
        self.tails: dict[str, str] = {}  # the last part of each basic block that a wait has cut
        self.allocas = {found[1]: found for found in _ALLOCA.finditer(body)}
        self.parents = dict(_DERIVED.findall(body)) if self.allocas else {}

    def coroutine(self, name: str, parameters: list[str]) -> str:
        self._wait()
        for number, parameter in enumerate(parameters, start=SHARED_REGION + 1):
            self.lines.append(f"  {parameter} = bitcast ptr {_region(number)} to ptr")
        lines = self.body.splitlines()
        self.lines.append(f"  br label %{lines[0].partition(':')[0]}")
        for line in lines:
            self._rewrite(line)
        body = "\n".join(self._from_tails(line) if " phi " in line else line for line in self.lines)
        allocas = "\n".join(found[0] for found in self.allocas.values())
        return _COROUTINE.format(name=name, allocas=allocas, body=body)

    def _rewrite(self, line: str) -> None:
        if found := _ACCESS.fullmatch(line) or _UPDATE.fullmatch(line):
            self._access(found)
        elif found := _LABEL.fullmatch(line):
            self.label = f"%{found[1]}"
            self.lines.append(line)
        elif "@llvm.nvvm." in line:
            self._intrinsic(line)
        elif lines := matrices.conversion(line, f"%emu.bits{len(self.lines)}"):
            self.lines += lines
        elif _UNKNOWN.search(line):
            raise _unknown(line)
        elif " = alloca " not in line:
            self.lines.append("  br label %emu.leave" if line == "  ret void" else line)

    def _intrinsic(self, line: str) -> None:
        if found := _INDEX.fullmatch(line):
            axis = "xyz".index(found[3])
            self.lines.append(f"  {found[1]} = call i32 @emulator_{found[2]}(i32 {axis})")
        elif _BARRIER.fullmatch(line):
            self.lines.append(f"  call void @emulator_barrier(i32 {self.waits})")
            self._wait()
        elif found := _SHUFFLE.fullmatch(line):
            arguments = f"i32 {-self.waits}, i1 {int(found[2] == 'bfly')}, {found[3]}"
            self.lines.append(f"  call void @emulator_offer({arguments})")
            self._wait()
            self.lines.append(f"  {found[1]} = call i32 @emulator_take()")
        elif found := _COPY.fullmatch(line):
            self._copy(int(found[1]), found[2], found[3], found[4] or found[1])
        elif found := _GROUP.fullmatch(line):
            call = f"await(i64 {found[1]})" if found[1] else "commit()"
            self.lines.append(f"  call void @emulator_{call}")
        elif found := _LDMATRIX.fullmatch(line):
            row = f"%emu.row{self.waits}"
            self._rewrite(f"  {row} = load <4 x i32>, {found[3]}, align 16")
            self._together(matrices.ldmatrix(found[1], row, bool(found[2]), self.waits))
        elif (found := _MMA.fullmatch(line)) and found[2] in matrices.PRODUCTS:
            operands = re.split(r", (?![^<]*>)", found[3])
            self._together(matrices.mma(found[1], found[2], operands, self.waits))
        else:
            raise _unknown(line)

    def _copy(self, size: int, target: str, source: str, given: str) -> None:
        sites = self.function.sites
        arguments = f"{target}, {source}, i64 {size}, i32 {given}, i64 {len(sites)}"
        self.lines.append(f"  call void @emulator_copy({arguments})")
        sites += Site("shared", Kind.COPY, size, size), Site("global", Kind.LOAD, size, size)

    def _together(self, instruction: matrices.Collective) -> None:
        self.lines += instruction.before
        self._wait()
        self.lines += instruction.after

    def _wait(self) -> None:
        state, after = f"%emu.state{self.waits}", f"emu.after{self.waits}"
        self.lines += [
            f"  {state} = call i8 @llvm.coro.suspend(token none, i1 false)",
            f"  switch i8 {state}, label %emu.leave [i8 0, label %{after}]",
            f"{after}:",
        ]
        self.tails[self.label] = f"%{after}"
        self.waits += 1

    def _from_tails(self, phi: str) -> str:
        return re.sub(rf"{_NAME}(?= \])", lambda label: self.tails.get(label[0], label[0]), phi)

    def _access(self, found: re.Match[str]) -> None:
        element, pointer, align = found["element"], found["pointer"], int(found["align"])
        size = int(found["lanes"] or 1) * (_BYTES.get(element) or -(-int(element[1:]) // 8))
        kind = Kind.STORE if found["store"] else Kind.LOAD
        if found.re is _UPDATE:
            kind = Kind.UPDATE
        elif kind is Kind.STORE and found["volatile"]:
            kind = Kind.VOLATILE
        number = len(self.function.sites)
        checked, given = f"%emu.at{number}", f"ptr {pointer}, i64 {size}, i64 {align}"
        if found["space"]:
            site = Site("shared" if found["space"] == "3" else "global", kind, size, align)
            call = f"@emulator_access({given}, i32 {kind:d}, i64 {number})"
        elif alloca := self._alloca_of(pointer):
            site = Site("local", kind, size, align)
            first, held, count, aligned = alloca.groups()
            end = f"%emu.end{number}"
            self.lines.append(f"  {end} = getelementptr {held}, ptr {first}, {count or 'i32 1'}")
            call = f"@emulator_local({given}, i64 {number}, ptr {first}, ptr {end}, i64 {aligned})"
        else:
            raise _unknown(found[0])
        self.function.sites.append(site)
        start, stop = found.span("pointer")
        self.lines += [
            f"  {checked} = call ptr {call}",
            found[0][:start] + checked + found[0][stop:],
        ]

    def _alloca_of(self, pointer: str) -> re.Match[str] | None:
        while pointer in self.parents:
            pointer = self.parents[pointer]
        return self.allocas.get(pointer)


def _unknown(line: str) -> EmulationError:
    return EmulationError(f"the emulator cannot run this instruction: {line.strip()}")
