"""A Detection: what the race detector left after a run. The dtypes are those of the structs in jobs/detector.cu."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernellab.devices.faults import Region, Site, unravel
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.plan import Launch
from kernellab.ptx.tree import Instruction
from kernellab.ptx.watching import SITE_BITS, Watched, WatchedAccess

TIME_BITS, _THREAD_BITS = 19, 10
BLOCKS_TOLD_APART = 1 << (64 - _THREAD_BITS - TIME_BITS - 1 - SITE_BITS)
PAIRS, REPORTS, GROUPS = 4096, 16384, 8
GROUPED_QUEUES, CHANNELS, _KEPT_COPIES = 3, 64, 256
_CLOCK_WORDS = 32 + CHANNELS
CHANNELS_BYTES = 4 * (2 + _KEPT_COPIES + 32 * _CLOCK_WORDS + CHANNELS * (4 + 2 * _CLOCK_WORDS))
"""The size of the struct in jobs/channels.cu, which Python does not read."""


def _words(names: str, dtype: str) -> list[tuple[Any, ...]]:
    return [(name, dtype) for name in names.split()]


THREAD = np.dtype(
    [
        *_words("time block_met warp_met released barriers last_barrier last_access calls", "u4"),
        *_words("bulk_stores last_bulk_store cluster_arrivals cluster_waits", "u4"),
        ("arrived_at", "u4", 2),
        *((name, _words("site rank cluster_arrivals", "u4")) for name in ("early_visit", "last_visit")),
        *((name, "u4", GROUPED_QUEUES) for name in ("committed", "landed")),
    ]
)
BLOCK = np.dtype(
    [
        *_words("arrivals last_arrival", "u8"),
        ("mismatched", "u8", 2),
        ("time", "u4", 2),
        *_words("short_barrier acquired released unused", "u4"),
        ("warp_time", "u4", 32),
        ("warp_released", "u4", 32),
    ]
)
REPORT = np.dtype([*_words("stamp other_stamp address offset", "u8"), *_words("distance is_shared", "u4")])
RESULTS = np.dtype(
    [
        *_words("count trusted_a_fence stored_elsewhere has_too_many_channels", "u4"),
        ("pairs", "u8", (PAIRS, 2)),
        ("reports", REPORT, REPORTS),
    ]
)


class Distance(IntEnum):
    """Between two threads."""

    LANES = 1
    WARPS = 2
    BLOCKS = 3


class Touch(NamedTuple):
    """One thread's access."""

    access: WatchedAccess
    block: int
    thread: int


class WrittenCells(NamedTuple):
    cell_bytes: int
    is_written: NDArray[np.bool_]


@dataclass(frozen=True)
class Detection:
    launch: Launch
    watched: Watched
    followed: list[int] | None
    """The blocks whose barriers and shared memory were watched. None if the kernel has nothing that needs it."""
    cluster_size: int
    """How many of those in a row are a cluster. 1 unless the cluster's barrier is followed."""
    blocks: NDArray[Any]
    threads: NDArray[Any]
    """A row for each followed block."""
    results: NDArray[Any]
    regions: list[Region]
    """The arrays and `__device__` variables, where the kernel had them."""
    written: dict[ArrayArgument, WrittenCells]
    """For the arrays that only plain stores write, and that are no views of a larger one."""
    too_large: list[str]
    """The names of the arrays and variables that were not watched in full."""
    unchecked: list[str]
    """What the checks of bounds let through unseen."""

    @property
    def reports(self) -> NDArray[Any]:
        """The lowest thread's first."""
        reports = self.results["reports"][: int(self.results["count"])]
        return reports[np.argsort(reports["stamp"] >> np.uint64(SITE_BITS + 1 + TIME_BITS), kind="stable")]

    def touch(self, stamp: int) -> Touch:
        block, thread = divmod(stamp >> (SITE_BITS + 1 + TIME_BITS), 1 << _THREAD_BITS)
        return Touch(self.watched.accesses[stamp % (1 << SITE_BITS) - 1], block, thread)

    def site(self, instruction: Instruction, block: int, thread: int) -> Site:
        launch = self.launch
        return Site(launch, instruction, unravel(block, launch.grid), unravel(thread, launch.block))

    def site_of(self, touch: Touch) -> Site:
        return self.site(touch.access.instruction, touch.block, touch.thread)
