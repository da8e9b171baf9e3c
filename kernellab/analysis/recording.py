"""Runs a traced copy of a kernel on a sample of its blocks, and reads the logs."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.devices import device
from kernellab.devices.faults import Site, unravel
from kernellab.devices.protocol import Image
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.arrays import describe, to_numpy
from kernellab.launch.plan import Launch
from kernellab.ptx import tracing
from kernellab.ptx.origins import Slot
from kernellab.ptx.tracing import Event, Traced
from kernellab.targets import ceil_div

Ints = NDArray[np.int64]

_COUNTED_BLOCKS = 8
_LARGEST_SHADOW = 1 << 30
_KINDS = ("load", "store", "atomic", "barrier", "warp_barrier")
LOAD, STORE, ATOMIC, BARRIER, WARP_BARRIER = range(len(_KINDS))


@dataclass(frozen=True)
class Recording:
    """The records are in order of block, thread and time, and each array has an item for each."""

    launch: Launch
    traced: Traced
    blocks: list[int]
    """The numbers of those that were sampled."""
    complete: NDArray[np.bool_]
    """For each of their threads: whether all that it did fitted in its log."""
    owner: Ints
    """The thread, counted through the sampled blocks."""
    flags: NDArray[np.uint32]
    mask: NDArray[np.uint32]
    address: Ints
    addresses: dict[ArrayArgument, int]
    shadows: dict[ArrayArgument, tuple[int, NDArray[np.uint64]]]
    """For a written array: the bytes that each word stands for, and the words."""
    conflict: list[int]

    @property
    def threads(self) -> int:
        return math.prod(self.launch.block)

    @cached_property
    def site(self) -> Ints:
        return (self.flags & (1 << tracing.SITE_BITS) - 1).astype(np.int64) - 1

    @cached_property
    def kind(self) -> Ints:
        """-1 where a guard skipped the instruction."""
        kinds = np.array([_KINDS.index(event.kind) for event in self.traced.events], np.int64)
        return np.where(self.flags & tracing.SKIPPED, -1, kinds[self.site])

    @cached_property
    def size(self) -> Ints:
        return np.array([event.size for event in self.traced.events], np.int64)[self.site]

    def in_space(self, space: str) -> NDArray[np.bool_]:
        return (self.flags & (tracing.IS_SHARED if space == "shared" else tracing.IS_GLOBAL)) != 0

    def event(self, record: int) -> Event:
        return self.traced.events[self.site[record]]

    def place(self, record: int) -> Site:
        block, thread = divmod(int(self.owner[record]), self.threads)
        return self.place_of(self.event(record), self.blocks[block], thread)

    def place_of(self, event: Event, block: int, thread: int) -> Site:
        return Site(
            self.launch, event.instruction, unravel(block, self.launch.grid), unravel(thread, self.launch.block)
        )


def record(image: Image, launch: Launch, budget: int, *, whole_grid: bool) -> Recording:
    """`budget` is the most records to keep. With `whole_grid`, every block runs and plain stores are shadowed."""
    arrays = {Slot(item.position, item.offset): item for item in launch.arguments.arrays if item.written}
    traced = tracing.instrument(launch.build.module, launch.entry.symbol, frozenset(arrays if whole_grid else ()))
    xp, blocks, threads = device().xp, math.prod(launch.grid), math.prod(launch.block)
    independent = not launch.spec.cooperative and not launch.entry.may_wait_for_other_blocks

    def start_of(buffer: Any) -> int:
        return array.address if (array := describe(buffer)) else 0

    with image.observation(launch, traced.module) as observer:

        def run(count: int, capacity: int, shadows: dict[Slot, Any], skip: bool) -> tuple[list[int], Any, Any]:
            stride = 1 if count >= blocks else max(ceil_div(blocks - 1, count - 1), 1) if count > 1 else blocks
            last = blocks - 1 if count > 1 else 0
            sampled = sorted({*range(0, blocks, stride), last})
            log, conflict = xp.zeros((len(sampled) * threads, capacity + 1, 2), "uint64"), xp.zeros(3, "uint64")
            words = [start_of(log), capacity, threads, stride, last, skip, start_of(conflict)]
            for slot in traced.shadows:
                item, shadow = arrays[slot], shadows.get(slot)
                words += [observer.addresses[item], item.array.nbytes * (shadow is not None), start_of(shadow)]
            observer.run(tracing.TABLE, struct.pack(f"{len(words)}Q", *words), [log, conflict, *shadows.values()])
            return sampled, to_numpy(log), conflict

        # A first run only counts, to learn how many blocks the budget allows.
        need = int(run(_COUNTED_BLOCKS, 0, {}, independent)[1][:, 0, 0].max())
        sizes = {slot: ceil_div(arrays[slot].array.nbytes, unit) for slot, unit in traced.shadows.items()}
        shadows = {slot: xp.zeros(size, "uint64") for slot, size in sizes.items() if 8 * size <= _LARGEST_SHADOW}
        for _ in range(2):  # a block that was not counted may do more
            count = max(budget // (threads * (need + 1)), min(blocks, 2) if whole_grid else 1)
            capacity = max(min(2 * need + 8, 2 * budget // (threads * min(count, blocks))), 1)
            capacity = capacity if capacity >= need else max(budget // (threads * count), 1)
            for shadow in shadows.values():
                shadow.fill(0)
            sampled, log, conflict = run(count, capacity, shadows, independent and not whole_grid)
            counts = log[:, 0, 0].astype(np.int64)
            if capacity < need or (need := int(counts.max())) <= capacity:
                break

    kept = np.minimum(counts, capacity)
    records = log[:, 1:][np.arange(capacity) < kept[:, None]]
    halves = records.view(np.uint32)
    return Recording(
        launch,
        traced,
        sampled,
        counts <= capacity,
        np.repeat(np.arange(len(kept)), kept),
        halves[:, 0].copy(),
        halves[:, 1].copy(),
        records[:, 1].astype(np.int64),
        dict(observer.addresses),
        {arrays[slot]: (traced.shadows[slot], to_numpy(shadow)) for slot, shadow in shadows.items()},
        to_numpy(conflict).tolist(),
    )


def count_so_far(flags: NDArray[np.bool_], owner: Ints) -> Ints:
    """For each record, how many of its thread's records up to and including it are flagged."""
    totals = np.cumsum(flags)
    starts = np.searchsorted(owner, np.arange(owner[-1] + 1 if len(owner) else 0))
    before = np.concatenate([[0], totals])[starts]
    return totals - before[owner]


def starts_of_runs(*keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Where any of some sorted keys changes."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts
