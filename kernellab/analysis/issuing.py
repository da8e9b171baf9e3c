"""How often each instruction of the machine code is issued, given the counts of the PTX that it was made from.

The assembler unrolls loops, moves instructions out of them, and turns branches into predicates. But all instructions
of one basic block of its code are issued equally often. So the instructions that plainly stand for one of the PTX vote
on their block's count, each with its original's count divided among its copies. Where one loop has become several
that are unrolled by different amounts, the largest takes all the turns that it can.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from kernellab.analysis.counts import Counts
from kernellab.compiler.sass import SassInstruction
from kernellab.ptx.tree import Instruction

_JUMPS = ("BRA", "BRX", "EXIT", "RET", "JMP", "BREAK")
_RARE_ROUTINES = ("slowpath", "mediumpath", "_full")  # for denormal numbers, infinities and the like
_ARITHMETIC = ("FFMA", "FADD", "FMUL", "DFMA", "DADD", "DMUL", "HFMA2", "HADD2", "HMUL2")
# For a PTX opcode, the machine's that stand for it. The first table's are seldom moved out of their place.
_BEST_VOTERS = {
    "ld": ("LDG", "LDS", "LDL", "LD"),
    "st": ("STG", "STS", "STL", "ST"),
    "atom": ("ATOM", "ATOMG", "RED", "REDG"),
    "bar": ("BAR",),
    "barrier": ("BAR",),
    "shfl": ("SHFL",),
    "mma": ("HMMA", "IMMA", "DMMA"),
    **dict.fromkeys(("fma", "add", "sub", "mul"), _ARITHMETIC),
}
_OTHER_VOTERS = {
    "bra": ("BRA", "EXIT"),
    "ret": ("EXIT", "RET"),
    "setp": ("ISETP", "FSETP", "DSETP"),
    "selp": ("SEL", "FSEL"),
    "add": ("IADD3", "IADD", "VIADD"),
    **dict.fromkeys(("mad", "mul"), ("IMAD",)),
    **dict.fromkeys(("and", "or", "xor"), ("LOP3",)),
    **dict.fromkeys(("sin", "cos", "ex2", "lg2", "rsqrt", "tanh", "div", "sqrt", "rcp"), ("MUFU",)),
}


@dataclass(frozen=True)
class Issued:
    sass: SassInstruction
    ptx: Instruction | None
    warps: float
    """How many times a warp issues it, in the whole launch."""
    lanes: float
    """How many threads take part in those."""
    skipping: float = 0
    """How many of those times its predicate is false for the whole warp."""


class _Vote(NamedTuple):
    warps: float
    """How often a block is issued."""
    active_lanes: float
    stretch: int
    """The one whose count that is taken from, or -1."""


def issued(code: list[SassInstruction], counts: Counts) -> list[Issued]:
    """In the order of the code."""
    ballot, result = _Ballot(code, counts), []
    calls: dict[str, Issued] = {}  # for each of the assembler's routines, all calls of it taken together
    blocks = _basic_blocks(code)
    for block, (warps, active, _) in zip(blocks, ballot.count(blocks), strict=True):
        if caller := calls.get(block[0].routine):
            result += [Issued(item, caller.ptx, caller.warps, caller.lanes) for item in block]
            continue
        for item in block:
            lanes, skipping = warps * active, 0.0
            if item.guard and item.opcode not in _JUMPS:
                own_warps, own_lanes = ballot.own_counts(item)
                lanes, skipping = min(lanes, own_lanes), max(warps - own_warps, 0)
            result.append(Issued(item, ballot.original(item), warps, lanes, skipping))
            if routine := _routine_called(item):
                earlier = calls.get(routine, Issued(item, ballot.original(item), 0, 0))
                calls[routine] = Issued(item, earlier.ptx, earlier.warps + warps, earlier.lanes + lanes)
    return result


def _basic_blocks(code: list[SassInstruction]) -> list[list[SassInstruction]]:
    """Only a label that is jumped to starts a block."""
    targets = {item.operands[-1].strip("`()") for item in code if item.opcode in (*_JUMPS, "CALL") and item.operands}
    blocks: list[list[SassInstruction]] = []
    for item in code:
        if not blocks or blocks[-1][-1].opcode in _JUMPS or not targets.isdisjoint(item.labels):
            blocks.append([])
        blocks[-1].append(item)
    return blocks


def lines_in_loops(code: list[Issued]) -> set[int | None]:
    """The lines of the PTX that have machine code between a label and a jump back to it."""
    labelled: dict[str, int] = {}
    found: set[int | None] = set()
    for at, item in enumerate(code):
        labelled |= dict.fromkeys(item.sass.labels, at)
        if item.sass.opcode == "BRA" and (start := labelled.get(item.sass.operands[-1].strip("`()"))) is not None:
            found |= {inside.sass.ptx_line for inside in code[start:at]}
    return found


def _routine_called(item: SassInstruction) -> str | None:
    """One of the assembler's own."""
    if item.opcode == "CALL" and "__internal" in item.operands[-1]:
        return item.operands[-1].strip("`()")
    return None


