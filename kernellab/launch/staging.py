"""Groups host arrays into the contiguous buffers that a device works on, keeping views of one buffer aliased."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.array_rules import same_view
from kernellab.launch.arrays import bytes_at


@dataclass
class HostBuffer:
    data: NDArray[np.uint8]
    """The bytes in C order: the arrays' own memory if they are contiguous, else a copy."""
    offsets: dict[ArrayArgument, int] = field(default_factory=dict)
    is_copy: bool = False

    @property
    def written(self) -> list[ArrayArgument]:
        return [item for item in self.offsets if item.written]

    @property
    def padding(self) -> int:
        """How far past an aligned address the bytes must start for every array among them to be aligned."""
        strictest = max(self.offsets, key=lambda item: item.align)
        return -self.offsets[strictest] % strictest.align

    def bytes_of(self, item: ArrayArgument) -> NDArray[np.uint8]:
        return self.data[self.offsets[item] :][: item.array.nbytes]

    def write_back(self) -> None:
        """Once `data` holds the results, put them in the arrays that it is a copy of."""
        if self.is_copy and self.written:
            array = self.written[0].array  # the others are the same view
            assert array.host is not None
            array.host[...] = self.data.view(array.dtype).reshape(array.shape)


def host_buffers(arrays: Iterable[ArrayArgument]) -> list[HostBuffer]:
    on_host = [item for item in arrays if item.array.host is not None]
    written = [item.array.host for item in on_host if item.written and item.array.host is not None]
    buffers: list[HostBuffer] = []
    contiguous: list[ArrayArgument] = []
    for item in sorted(on_host, key=lambda item: item.array.address):
        array = item.array
        assert array.host is not None
        if not array.contiguous:
            for buffer in buffers:
                if (other := next(iter(buffer.offsets)).array.host) is not None and same_view(other, array.host):
                    buffer.offsets[item] = 0
                    break
            else:
                buffers.append(HostBuffer(array.host.copy("C").reshape(-1).view(np.uint8), {item: 0}, is_copy=True))
        elif array.address % item.align and not any(np.may_share_memory(array.host, other) for other in written):
            buffers.append(_span([item]))  # it need not stay aliased, and could not be aligned along with others
        else:
            contiguous.append(item)
    return buffers + [_span(run) for run in copied_together(contiguous)]


def copied_together(items: Iterable[ArrayArgument]) -> list[list[ArrayArgument]]:
    """Groups contiguous arrays into those that have to stay in one piece of memory, each group in order of address."""
    runs: list[list[ArrayArgument]] = []
    reach = 0
    for item in sorted(items, key=lambda item: (item.array.address, item.array.nbytes)):
        touches = bool(runs) and item.array.address == reach
        if item.array.address >= reach and not (touches and _stays_beside(item, runs[-1][-1])):
            runs.append([])
        runs[-1].append(item)
        reach = max(reach, item.array.address + item.array.nbytes)
    return runs


def _stays_beside(item: ArrayArgument, neighbour: ArrayArgument) -> bool:
    """Views that only touch are parted if the kernel cannot tell, so that each gets guard zones and is aligned."""
    if not item.keeps_distance:
        return False
    own, other = (array.library.allocation(array) for array in (item.array, neighbour.array))
    if own is None or other is None:
        return not item.array.size  # one copy cannot span two allocations
    return own == other


def _span(items: list[ArrayArgument]) -> HostBuffer:
    start = items[0].array.address
    length = max(item.array.address + item.array.nbytes for item in items) - start
    data = bytes_at(start, length) if length else np.empty(0, np.uint8)
    return HostBuffer(data, {item: item.array.address - start for item in items})
