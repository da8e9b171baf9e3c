"""Runs a kernel under the race detector of detector.cu: decides what to watch, lays out its memory, and reads that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis import detection
from kernellab.analysis.detection import BLOCK, GROUPS, RESULTS, THREAD, Detection, WrittenCells
from kernellab.analysis.tiles import tilings
from kernellab.compiler.tools import run_nvrtc
from kernellab.devices.copying import read
from kernellab.devices.faults import Region, Site
from kernellab.errors import UnsupportedError
from kernellab.jobs.block_samples import BlockSample, blocks_of
from kernellab.jobs.workspace import Workspace
from kernellab.launch.arguments import WIDEST_ACCESS, ArrayArgument
from kernellab.launch.buffers import ALIGNMENT, Buffer
from kernellab.launch.plan import Launch
from kernellab.ptx import parse, watching
from kernellab.ptx.origins import Origin, Slot
from kernellab.ptx.tree import PtxModule
from kernellab.ptx.watching import Watched, WatchedAccess
from kernellab.targets import WARP, ceil_div, round_up

_SETUP = "__kl_setup"
_COUNTED_BLOCKS = 3
_FOLLOWED_CALLS = 24_000_000  # of the detector, by the threads of all followed blocks
_FOLLOWED_BYTES = 192 << 20
_LARGEST_SHADOW = 1 << 30
_RESERVED_SHARED = 1024 + 512  # which a GPU keeps before a block's variables, and the CPU device after them
_STAMP_BYTES = 8

_rewritten: WeakKeyDictionary[PtxModule, dict[object, Watched]] = WeakKeyDictionary()


@cache
def detector(is_async: bool) -> PtxModule:
    """Built for the oldest GPU, so that its PTX fits into any module."""
    numbers = {"SITE_BITS": watching.SITE_BITS, "TIME_BITS": detection.TIME_BITS, "GROUPS": GROUPS}
    numbers["IS_ASYNC"] = int(is_async)
    numbers |= {"PAIRS": detection.PAIRS, "REPORTS": detection.REPORTS}
    numbers |= {"CHANNELS": detection.CHANNELS, "CHANNELS_BYTES": detection.CHANNELS_BYTES}
    options = ["-arch=sm_75", "-std=c++17", *(f"-D{name}={value}u" for name, value in numbers.items())]
    texts = {name: Path(__file__).with_name(name).read_text() for name in ("detector.cu", "channels.cu")}
    output = run_nvrtc(texts, options, None)
    if not output.ok:
        raise UnsupportedError(f"kernellab's race detector does not compile:\n{output.log}")
    return parse(output.ptx)


def _watched(launch: Launch, never_written: frozenset[Origin]) -> Watched:
    """Kept, so that a device need not build it again for the next check."""
    module, kernel, pointers = launch.build.module, launch.entry.symbol, launch.arguments.pointer_slots
    tiles = {origin: frozenset(item.shared_bytes for item in found) for origin, found in tilings(launch).items()}
    known, key = _rewritten.setdefault(module, {}), (kernel, pointers, never_written, *tiles.items())
    if key not in known:
        known[key] = watching.watch(
            module,
            kernel,
            detector(watching.is_async(launch.entry.reachable.functions)),
            pointers,
            never_written,
            tiles,
            lambda barrier: Site(launch, barrier).line,
        )
    return known[key]


@dataclass
class _Shadow:
    """A stretch of memory, and the stamps that are kept for each of its cells."""

    start: int
    size: int
    parts: dict[Origin, Region] = field(default_factory=dict)
    ops: set[str] = field(default_factory=set)
    """Those that are watched."""
    cell_bytes: int = WIDEST_ACCESS

    def watch(self, accesses: list[WatchedAccess]) -> None:
        """Loads alone cannot race, nor can atomics alone. A cell is the smallest access, since those are aligned."""
        ops = {access.op for access in accesses}
        self.ops = set() if ops in ({"load"}, {"atomic"}) else ops
        self.cell_bytes = min([WIDEST_ACCESS, *(access.size & -access.size for access in accesses)])
        self.size += self.start % self.cell_bytes
        self.start -= self.start % self.cell_bytes
        self.size = round_up(self.size, self.cell_bytes)

    def planes(self, copies: int = 1) -> list[int]:
        """The bytes for its writes, its reads and its atomics."""
        stamps = [bool(self.ops), 2 * ("load" in self.ops), 2 * ("atomic" in self.ops)]
        return [count * _STAMP_BYTES * copies * self.size // self.cell_bytes for count in stamps]

    def words(self, planes: list[Buffer]) -> list[int]:
        """As a `Region` of detector.cu."""
        return [self.start, self.size, self.cell_bytes.bit_length() - 1, *map(_address, planes)]


@dataclass(frozen=True)
class _Left:
    """The memory of one run."""

    results: Buffer
    blocks: Buffer
    threads: Buffer
    writes: list[Buffer]
    """For each shadow of global memory."""


def _address(buffer: Buffer) -> int:
    return buffer.address if buffer.size else 0


def _slot(item: ArrayArgument) -> Slot:
    return Slot(item.position, item.offset)


def _merged(regions: dict[Origin, Region]) -> list[_Shadow]:
    """Arrays that overlap share a shadow, since a race between them is one."""
    shadows: list[_Shadow] = []
    for origin, region in sorted(regions.items(), key=lambda pair: pair[1].start):
        if not shadows or region.start >= shadows[-1].start + shadows[-1].size:
            shadows.append(_Shadow(region.start, 0))
        last = shadows[-1]
        last.size = max(last.size, region.start + region.size - last.start)
        last.parts[origin] = region
    return shadows


class _Detector:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.device, self.launch = workspace, workspace.device, workspace.launch
        launch = self.launch
        self.threads = math.prod(launch.block)
        arrays = [item for item in launch.arguments.arrays if item.array.size]
        regions: dict[Origin, Region] = {_slot(item): Region.of_argument(item, item.array.address) for item in arrays}
        written = {_slot(item) for item in workspace.written}
        self.shadows = [shadow for shadow in _merged(regions) if not written.isdisjoint(shadow.parts)]
        never_written = frozenset(regions).difference(*(shadow.parts for shadow in self.shadows))

        self.watched = _watched(launch, never_written)
        self.cluster = launch.cluster if launch.cluster and self.watched.watches_cluster else (1, 1, 1)
        self.cluster_size = math.prod(self.cluster)
        self.observer = workspace.image.observer(launch, self.watched.module)
        variables = [item for item in launch.entry.reachable.variables if item.space == "global"]
        self.shadows += _merged(
            {item: Region.of_variable(launch, item, self.observer.address_of(item)) for item in variables}
        )
        self.too_large = self._size_shadows(known=never_written.union(*(shadow.parts for shadow in self.shadows)))
        self.shared = self._shared_shadow()

    def _size_shadows(self, known: frozenset[Origin]) -> list[str]:
        """Gives the names of what is too large to watch in full."""
        accesses = [access for access in self.watched.accesses if "global" in access.spaces]
        too_large = []
        for shadow in self.shadows:
            shadow.watch([access for access in accesses if _may_reach(access, shadow, known)])
            if sum(shadow.planes()) > _LARGEST_SHADOW:
                too_large += [region.name for region in shadow.parts.values()]
                shadow.ops = shadow.ops & {"store"} if shadow.planes()[0] <= _LARGEST_SHADOW else set()
        return too_large

    def _shared_shadow(self) -> _Shadow:
        """One block's. It is watched even if it is only read, for reads of what nothing wrote."""
        functions, variables = self.launch.entry.reachable
        declared = [*variables, *(item for function in functions for item in function.variables)]
        static = sum(item.size + item.alignment for item in declared if item.space == "shared")
        shadow = _Shadow(0, static + self.launch.shared + _RESERVED_SHARED)
        accesses = [access for access in self.watched.accesses if "shared" in access.spaces]
        shadow.watch(accesses)
        shadow.ops = {access.op for access in accesses}
        return shadow

    @property
    def needs_to_follow_blocks(self) -> bool:
        watched = self.watched
        has_order_to_know = (watched.lanes_meet or watched.has_fences) and any(item.ops for item in self.shadows)
        has_meetings = watched.barriers or watched.has_channels
        return watched.special_barrier is None and bool(has_meetings or self.shared.ops or has_order_to_know)

    def _sizes_for_blocks(self, count: int) -> list[int]:
        """The bytes for `blocks`, `threads`, `lanes_met`, `landed_at` and `channels` in the detector's setup."""
        threads = count * self.threads
        lanes_met = 4 * WARP * threads if self.watched.some_lanes_meet else 0
        opcodes = {item.opcode for each in self.launch.entry.reachable.functions for item in each.instructions}
        landed_at = 4 * detection.GROUPED_QUEUES * GROUPS * threads if opcodes & {"cp", "wgmma"} else 0
        channels = count * detection.CHANNELS_BYTES if self.watched.has_channels else 0
        return [count * BLOCK.itemsize, threads * THREAD.itemsize, lanes_met, landed_at, channels]

    def choose_sample(self) -> BlockSample:
        """As many clusters as can be followed to their ends in good time, and at least the first and the last."""
        clusters = math.prod(self.launch.grid) // self.cluster_size
        if clusters <= 2:
            return BlockSample.of(clusters, 2)
        counted = BlockSample.of(clusters, _COUNTED_BLOCKS)
        left = self.run(counted, only_counts=True)
        calls = self.read(left.threads, THREAD)["calls"].reshape(-1, self.threads).sum(axis=1, dtype=np.int64)
        bytes_for_one = sum(self._sizes_for_blocks(1)) + sum(self.shared.planes())
        affordable = min(_FOLLOWED_CALLS // max(int(calls.max()), 1), _FOLLOWED_BYTES // bytes_for_one)
        return BlockSample.of(clusters, max(affordable // self.cluster_size, 2))

    def run(self, sample: BlockSample | None, *, only_counts: bool = False) -> _Left:
        count = 0 if sample is None else len(sample.numbers) * self.cluster_size
        shadows = [] if only_counts else self.shadows
        sizes = [
            [RESULTS.itemsize, 6 * 8 * len(shadows)],
            self._sizes_for_blocks(count),
            self.shared.planes(0 if only_counts else count),
            *(shadow.planes() for shadow in shadows),
        ]
        memory, ((results, table), for_blocks, shared_planes, *planes) = self._allocate(sizes)
        if shadows:
            rows = [shadow.words(own) for shadow, own in zip(shadows, planes, strict=True)]
            self.device.copy(table, Buffer.on_host(np.array(rows, np.uint64).tobytes()))

        watched, launch = self.watched, self.launch
        skips_others = only_counts and not (launch.spec.cooperative or launch.cluster)
        skips_others &= not launch.entry.may_wait_for_other_blocks
        has_meetings = bool(watched.barriers or watched.lanes_meet or watched.has_channels or watched.special_barrier)
        setup = [
            *((0, 0) if sample is None else (sample.stride, sample.last)),
            *self.cluster,
            *(skips_others, only_counts, has_meetings, watched.has_fences),
            *map(_address, for_blocks),
            *(results.address, table.address, len(shadows)),
            *self.shared.words(shared_planes),
        ]
        with self.workspace.snapshot():
            self.observer.run(_SETUP, np.array(setup, np.uint64).tobytes(), [memory])
            self.workspace.check_guard_zones()
        return _Left(results, for_blocks[0], for_blocks[1], [own[0] for own in planes])

    def _allocate(self, sizes: list[list[int]]) -> tuple[Buffer, list[list[Buffer]]]:
        """One buffer of zeros, and its parts."""
        memory = self.device.zeros(sum(round_up(size, ALIGNMENT) for group in sizes for size in group))
        parts: list[list[Buffer]] = []
        offset = 0
        for group in sizes:
            parts.append([])
            for size in group:
                parts[-1].append(memory.part(offset, size))
                offset += round_up(size, ALIGNMENT)
        return memory, parts

    def read(self, buffer: Buffer, dtype: np.dtype[Any]) -> NDArray[Any]:
        if not buffer.size:
            return np.zeros(0, dtype)
        return (read(self.device, buffer) if buffer.host is None else buffer.host).view(dtype)

    def written_cells(self, left: _Left) -> dict[ArrayArgument, WrittenCells]:
        if any(op != "load" for _, op in self.watched.unseen):
            return {}
        stored_to = {origin for access in self.watched.accesses if access.op == "store" for origin in access.origins}
        found = {}
        for shadow, writes in zip(self.shadows, left.writes, strict=True):
            if "store" not in shadow.ops or "atomic" in shadow.ops:
                continue
            for item in self.workspace.written:
                if _slot(item) in stored_to and _slot(item) in shadow.parts and item.view is None:
                    first = (item.array.address - shadow.start) // shadow.cell_bytes
                    cells = ceil_div(item.array.nbytes, shadow.cell_bytes)
                    stamps = self.read(writes.part(_STAMP_BYTES * first, _STAMP_BYTES * cells), np.dtype(np.uint64))
                    found[item] = WrittenCells(shadow.cell_bytes, stamps != 0)
        return found


def _may_reach(access: WatchedAccess, shadow: _Shadow, known: frozenset[Origin]) -> bool:
    has_raw_pointer = any(isinstance(origin, Slot) and origin not in known for origin in access.origins)
    return not access.origins or has_raw_pointer or not access.origins.isdisjoint(shadow.parts)


def detect(workspace: Workspace) -> Detection:
    """Every block runs. The memory is left as it was."""
    runs = _Detector(workspace)
    sample = runs.choose_sample() if runs.needs_to_follow_blocks else None
    left = runs.run(sample)
    return Detection(
        launch=workspace.launch,
        watched=runs.watched,
        followed=None if sample is None else blocks_of(sample.numbers, workspace.launch.grid, runs.cluster),
        cluster_size=runs.cluster_size,
        blocks=runs.read(left.blocks, BLOCK),
        threads=runs.read(left.threads, THREAD).reshape(-1, runs.threads),
        results=runs.read(left.results, RESULTS)[0],
        regions=[region for shadow in runs.shadows for region in shadow.parts.values()],
        written=runs.written_cells(left),
        too_large=runs.too_large,
        unchecked=runs.observer.uncovered(),
    )