class _Ballot:
    def __init__(self, code: list[SassInstruction], counts: Counts) -> None:
        self._counts = counts
        self._copies = Counter((item.ptx_line, item.mnemonic) for item in code)
        self._originals = {item.line: item for stretch in counts.counting.stretches for item in stretch}

    def original(self, item: SassInstruction) -> Instruction | None:
        return self._originals.get(item.ptx_line or 0)

    def own_counts(self, item: SassInstruction) -> tuple[float, float]:
        """Warps and lanes, for one with a predicate, whose original may be in a branch that few threads take."""
        stretch = self._counts.stretch_at.get(item.ptx_line or 0)
        if stretch is None:
            return math.inf, math.inf
        return float(self._counts.warps[stretch]), float(self._counts.lanes[stretch])

    def count(self, blocks: list[list[SassInstruction]]) -> list[_Vote]:
        votes = [self._vote(block) for block in blocks]
        by_stretch: dict[int, list[int]] = defaultdict(list)
        for at, vote in enumerate(votes):
            by_stretch[vote.stretch].append(at)
        for stretch, places in by_stretch.items():
            if stretch > 0 and (shares := self._turns_of_a_loop(stretch, [blocks[at] for at in places])):
                for at, warps in zip(places, shares, strict=True):
                    votes[at] = votes[at]._replace(warps=warps)
        return votes

    def _turns_of_a_loop(self, stretch: int, blocks: list[list[SassInstruction]]) -> list[float] | None:
        """How often each block is issued, if they are unrolled copies of one loop and the jumps between those."""
        own = {item.line for item in self._counts.counting.stretches[stretch]}
        bodies = [
            Counter((item.ptx_line, item.mnemonic) for item in self._among(in_loop, _BEST_VOTERS))
            for in_loop in ([item for item in block if item.ptx_line in own] for block in blocks)
        ]
        copies = [statistics.median_low(body.values()) if body else 0 for body in bodies]
        turns, entries = float(self._counts.warps[stretch]), float(self._counts.warps[stretch - 1])
        if len(set(copies) - {0}) < 2 or 1 not in copies or not 0 < entries <= turns:
            return None
        shares, left = [entries] * len(blocks), turns / entries
        for at in sorted((at for at, count in enumerate(copies) if count), key=lambda at: -copies[at]):
            taken = left // copies[at] if copies[at] > 1 else left
            shares[at], left = taken * entries, left - taken * copies[at]
        return shares

    def _vote(self, block: list[SassInstruction]) -> _Vote:
        routines = filter(None, map(_routine_called, block))
        known = [item for item in block if self.original(item) is not None]
        if not known or any(word in name for name in routines for word in _RARE_ROUTINES):
            return _Vote(0, 0, -1)
        certain = [item for item in known if not item.guard or item.opcode in _JUMPS]
        voters = self._among(certain, _BEST_VOTERS) or self._among(certain, _OTHER_VOTERS) or certain or known
        # Copies have one vote between them, since the assembler can give many instructions the same line by mistake.
        distinct = {(item.ptx_line, item.mnemonic): item for item in voters}
        return statistics.median_high(map(self._vote_of, distinct.values()))

    def _among(self, items: list[SassInstruction], table: dict[str, tuple[str, ...]]) -> list[SassInstruction]:
        return [item for item in items if item.opcode in table.get(self._originals[item.ptx_line or 0].opcode, ())]

    def _vote_of(self, item: SassInstruction) -> _Vote:
        stretch = self._counts.stretch_at[item.ptx_line or 0]
        warps, lanes = float(self._counts.warps[stretch]), float(self._counts.lanes[stretch])
        return _Vote(warps / self._copies[item.ptx_line, item.mnemonic], lanes / warps if warps else 0, stretch)
