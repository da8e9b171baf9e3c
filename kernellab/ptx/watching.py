"""Rewrites a kernel so that it tells the race detector of each access and each meeting of threads.

The detector is jobs/detector.cu, whose functions are added to the module. Both devices run the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

from kernellab.ptx import synchronisation, watching_channels
from kernellab.ptx.accesses import MemoryAccess, accesses, matrix_of, matrix_rows, tensor_operand
from kernellab.ptx.idioms import Idioms
from kernellab.ptx.origins import Origin, Slot, trace
from kernellab.ptx.printer import spell
from kernellab.ptx.rewriting import each_body, load_address, statements, to_own_block, with_hooks
from kernellab.ptx.tree import Address, Element, Function, Instruction, Number, Operand, PtxModule, Statement, Variable
from kernellab.ptx.warpgroups import product_of
from kernellab.ptx.watching_channels import call as _call

SITE_BITS = 14
_MOST_SITES = (1 << SITE_BITS) - 1
_KINDS = ("load", "store", "atomic", "exchange")
_STRONG = frozenset({"relaxed", "acquire", "release", "acq_rel"})
_WITH_MEMBER_MASK = ("bar", "shfl", "vote", "match", "redux", "elect")
_WHOLE_WARP = ("mma", "wmma", "ldmatrix", "stmatrix", "movmatrix", "wgmma")
_PIECE = 16  # the bytes that bulk copies and wgmma move as one


@dataclass(frozen=True)
class WatchedAccess:
    instruction: Instruction
    op: str
    """load, store or atomic."""
    size: int
    spaces: frozenset[str]
    """Of "global" and "shared", those that it may be in."""
    origins: frozenset[Origin]
    """Empty if they are not known."""
    is_strong: bool
    """Whether it is meant to meet others like it with no barrier between, as an atomic is."""
    idioms: Idioms
    """Of its function."""

    @property
    def is_copy(self) -> bool:
        """Whether it goes on in the background: the write of a `cp.async`, a bulk copy, or a read by `wgmma`."""
        opcode = self.instruction.opcode
        return opcode == "wgmma" or (opcode == "cp" and (self.op == "store" or "bulk" in self.instruction.modifiers))


@dataclass
class Watched:
    module: PtxModule
    special_barrier: Instruction | None
    """One that the detector cannot follow. It is then told nothing of shared memory or of meetings."""
    has_fences: bool
    has_channels: bool
    """Whether it has barriers that only some threads meet at. See jobs/channels.cu."""
    reaches_other_blocks: bool
    """Whether it uses the shared memory of its cluster's other blocks."""
    watches_cluster: bool
    """Whether that, and the cluster's barrier, are watched. They are if no mbarrier or flag can order such accesses."""
    accesses: list[WatchedAccess] = field(default_factory=list)
    """Site n is `accesses[n - 1]`."""
    barriers: list[Instruction] = field(default_factory=list)
    """Numbered in the same way, with one for each line."""
    lanes_meet: bool = False
    some_lanes_meet: bool = False
    """Whether a member mask may be less than the whole warp."""
    unseen: list[tuple[Instruction, str]] = field(default_factory=list)
    """The accesses that the detector is not told of, each with its op."""


