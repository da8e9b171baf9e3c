"""A Workload: how much of each of a GPU's resources each line of a kernel needs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kernellab.analysis import stalls, tiles, transactions
from kernellab.analysis.counts import Counts, Ints
from kernellab.analysis.flops import flops_of, tensor_cost
from kernellab.analysis.issuing import Issued, lines_in_loops
from kernellab.analysis.requests import Requests
from kernellab.analysis.traffic import DRAM_READ, busiest_address, traffic_of
from kernellab.analysis.transactions import IDLE, LINE
from kernellab.devices.faults import Site
from kernellab.ptx.tree import Instruction
from kernellab.ptx.warpgroups import product_of
from kernellab.results.profile import BANK, SECTOR
from kernellab.targets import WARP, WARPGROUP, Target

_KEPT_IN_L2 = 0.6  # of its size. A large L2 is two halves, which hold many lines twice
# What L2 spends on each, as the bytes that it could have read in that time.
_L2_WRITE, _L2_PARTIAL_WRITE = 64, 80  # a sector
_L2_LEAST_READ, _L2_LEAST_WRITE = 62, 124  # a request's part in one cache line
_MMA_SHARE = {"sm_90": 0.61}  # of the tensor cores' peak, which only wgmma reaches
_REMOTE_WAVEFRONTS = 8  # the time of one that goes to another SM
_SHARED_TILES = 1.47  # how much faster tiles come when two blocks ask for the same at once
_HALF_LANES = 64  # of an SM, for pairs of halves
_PRODUCT_ROW_BYTES = 32  # of A or B in a wgmma, along K
_BRANCHES = re.compile(r"\b(if|else|for|while|switch|case)\b|\?|&&|\|\|")
_PAST_L1 = frozenset({"cg", "cv", "volatile"})
_FLOATS = re.compile(r"\.b?f\d")
_WAVEFRONTS_PER_ATOMIC, _WAVEFRONTS_PER_ATOMIC_LOOP = 1, 5

Amounts = defaultdict[str, float]
"""Over the whole launch. What is not named is 0.

issue, lanes: instructions of warps, and of threads
fp32, fp64, alu, multiplier, special: instructions of warps, by their unit
tensor: operations of tensor cores, as if in half precision
shared, l1: wavefronts. `bank_conflicts`, `shared_atomics`, `atomic_conflicts` and `remote` are parts of the first, and
    `local` and `l1_waste` of the second
l2, dram: bytes. `l2_waste` and `dram_waste` are the parts that no thread asked for
l1_gathered, l2_gathered, dram_gathered: such waste, where the addresses follow no pattern
l1_rows, l2_rows, dram_rows: such waste, where it comes from a narrow block
partial_requests, packed_requests: those of only some of a warp's lanes, and of those, the ones of its first lanes
hidden_branches: 1 for a line that whole warps reach and that has no branch to see, such as a call of `tanh`
l2_extra: what stores and small requests cost L2 beyond their bytes, in bytes. It has the same parts
local_stores: the part of `l2` that is for local memory
barriers: arrivals of warps
dividing: the part of `issue` that works out integer divisions and remainders
dram_unordered: the part of `dram` for which the addresses follow no pattern
in_bulk: the bytes of bulk copies
distinct: the bytes that would be `dram` if L2 were cold
atomics: updates of sectors in global memory
busiest_line, busiest_address: those of the cache line, and of the address, that gets the most
busiest_float: the part of `busiest_address` that is in floating point
stalls: the cycles of all warps, if each had an SM to itself. `stalls_in_loops` is a part
multiply_adds: those of threads, in single or double precision
values_read: words that threads load, from shared or global memory
flops_fp16, flops_fp32, flops_fp64, flops_tensor: floating-point operations
"""


@dataclass(frozen=True)
class Shape:
    """How the work is divided."""

    blocks: int
    warps_per_block: int
    blocks_per_sm: int
    heaviest_block: float
    """Its work, against an average block's."""
    longest_warp: float
    longest_in_a_block: float
    """The work of the longest warp of all, and of an average block's, against an average warp's."""


@dataclass(frozen=True)
class Workload:
    lines: dict[int | None, Amounts]
    shape: Shape
    fits_l2: bool

    @property
    def total(self) -> Amounts:
        return added(self.lines.values())


