"""Words a fault, the same way for every device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernellab.compiler.datatypes import FixedArray
from kernellab.compiler.lines import outermost_line, source_line
from kernellab.compiler.symbols import variable_name
from kernellab.errors import KernelFault, counted, quoted
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.geometry import Dim3, show_index
from kernellab.launch.plan import Launch
from kernellab.ptx.tree import Instruction, Variable

_NULL_PAGE = 1 << 20
_NEAR = 1 << 12  # an address that is further from every array is not blamed on one
_FAR = 1 << 43  # and this far, not even on the only one. No index leads there
VERBS = {"load": "read", "store": "wrote", "atomic": "updated"}


@dataclass(frozen=True)
class Region:
    """Memory that a kernel may use, with the addresses that it has in its own space."""

    name: str
    space: str
    start: int
    size: int
    itemsize: int = 1
    writable: bool = True
    is_array: bool = True
    """False for memory that the source has no one name for, such as a thread's local frame."""
    is_typed: bool = True
    """False if `itemsize` is only the alignment: the compiler does not describe a kernel's own shared arrays."""
    view_start: int | None = None
    """For `kl.strided`, the offset of the view's first element, from which indices are counted."""

    @classmethod
    def of_argument(cls, item: ArrayArgument, address: int, writable: bool = True) -> Region:
        view_start = None if item.view is None else item.start
        size, is_typed = item.array.nbytes, item.is_typed
        return cls(
            item.name, "global", address, size, item.itemsize, writable, is_typed=is_typed, view_start=view_start
        )

    @classmethod
    def of_variable(cls, launch: Launch, variable: Variable, address: int) -> Region:
        size = launch.shared if variable.linkage == "extern" else variable.size
        if variable.name.startswith("__local_depot"):
            return cls("the thread's local variables", variable.space, address, size, is_array=False)
        if variable.space == "param":
            symbols = [item.name for item in launch.entry.reachable.functions[0].parameters]
            if variable.name in symbols:
                parameter = launch.entry.parameters[symbols.index(variable.name)]
                return cls(parameter.name, "param", address, size, writable=False, is_array=False)
        ctype = launch.build.variable_types.get(variable.name)
        while isinstance(ctype, FixedArray):
            ctype = ctype.element
        is_typed = ctype is not None or variable.type != "b8"
        itemsize = ctype.size if ctype else variable.itemsize if is_typed else variable.alignment
        name, space = variable_name(variable.name), variable.space
        return cls(name, space, address, size, itemsize, writable=space != "const", is_typed=is_typed)

    def element_size(self, access_size: int) -> int:
        return self.itemsize if self.is_typed else min(self.itemsize, access_size)

    def distance(self, address: int) -> int:
        return max(self.start - address, address - (self.start + self.size - 1), 0)


