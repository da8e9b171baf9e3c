"""Rewrites a kernel so that it counts what it executes, for `explain` and `profile`.

The counter is jobs/counter.cu, whose functions are added to the module. Both devices run the result.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from kernellab.ptx import flow
from kernellab.ptx.accesses import Matrix, MemoryAccess, accesses, matrix_of, matrix_rows, tensor_operand
from kernellab.ptx.idioms import Idioms
from kernellab.ptx.origins import Origin, trace
from kernellab.ptx.printer import spell
from kernellab.ptx.rewriting import each_body, load_address, maps_shared, statements, to_own_block, with_hooks
from kernellab.ptx.synchronisation import is_mbarrier_test, mbarrier_wait
from kernellab.ptx.tree import (
    Address,
    Element,
    Function,
    Instruction,
    Label,
    Number,
    PtxModule,
    Statement,
    Variable,
    names,
)

SETUP = "__kl_counter"
UNCOUNTED, SKIPPED = -1, -2
"""In place of a block's place: it runs without being counted, or it exits at once."""

_SPACES = ("global", "shared", None)  # as counter.cu numbers them
_JUMPS = ("bra", "brx", "ret", "exit", "trap")
_TEXTURES = ("tex", "tld4", "suld", "sust", "sured")


@dataclass(frozen=True)
class AccessSite:
    """One instruction's access to global or shared memory."""

    instruction: Instruction
    stretch: int
    op: str
    """load, store or atomic."""
    size: int
    """The bytes at each lane's address."""
    may_be_global: bool
    matrix: Matrix | None = None
    """For `wmma`, where each lane gives the address of one line of the matrix."""


@dataclass(frozen=True)
class BulkSite:
    """A bulk copy between global and shared memory. Its addresses are not recorded."""

    instruction: Instruction
    stretch: int
    origins: frozenset[Origin]
    """Of the address in global memory, or of the tensor map."""
    size: int | None
    """If the code has it as a constant."""


@dataclass
class Counting:
    module: PtxModule
    stretches: list[list[Instruction]] = field(default_factory=list)
    """Instructions that are always executed together: those between jumps and labels, or one that has a guard."""
    sites: list[AccessSite] = field(default_factory=list)
    bulk_sites: list[BulkSite] = field(default_factory=list)
    waits_for_mbarriers: bool = False
    maps_shared: bool = False
    """Whether it may have addresses in the shared memory of other blocks."""
    unseen: set[str] = field(default_factory=set)
    """The instructions whose accesses are not recorded."""


def count(module: PtxModule, kernel: str, counter: PtxModule) -> Counting:
    functions = module.reachable(kernel).functions
    result = Counting(module, maps_shared=maps_shared(functions))
    rewritten = [_Rewriter(module, item, result).function() if item.is_the_users else item for item in functions]
    result.module = with_hooks(module, kernel, rewritten, counter)
    return result