def watch(
    module: PtxModule,
    kernel: str,
    detector: PtxModule,
    pointers: frozenset[Slot],
    never_written: frozenset[Origin],
    tile_bytes: Mapping[Origin, frozenset[int]],
    line_of: Callable[[Instruction], Hashable],
) -> Watched:
    """Accesses to what is `never_written` cannot race. Barriers for which `line_of` is equal count as one.

    `tile_bytes` has the sizes in shared memory of the boxes of each parameter's tensor maps.
    """
    functions = module.reachable(kernel).functions
    waits = synchronisation.waits_in_a_loop(functions)
    instructions = [item for function in functions for item in function.instructions]
    modifiers = {modifier for item in instructions for modifier in item.modifiers}
    has_fences = waits or any(map(synchronisation.is_fence, instructions))
    unfollowed = next(filter(_is_not_followed, instructions), None)
    has_channels = unfollowed is None and synchronisation.special_barrier(functions) is not None
    reaches_others = "multicast::cluster" in modifiers or any(item.opcode == "mapa" for item in instructions)
    uses_cluster = reaches_others or any(
        item.opcode == "barrier" and "cluster" in item.modifiers for item in instructions
    )
    watches_cluster = uses_cluster and not waits and all(item.opcode != "mbarrier" for item in instructions)
    result = Watched(module, unfollowed, has_fences, has_channels, reaches_others, watches_cluster)
    knows_counts = not reaches_others and "arrive_drop" not in modifiers
    shared = _Shared(module, pointers, never_written, tile_bytes, line_of, waits, knows_counts, result)
    rewritten = [_Rewriter(shared, item).function() if item.is_the_users else item for item in functions]
    result.module = with_hooks(module, kernel, rewritten, detector)
    return result


def is_async(functions: list[Function]) -> bool:
    """Whether a kernel has work in the background, barriers that only some threads meet at, or a cluster."""
    opcodes = {item.opcode for function in functions for item in function.instructions}
    return bool(opcodes & {"cp", "wgmma", "mapa"}) or synchronisation.special_barrier(functions) is not None


def _is_not_followed(instruction: Instruction) -> bool:
    """Whether it is an arrival at an mbarrier that a thread's copies make for it."""
    return instruction.opcode == "cp" and "mbarrier" in instruction.modifiers


@dataclass(frozen=True)
class _Shared:
    """What the rewriters of a kernel's functions have in common."""

    module: PtxModule
    pointers: frozenset[Slot]
    never_written: frozenset[Origin]
    tile_bytes: Mapping[Origin, frozenset[int]]
    line_of: Callable[[Instruction], Hashable]
    waits: bool
    knows_counts: bool
    result: Watched
    barrier_numbers: dict[Hashable, int] = field(default_factory=dict)


