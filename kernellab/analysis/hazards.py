"""Words the detector's reports: races, and reads of shared memory that nothing wrote."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernellab.analysis.detection import Detection, Distance, Touch
from kernellab.compiler.unit import ROOT
from kernellab.devices.faults import VERBS, Region, Site, unravel
from kernellab.errors import KernelFault
from kernellab.ptx import idioms
from kernellab.ptx.accesses import tensor_operand
from kernellab.ptx.watching import WatchedAccess, only_variable

# What a value may differ with, and still be the same for two threads at this distance.
_HARMLESS_SPREAD = {
    Distance.LANES: idioms.BY_WARP,
    Distance.WARPS: idioms.BY_BLOCK,
    Distance.BLOCKS: idioms.SAME_EVERYWHERE,
}


@dataclass(frozen=True)
class Hazard:
    fault: KernelFault
    other: Site | None = None
    is_harmless: bool = False
    """Whether it is only worth a word, and is no finding."""


class _Location(NamedTuple):
    """The memory that an access touched: in words, and as an array's name and an index if it is in one."""

    text: str
    array: str | None = None
    element: int | None = None


@dataclass(frozen=True)
class _Race:
    one: Touch
    """The access that is further down in the source."""
    other: Touch
    distance: Distance
    location: _Location

    @property
    def accesses(self) -> tuple[WatchedAccess, WatchedAccess]:
        return self.one.access, self.other.access

    @property
    def is_meant(self) -> bool:
        return all(access.is_strong for access in self.accesses)

    @property
    def stores_one_value(self) -> bool:
        """From the code, and not from this run's values, which may be equal by chance."""
        if self.loses_updates or any(access.instruction.opcode != "st" for access in self.accesses):
            return False
        (value, spread), (other_value, _) = (item.idioms.stored_value(item.instruction) for item in self.accesses)
        return value == other_value and spread <= _HARMLESS_SPREAD[self.distance]

    @property
    def marks_once(self) -> bool:
        """Whether a thread looks at global memory and then stores a value there that is the same for all threads."""
        stores = [item for item in self.accesses if item.instruction.opcode == "st" and item.spaces == {"global"}]
        if len(stores) != 1 or not any(item.op == "load" for item in self.accesses):
            return False
        store = stores[0]
        return not store.idioms.stored_value(store.instruction)[1] and store.idioms.is_read_first(store.instruction)

    @property
    def loses_updates(self) -> bool:
        """Whether both threads read, change and write back the same element."""
        return all(item.op == "store" and item.idioms.updates_in_place(item.instruction) for item in self.accesses)


