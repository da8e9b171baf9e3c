"""Rewrites a kernel so that a bad access, a failed assertion or a request to stop ends it without ending the context.

A bad access is skipped, and the thread remembers its first. It reports that when it ends, or at a loop's next poll.
Running on keeps counted barriers and matrix instructions whole; a kernel that has none may exit at once instead.

The host fills a constant table of 64-bit words: the report's address, the address of a list of every (start, size,
writable) that an untraced pointer may be in, and then a (start, size) for each of `Guarded.spans`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kernellab.ptx.accesses import MemoryAccess, accesses, matrix_of, matrix_rows
from kernellab.ptx.flow import branch_targets, call_parts, results
from kernellab.ptx.origins import Origin, Slot, trace
from kernellab.ptx.printer import spell
from kernellab.ptx.rewriting import (
    each_body,
    load_address,
    maps_shared,
    statements,
    thread_and_block,
    to_own_block,
    with_functions,
)
from kernellab.ptx.subwords import Rounding, rounded_accesses
from kernellab.ptx.synchronisation import orders_threads_by_hand
from kernellab.ptx.tree import (
    Address,
    Element,
    Function,
    Instruction,
    Label,
    Name,
    Operand,
    PtxModule,
    Statement,
    Variable,
    names,
)

TABLE = "__kl_guards"
RECORDS = 256
"""The report: a 32-bit stop flag, a 32-bit count, the lowest key, and this many (key, site, value) of 64 bits."""
STOP_LOOPS, STOP_ALL = 1, 2
LATE = 1 << 63
"""Set in the key of a thread that was only told to stop, so that a real fault has a lower one."""

_POLL_EVERY = 256
_RESERVED_SHARED = 1024
_FIRST_WITH_CLUSTERS = 90
_RANK_SHIFT = 24  # in a cluster, a shared address has its block's rank from this bit up
_GROUP_ENDS = frozenset({"bra", "brx", "call", "ret", "exit", "trap"})
_COLLECTIVE = ("wmma", "ldmatrix", "stmatrix")


class Member(NamedTuple):
    """One of the accesses that share a check."""

    instruction: Instruction
    access: MemoryAccess
    distance: int
    """In bytes, from the address that is reported."""


class _GroupKey(NamedTuple):
    """What accesses have in common when they share a check."""

    register: str | None
    origins: tuple[Origin, ...]
    space: str | None
    size: int | None
    misalignment: int
    op: str


@dataclass
class Check:
    """One place that can report: accesses that share a base register, an assertion, a trap or a loop."""

    kind: str
    instruction: Instruction
    origins: tuple[Origin, ...] = ()
    members: list[Member] = field(default_factory=list)

    @property
    def is_relative(self) -> bool:
        """Whether the reported address counts from the first origin, whose place the host cannot know."""
        return any(isinstance(origin, Variable) and origin.space != "global" for origin in self.origins[:1])


@dataclass
class Guarded:
    module: PtxModule
    checks: list[Check] = field(default_factory=list)
    """Site n is `checks[n - 1]`."""
    spans: list[Origin] = field(default_factory=list)
    uncovered: set[str] = field(default_factory=set)
    """The kinds of access that are not checked, in words."""
    may_exit: bool = True
    """Whether a thread can leave at a bad access without stranding others."""
    maps_shared: bool = False
    """Whether a generic address may be in the shared memory of another block of the cluster."""


def guard(module: PtxModule, kernel: str, pointers: frozenset[Slot], threads: int) -> Guarded:
    """`pointers` are the parameters that hold one. The copy uses the original's `__device__` variables."""
    functions, variables = module.reachable(kernel)
    result = Guarded(module)
    result.spans = [*sorted(pointers, key=repr), *(item for item in variables if item.space == "global")]
    collective = any(item.opcode in (*_COLLECTIVE, "mma", "wgmma") for each in functions for item in each.instructions)
    result.may_exit = not collective and not orders_threads_by_hand(functions)
    result.maps_shared = maps_shared(functions)
    rewritten = [
        _Rewriter(module, item, pointers, result).function() if item.is_the_users else item for item in functions
    ]
    if not {"maxntid", "reqntid"} & rewritten[0].tuning.keys():  # so that its registers still fit the block
        rewritten[0] = replace(rewritten[0], tuning=rewritten[0].tuning | {"maxntid": (threads, 1, 1)})
    table = Variable(TABLE, "const", "u64", 0, shape=(2 + 2 * len(result.spans),))
    result.module = with_functions(module, kernel, rewritten, table)
    return result


