"""Everything that a detection shows to be wrong in a launch, and what it could not show."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from kernellab.analysis import hazards
from kernellab.analysis.barriers import partial_barriers
from kernellab.analysis.clusters import absent_blocks
from kernellab.analysis.detection import BLOCKS_TOLD_APART, CHANNELS, REPORTS, TIME_BITS, Detection
from kernellab.analysis.hazards import Hazard
from kernellab.devices.faults import Site
from kernellab.ptx.watching_channels import Queue
from kernellab.results.report import Finding, ReportData, Sample


def report(detection: Detection, device_name: str) -> ReportData:
    launch, uncovered = detection.launch, list(_uncovered(detection))
    barriers = _one_for_each_line(partial_barriers(detection))
    if any(not hazard.is_harmless for hazard in barriers):
        uncovered.append("Races are looked for once every thread reaches its barriers.")
        found = barriers
    else:
        found = [
            *hazards.races(detection),
            *_one_for_each_line(absent_blocks(detection)),
            *hazards.unwritten_reads(detection),
        ]
        # Threads that return early leave their part of shared memory unwritten, so then that is the likely cause.
        reads_unwritten = any(hazard.fault.kind == "uninitialized" for hazard in found)
        found = [*(replace(hazard, is_harmless=not reads_unwritten) for hazard in barriers), *found]

    findings = [_finding(hazard) for hazard in found if not hazard.is_harmless]
    warnings = [str(hazard.fault).removeprefix(str(launch)).lstrip(",: ") for hazard in found if hazard.is_harmless]
    warnings += [*_partly_written(detection), *_missing_waits(detection)]
    return ReportData(str(launch), device_name, findings, warnings, uncovered, sample=_sample(detection))


def _one_for_each_line(found: Iterable[Hazard]) -> list[Hazard]:
    first: dict[object, Hazard] = {}
    for hazard in found:
        first.setdefault((hazard.fault.line, hazard.is_harmless), hazard)
    return list(first.values())


def _finding(hazard: Hazard) -> Finding:
    finding = Finding.of(hazard.fault)
    if hazard.other is None:
        return finding
    return replace(finding, other_line=hazard.other.line, other_thread=hazard.other.thread)


def _sample(detection: Detection) -> Sample | None:
    blocks = math.prod(detection.launch.grid)
    if detection.followed is None or len(detection.followed) == blocks:
        return None
    return Sample(len(detection.followed), blocks)


def _uncovered(detection: Detection) -> Iterator[str]:
    watched, results = detection.watched, detection.results
    if sample := _sample(detection):
        yield (
            f"Races within a block were looked for in {sample.checked:,} of {sample.blocks:,} blocks, each to its end. "
            "Bounds, and races between blocks, were checked in all. A smaller launch is checked in full."
        )
    yield from detection.launch.arguments.unrestored
    for what in detection.unchecked:
        yield f"Bounds were not checked for {what}."
    only_in_global = {item.instruction.mnemonic for item in watched.accesses if "bulk" in item.instruction.modifiers}
    for mnemonic in sorted({instruction.mnemonic for instruction, _ in watched.unseen}):
        side = "the global memory of " if mnemonic in only_in_global else ""
        yield f"Races were not looked for in {side}`{mnemonic}`."
    if watched.special_barrier is not None:
        yield f"Races within a block were not looked for, because the kernel uses `{watched.special_barrier.mnemonic}`."
    if watched.reaches_other_blocks and not watched.watches_cluster:
        yield (
            "Races between the blocks of a cluster, in each other's shared memory, were not looked for, because "
            "mbarriers or flags order them."
        )
    if results["has_too_many_channels"]:
        yield f"Races within a block were not looked for, because it has more than {CHANNELS} barriers."
    if results["trusted_a_fence"] or hazards.trusts_volatile(detection):
        yield "The kernel orders some accesses by itself, with a fence, a flag or a lock. That was taken on trust."
    if results["stored_elsewhere"]:
        yield "Races were not looked for in memory that is neither an argument nor a variable."
    for name in detection.too_large:
        yield f"Not every race was looked for in {name}, because it is too large."
    if math.prod(detection.launch.grid) > BLOCKS_TOLD_APART:
        yield f"Blocks whose numbers differ by a multiple of {BLOCKS_TOLD_APART:,} were not told apart."
    if detection.threads["time"].max(initial=0) >= 1 << TIME_BITS:
        yield f"Races within a block were looked for only up to its first {1 << TIME_BITS:,} barriers and shuffles."
    if results["count"] > REPORTS:
        yield "There were too many races to keep them all."


def _missing_waits(detection: Detection) -> Iterator[str]:
    launch, threads = detection.launch, detection.threads
    unfinished = threads[threads["bulk_stores"] > threads["landed"][..., Queue.BULK_STORES]]
    if unfinished.size:
        where = Site(launch, detection.touch(int(unfinished[0]["last_bulk_store"])).access.instruction).where
        yield (
            f"The block ends while the bulk store on {where} may still be reading its shared memory. Call "
            "cp.async.bulk.commit_group and cp.async.bulk.wait_group.read first."
        )
    mnemonics = {item.mnemonic for function in launch.entry.reachable.functions for item in function.instructions}
    if launch.spec.dependent and "griddepcontrol.wait" not in mnemonics:
        yield (
            "With dependent=True it may start before the kernel ahead of it has ended, and it never calls "
            "cudaGridDependencySynchronize()."
        )


def _partly_written(detection: Detection) -> Iterator[str]:
    for item, (cell_bytes, is_written) in detection.written.items():
        itemsize = item.array.dtype.itemsize
        if cell_bytes < itemsize:  # a struct counts as written if one of its members is
            starts = np.arange(item.array.size) * itemsize // cell_bytes
            cell_bytes, is_written = itemsize, np.logical_or.reduceat(is_written, starts)
        if is_written.all():
            continue
        written, first = (int(cells) * cell_bytes // itemsize for cells in (is_written.sum(), np.argmin(is_written)))
        question = " Is the grid large enough?" if is_written[0] and not is_written[-1] else ""
        yield (
            f"{item.name} is only partly written: {written:,} of its {item.array.size:,} elements, and not "
            f"{item.name}[{first}].{question}"
        )