class _Rewriter:
    """%kc_on is whether the block is counted, and %kc_records whether its requests are recorded too."""

    def __init__(self, module: PtxModule, function: Function, result: Counting) -> None:
        self.module, self.original, self.result = module, function, result
        self.origins = trace(module, function)
        self.stretch_of: dict[int, int] = {}  # by the instruction's id
        self._find_stretches()
        self.waiting = _in_mbarrier_waits(function)
        result.waits_for_mbarriers |= bool(self.waiting)

    @cached_property
    def idioms(self) -> Idioms:
        return Idioms(self.original)

    def _find_stretches(self) -> None:
        stretches, current = self.result.stretches, None
        for statement in self.original.statements:
            if isinstance(statement, Label):
                current = None
            if not isinstance(statement, Instruction):
                continue
            if _is_conditional(statement):
                number = len(stretches)
            else:
                number = current = len(stretches) if current is None else current
            if number == len(stretches):
                stretches.append([])
            stretches[number].append(statement)
            self.stretch_of[id(statement)] = number
            if statement.opcode in _JUMPS:
                current = None

    def function(self) -> Function:
        start = f""".reg .pred %kc_on, %kc_records, %kc_p, %kc_q; .reg .b64 %kc_at;
            .reg .b32 %kc_place, %kc_weight, %kc_own_weight, %kc_n, %kc_rank;
            call (%kc_place), __kl_place, (); setp.eq.s32 %kc_p, %kc_place, {SKIPPED}; @%kc_p exit;
            setp.ge.s32 %kc_on, %kc_place, 0; mov.b32 %kc_weight, 0; mov.b32 %kc_own_weight, 0;
            call (%kc_n), __kl_records, (); setp.ne.and.u32 %kc_records, %kc_n, 0, %kc_on;"""
        return replace(self.original, body=(*statements(start), *each_body(self.original.body or (), self.body)))

    def body(self, body: list[Statement]) -> list[Statement]:
        rewritten: list[Statement] = []
        for statement in body:
            if not isinstance(statement, Instruction):
                rewritten.append(statement)
            elif id(statement) in self.waiting:
                rewritten += [statement, *statements(self.calls_after_waiting(statement))]
            else:
                rewritten += [*statements(self.calls_before(statement)), statement]
        return rewritten

    def calls_after_waiting(self, instruction: Instruction) -> str:
        """Only the test that ends a wait is counted. How many fail before it depends on the device and on chance."""
        if not is_mbarrier_test(instruction):
            return ""
        number, has_passed = self.stretch_of[id(instruction)], next(names(instruction.operands[0]))
        arguments = f"%kc_place, {number}, {len(self.result.stretches[number])}"
        return f"and.pred %kc_p, %kc_on, {has_passed}; @%kc_p call (%kc_weight), __kl_enter, ({arguments});"

    def calls_before(self, instruction: Instruction) -> str:
        number = self.stretch_of[id(instruction)]
        stretch, text = self.result.stretches[number], ""
        weight = "%kc_own_weight" if _is_conditional(instruction) else "%kc_weight"
        if stretch[0] is instruction:
            text += (
                f"{_only_if(instruction, '%kc_on')} call ({weight}), __kl_enter, (%kc_place, {number}, {len(stretch)});"
            )
        if instruction.opcode in _TEXTURES:
            self.result.unseen.add(instruction.opcode)
        if "bulk" in instruction.modifiers:
            self.note_bulk_copy(instruction)
            return text
        return text + "".join(self.access(instruction, access, weight) for access in accesses(instruction))

    def note_bulk_copy(self, instruction: Instruction) -> None:
        sides = accesses(instruction)
        in_global = next((side for side in sides if side.space == "global"), None)
        if in_global is not None:
            origins = self.origins.get((id(instruction), in_global.operand), frozenset())
            size = self.idioms.root(instruction.operands[2]) if tensor_operand(instruction) is None else None
            known_size = int(size.value) if isinstance(size, Number) else None
            self.result.bulk_sites.append(BulkSite(instruction, self.stretch_of[id(instruction)], origins, known_size))
        elif sides:
            self.result.unseen.add(instruction.mnemonic)

    def access(self, instruction: Instruction, access: MemoryAccess, weight: str) -> str:
        site = self.describe(instruction, access)
        if site is None:
            return ""
        self.result.sites.append(site)
        operand = instruction.operands[access.operand]
        assert isinstance(operand, Address | Element)
        text = load_address("%kc_at", operand, self.original, self.module)
        lanes = matrix_rows(instruction) or 32
        if site.matrix is not None:
            lanes = site.matrix.lines
            text += f"""mov.u32 %kc_n, %laneid; mul.lo.u32 %kc_n, %kc_n, {site.matrix.stride};
                mad.wide.u32 %kc_at, %kc_n, {int(site.matrix.element_bytes)}, %kc_at;"""
        is_remote = "0"
        if self.result.maps_shared and (access.space is None or "shared::cluster" in instruction.modifiers):
            text += to_own_block("%kc_at", ("%kc_rank", "%kc_n", "%kc_p", "%kc_q"), is_generic=access.space is None)
            text += "xor.b32 %kc_rank, %kc_rank, %kc_n;"
            is_remote = "%kc_rank"
        condition = "%kc_records"
        if not site.may_be_global:  # which leaves no sectors to note
            text += f"setp.ne.and.u32 %kc_p, {weight}, 0, %kc_records;"
            condition = "%kc_p"
        facts = (site.size, _SPACES.index(access.space), int(site.op != "load"), lanes, is_remote)
        arguments = ", ".join(map(str, ("%kc_place", weight, len(self.result.sites) - 1, "%kc_at", *facts)))
        return f"{text} {_only_if(instruction, condition)} call __kl_access, ({arguments});"

    def describe(self, instruction: Instruction, access: MemoryAccess) -> AccessSite | None:
        """None if it is not to be recorded."""
        origins = self.origins.get((id(instruction), access.operand), frozenset())
        spaces = {item.space if isinstance(item, Variable) else "global" for item in origins} or {"global", "shared"}
        if access.space is not None:
            spaces = {access.space}
        is_barrier = "mbarrier" in (instruction.opcode, *instruction.modifiers)
        if is_barrier or not spaces & {"global", "shared"}:
            return None
        size, matrix = access.size, None
        if instruction.opcode == "wmma" and matrix_of(instruction).element_bytes:
            matrix = matrix_of(instruction)
            size = matrix.line_bytes
        if not size:
            self.result.unseen.add(instruction.mnemonic)
            return None
        return AccessSite(instruction, self.stretch_of[id(instruction)], access.op, size, "global" in spaces, matrix)


def _in_mbarrier_waits(function: Function) -> set[int]:
    """The `id` of each instruction in a loop that only waits for an mbarrier."""
    if not any(map(is_mbarrier_test, function.instructions)):
        return set()
    _, loops = flow.in_loop_order(flow.basic_blocks(function))
    return {id(item) for loop in loops.values() if mbarrier_wait(loop) for block in loop for item in block.instructions}


def _is_conditional(instruction: Instruction) -> bool:
    """A jump counts as executed whether or not it is taken."""
    return instruction.guard is not None and instruction.opcode not in _JUMPS


def _only_if(instruction: Instruction, condition: str) -> str:
    """The guard for a call that belongs to this instruction, after any PTX that works it out."""
    if instruction.guard is None or not _is_conditional(instruction):
        return f"@{condition}"
    return f"and.pred %kc_p, {condition}, {spell(instruction.guard)}; @%kc_p"