def stays_in_the_copy(variable: Variable) -> bool:
    """A variable that starts out with addresses, of functions perhaps, only makes sense in its own module."""
    return any(names(variable.initial))


class _Rewriter:
    def __init__(self, module: PtxModule, function: Function, pointers: frozenset[Slot], result: Guarded) -> None:
        self.module, self.original, self.result = module, function, result
        self.origins = trace(module, function, pointers)
        self.rounded = rounded_accesses(function)
        self.roundings = {id(rounding.instruction): rounding for rounding in self.rounded.values()}
        self.labels: dict[str, int] = {}
        self.positions: dict[int, int] = {}
        for position, statement in enumerate(function.statements):
            self.positions[id(statement)] = position
            if isinstance(statement, Label):
                self.labels[statement.name] = position

    def site(self, check: Check) -> int:
        self.result.checks.append(check)
        return len(self.result.checks)

    def function(self) -> Function:
        first = len(self.result.checks)
        body = each_body(self.original.body or (), self.body)
        flags = "".join(f".reg .pred %kl_ok{site + 1};" for site in range(first, len(self.result.checks)))
        places = "".join(f".reg .b64 {self.place_in_word(rounding)};" for rounding in self.roundings.values())
        start = f"""{flags} {places} .reg .pred %kl_p, %kl_q, %kl_leave; .reg .b32 %kl_site, %kl_turns, %kl_v, %kl_w;
            .reg .b64 %kl_value, %kl_late, %kl_a, %kl_b, %kl_c, %kl_d, %kl_e, %kl_original<4>;
            mov.u32 %kl_site, 0; mov.u32 %kl_turns, 0; mov.u64 %kl_value, 0; mov.u64 %kl_late, 0;
            setp.ne.u32 %kl_leave, %kl_site, 0;
            ld.const.u64 %kl_a, [{TABLE}]; ld.volatile.global.u32 %kl_w, [%kl_a];
            setp.eq.u32 %kl_p, %kl_w, {STOP_ALL}; @%kl_p exit;"""
        end = f"""bra $kl_return;
            $kl_exit: setp.eq.u32 %kl_leave, 0, 0;
            $kl_return: setp.eq.u32 %kl_p, %kl_site, 0; @%kl_p bra $kl_done;
            {thread_and_block("%kl_w", "%kl_b")}
            cvt.u64.u32 %kl_c, %kl_w; mad.lo.u64 %kl_b, %kl_b, 1024, %kl_c; or.b64 %kl_b, %kl_b, %kl_late;
            ld.const.u64 %kl_a, [{TABLE}]; atom.global.max.u32 %kl_w, [%kl_a], {STOP_LOOPS};
            atom.global.min.u64 %kl_c, [%kl_a+8], %kl_b; setp.le.u64 %kl_p, %kl_c, %kl_b; @%kl_p bra $kl_done;
            atom.global.add.u32 %kl_w, [%kl_a+4], 1; and.b32 %kl_w, %kl_w, {RECORDS - 1};
            mad.wide.u32 %kl_a, %kl_w, 24, %kl_a; cvt.u64.u32 %kl_c, %kl_site;
            st.global.u64 [%kl_a+16], %kl_b; st.global.u64 [%kl_a+24], %kl_c; st.global.u64 [%kl_a+32], %kl_value;
            $kl_done: @%kl_leave exit; ret;"""
        return replace(self.original, body=(*statements(start), *body, *statements(end)))

    def body(self, body: list[Statement]) -> list[Statement]:
        # Accesses at constant distances from one register share a check, which is written once they are all known.
        planned: list[tuple[Statement, list[int]]] = []
        groups: dict[_GroupKey, int] = {}
        for statement in body:
            sites: list[int] = []
            planned.append((statement, sites))
            if not isinstance(statement, Instruction) or statement.opcode in _GROUP_ENDS:
                groups.clear()
            elif statement.line:  # the user's own, and not one that another rewrite added
                sites += [site for access in accesses(statement) if (site := self.site_for(statement, access, groups))]
                changed = set(names(results(statement)))
                groups = {key: site for key, site in groups.items() if key.register not in changed}
        rewritten: list[Statement] = []
        for statement, sites in planned:
            if rounding := self.roundings.get(id(statement)):
                place = self.place_in_word(rounding)
                copy = f"cvt.u64.u{rounding.bits} {place}, {spell(rounding.element)};"
                rewritten += statements(f"{copy} and.b64 {place}, {place}, {rounding.mask};")
            rewritten += self.instruction(statement, sites, body) if isinstance(statement, Instruction) else [statement]
        return rewritten

    def place_in_word(self, rounding: Rounding) -> str:
        """The register that keeps the bytes by which an address was rounded down."""
        return f"%kl_place{self.positions[id(rounding.instruction)]}"

    def site_for(self, instruction: Instruction, access: MemoryAccess, groups: dict[_GroupKey, int]) -> int | None:
        """Adds an access to its group's check, or to a new one. None if it is not checked."""
        operand = instruction.operands[access.operand]
        if access.space == "param":
            return None
        partial = instruction.opcode == "cp" and access.op == "load" and len(instruction.operands) > 3
        if partial or not (access.size or instruction.opcode == "wmma"):
            self.result.uncovered.add(f"`{instruction.mnemonic}`")
            return None
        traced = self.origins.get((id(instruction), access.operand), frozenset())
        origins = tuple(sorted((item for item in traced if self.has_bounds(item, access.space)), key=repr))
        if not origins and any(isinstance(item, Variable) for item in traced):
            return None  # a parameter's own bytes, through a generic address
        if any(isinstance(item, Variable) and item.space == "param" for item in traced):
            self.result.uncovered.add("pointers that may be to a parameter itself")
            return None
        if id(instruction) in self.rounded:
            element = Member(instruction, replace(access, size=1), 0)
            return self.site(Check("access", instruction, origins, [element]))
        own_check = Check("access", instruction, origins, [Member(instruction, access, 0)])
        stands_alone = instruction.guard is not None or instruction.opcode in _COLLECTIVE or not origins
        if stands_alone or not isinstance(operand, Address):
            return self.site(own_check)
        key = _GroupKey(
            operand.base, origins, access.space, access.size, operand.offset % (access.size or 1), access.op
        )
        if key not in groups:
            groups[key] = self.site(own_check)
            return groups[key]
        check = self.result.checks[groups[key] - 1]
        leader = check.instruction.operands[check.members[0].access.operand]
        assert isinstance(leader, Address)
        check.members.append(Member(instruction, access, operand.offset - leader.offset))
        return groups[key]

    def has_bounds(self, origin: Origin, space: str | None) -> bool:
        if isinstance(origin, Slot):
            return origin in self.result.spans and space in (None, "global")
        return origin.space != "param" and space in (None, origin.space)

    def instruction(self, instruction: Instruction, sites: list[int], body: list[Statement]) -> list[Statement]:
        opcode, when = instruction.opcode, f"@{spell(instruction.guard)} " if instruction.guard else ""
        if opcode in ("ret", "exit"):
            return statements(f"{when}bra $kl_{'return' if opcode == 'ret' else 'exit'};")
        if opcode == "trap" or (opcode == "call" and call_parts(instruction).target == "__assertfail"):
            stores = (item for item in body if isinstance(item, Instruction) and item.mnemonic.startswith("st.param"))
            message = spell(next(stores).operands[1]) if opcode == "call" else "0"
            note = self.remember(self.site(Check("assert" if opcode == "call" else "trap", instruction)), message, when)
            return statements(f"{note} {when}bra $kl_exit;")
        if opcode == "nanosleep":  # a turn may now take milliseconds, so the loop polls at once
            return [*statements(f"or.b32 %kl_turns, %kl_turns, {_POLL_EVERY - 1};"), instruction]
        here = self.positions.get(id(instruction), 0)
        if instruction.line and any(self.labels[name] < here for name in branch_targets(self.original, instruction)):
            return [*statements(self.poll(instruction)), instruction]
        checks = {site: self.result.checks[site - 1] for site in sites}
        before = "".join(self.test(site, check) for site, check in checks.items() if check.instruction is instruction)
        if not all(map(self.exits, checks.values())):  # then the instruction runs only if every check has passed
            flags = [f"%kl_ok{site}" for site in sites]
            if instruction.guard:
                flags.append(spell(instruction.guard))
            all_hold, *others = flags
            for flag in others:
                before += f"and.pred %kl_p, {all_hold}, {flag};"
                all_hold = "%kl_p"
            instruction = replace(instruction, guard=Name(all_hold))
        operands = []
        for position, operand in enumerate(instruction.operands):
            text, operand = self.in_the_original(operand, f"%kl_original{position % 4}")
            before += text
            operands.append(operand)
        return [*statements(before), replace(instruction, operands=tuple(operands))]

    def in_the_original(self, operand: Operand, register: str) -> tuple[str, Operand]:
        """An operand that names a `__device__` variable, changed to mean the one in the unchecked module."""
        name = operand.text if isinstance(operand, Name) else next(names(operand), "")
        variable = self.module.variables.get(name) if isinstance(operand, Name | Address | Element) else None
        if variable not in self.result.spans or variable is None or stays_in_the_copy(variable):
            return "", operand
        place = Address(name, operand.offset) if isinstance(operand, Name) else operand
        assert isinstance(place, Address | Element)
        text = load_address(register, place, self.original, self.module).replace(
            f"mov.u64 {register}, {name};", self.start(register, variable)
        )
        return text, Name(register) if isinstance(operand, Name) else Address(register)

    def start(self, register: str, origin: Origin) -> str:
        return f"ld.const.u64 {register}, [{TABLE}+{16 + 16 * self.result.spans.index(origin)}];"

    def remember(self, site: int, value: str, when: str) -> str:
        """Keeps a fault if it is the thread's first. `when` is a guard, or empty."""
        first = f"setp.eq.and.u32 %kl_q, %kl_site, 0, {when[1:]};" if when else "setp.eq.u32 %kl_q, %kl_site, 0;"
        return f"{first} @%kl_q mov.u32 %kl_site, {site}; @%kl_q mov.b64 %kl_value, {value};"

    def poll(self, branch: Instruction) -> str:
        """Every so many turns of a loop, leaves if the thread has a fault to report or the launch is being stopped."""
        site = self.site(Check("loop", branch))
        return f"""add.u32 %kl_turns, %kl_turns, 1; and.b32 %kl_w, %kl_turns, {_POLL_EVERY - 1};
            setp.ne.u32 %kl_p, %kl_w, 0; @%kl_p bra $kl_on{site};
            setp.ne.u32 %kl_p, %kl_site, 0; @%kl_p bra $kl_exit;
            ld.const.u64 %kl_a, [{TABLE}]; ld.volatile.global.u32 %kl_w, [%kl_a];
            setp.eq.u32 %kl_p, %kl_w, 0; @%kl_p bra $kl_on{site};
            mov.u32 %kl_site, {site}; mov.u64 %kl_late, {LATE}; bra $kl_exit; $kl_on{site}:"""

    def exits(self, check: Check) -> bool:
        """A guard on each of many loads keeps ptxas from merging them, and a branch keeps one from starting early."""
        return self.result.may_exit and len(check.members) > 2

    def test(self, site: int, check: Check) -> str:
        """Sets the site's flag. In %kl_a is the lowest address, and in %kl_e the bytes from there."""
        ok = f"%kl_ok{site}"
        instruction, access, _ = check.members[0]
        operand = instruction.operands[access.operand]
        distances = [member.distance for member in check.members]
        assert isinstance(operand, Address | Element)
        text, _ = self.in_the_original(operand, "%kl_a")
        text = text or load_address("%kl_a", operand, self.original, self.module)
        text += f"add.s64 %kl_a, %kl_a, {min(distances)};"
        if rounding := self.rounded.get(id(instruction)):
            text += f"add.s64 %kl_a, %kl_a, {self.place_in_word(rounding)};"
        if "shared::cluster" in instruction.modifiers or (access.space is None and self.result.maps_shared):
            # All blocks have the same variables, so the bounds here hold there.
            text += to_own_block("%kl_a", ("%kl_w", "%kl_v", "%kl_p", "%kl_q"), is_generic=access.space is None)
        size = access.size or 0
        text += _matrix_bytes(instruction) if not size else f"mov.u64 %kl_e, {max(distances) - min(distances) + size};"
        text += f"setp.ne.u32 {ok}, 0, 0;"
        for origin in reversed(check.origins):  # the first is last, and leaves its offset in %kl_b
            text += self.bounds(origin, access)
            text += f"""sub.u64 %kl_b, %kl_a, %kl_b; setp.ge.u64 %kl_p, %kl_c, %kl_e;
                sub.u64 %kl_c, %kl_c, %kl_e; setp.le.and.u64 %kl_p, %kl_b, %kl_c, %kl_p; or.pred {ok}, {ok}, %kl_p;"""
        if not check.origins:
            text += self.untraced(site, access)
        text += f"and.b64 %kl_c, %kl_a, {min(size or 16, 16) - 1}; setp.eq.and.u64 {ok}, %kl_c, 0, {ok};"
        if rows := matrix_rows(instruction):
            text += f"mov.u32 %kl_w, %laneid; setp.ge.or.u32 {ok}, %kl_w, {rows}, {ok};"
        text += f"not.pred %kl_p, {ok};"
        if instruction.guard:
            text += f"and.pred %kl_p, %kl_p, {spell(instruction.guard)};"
        text += f"sub.s64 %kl_b, {'%kl_b' if check.is_relative else '%kl_a'}, {min(distances)};"
        if not size:  # blame the matrix's last byte
            text += "add.u64 %kl_c, %kl_b, %kl_e; sub.u64 %kl_b, %kl_c, 1;"
        text += self.remember(site, "%kl_b", "@%kl_p")
        if self.exits(check):
            text += "@%kl_p bra $kl_exit;"
        if instruction.opcode in _COLLECTIVE:  # all of a warp has to take part, or none
            text += (
                f"activemask.b32 %kl_w; vote.sync.all.pred {ok}, {ok}, %kl_w; setp.eq.and.u32 {ok}, %kl_w, -1, {ok};"
            )
        return text

    def bounds(self, origin: Origin, access: MemoryAccess) -> str:
        """Puts an origin's start in %kl_b and its size in %kl_c."""
        if isinstance(origin, Slot) or (origin.space == "global" and not stays_in_the_copy(origin)):
            at = 24 + 16 * self.result.spans.index(origin)
            return f"{self.start('%kl_b', origin)} ld.const.u64 %kl_c, [{TABLE}+{at}];"
        text = f"mov.u64 %kl_b, {origin.name};"
        if access.space is None:
            text += f"cvta.{origin.space}.u64 %kl_b, %kl_b;"
        if origin.linkage == "extern":
            return f"{text} mov.u32 %kl_w, %dynamic_smem_size; cvt.u64.u32 %kl_c, %kl_w;"
        return f"{text} mov.u64 %kl_c, {0 if origin.space == 'const' and access.op != 'load' else origin.size};"

    def untraced(self, site: int, access: MemoryAccess) -> str:
        """Sets the site's flag for a pointer without origins: any memory that the launch knows of will do."""
        ok = f"%kl_ok{site}"
        in_shared = f"""mov.u32 %kl_w, %total_smem_size; add.u32 %kl_w, %kl_w, {_RESERVED_SHARED};
            cvt.u64.u32 %kl_c, %kl_w; setp.lt.u64 {ok}, %kl_b, %kl_c;"""
        if _has_clusters(self.module):
            in_shared = f"""mov.u32 %kl_w, %cluster_ctarank; mul.wide.u32 %kl_c, %kl_w, {1 << _RANK_SHIFT};
                setp.ge.u64 %kl_p, %kl_b, %kl_c; @%kl_p sub.u64 %kl_b, %kl_b, %kl_c; {in_shared}"""
        in_list = f"""ld.const.u64 %kl_d, [{TABLE}+8];
            $kl_next{site}: ld.global.u64 %kl_c, [%kl_d+8]; setp.eq.u64 %kl_p, %kl_c, 0; @%kl_p bra $kl_known{site};
            ld.global.u64 %kl_b, [%kl_d]; sub.u64 %kl_b, %kl_a, %kl_b; setp.ge.u64 %kl_p, %kl_c, %kl_e;
            sub.u64 %kl_c, %kl_c, %kl_e; setp.le.and.u64 {ok}, %kl_b, %kl_c, %kl_p;
            ld.global.u64 %kl_c, [%kl_d+16]; setp.ge.and.u64 {ok}, %kl_c, {int(access.op != "load")}, {ok};
            add.u64 %kl_d, %kl_d, 24; @!{ok} bra $kl_next{site}; $kl_known{site}:"""
        if access.space == "global":
            return in_list
        if access.space == "shared":
            return f"mov.u64 %kl_b, %kl_a; {in_shared}"
        if access.space is not None:
            self.result.uncovered.add(f"untraced pointers to {access.space} memory")
            return f"setp.eq.u32 {ok}, 0, 0;"
        return f"""isspacep.shared %kl_p, %kl_a; @!%kl_p bra $kl_other{site};
            cvta.to.shared.u64 %kl_b, %kl_a; {in_shared} bra $kl_known{site};
            $kl_other{site}: isspacep.local {ok}, %kl_a; @{ok} bra $kl_known{site};
            isspacep.const {ok}, %kl_a; @{ok} bra $kl_known{site}; {in_list}"""


def _has_clusters(module: PtxModule) -> bool:
    return int(re.sub(r"\D", "", module.target[0])) >= _FIRST_WITH_CLUSTERS


def _matrix_bytes(instruction: Instruction) -> str:
    """Puts in %kl_e the bytes from a `wmma` matrix's first element to past its last."""
    lines, line_bytes, element_bytes, stride = matrix_of(instruction)
    return f"mov.u32 %kl_w, {stride}; mad.wide.u32 %kl_e, %kl_w, {int((lines - 1) * element_bytes)}, {line_bytes};"