def added(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = defaultdict(float)
    for part in parts:
        for name, amount in part.items():
            total[name] += amount
    return total


def workload_of(
    counts: Counts, code: list[Issued], requests: list[Requests], target: Target, blocks_per_sm: int, *, cold: bool
) -> Workload:
    tally = _Tally(counts, code, target, cold=cold)
    tally.add_instructions()
    tally.add_tiles()
    for item in requests:
        tally.add_idle_lanes(item)
        if item.space == "shared":
            tally.add_shared(item)
        else:
            tally.add_global(item)
    tally.add_atomics([item for item in requests if item.space == "global" and item.site.op == "atomic"])
    in_loops = lines_in_loops(code)
    for cause, cycles in stalls.stall_cycles(code, tally.load_cycles, counts.work.shape[1]):
        tally.line(cause.ptx)["stalls"] += cycles
        if cause.sass.ptx_line in in_loops:
            tally.line(cause.ptx)["stalls_in_loops"] += cycles
    for amounts in tally.lines.values():
        amounts |= dict.fromkeys((name for name, amount in amounts.items() if amount < 0), 0)
    return Workload(dict(tally.lines), _shape(counts, blocks_per_sm), tally.fits_l2)


def _shape(counts: Counts, blocks_per_sm: int) -> Shape:
    work, weights = np.maximum(counts.work, 1), counts.counted.weights
    of_a_warp = np.average(work.mean(axis=1), weights=weights)
    return Shape(
        blocks=math.prod(counts.launch.grid),
        warps_per_block=work.shape[1],
        blocks_per_sm=blocks_per_sm,
        heaviest_block=float(work.mean(axis=1).max() / of_a_warp),
        longest_warp=float(work.max() / of_a_warp),
        longest_in_a_block=float(np.average(work.max(axis=1), weights=weights) / of_a_warp),
    )


def _l2_extra(requests: Requests, l2_bytes: float) -> tuple[float, float]:
    """What a site costs L2 beyond its bytes, and what it would if its addresses were neighbours."""
    lines, sectors = transactions.lines(requests.addresses), requests.taken
    if requests.site.op == "load":
        missing_l1 = min(l2_bytes / (SECTOR * requests.total(sectors)), 1)
        return missing_l1 * requests.total(np.maximum(_L2_LEAST_READ * lines - SECTOR * sectors, 0)), 0
    if requests.site.op == "atomic":  # which have a limit of their own
        return 0, 0
    each = np.where(sectors > requests.ideal, _L2_PARTIAL_WRITE, _L2_WRITE)
    cost = requests.total(np.maximum(each * sectors, _L2_LEAST_WRITE * lines))
    return cost - l2_bytes, (_L2_WRITE - SECTOR) * requests.total(requests.ideal)


def _lines_updated(addresses: Ints) -> Ints:
    """The cache line of each update that atomics make. Lanes share one if they have different words of a sector."""
    ordered, is_new_word = transactions.distinct(addresses, addresses != IDLE)
    joins = np.zeros_like(is_new_word)
    joins[:, 1:] = is_new_word[:, 1:] & (ordered[:, 1:] // SECTOR == ordered[:, :-1] // SECTOR)
    return np.where(joins | (ordered == IDLE), IDLE, ordered // LINE)


class _Tally:
    def __init__(self, counts: Counts, code: list[Issued], target: Target, *, cold: bool) -> None:
        self.counts, self.code, self.target = counts, code, target
        self.lines: dict[int | None, Amounts] = defaultdict(lambda: defaultdict(float))
        self.traffic = traffic_of(counts, target.sm_count)
        self.room = _KEPT_IN_L2 * target.peaks.l2_mib * 2**20
        self.moved = list(tiles.moved(counts))
        footprint = self.traffic.footprint + sum(item.distinct for item in self.moved)
        self.missing_l2 = 1.0 if cold else float(np.interp(footprint, (self.room, self.room / _KEPT_IN_L2), (0, 1)))
        self.fits_l2 = self.missing_l2 == 0
        self.load_cycles: dict[int, float] = {}
        self.mnemonics: dict[int | None, set[str]] = defaultdict(set)  # by line of the PTX
        for item in code:
            self.mnemonics[item.sass.ptx_line] |= {item.sass.opcode, *item.sass.modifiers}

    def line(self, instruction: Instruction | None) -> Amounts:
        return self.lines[Site(self.counts.launch, instruction).line]

    def add_instructions(self) -> None:
        for item in self.code:
            if not item.warps:
                continue
            amounts, unit = self.line(item.ptx), stalls.unit_of(item.sass)
            amounts["issue"] += item.warps
            amounts["lanes"] += item.lanes
            amounts["most_lanes"] = max(amounts["most_lanes"], item.lanes / item.warps)
            if item.sass.opcode in ("FFMA", "DFMA"):
                amounts["multiply_adds"] += item.lanes
            if item.ptx and item.ptx.opcode in ("div", "rem") and not _FLOATS.search(item.ptx.mnemonic):
                amounts["dividing"] += item.warps
            if item.sass.opcode == "BAR":
                amounts["barriers"] += item.warps
            elif unit == "half":
                amounts["fp32"] += item.warps * max(self.target.peaks.fp32_lanes / _HALF_LANES, 1)
            elif unit in ("fp32", "fp64", "alu", "multiplier", "special"):
                amounts[unit] += item.warps
            elif unit == "shuffle":
                amounts["shared"] += item.warps
            elif unit == "shared" and item.sass.guard:  # a warp with no active lane still takes a wavefront
                amounts["shared"] += item.skipping
            elif unit == "local":  # which is laid out so that a warp's accesses to one variable are neighbours
                self._add_local(amounts, item)
        source = self.counts.launch.build.request.source
        for line, amounts in self.lines.items():
            if amounts["most_lanes"] > WARP - 1 and not source.is_ptx and not _BRANCHES.search(source.line(line)):
                amounts["hidden_branches"] = 1
        for instruction, precision, count in flops_of(self.counts, self.code):
            if count:
                self.line(instruction)[f"flops_{precision}"] += count
                if precision == "tensor":
                    share = 1 if instruction.opcode == "wgmma" else _MMA_SHARE.get(self.target.arch, 1)
                    self.line(instruction)["tensor"] += count * tensor_cost(instruction) / share

    def _add_local(self, amounts: Amounts, item: Issued) -> None:
        wavefronts = item.warps * max(item.sass.access_bytes // BANK, 1)
        amounts["l1"] += wavefronts
        amounts["local"] += wavefronts
        if item.sass.opcode == "STL":  # L1 passes every store on
            amounts["l2"] += wavefronts * LINE
            amounts["l2_extra"] += wavefronts * LINE * (_L2_WRITE / SECTOR - 1)
            amounts["local_stores"] += wavefronts * LINE

    def add_tiles(self) -> None:
        """What bulk copies move, and what `wgmma` reads. Neither goes through L1 or has bank conflicts."""
        for instruction, size, distinct in self.moved:
            amounts = self.line(instruction)
            amounts["l2"] += distinct + (size - distinct) / _SHARED_TILES
            amounts["in_bulk"] += size
            amounts["shared"] += size / (WARP * BANK)
            amounts["distinct"] += distinct
            amounts["dram"] += distinct * self.missing_l2
        for stretch, warps in zip(self.counts.counting.stretches, self.counts.warps, strict=True):
            for instruction in stretch:
                if product := product_of(instruction):
                    size = _PRODUCT_ROW_BYTES * (product.n + (0 if product.a_is_in_registers else 64))
                    self.line(instruction)["shared"] += warps / WARPGROUP * size / (WARP * BANK)

    def add_idle_lanes(self, requests: Requests) -> None:
        amounts, is_partial = self.line(requests.site.instruction), (requests.addresses == IDLE).any(axis=1)
        amounts["partial_requests"] += requests.total(is_partial)
        amounts["packed_requests"] += requests.total(is_partial & transactions.are_packed(requests.addresses))

    def add_shared(self, requests: Requests) -> None:
        instruction = requests.site.instruction
        amounts, taken, ideal = self.line(instruction), requests.total(requests.taken), requests.total(requests.ideal)
        if remote := requests.total(requests.remote_lanes):
            share = remote / requests.total((requests.addresses != IDLE).sum(axis=1))
            amounts["remote"] += _REMOTE_WAVEFRONTS * share * taken
            taken, ideal = (count * (1 + (_REMOTE_WAVEFRONTS - 1) * share) for count in (taken, ideal))
            self.load_cycles[instruction.line] = stalls.REMOTE_CYCLES
        if requests.site.op != "atomic":
            amounts["shared"] += taken
            amounts["bank_conflicts"] += taken - ideal
            self._add_values_read(requests)
            return
        machine = self.mnemonics[instruction.line]
        if "POPC" in machine:  # lanes that add 1 to the same word are counted, and make one update
            taken = requests.total(transactions.wavefronts(requests.addresses, requests.size, "store")[0])
        each = _WAVEFRONTS_PER_ATOMIC_LOOP if "CAST" in machine else _WAVEFRONTS_PER_ATOMIC
        amounts["shared"] += each * taken
        amounts["shared_atomics"] += each * taken
        amounts["atomic_conflicts"] += each * (taken - ideal)

    def add_global(self, requests: Requests) -> None:
        site, amounts = requests.site, self.line(requests.site.instruction)
        sectors, ideal = requests.total(requests.taken), requests.total(requests.ideal)
        wavefronts = requests.total(transactions.l1_wavefronts(requests.addresses, requests.size))
        fewest = requests.total(-(-requests.ideal * SECTOR // (WARP * BANK)))
        stays_in_l1 = site.op == "load" and _PAST_L1.isdisjoint(site.instruction.modifiers)
        l2 = float(self.traffic.l2_reads[requests.number]) if stays_in_l1 else SECTOR * sectors
        is_gather = requests.total(transactions.are_scattered(requests.addresses)) > requests.count / 2
        both_ways = 2 if site.op == "atomic" else 1
        distinct = both_ways * float(self.traffic.distinct[requests.number])
        dram = both_ways * float(self.traffic.fetched[requests.number]) * self.missing_l2
        if is_gather and (footprint := self.traffic.array_footprint[requests.number]) > self.room:
            dram = max(dram, l2 * DRAM_READ / SECTOR * (1 - self.room / footprint))
        extra, least_extra = _l2_extra(requests, l2)
        amounts["l1"] += wavefronts
        amounts["l2"] += l2
        amounts["distinct"] += distinct
        amounts["dram"] += dram
        amounts["dram_unordered"] += dram if is_gather else 0
        amounts["l2_extra"] += extra
        if site.op != "atomic" and site.matrix is None:
            kind = "gathered" if is_gather else "rows" if self._is_in_short_rows(requests) else "waste"
            # One of an unrolled loop's sites is charged for a sector that all use, so only a line's sum means much.
            amounts[f"l1_{kind}"] += wavefronts - fewest
            amounts[f"l2_{kind}"] += l2 - SECTOR * ideal
            amounts[f"l2_extra_{kind}"] += extra - least_extra
            amounts[f"dram_{kind}"] += dram - SECTOR * ideal * self.missing_l2
        self._add_values_read(requests)

        # A request waits for its slowest sector.
        from_l2, from_dram = (min(amount / SECTOR / requests.count, 1) for amount in (l2, dram))
        cycles = stalls.L1_CYCLES + wavefronts / requests.count + from_l2 * (stalls.L2_CYCLES - stalls.L1_CYCLES)
        self.load_cycles[site.instruction.line] = cycles + from_dram * (stalls.DRAM_CYCLES - stalls.L2_CYCLES)

    def _is_in_short_rows(self, requests: Requests) -> bool:
        """Whether neighbours along x have neighbouring addresses, in a block so narrow that a warp has several rows."""
        width, height, depth = self.counts.launch.block
        neighbours = (np.diff(requests.addresses, axis=1) == requests.size).sum(axis=1)
        return width < WARP and height * depth > 1 and requests.total(neighbours) > requests.count * WARP / 2

    def _add_values_read(self, requests: Requests) -> None:
        if requests.site.op == "load":
            words = (requests.addresses != IDLE).sum(axis=1) * max(requests.size // BANK, 1)
            self.line(requests.site.instruction)["values_read"] += requests.total(words)

    def add_atomics(self, atomics: list[Requests]) -> None:
        sent = [(requests, self._sent(requests)) for requests in atomics]
        updated = [(requests, _lines_updated(addresses)) for requests, addresses in sent]
        for requests, lines in updated:
            self.line(requests.site.instruction)["atomics"] += requests.total((lines != IDLE).sum(axis=1))
        sites, weights = self.counts.counting.sites, self.counts.recorded.weights
        for number, updates in busiest_address(updated, weights).items():
            self.line(sites[number].instruction)["busiest_line"] += updates
        for number, updates in busiest_address(sent, weights).items():
            instruction = sites[number].instruction
            self.line(instruction)["busiest_address"] += updates
            if _FLOATS.search(instruction.mnemonic):
                self.line(instruction)["busiest_float"] += updates

    def _sent(self, requests: Requests) -> Ints:
        """Where it can see that all lanes update one address, the assembler combines them into one update."""
        if self.mnemonics[requests.site.instruction.line].isdisjoint(("VOTE", "VOTEU", "REDUX")):
            return requests.addresses
        return requests.addresses.min(axis=1, keepdims=True)
