"""Finds races, reads of unwritten shared memory, and barriers that part of a block misses, in a recording."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis.recording import (
    ATOMIC,
    BARRIER,
    LOAD,
    STORE,
    WARP_BARRIER,
    Ints,
    Recording,
    count_so_far,
    starts_of_runs,
)
from kernellab.compiler.unit import ROOT
from kernellab.devices.faults import Region, Site
from kernellab.errors import KernelFault
from kernellab.ptx import tracing
from kernellab.ptx.flow import results
from kernellab.ptx.tree import Function, Instruction, Variable, names
from kernellab.targets import WARP

_VERBS = {LOAD: "read", STORE: "wrote", ATOMIC: "updated"}
_LOW = 2**32 - 1


@dataclass(frozen=True)
class Hazard:
    fault: KernelFault
    other: Site | None = None


@dataclass(frozen=True)
class _Touches:
    """Accesses cut into equal pieces, sorted by block, piece, barriers passed, warp barriers passed, and time."""

    record: Ints
    new_piece: NDArray[np.bool_]
    new_interval: NDArray[np.bool_]
    """Where the piece or the count of barriers changes. Nothing orders the threads within an interval but warps."""


class Hazards:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.block = recording.owner // recording.threads
        self.barriers = count_so_far(recording.kind == BARRIER, recording.owner)
        self.is_warp_barrier = recording.kind == WARP_BARRIER
        # Once one log of a block is full, only what came before its last barrier is known for every thread.
        passed = np.bincount(recording.owner[recording.kind == BARRIER], minlength=len(recording.complete))
        self.passed = passed.reshape(-1, recording.threads)
        self.known = np.where(recording.complete.reshape(self.passed.shape), _LOW, self.passed).min(axis=1)

    def partial_barriers(self) -> Iterator[Hazard]:
        recording = self.recording
        at = np.flatnonzero((recording.kind == BARRIER) & (self.barriers <= self.known[self.block]))
        at = at[np.argsort(self.block[at] << 32 | self.barriers[at], kind="stable")]
        lines = np.array([Site(recording.launch, event.instruction).line or 0 for event in recording.traced.events])
        starts = np.flatnonzero(starts_of_runs(self.block[at], self.barriers[at]))
        if not len(at):
            return
        first = np.repeat(at[starts], np.diff(starts, append=len(at)))
        alike = np.add.reduceat((lines[recording.site[at]] == lines[recording.site[first]]).astype(np.int64), starts)
        for index in np.flatnonzero(alike < recording.threads)[:1]:
            what = f"waits at a barrier that only {alike[index]} of the block's {recording.threads} threads reach."
            yield Hazard(recording.place(at[starts[index]]).fault("barrier", what))

    def touches(self, chosen: NDArray[np.bool_], address: Ints) -> _Touches:
        recording = self.recording
        at = np.flatnonzero(chosen & (self.barriers < self.known[self.block] + (self.known[self.block] == _LOW)))
        unit = int(recording.size[at].min()) if len(at) else 1
        counts = recording.size[at] // unit
        record = np.repeat(at, counts)
        piece = address[record] // unit + np.arange(len(record)) - np.repeat(np.cumsum(counts) - counts, counts)
        keys = [self.block[record], piece - (piece.min() if len(piece) else 0), self.barriers[record]]
        if self.is_warp_barrier.any():
            keys.append(count_so_far(self.is_warp_barrier, recording.owner)[record])
        order = _stable_order(keys)
        block, piece, barriers = (key[order] for key in keys[:3])
        return _Touches(record[order], starts_of_runs(block, piece), starts_of_runs(block, piece, barriers))

    def races(self, touches: _Touches, space: str) -> Iterator[Hazard]:
        """Each access is held against the nearest write on either side of it. Any race shows in some such pair."""
        recording, record = self.recording, touches.record
        kind, index, interval = recording.kind[record], np.arange(len(record)), np.cumsum(touches.new_interval)
        writes = kind != LOAD
        before = np.maximum.accumulate(np.where(writes, index, -1))
        after = np.minimum.accumulate(np.where(writes, index, len(index))[::-1])[::-1]
        seen = set()
        for ours, theirs in ((index[1:], before[:-1]), (index[:-1], after[1:])):
            theirs = np.clip(theirs, 0, len(index) - 1)
            near = writes[theirs] & (interval[ours] == interval[theirs])
            a, b = record[ours[near]], record[theirs[near]]
            clash = (recording.owner[a] != recording.owner[b]) & (
                (recording.kind[a] != ATOMIC) | (recording.kind[b] != ATOMIC)
            )
            a, b = a[clash], b[clash]
            unordered = ~self._ordered_by_warp(a, b)
            a, b = a[unordered], b[unordered]
            for pair in np.sort(np.unique(recording.site[a] << 32 | recording.site[b], return_index=True)[1]):
                one, other = sorted((int(a[pair]), int(b[pair])), key=lambda item: -(recording.place(item).line or 0))
                if (lines := (recording.place(one).line, recording.place(other).line)) not in seen:
                    seen.add(lines)
                    yield self._race(one, other, space)

    def _ordered_by_warp(self, a: Ints, b: Ints) -> NDArray[np.bool_]:
        """Two lanes see the warp barriers that hold them both in one order, so compare how many each has passed."""
        recording = self.recording
        lanes = [recording.owner[side] % recording.threads for side in (a, b)]
        ordered = lanes[0] // WARP == lanes[1] // WARP
        if not self.is_warp_barrier.any() or not ordered.any():
            return np.zeros(len(a), bool)
        at = np.flatnonzero(self.is_warp_barrier)
        members = (recording.address[at, None] >> np.arange(WARP) & 1).astype(np.int32)
        totals = np.concatenate([np.zeros((1, WARP), np.int32), np.cumsum(members, axis=0, dtype=np.int32)])
        # A block's barrier starts the count again, since lanes need not have met equally often before it.
        marks = np.maximum.accumulate(
            np.where((recording.kind == BARRIER) | starts_of_runs(recording.owner), np.arange(len(recording.owner)), 0)
        )

        def passed(side: Ints, partner: Ints) -> Ints:
            return (
                totals[np.searchsorted(at, side), partner % WARP]
                - totals[np.searchsorted(at, marks[side]), partner % WARP]
            )

        return ordered & (passed(a, lanes[1]) != passed(b, lanes[0]))

    def _race(self, one: int, other: int, space: str) -> Hazard:
        recording, site = self.recording, self.recording.place(other)
        name, argument, index = self.name(one, space)
        fix = (
            "Put __syncthreads() between them"
            if recording.kind[one] != recording.kind[other]
            else "Use an atomic, or one thread"
        )
        what = (
            f"{_VERBS[recording.kind[one]]} {name}, which {site.who} {_VERBS[recording.kind[other]]} on {site.where}, "
            f"with no barrier between. {fix}."
        )
        return Hazard(recording.place(one).fault("race", what, argument, index), site)

    def unwritten_reads(self, touches: _Touches) -> Iterator[Hazard]:
        recording, record = self.recording, touches.record
        if not len(record):
            return
        kind, index, owner = recording.kind[record], np.arange(len(record)), recording.owner[record]
        piece, interval = np.cumsum(touches.new_piece) - 1, np.cumsum(touches.new_interval)
        exchanges = np.array(["exch" in event.instruction.modifiers for event in recording.traced.events])
        sets = (kind == STORE) | exchanges[recording.site[record]]
        first = np.minimum.reduceat(np.where(sets, index, len(index)), np.flatnonzero(touches.new_piece))[piece]
        setter = np.minimum(first, len(index) - 1)
        # A write by another thread in the same interval is a race, and is reported as that.
        raced = (first < len(index)) & (interval[setter] == interval) & (owner[setter] != owner)
        bad = np.sort(record[(index < first) & ~sets & ~raced])
        lines = set()
        for read in bad[np.sort(np.unique(recording.site[bad], return_index=True)[1])].tolist():
            location = recording.event(read).instruction.location
            if location and not recording.launch.build.module.files.get(location.file, ROOT).startswith(ROOT):
                continue  # CUB and its like read padding on purpose
            if (site := recording.place(read)).line not in lines:
                lines.add(site.line)
                name, argument, position = self.name(read, "shared")
                what = f"{_VERBS[recording.kind[read]]} {name}, which no thread of the block has written."
                yield Hazard(site.fault("uninitialized", what, argument, position))

    def name(self, record: int, space: str) -> tuple[str, str | None, int | None]:
        event, address = self.recording.event(record), int(self.recording.address[record])
        if space == "global":
            return self._global_name(address)
        if not isinstance(event.origin, Variable):
            return f"shared memory at {address & _LOW:#x}", None, None
        region = Region.of_variable(self.recording.launch, event.origin, 0)
        index = (address >> 32) // region.element_size(event.size)
        return f"{region.name}[{index}]", region.name, index

    def _global_name(self, address: int) -> tuple[str, str | None, int | None]:
        for item, start in self.recording.addresses.items():
            if 0 <= address - start < item.array.nbytes:
                return f"{item.name}[{(index := (address - start) // item.itemsize)}]", item.name, index
        return f"global memory at {address:#x}", None, None

    def between_blocks(self) -> Iterator[Hazard]:
        recording, (*writers, address) = self.recording, self.recording.conflict
        if not writers[0]:
            return
        sites = []
        for writer in writers:
            who, site = divmod(writer, 1 << tracing.SITE_BITS)
            sites.append(recording.place_of(recording.traced.events[site - 1], *divmod(who, 1 << tracing.THREAD_BITS)))
        other, one = sorted(sites, key=lambda site: site.line or 0)
        name, argument, index = self._global_name(address)
        what = f"wrote {name}, which {other.who} wrote too on {other.where}. Use an atomic, or one thread."
        yield Hazard(one.fault("race", what, argument, index), other)

    def shared_touches(self) -> _Touches:
        recording = self.recording
        speculative = {
            id(item) for function in recording.launch.entry.reachable[0] for item in _speculative_loads(function)
        }
        wanted = np.array([id(event.instruction) not in speculative for event in recording.traced.events], bool)
        return self.touches(
            recording.in_space("shared") & (recording.kind >= 0) & wanted[recording.site], recording.address & _LOW
        )

    def global_stores(self) -> _Touches:
        """To the arguments. The heap hands one address to several threads in turn."""
        recording, inside = self.recording, np.zeros(len(self.block), bool)
        for item, start in recording.addresses.items():
            inside |= (start <= recording.address) & (recording.address < start + item.array.nbytes)
        return self.touches(recording.in_space("global") & (recording.kind == STORE) & inside, recording.address)


def _speculative_loads(function: Function) -> Iterator[Instruction]:
    """For `c ? s[0] : 0` the compiler has every thread load, and then choose. Most drop what they read."""
    uses = [item for item in function.instructions if item.opcode != "selp"]
    needed = {
        name for item in uses for operand in item.operands if operand is not results(item) for name in names(operand)
    }
    loads = (item for item in function.instructions if item.opcode == "ld" and "volatile" not in item.modifiers)
    chosen = {
        name
        for item in function.instructions
        if item.opcode == "selp"
        for operand in item.operands[1:]
        for name in names(operand)
    }
    return (item for item in loads if set(names(item.operands[0])) <= chosen - needed)


def _stable_order(keys: list[Ints]) -> Ints:
    """Like `np.lexsort` with the first key highest. Sorting one packed word is many times faster, where they fit."""
    count = len(keys[0])
    widths = [int(key.max(initial=0)).bit_length() for key in keys]
    if sum(widths) + count.bit_length() > 63:
        return np.lexsort(keys[::-1])
    packed = np.zeros(count, np.int64)
    for key, width in zip(keys, widths, strict=True):
        packed = packed << width | key
    return np.sort(packed << count.bit_length() | np.arange(count)) & (1 << count.bit_length()) - 1
