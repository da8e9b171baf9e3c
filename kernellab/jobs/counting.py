"""Runs a kernel under the counter of counter.cu: first to count, and then to record the requests of some blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernellab.analysis.counts import PLACE_BITS, REQUEST, Blocks, Counts, Floats, Ints, Touched
from kernellab.compiler.tools import run_nvrtc
from kernellab.devices.copying import device_copy, read
from kernellab.devices.faults import Region
from kernellab.devices.snapshot import Snapshot
from kernellab.errors import UnsupportedError
from kernellab.jobs.block_samples import by_work, spread_over
from kernellab.jobs.workspace import Workspace
from kernellab.launch.buffers import Buffer
from kernellab.launch.plan import Launch
from kernellab.ptx import counting, parse
from kernellab.ptx.counting import Counting
from kernellab.ptx.tree import Instruction, PtxModule
from kernellab.results.profile import SECTOR
from kernellab.targets import WARP, ceil_div

_FIRST_BLOCKS, _MORE_BLOCKS = 5, 64  # which show how long a block takes, roughly and then better
_ROWS = 64  # of counters, so that few warps wait for the same one
_MOST_PLACES, _MOST_WARPS = 1 << 22, 1 << 24
# In plain instructions: one call of the counter, and what is slow on the CPU device.
_COST_OF_COUNTING, _COST_OF_NARROW_FLOATS = 40, 30
_COSTS = {
    "mma": 300,
    "wmma": 400,
    "wgmma": 10_000,
    **dict.fromkeys(("sin", "cos", "ex2", "lg2", "tanh", "ldmatrix"), 30),
}
_WATCHED_REQUESTS_PER_SECOND = 100_000
_RECORDED_REQUESTS = 50_000
_FEWEST_RECORDED_BLOCKS, _MOST_WITNESSES = 4, 4
_MOST_SECTORS = 1 << 21
"""Enough for each lane of each recorded request. Past it they are sampled, by addresses that differ from run to run."""

_OF_WHOLE_WARPS = ("mma", "wmma", "wgmma", "ldmatrix")

_rewritten: WeakKeyDictionary[PtxModule, dict[str, Counting]] = WeakKeyDictionary()


@cache
def counter() -> PtxModule:
    """Built for the oldest GPU, so that its PTX fits into any module."""
    options = ["-arch=sm_75", "-std=c++17", f"-DPLACE_BITS={PLACE_BITS}"]
    output = run_nvrtc({"counter.cu": Path(__file__).with_name("counter.cu").read_text()}, options, None)
    if not output.ok:
        raise UnsupportedError(f"kernellab's counter does not compile:\n{output.log}")
    return parse(output.ptx)


def _counting(launch: Launch) -> Counting:
    """Kept, so that a device need not build it again."""
    known, kernel = _rewritten.setdefault(launch.build.module, {}), launch.entry.symbol
    if kernel not in known:
        known[kernel] = counting.count(launch.build.module, kernel, counter())
    return known[kernel]


@dataclass(frozen=True)
class _Executed:
    """What one run counted. The warps and lanes of each stretch are scaled up to the whole grid."""

    blocks: Blocks
    warps: Floats
    lanes: Floats
    witnesses: Ints
    work: Floats


class _Counter:
    def __init__(self, workspace: Workspace, snapshot: Snapshot) -> None:
        self.workspace, self.device, self.snapshot = workspace, workspace.device, snapshot
        self.launch = launch = workspace.launch
        self.counting = _counting(launch)
        self.observer = workspace.image.observer(launch, self.counting.module)
        self.blocks, self.warps_per_block = math.prod(launch.grid), ceil_div(math.prod(launch.block), WARP)
        self.step = ceil_div(self.blocks, _MOST_PLACES)
        needs_all = launch.spec.cooperative or launch.cluster is not None or launch.entry.may_wait_for_other_blocks
        self.other_place = counting.UNCOUNTED if needs_all else counting.SKIPPED
        self.site_stretches = np.array([site.stretch for site in self.counting.sites], np.int64)

    def regions(self) -> list[Region]:
        arrays = [Region.of_argument(item, item.array.address) for item in self.launch.arguments.arrays]
        variables = [item for item in self.launch.entry.reachable.variables if item.space == "global"]
        return arrays + [Region.of_variable(self.launch, item, self.observer.address_of(item)) for item in variables]

    def count(self, seconds: float) -> _Executed:
        """As many blocks as the device gets through in about that time."""
        grid = self.launch.grid
        executed = self.run(spread_over(grid, _FIRST_BLOCKS, self.step), _ROWS)
        if min(self._affordable(executed, seconds), self.blocks) > 4 * _MORE_BLOCKS:
            executed = self.run(spread_over(grid, _MORE_BLOCKS, self.step), _ROWS)
        count = int(min(self._affordable(executed, seconds), _MOST_WARPS // self.warps_per_block, self.blocks))
        return self.run(spread_over(grid, count, self.step), _ROWS) if count > len(executed.work) else executed

    def _affordable(self, executed: _Executed, seconds: float) -> float:
        """How many blocks there is time for."""
        costs = [sum(map(_cost, stretch)) for stretch in self.counting.stretches]
        of_a_block = float(executed.warps @ (np.array(costs) + _COST_OF_COUNTING)) / self.blocks
        return seconds * self.device.instructions_per_second / max(of_a_block, 1)

    def record(self, executed: _Executed, seconds: float) -> tuple[Blocks, NDArray[Any], Touched]:
        turns = executed.warps[self.site_stretches] / self.blocks  # of each site, in an average block
        blocks = self._blocks_to_record(executed, turns, seconds)
        count = len(blocks.numbers)
        fitting = (bits for bits in range(16, 0, -1) if count * _recorded(turns, bits) <= _RECORDED_REQUESTS)
        keep_bits = next(fitting, 1)
        most_requests = int(2 * count * _recorded(turns, keep_bits)) + _RECORDED_REQUESTS

        sectors = count * self._most_sectors_of_a_block(executed)
        sector_weight = 1 << int(sectors / _MOST_SECTORS).bit_length()
        slots = 1 << int(4 * sectors / sector_weight + 4096).bit_length() - 1
        sizes = (8, most_requests * REQUEST.itemsize, 8 * slots, 4 * slots)
        made, log, keys, sites = buffers = [self.device.zeros(size) for size in sizes]
        setup = [made.address, log.address, most_requests, keep_bits]
        setup += [keys.address, sites.address, slots - 1, (1 << 64) // sector_weight - 1]
        self.run(blocks, max(count, _ROWS), setup, buffers)

        used = min(int(self.read(made, np.uint64)[0]), most_requests)
        requests = self.read(log.part(0, used * REQUEST.itemsize), REQUEST)
        return blocks, requests, _touched(self.read(keys, np.uint64), self.read(sites, np.uint32), sector_weight)

    def _blocks_to_record(self, executed: _Executed, turns: Floats, seconds: float) -> Blocks:
        """With some that are known to reach the rarest accesses."""
        is_global = [site.may_be_global for site in self.counting.sites]
        by_time = seconds * _WATCHED_REQUESTS_PER_SECOND / max(turns[is_global].sum() + turns.sum() / 10, 1)
        by_room = _RECORDED_REQUESTS / max(_recorded(turns, 4), 1)
        count = max(int(min(by_time, by_room, (1 << PLACE_BITS) - _MOST_WITNESSES)), _FEWEST_RECORDED_BLOCKS)
        rare = [at for at in np.argsort(turns, kind="stable") if 0 < turns[at] < 0.5]
        witnesses = list(dict.fromkeys(executed.witnesses[self.site_stretches[rare]].tolist()))
        return by_work(executed.blocks, executed.work.sum(axis=1), count, witnesses[:_MOST_WITNESSES])

    def _most_sectors_of_a_block(self, executed: _Executed) -> float:
        sites = [site for site in self.counting.sites if site.may_be_global]
        accessed = sum(executed.lanes[site.stretch] * ceil_div(site.size, SECTOR) for site in sites) / self.blocks
        work = executed.work.sum(axis=1)
        return float(accessed * work.max() / max(np.average(work, weights=executed.blocks.weights), 1))

    def run(
        self, blocks: Blocks, rows: int, recording: list[int] | None = None, buffers: list[Buffer] | None = None
    ) -> _Executed:
        count, stretches = len(blocks.numbers), len(self.counting.stretches)
        table = np.full(ceil_div(self.blocks, self.step), self.other_place, np.int32)
        table[blocks.numbers // self.step] = np.arange(count)
        places = device_copy(self.device, Buffer.on_host(table.view(np.uint8)))
        sizes = (16 * rows * stretches, 4 * stretches, 4 * count * self.warps_per_block)
        executions, witnesses, work = (self.device.zeros(size) for size in sizes)
        setup = [places.address, self.step, self.other_place % (1 << 64), stretches, rows]
        setup += [executions.address, witnesses.address, work.address, *(recording or [0] * 8)]

        self.snapshot.restore()
        used = [places, executions, witnesses, work, *(buffers or [])]
        self.observer.run(counting.SETUP, np.array(setup, np.uint64).tobytes(), used)
        self.workspace.check_guard_zones()

        by_row = self.read(executions, np.uint64).reshape(rows, stretches, 2)[:count]
        warps, lanes = np.tensordot(blocks.weights[:rows], by_row, 1).T
        # A GPU may run the counting in parts of a warp, even where the instructions after it take a whole one.
        is_whole = [any(item.opcode in _OF_WHOLE_WARPS for item in stretch) for stretch in self.counting.stretches]
        warps = np.where(is_whole, lanes / WARP, warps)
        by_warp = self.read(work, np.uint32).reshape(count, -1).astype(np.float64)
        return _Executed(blocks, warps, lanes, self.read(witnesses, np.uint32).astype(np.int64), by_warp)

    def read(self, buffer: Buffer, dtype: DTypeLike) -> NDArray[Any]:
        if not buffer.size:
            return np.zeros(0, dtype)
        return (read(self.device, buffer) if buffer.host is None else buffer.host).view(dtype)


def _cost(instruction: Instruction) -> int:
    is_narrow = any("f16" in modifier for modifier in instruction.modifiers)
    return _COSTS.get(instruction.opcode, _COST_OF_NARROW_FLOATS if is_narrow else 1)


def _recorded(turns: Floats, keep_bits: int) -> float:
    """About how many of a block's requests `weight_of` in counter.cu keeps."""
    doublings = np.log2(np.maximum(turns / (2 << keep_bits), 1))
    return float(np.minimum(turns, (1 << keep_bits) * (2 + doublings)).sum())


def _touched(keys: NDArray[np.uint64], sites: NDArray[np.uint32], weight: int) -> Touched:
    slots = np.flatnonzero(keys)
    slots = slots[np.argsort(keys[slots])]
    found = keys[slots].astype(np.int64)
    place = found >> 1 & (1 << PLACE_BITS) - 1
    return Touched(found >> PLACE_BITS + 1, place, found & 1 == 1, sites[slots].astype(np.int64), weight)


def count(workspace: Workspace, seconds: float) -> Counts:
    """A device that cannot run every block in about `seconds` runs a sample. The memory is left as it was."""
    with workspace.snapshot() as snapshot:
        runs = _Counter(workspace, snapshot)
        executed = runs.count(seconds)
        recorded, requests, touched = runs.record(executed, seconds)
    return Counts(
        launch=workspace.launch,
        counting=runs.counting,
        counted=executed.blocks,
        warps=executed.warps,
        lanes=executed.lanes,
        work=executed.work,
        recorded=recorded,
        requests=requests,
        touched=touched,
        regions=runs.regions(),
    )
