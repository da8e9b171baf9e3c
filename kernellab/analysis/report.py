"""`kernel.check`: everything that can be found wrong in one launch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernellab.analysis.hazards import Hazard, Hazards
from kernellab.analysis.recording import Recording, record
from kernellab.devices import device
from kernellab.devices.instance import Instance
from kernellab.errors import KernelFault
from kernellab.launch.geometry import Dim3
from kernellab.launch.plan import Launch
from kernellab.ptx.origins import Slot
from kernellab.ptx.synchronisation import orders_blocks_by_hand, orders_threads_by_hand
from kernellab.views import report as view
from kernellab.views.display import Displayed

_BUDGET = 1_200_000


@dataclass(frozen=True)
class Finding:
    kind: str
    line: int | None
    message: str
    block: Dim3 | None = None
    thread: Dim3 | None = None
    argument: str | None = None
    index: int | None = None
    other_line: int | None = None
    """With `other_thread`, the second access of a race."""
    other_thread: Dim3 | None = None


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    title: str
    device: str
    findings: list[Finding]
    warnings: list[str]
    """What may be meant, such as an output that is only partly written."""
    uncovered: list[str]
    """What was not checked."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def _text(self) -> str:
        return view.text(self.title, self.device, self._findings(), self.warnings, self.uncovered)

    def _html(self) -> str:
        return view.html(self.title, self.device, self._findings(), self.warnings, self.uncovered)

    def _findings(self) -> list[tuple[str, str]]:
        return [(item.kind, item.message.removeprefix(self.title).lstrip(",: ")) for item in self.findings]


def _finding(hazard: Hazard) -> Finding:
    fault, other = hazard.fault, hazard.other
    second = (other.line, other.thread) if other else (None, None)
    return Finding(fault.kind, fault.line, str(fault), fault.block, fault.thread, fault.argument, fault.index, *second)


def check(instance: Instance, launch: Launch) -> Report:
    if launch.is_empty:
        return Report(str(launch), device().name, [], ["The grid is empty, so nothing ran."], [])
    image = instance.image_to_run(launch)
    uncovered = launch.arguments.unrestored
    try:
        recording = record(image, launch, _BUDGET, whole_grid=True)
    except KernelFault as fault:
        if fault.context_lost:
            raise
        uncovered.append("Races are looked for once this is fixed.")
        return Report(str(launch), device().name, [_finding(Hazard(fault))], [], uncovered)
    uncovered += [f"Bounds were not checked for {what}." for what in image.uncovered(launch)]
    findings = [_finding(hazard) for hazard in _hazards(recording, uncovered)]
    unique = {(item.kind, item.line, item.other_line): item for item in reversed(findings)}
    return Report(str(launch), device().name, [*unique.values()][::-1], list(_partly_written(recording)), uncovered)


def _hazards(recording: Recording, uncovered: list[str]) -> Iterator[Hazard]:
    launch, hazards = recording.launch, Hazards(recording)
    functions, blocks = launch.entry.reachable[0], math.prod(launch.grid)
    if len(recording.blocks) < blocks:
        uncovered.append(f"Races within a block were looked for in {len(recording.blocks):,} of {blocks:,} blocks.")
    if not recording.complete.all():
        uncovered.append("Races within a block were looked for only in the first part of its run.")
    unseen = sorted({item.mnemonic for item in recording.traced.uncovered})
    uncovered += [f"Races were not looked for in `{mnemonic}`." for mnemonic in unseen]

    if reason := orders_blocks_by_hand(functions):
        uncovered.append(f"Global writes were not compared, because the kernel orders them by itself ({reason}).")
    else:
        yield from hazards.between_blocks()
    if own_way := orders_threads_by_hand(functions):
        uncovered.append(
            f"Shared memory and barriers were not checked, because the kernel orders them by itself ({own_way})."
        )
        return
    if partial := list(hazards.partial_barriers()):
        uncovered.append("Races within a block are looked for once every thread reaches its barriers.")
        yield from partial
        return
    touches = hazards.shared_touches()
    yield from hazards.races(touches, "shared")
    if not any("store" in item.modifiers or item.opcode == "cp" for item in recording.traced.uncovered):
        yield from hazards.unwritten_reads(touches)
    if not reason:
        yield from hazards.races(hazards.global_stores(), "global")


def _partly_written(recording: Recording) -> Iterator[str]:
    for item, (unit, shadow) in recording.shadows.items():
        if {None, Slot(item.position, item.offset)} & recording.traced.unshadowed or shadow.all():
            continue
        itemsize = item.array.dtype.itemsize
        written, first = np.count_nonzero(shadow) * unit // itemsize, int(np.argmin(shadow != 0)) * unit // itemsize
        yield (
            f"{item.name} is only partly written: {written:,} of its {item.array.size:,} elements, and not "
            f"{item.name}[{first}]. Is the grid large enough?"
        )