def _location(detection: Detection, report: Any, access: WatchedAccess) -> _Location:
    address = int(report["address"])
    if not report["is_shared"]:
        inside = [region for region in detection.regions if 0 <= address - region.start < region.size]
        if not inside:
            return _Location(f"global memory at {address:#x}")
        region, offset = inside[0], address - inside[0].start - (inside[0].view_start or 0)
    elif variable := only_variable(access.origins):
        region, offset = Region.of_variable(detection.launch, variable, 0), int(report["offset"])
    else:
        return _Location(f"shared memory at {address:#x}")
    size = region.element_size(access.size)
    if region.size == size and region.name not in {item.name for item in detection.launch.arguments.arrays}:
        return _Location(region.name, region.name, 0)
    return _Location(f"{region.name}[{offset // size}]", region.name, offset // size)


def _all_races(detection: Detection) -> Iterator[_Race]:
    """One for each pair of instructions and each distance."""
    seen = set()
    for report in detection.reports:
        lost_track = detection.results["has_too_many_channels"] and report["distance"] != Distance.BLOCKS
        if not report["other_stamp"] or lost_track:
            continue
        pair = [detection.touch(int(report[name])) for name in ("stamp", "other_stamp")]
        key = (*(id(touch.access) for touch in pair), int(report["distance"]))
        # A thread that copies over its own pending copy is reported where it reads the result.
        copies_twice = pair[0].thread == pair[1].thread and all(
            touch.access.is_copy and touch.access.op == "store" for touch in pair
        )
        if key not in seen and not copies_twice:
            seen.add(key)
            location = _location(detection, report, pair[0].access)
            one, other = pair  # the later and the earlier, which is the order to keep for work in the background
            if not any(map(_is_in_bulk, pair)):
                other, one = sorted(pair, key=lambda touch: _position(detection, touch))
            yield _Race(one, other, Distance(int(report["distance"])), location)


def _is_in_bulk(touch: Touch) -> bool:
    return touch.access.instruction.opcode == "wgmma" or "bulk" in touch.access.instruction.modifiers


def _position(detection: Detection, touch: Touch) -> tuple[bool, int, int]:
    """A copy comes first, as what was not waited for. The others go by the order of the source."""
    return not touch.access.is_copy, detection.site_of(touch).line or 0, touch.access.instruction.line


def trusts_volatile(detection: Detection) -> bool:
    """Whether `volatile` accesses met with nothing to order them, and were taken to be a flag's."""
    meant = (race for race in _all_races(detection) if race.is_meant)
    return any("volatile" in access.instruction.modifiers for race in meant for access in race.accesses)


def races(detection: Detection) -> Iterator[Hazard]:
    """One for each pair of lines: that which tells most about what to do."""
    by_lines: dict[object, list[_Race]] = {}
    for race in _all_races(detection):
        if not race.is_meant:
            lines = frozenset(detection.site_of(touch).line for touch in (race.one, race.other))
            by_lines.setdefault(lines, []).append(race)
    for group in by_lines.values():
        race = max(group, key=lambda item: (not item.stores_one_value, item.loses_updates, item.distance))
        yield _worded(detection, race)


def _worded(detection: Detection, race: _Race) -> Hazard:
    site, other = detection.site_of(race.one), detection.site_of(race.other)
    did = f"{VERBS[race.one.access.op]} {race.location.text}"
    if race.stores_one_value:
        what = f"{did}, as {other.who} did on {other.where}. They store the same value, so the order does not matter."
    elif _is_in_bulk(race.one) or _is_in_bulk(race.other):
        what = f"{did}, {_about_a_tile(race, other)}"
    elif race.other.access.is_copy:
        what = (
            f"{did}, which {other.who} began to copy on {other.where}. The copy may not have arrived. Wait for it with "
            "cp.async.wait_group or __pipeline_wait_prior, and then put __syncthreads() before another thread uses it."
        )
    else:
        gap = "and blocks run in no order" if race.distance == Distance.BLOCKS else "with no barrier between"
        too = " too" if race.one.access.op == race.other.access.op else ""
        what = f"{did}, which {other.who} {VERBS[race.other.access.op]}{too} on {other.where}, {gap}."
        what += f" {_advice(detection, race)}"
    fault = site.fault("race", what, race.location.array, race.location.element)
    return Hazard(fault, other, is_harmless=race.stores_one_value)


def _about_a_tile(race: _Race, other: Site) -> str:
    """What the earlier access was, and what to wait for."""
    earlier, who = race.other.access, other.who
    if not earlier.is_copy:
        did = f"which {who} {VERBS[earlier.op]} on {other.where}, with no barrier between."
        if earlier.op != "load":
            return f"{did} Put fence.proxy.async and a barrier between them."
        return f"{did} Read a tile only after waiting for its mbarrier, and load the next only when all have read it."
    if earlier.op != "load":
        wait = "its mbarrier's phase" if _is_in_bulk(race.other) else "it with cp.async.wait_group"
        return f"which {who} began to copy on {other.where}. The copy may not have arrived. Wait for {wait} first."
    is_product = earlier.instruction.opcode == "wgmma"
    reader, wait = ("wgmma", "wgmma.wait_group") if is_product else ("bulk copy", "cp.async.bulk.wait_group")
    return (
        f"which the {reader} of {who} on {other.where} may still be reading. Wait for that with {wait}, and then for a "
        "barrier that tells the writer."
    )


def _is_in_one_cluster(detection: Detection, race: _Race) -> bool:
    grid, cluster = detection.launch.grid, detection.launch.cluster or (1, 1, 1)
    one, other = (np.array(unravel(touch.block, grid)) // cluster for touch in (race.one, race.other))
    return bool((one == other).all())


def _advice(detection: Detection, race: _Race) -> str:
    ops = {access.op for access in race.accesses}
    atomics = (access for access in detection.watched.accesses if access.op == "atomic")
    has_a_counter = any(access.idioms.result_is_used(access.instruction) for access in atomics)
    if race.loses_updates:
        return (
            "One of the two updates can be lost. Use an atomic, such as atomicAdd, or give each thread its own element."
        )
    if race.marks_once:
        return (
            "If it does no harm that several threads write this mark, as in a breadth-first search, you can leave it. "
            "If only one may, use atomicCAS."
        )
    if race.distance < Distance.BLOCKS or _is_in_one_cluster(detection, race):
        if ops == {"store"} and race.one.access is race.other.access:
            return "Use an atomic, or let one thread write it."
        if race.distance == Distance.BLOCKS:
            return "Put cluster.sync() between them: __syncthreads() holds only one block."
        return "Put __syncthreads() between them."
    if ops == {"store"}:
        return "Use an atomic, or let one thread write it."
    if ops == {"store", "atomic"}:
        return "Set its first value before the launch, and change it only with atomics."
    if "atomic" in ops:
        return "Read it in a later launch, or use the value that the atomic returns."
    if has_a_counter:
        return "To hand values on through a counter, put __threadfence() between the write and the atomic."
    return "__syncthreads() holds only one block. Write to a second array, or read in a later launch."


def unwritten_reads(detection: Detection) -> Iterator[Hazard]:
    """One for each line. A read that comes too early for a write is a race, and is reported as that."""
    unseen = (item for item, op in detection.watched.unseen if op != "load" and tensor_operand(item) != 0)
    if any(unseen) or (detection.watched.reaches_other_blocks and not detection.watched.watches_cluster):
        return
    raced = {id(access) for race in _all_races(detection) if not race.is_meant for access in race.accesses}
    files, lines = detection.launch.build.module.files, set()
    for report in detection.reports:
        touch = detection.touch(int(report["stamp"]))
        if report["other_stamp"] or id(touch.access) in raced:
            continue
        source = touch.access.instruction.location
        is_a_librarys = source is not None and not files.get(source.file, ROOT).startswith(ROOT)
        if is_a_librarys and touch.access.instruction.opcode != "wmma":
            continue  # CUB and its like read padding on purpose
        site = detection.site_of(touch)
        if site.line not in lines:
            lines.add(site.line)
            location = _location(detection, report, touch.access)
            writers = "cluster" if detection.watched.reaches_other_blocks else "block"
            what = f"{VERBS[touch.access.op]} {location.text}, which no thread of the {writers} has written."
            yield Hazard(site.fault("uninitialized", what, location.array, location.element))
