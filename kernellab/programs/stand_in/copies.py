"""Copies and memsets, with the mistakes that they can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernellab.launch.arrays import bytes_at
from kernellab.programs.channel import Channel
from kernellab.programs.cuda_errors import Code
from kernellab.programs.stand_in.failure import Failure
from kernellab.programs.stand_in.memory import Kind, Memory

# In the order of cudaMemcpyKind. Its first bit is set if the target is the device, and its second if the source is.
_DIRECTIONS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_DEFAULT = 4


class Extent(NamedTuple):
    width: int
    """In bytes."""
    height: int
    depth: int


class Rows(NamedTuple):
    """One side of a copy."""

    start: int
    pitch: int
    slice_pitch: int
    host_size: int = 0
    """Of the allocation that starts there, if it is one of `malloc`'s."""

    def span(self, extent: Extent) -> int:
        return (extent.depth - 1) * self.slice_pitch + (extent.height - 1) * self.pitch + extent.width

    def starts(self, extent: Extent) -> Iterator[int]:
        for z in range(extent.depth):
            for y in range(extent.height):
                yield self.start + z * self.slice_pitch + y * self.pitch


class Copier:
    def __init__(self, memory: Memory, channel: Channel, report: Callable[[Failure], None]) -> None:
        """`report` takes the mistakes with which CUDA goes on."""
        self._memory, self._channel, self._report = memory, channel, report

    def copy(self, direction: int, extent: Extent, to: Rows, source: Rows) -> None:
        if direction > _DEFAULT:
            raise Failure(Code.cudaErrorInvalidMemcpyDirection, "copy", "has a last argument that is no direction.")
        if not all(extent):
            return
        self._check_side(to, extent, "target")
        self._check_side(source, extent, "source")
        if direction != _DEFAULT:
            self._check_direction(direction, to.start, source.start)
        for target, origin in zip(to.starts(extent), source.starts(extent), strict=True):
            self._copy_row(target, origin, extent.width)

    def fill(self, value: int, extent: Extent, to: Rows) -> None:
        if not all(extent):
            return
        if self._memory.known(to.start) is None:
            raise self._memory.failure("copy", "is given", to.start)
        self._check_side(to, extent, "target")
        for start in to.starts(extent):
            if self._memory.is_in_arena(start):
                bytes_at(start, extent.width)[:] = value
            else:
                self._channel.write(start, bytes([value]) * extent.width)

    def _check_side(self, rows: Rows, extent: Extent, role: str) -> None:
        if extent.height > 1 and rows.pitch < extent.width:
            message = f"has rows of {extent.width:,} bytes, but its {role}'s pitch is {rows.pitch:,}."
            raise Failure(Code.cudaErrorInvalidPitchValue, "copy", message)
        span, found = rows.span(extent), self._memory.live.holding(rows.start)
        if found is not None and span > (room := found.start + found.size - rows.start):
            name = f"its {role}, {found.variable}," if found.variable else f"its {role}"
            after = "" if rows.start == found.start else " from that address on"
            message = f"needs {span:,} bytes, but {name} has {room:,}{after}."
            raise Failure(Code.cudaErrorInvalidValue, "copy", message, found.frames)
        if found is None and (not rows.start or self._memory.is_in_arena(rows.start)):
            raise self._memory.failure("copy", f"has as its {role}", rows.start)
        if 0 < rows.host_size < span:
            message = f"needs {span:,} bytes, but its {role} on the host has {rows.host_size:,}."
            self._report(Failure(Code.cudaSuccess, "copy", message))

    def _check_direction(self, direction: int, to: int, source: int) -> None:
        """Pinned and managed memory will do for either side."""
        kinds = [found.kind if (found := self._memory.known(address)) else Kind.HOST for address in (to, source)]
        said = [bool(direction & 1), bool(direction & 2)]
        actual = [
            kind == Kind.DEVICE if kind in (Kind.HOST, Kind.DEVICE) else as_said
            for kind, as_said in zip(kinds, said, strict=True)
        ]
        if actual == said:
            return
        target_kind, source_kind = (kind.name.lower() for kind in kinds)
        message = f"is told cudaMemcpy{_DIRECTIONS[direction]}, but copies from {source_kind} to {target_kind} memory. "
        if actual == said[::-1]:
            message += "The target comes first, and the source second."
        elif Kind.HOST not in kinds or actual[0] != actual[1]:
            message += f"That is cudaMemcpy{_DIRECTIONS[actual[0] + 2 * actual[1]]}."
        else:
            message += "Pass a pointer from cudaMalloc, with no &. A __device__ variable needs cudaMemcpyToSymbol."
        if any(is_device and kind == Kind.HOST for is_device, kind in zip(said, kinds, strict=True)):
            raise Failure(Code.cudaErrorInvalidValue, "copy", message)
        self._report(Failure(Code.cudaSuccess, "copy", message))

    def _copy_row(self, to: int, source: int, size: int) -> None:
        is_here = self._memory.is_in_arena
        if is_here(to) and is_here(source):
            bytes_at(to, size)[:] = bytes_at(source, size)
        elif is_here(to):
            self._channel.read_into(bytes_at(to, size), source)
        else:
            row = bytes_at(source, size) if is_here(source) else np.frombuffer(self._channel.read(source, size), "u1")
            self._channel.write(to, row.data)
