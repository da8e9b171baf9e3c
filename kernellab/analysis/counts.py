"""Counts: what one launch executed, with a sample of what it did to memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernellab.devices.faults import Region
from kernellab.launch.plan import Launch
from kernellab.ptx.counting import Counting
from kernellab.targets import WARP

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

PLACE_BITS = 12
_REQUEST_HEAD = ("site", "place", "weight", "global_lanes", "shared_lanes", "remote_lanes")
REQUEST = np.dtype([*((name, np.uint32) for name in _REQUEST_HEAD), ("addresses", np.int64, WARP)])
"""As in jobs/counter.cu."""


class Blocks(NamedTuple):
    """A sample of the grid. A block's *place* is its index here."""

    numbers: Ints
    weights: Floats
    """How many blocks each stands for."""


@dataclass(frozen=True)
class Touched:
    """An item for each sector that a block read, and for each that it wrote. They are in order of their fields."""

    sector: Ints
    place: Ints
    is_written: NDArray[np.bool_]
    site: Ints
    """That of the block's first access to it."""
    weight: int
    """How many sectors each stands for."""


@dataclass(frozen=True)
class Counts:
    launch: Launch
    counting: Counting
    counted: Blocks
    warps: Floats
    lanes: Floats
    """For each stretch, how many warps and how many threads executed it in the whole launch."""
    work: Floats
    """For each counted block and each of its warps, the PTX instructions that it executed."""
    recorded: Blocks
    """Those that `requests` and `touched` are from."""
    requests: NDArray[Any]
    touched: Touched
    regions: list[Region]
    """The arrays and variables in global memory."""

    @property
    def blocks(self) -> int:
        return math.prod(self.launch.grid)

    @property
    def is_sampled(self) -> bool:
        """Whether the executions were scaled up from some of the blocks."""
        return len(self.counted.numbers) < self.blocks

    @property
    def has_every_request(self) -> bool:
        return not self.is_sampled and len(self.requests) == sum(
            self.warps[site.stretch] for site in self.counting.sites
        )

    @cached_property
    def stretch_at(self) -> dict[int, int]:
        """By line of the PTX. Where instructions share a line, it is that of the first."""
        found: dict[int, int] = {}
        for number, stretch in enumerate(self.counting.stretches):
            for instruction in stretch:
                found.setdefault(instruction.line, number)
        return found

    def notes(self) -> list[str]:
        notes = []
        if self.is_sampled:
            counted = len(self.counted.numbers)
            notes.append(f"Sampled: {counted:,} of {self.blocks:,} blocks were counted, and the counts scaled up.")
        if not self.has_every_request and len(self.requests):
            notes.append(
                f"Sampled: the addresses are those of {len(self.requests):,} requests, "
                f"from {len(self.recorded.numbers):,} of {self.blocks:,} blocks."
            )
        return notes + [f"The memory that `{name}` uses is not counted." for name in sorted(self.counting.unseen)]