class _Rewriter:
    """%kr_place is the block's place among those that are followed, and %kr_on whether it has one."""

    def __init__(self, shared: _Shared, function: Function) -> None:
        self.shared, self.result, self.original = shared, shared.result, function
        self.origins = trace(shared.module, function, shared.pointers)
        self.idioms = Idioms(function)
        self.put_off: dict[int, str] = defaultdict(str)  # by the id of a `selp`, the reports of loads that it may keep
        self.saved_addresses: list[str] = []

    def function(self) -> Function:
        start = """.reg .pred %kr_on, %kr_runs, %kr_p, %kr_q; .reg .b32 %kr_place, %kr_low, %kr_offset, %kr_lane;
            .reg .pred %kr_moved, %kr_spare; .reg .b32 %kr_key, %kr_rank, %kr_own_rank; .reg .b64 %kr_at, %kr_a;
            call (%kr_place), __kl_place, (); setp.eq.s32 %kr_p, %kr_place, -2; @%kr_p exit;
            setp.ge.s32 %kr_on, %kr_place, 0;"""
        body = each_body(self.original.body or (), self.body)
        start += "".join(f".reg .b64 {name};" for name in self.saved_addresses)
        return replace(self.original, body=(*statements(start), *body))

    def body(self, body: list[Statement]) -> list[Statement]:
        rewritten: list[Statement] = []
        for statement in body:
            before, after = self.calls_around(statement) if isinstance(statement, Instruction) else ("", "")
            rewritten += [*statements(before), statement, *statements(after)]
        return rewritten

    def calls_around(self, instruction: Instruction) -> tuple[str, str]:
        accessing = "".join(self.access(instruction, access) for access in accesses(instruction))
        accessing += self.put_off.pop(id(instruction), "")
        if self.result.special_barrier is not None:
            return accessing, ""
        before, after = self.ordering(instruction)
        if accessing and instruction.opcode in _WHOLE_WARP:
            after = before  # the warp makes it as one, so each lane's part comes before all that follows
        background = self.bulk_copy(instruction) + self.product(instruction)
        if before or after or background:
            guard = spell(instruction.guard) if instruction.guard else "%kr_on"
            before = f"and.pred %kr_runs, %kr_on, {guard}; {before}"
        if synchronisation.is_mbarrier_test(instruction):  # a test that fails changes nothing, however often
            return before, after
        if instruction.opcode == "mbarrier":  # an arrival publishes its own access too
            return accessing + before, after
        return before + accessing + background, after

    def ordering(self, instruction: Instruction) -> tuple[str, str]:
        """The calls before and after an instruction that makes threads wait for each other, or for their copies."""
        opcode, modifiers = instruction.opcode, instruction.modifiers
        if opcode == "mbarrier":
            knows_counts = self.shared.knows_counts
            return watching_channels.around_mbarrier(instruction, self.address_of, knows_counts=knows_counts)
        if opcode in ("bar", "barrier") and "warp" not in modifiers:
            before, after = watching_channels.around_barrier(instruction) if self.result.has_channels else ("", "")
            if "cluster" in modifiers:  # which orders the cluster's accesses to global memory too
                if self.result.watches_cluster:
                    before, after = before + _call("reach_cluster"), after + _call("pass_cluster")
                return (_call("release") + before, "") if "arrive" in modifiers else ("", after + _call("acquire"))
            if synchronisation.barrier_count(instruction) is not None:
                return before, after
            return _call("before_barrier", self.barrier_number(instruction)) + before, after + _call("after_barrier")
        waiting = watching_channels.around_groups(instruction)
        if opcode in (*_WITH_MEMBER_MASK, *_WHOLE_WARP) and "sync" in modifiers:
            return waiting + self.meeting(instruction), ""
        return self.fence(instruction) + waiting, ""

    def address_of(self, operand: Operand) -> str:
        assert isinstance(operand, Address | Element)
        return load_address("%kr_at", operand, self.original, self.shared.module)

    def barrier_number(self, barrier: Instruction) -> int:
        numbers, line = self.shared.barrier_numbers, self.shared.line_of(barrier)
        if line not in numbers:
            self.result.barriers.append(barrier)
            numbers[line] = len(self.result.barriers)
        return numbers[line]

    def meeting(self, instruction: Instruction) -> str:
        members = self.idioms.root(instruction.operands[-1]) if instruction.opcode in _WITH_MEMBER_MASK else Number(-1)
        self.result.lanes_meet = True
        if members in (Number(-1), Number(2**32 - 1)):
            return _call("meet_lanes", -1)
        self.result.some_lanes_meet = True
        return f"mov.b32 %kr_low, {spell(instruction.operands[-1])}; {_call('meet_lanes', '%kr_low')}"

    def fence(self, instruction: Instruction) -> str:
        """A kernel that waits for a lock or a flag often leaves out the fence, and gets away with it."""
        if not self.result.has_fences:
            return ""
        is_atomic = instruction.opcode in ("atom", "red")
        is_signal = is_atomic or not (_STRONG | {"volatile", "cv"}).isdisjoint(instruction.modifiers)
        text = ""
        if synchronisation.is_fence(instruction) or (self.shared.waits and is_signal and instruction.opcode != "ld"):
            text += _call("release")
        if is_signal and self.idioms.result_is_used(instruction):
            text += _call("acquire")
        return text

    def numbered(self, watched: WatchedAccess) -> int:
        """Makes it a site, and gives the detector's `what` for it."""
        self.result.accesses.append(watched)
        kind = _KINDS.index("exchange" if "exch" in watched.instruction.modifiers else watched.op)
        return len(self.result.accesses) | watched.is_copy << SITE_BITS | (kind | watched.size << 2) << SITE_BITS + 1

    def in_background(self, instruction: Instruction, op: str, origins: frozenset[Origin]) -> int:
        return self.numbered(WatchedAccess(instruction, op, _PIECE, frozenset({"shared"}), origins, False, self.idioms))

    def bulk_copy(self, instruction: Instruction) -> str:
        """Only its side in shared memory is watched."""
        sides = accesses(instruction)[:2] if "bulk" in instruction.modifiers else []
        in_shared = [side for side in sides if side.space == "shared"]
        if not in_shared:
            return ""
        size: object = None
        if (of_map := tensor_operand(instruction)) is None:
            size = spell(instruction.operands[2])
        else:
            maps = self.origins.get((id(instruction), of_map), frozenset())
            sizes = {size for origin in maps for size in self.shared.tile_bytes.get(origin, {None})}
            size = sizes.pop() if len(sizes) == 1 else None
        if size is None or len(in_shared) > 1 or len(self.result.accesses) >= _MOST_SITES:
            self.result.unseen.append((instruction, in_shared[0].op))
            return ""
        side, text = in_shared[0], "mov.b32 %kr_key, -1;"
        if side.op != "load":
            barrier = instruction.operands[accesses(instruction)[2].operand]
            text = watching_channels.shared_address(instruction, barrier, self.address_of)
        origins = self.origins.get((id(instruction), side.operand), frozenset())
        text += self.address_of(instruction.operands[side.operand]) + _low_and_offset(origins, is_generic=False)
        what = self.in_background(instruction, side.op, origins)
        return text + _call("bulk", what, "%kr_low", "%kr_offset", size, "%kr_key")

    def product(self, instruction: Instruction) -> str:
        if (product := product_of(instruction)) is None:
            return ""
        if "sp" in instruction.modifiers or len(self.result.accesses) >= _MOST_SITES:
            self.result.unseen.append((instruction, "load"))
            return ""
        what, (_, a, b, *_) = self.in_background(instruction, "load", frozenset()), instruction.operands
        of_a = "" if product.a_is_in_registers else _call("matrix", what, spell(a), 64, int(product.transposes_a))
        return of_a + _call("matrix", what, spell(b), product.n, int(product.transposes_b))

    def access(self, instruction: Instruction, access: MemoryAccess) -> str:
        watched = self.describe(instruction, access)
        if watched is None:
            return ""
        what = self.numbered(watched)
        text = self.address_of(instruction.operands[access.operand])
        conditions = [spell(instruction.guard)] if instruction.guard else []
        lanes = matrix_rows(instruction)
        if instruction.opcode == "wmma":  # each lane answers for one line of the matrix
            matrix = matrix_of(instruction)
            lanes = matrix.lines
            text += f"""mov.u32 %kr_lane, %laneid; mul.lo.u32 %kr_lane, %kr_lane, {matrix.stride};
                mad.wide.u32 %kr_at, %kr_lane, {int(matrix.element_bytes)}, %kr_at;"""
        if lanes:
            text += f"mov.u32 %kr_lane, %laneid; setp.lt.u32 %kr_q, %kr_lane, {lanes};"
            conditions.append("%kr_q")
        is_generic, choices = access.space is None, self.idioms.choices_of(instruction)
        for space in sorted(watched.spaces):
            if space == "global" or choices is None:
                text += self.report(watched, what, space, is_generic=is_generic, conditions=conditions)
                continue
            saved = f"%kr_saved{len(self.result.accesses)}"
            self.saved_addresses.append(saved)
            text += f"mov.b64 {saved}, %kr_at;"
            for choice in choices:
                kept = [*map(spell, choice.conditions)]
                report = self.report(watched, what, space, is_generic=is_generic, conditions=kept)
                self.put_off[id(choice.instruction)] += f"mov.b64 %kr_at, {saved}; {report}"
        return text

    def report(self, watched: WatchedAccess, what: int, space: str, *, is_generic: bool, conditions: list[str]) -> str:
        """The call for an access at %kr_at. Global memory is watched in every block."""
        may_be_remote = is_generic or "shared::cluster" in watched.instruction.modifiers
        may_be_remote &= space == "shared" and self.result.watches_cluster
        registers = ("%kr_rank", "%kr_own_rank", "%kr_moved", "%kr_spare")
        text = to_own_block("%kr_at", registers, is_generic=is_generic) if may_be_remote else ""
        text += f"isspacep.{space} %kr_p, %kr_at;" if is_generic else ""
        needed = [*conditions, "%kr_on"] if space == "shared" else list(conditions)
        if is_generic:
            needed.append("%kr_p")
        for condition in needed[:-1]:
            text += f"and.pred %kr_p, {needed[-1]}, {condition};"
            needed[-1] = "%kr_p"
        guard = f"@{needed[-1]}" if needed else ""
        if space == "global":
            return f"{text} {guard} call __kl_global, (%kr_place, {what}, %kr_at);"
        text += _low_and_offset(watched.origins, is_generic=is_generic)
        if may_be_remote:
            return f"{text} {guard} call __kl_shared_of, (%kr_place, {what}, %kr_low, %kr_offset, %kr_rank);"
        return f"{text} {guard} call __kl_shared, (%kr_place, {what}, %kr_low, %kr_offset);"

    def describe(self, instruction: Instruction, access: MemoryAccess) -> WatchedAccess | None:
        """None if the detector is not to be told of it."""
        origins = self.origins.get((id(instruction), access.operand), frozenset())
        watched = origins - self.shared.never_written
        spaces = {item.space if isinstance(item, Variable) else "global" for item in watched}
        spaces = (spaces if origins else {"global", "shared"}) & {access.space or "global", access.space or "shared"}
        spaces &= {"global", "shared"}
        is_bulk = "bulk" in instruction.modifiers
        if self.result.special_barrier is not None or is_bulk or synchronisation.is_mbarrier_test(instruction):
            spaces.discard("shared")
        if access.operand == tensor_operand(instruction):  # only a kernel that stores tiles can race with itself there
            spaces = set() if access.op == "load" else {"global"}
        if not spaces:
            return None
        size = access.size
        if instruction.opcode == "wmma" and (matrix := matrix_of(instruction)).element_bytes:
            size = matrix.line_bytes
        may_read_less = instruction.opcode == "cp" and access.op == "load" and len(instruction.operands) > 3
        leaves_out_cluster = self.result.reaches_other_blocks and not self.result.watches_cluster
        if "shared::cluster" in instruction.modifiers and not is_bulk and leaves_out_cluster:
            return None
        if not size or may_read_less or len(self.result.accesses) >= _MOST_SITES:
            self.result.unseen.append((instruction, access.op))
            return None
        is_strong = access.op == "atomic" or not _STRONG.isdisjoint(instruction.modifiers)
        is_strong |= instruction in self.idioms.peeks
        is_strong |= self.result.has_fences and not {"volatile", "cv"}.isdisjoint(instruction.modifiers)
        return WatchedAccess(instruction, access.op, size, frozenset(spaces), origins, is_strong, self.idioms)


def only_variable(origins: frozenset[Origin]) -> Variable | None:
    """The shared variable that an access is in, if there is just one that it can be."""
    shared = [item for item in origins if isinstance(item, Variable) and item.space == "shared"]
    return shared[0] if len(shared) == 1 else None


def _low_and_offset(origins: frozenset[Origin], *, is_generic: bool) -> str:
    """From %kr_at, PTX for the shared address in %kr_low, and in %kr_offset for its place in its variable."""
    variable = only_variable(origins)
    return f"""{"cvta.to.shared.u64" if is_generic else "mov.u64"} %kr_a, %kr_at; cvt.u32.u64 %kr_low, %kr_a;
        mov.u32 %kr_offset, {variable.name if variable else 0}; sub.u32 %kr_offset, %kr_low, %kr_offset;"""
