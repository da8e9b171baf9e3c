"""Stretches of memory, and where a launch's arrays lie in them. Jobs work on these, and not on any library's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.datatypes import DType
from kernellab.launch.arguments import Arguments
from kernellab.launch.arrays import Array, Library, bytes_at
from kernellab.launch.plan import Launch
from kernellab.launch.staging import HostBuffer, copied_together, host_buffers

ALIGNMENT = 256
"""That of a GPU's allocations. A copy keeps its original's address modulo this."""

_NO_LIBRARY = Library()


@dataclass(frozen=True, eq=False)
class Buffer:
    address: int
    size: int
    host: NDArray[np.uint8] | None = None
    """Its bytes, if they are in host memory."""
    in_place: bool = True
    """Whether kernels can use it where it is. Host memory has to be copied, unless it is mapped or the CPU device's."""
    padding: int = 0
    """How far past an aligned address a copy has to start."""
    owner: Any = None
    """What keeps the memory alive."""

    @classmethod
    def on_device(cls, address: int, size: int, owner: Any = None) -> Buffer:
        return cls(address, size, padding=address % ALIGNMENT, owner=owner)

    @classmethod
    def on_host(cls, data: NDArray[np.uint8] | bytes, padding: int = 0, owner: Any = None) -> Buffer:
        view = np.frombuffer(data, np.uint8)
        return cls(view.ctypes.data, view.size, view, False, padding, owner)

    def part(self, offset: int, size: int) -> Buffer:
        host = None if self.host is None else self.host[offset : offset + size]
        return Buffer(self.address + offset, size, host, self.in_place, (self.padding + offset) % ALIGNMENT, self)

    def as_array(self, shape: tuple[int, ...], dtype: DType, gpu: int | None = None) -> Array:
        host = None if self.host is None else self.host.view(dtype).reshape(shape)
        return Array(self, _NO_LIBRARY, self.address, shape, dtype, host=host, gpu=gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.host is not None:
            return Buffer.on_host, (self.host, self.padding)
        if self.size:
            raise TypeError("An address on a GPU means nothing to another process.")
        return Buffer.on_device, (self.address, 0)


@dataclass(frozen=True)
class Place:
    """Where an array lies. Arrays that overlap are in one buffer, so that they overlap in a copy too."""

    buffer: Buffer
    offset: int


def place_arrays(arguments: Arguments) -> dict[str, Place]:
    """By the arrays' names. Nothing is copied, except a host array that is not contiguous."""
    places: dict[str, Place] = {}
    for staged in host_buffers(item for item in arguments.arrays if item.needs_copy):
        buffer = Buffer.on_host(staged.data, staged.padding, owner=staged)
        places |= {item.name: Place(buffer, offset) for item, offset in staged.offsets.items()}
    for run in copied_together(item for item in arguments.arrays if not item.needs_copy):
        start = run[0].array.address
        size = max(item.array.address + item.array.nbytes for item in run) - start
        buffer = Buffer.on_device(start, size, owner=run)
        if run[0].is_shared:
            buffer = replace(buffer, host=bytes_at(start, size))
        places |= {item.name: Place(buffer, item.array.address - start) for item in run}
    return places


def write_back(places: Mapping[str, Place]) -> None:
    """Once the buffers hold a launch's results, puts them in the host arrays that are not contiguous."""
    for buffer in {place.buffer for place in places.values()}:
        if isinstance(buffer.owner, HostBuffer):
            buffer.owner.write_back()


def moved(launch: Launch, homes: Mapping[str, Buffer]) -> Launch:
    """The same launch on other memory. `homes` has each array's bytes, by its name."""
    arguments, arrays = launch.arguments, []
    for item in arguments.arrays:
        home = homes[item.name]
        array = replace(home.as_array(item.array.shape, item.array.dtype), writable=item.array.writable)
        arrays.append(replace(item, array=array, is_shared=home.host is not None))
    packed = arguments.with_addresses({item: homes[item.name].address for item in arguments.arrays})
    return launch.with_arguments(replace(arguments, packed=tuple(packed), arrays=tuple(arrays)))


def without_data(launch: Launch) -> Launch:
    """A launch that holds none of this process's objects. Its arrays have only their shapes and dtypes."""
    arrays = []
    for item in launch.arguments.arrays:
        bare = Array(None, _NO_LIBRARY, 0, item.array.shape, item.array.dtype, writable=item.array.writable)
        arrays.append(replace(item, array=bare, given=None))
    launch = launch.with_arguments(replace(launch.arguments, values=(), arrays=tuple(arrays)))
    return replace(launch, scope=replace(launch.scope, spec=replace(launch.spec, stream=None)))