@dataclass(frozen=True)
class Site:
    """Where a kernel went wrong."""

    launch: Launch
    instruction: Instruction | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None

    @property
    def line(self) -> int | None:
        build = self.launch.build
        return (
            source_line(build.request, self.instruction, build.module.files)
            if self.instruction and self.instruction.line
            else None
        )

    @property
    def where(self) -> str:
        if self.line is None or self.instruction is None:
            return "a line of a header"
        request, instruction = self.launch.build.request, self.instruction
        where = f"line {self.line + request.source.line_offset}"
        # These are always wrapped in a small function, whose own line says little.
        if instruction.opcode in ("mbarrier", "wgmma") or "bulk" in instruction.modifiers:
            caller = outermost_line(request, instruction, self.launch.build.module.files)
            if caller and caller != self.line and not request.source.is_ptx:
                where += f" (called from line {caller + request.source.line_offset})"
        return where

    @property
    def who(self) -> str:
        if self.block is None or self.thread is None:
            return "the kernel"
        return (
            f"thread {show_index(self.thread, self.launch.block)} of block {show_index(self.block, self.launch.grid)}"
        )

    def timeout(self, seconds: float | None) -> KernelFault:
        return self.fault("timeout", overran_timeout(seconds))

    def trap(self) -> KernelFault:
        return self.fault("assert", "reached a trap.")

    def no_such_rank(self, op: str, rank: int) -> KernelFault:
        size = counted(math.prod(self.launch.cluster or ()), "block")
        what = f"{VERBS[op]} the shared memory of the block of rank {rank}, but its cluster has {size}."
        return self.fault("out_of_bounds", what + ("" if self.launch.cluster else " Set `cluster`."))

    def failed_assertion(self, condition: bytes) -> KernelFault:
        return self.fault("assert", f"failed the assertion `{condition.decode(errors='replace')}`.")

    def fault(self, kind: str, what: str, argument: str | None = None, index: int | None = None) -> KernelFault:
        source, line = self.launch.build.request.source, self.line
        where = str(self.launch) + ("" if line is None else f", {self.where}")
        excerpt = "" if line is None else quoted(line + source.line_offset, source.line(line))
        return KernelFault(
            f"{where}: {self.who} {what}{excerpt}",
            kind=kind,
            line=line,
            block=self.block,
            thread=self.thread,
            argument=argument,
            index=index,
        )

    def bad_access(self, op: str, address: int, size: int, candidates: Sequence[Region], space: str) -> KernelFault:
        """`op` is load, store or atomic. `candidates` are what the address was meant to be in."""
        verb = VERBS[op]
        reach = _NEAR if len(candidates) > 1 else _FAR
        near = (item for item in candidates if item.distance(address) <= max(item.size, reach))
        region = min(near, key=lambda item: item.distance(address), default=None)
        if space == "global" and abs(address) < _NULL_PAGE:
            return self.fault("out_of_bounds", f"{verb} through a null pointer, at offset {address}.")
        if region is None:
            what = f"{verb} {space} memory at {address % 2**64:#x}, which is in none of the kernel's arrays."
            fault = self.fault("out_of_bounds", what)
            fault.address = address if space == "global" else None
            return fault
        itemsize = region.element_size(size)
        offset, name = address - region.start, region.name
        inside = 0 <= offset <= region.size - size
        # A wide access that starts inside the array is blamed for its first element that is not.
        blamed = region.size if not inside and 0 <= offset < region.size else offset
        index = (blamed - (region.view_start or 0)) // itemsize
        place = f"{name}[{index}]" if region.is_array else f"byte {offset} of {name}"
        known = (name, index) if region.is_array else (None, None)
        if not inside:
            count = region.size // itemsize
            extent = (
                f"{name} has {count} {'element' if count == 1 else 'elements'}"
                if region.is_array
                else f"there are {count}"
            )
            if region.view_start is not None and count:
                first, last = -(region.view_start // itemsize), (region.size - region.view_start) // itemsize - 1
                extent = f"the array that {name} is a view of reaches from {name}[{first}] to {name}[{last}]"
            return self.fault("out_of_bounds", f"{verb} {place}, but {extent}.", *known)
        if op != "load" and not region.writable:
            return self.fault("read_only", f"{verb} {place}, but {name} is read-only.", *known)
        what = f"{verb} {size} bytes at {place}, an address that is not a multiple of {size}."
        return self.fault("misaligned", what, *known)


def note_partial_results(fault: KernelFault, launch: Launch) -> None:
    """Adds to the message of a real launch's fault. Timing, checking and tuning put the arrays back, and need none."""
    if fault.context_lost or launch.build.request.source.is_generated:
        return
    arrays = [item.name for item in launch.arguments.arrays if item.written and item.array.size]
    reached = {variable.name for variable in launch.entry.mutable_variables}
    variables = [item.name for item in launch.build.variables.values() if item.symbol in reached and not item.const]
    if outputs := list(dict.fromkeys([*arrays, *variables])):
        listed = outputs[0] if len(outputs) == 1 else f"{', '.join(outputs[:-1])} and {outputs[-1]}"
        fault.args = (f"{fault}\nThe kernel was stopped part of the way, so {listed} may be partly written.",)


def overran_timeout(seconds: float | None) -> str:
    return f"was still running after {seconds or 0:.3g} s, and was stopped."


def unravel(index: int, dims: Dim3) -> Dim3:
    return index % dims[0], index // dims[0] % dims[1], index // (dims[0] * dims[1])
