"""Keeps a copy of the memory that a kernel writes, to put it back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from copy import copy as shallow_copy

import cupy
import numpy as np
from cuda.bindings import driver as cu

from kernellab.devices.cuda.driver import call
from kernellab.devices.cuda.helpers import Helpers
from kernellab.devices.cuda.transfer import allocate


class Snapshot:
    """As a context manager it restores on leaving, however that comes about."""

    def __init__(self, regions: Iterable[tuple[int, int]], stream: int, helpers: Helpers) -> None:
        """`regions` are addresses and sizes."""
        self.stream = stream
        self._memory = []
        self._helpers = helpers
        self._on_gpu: dict[tuple[int, int, int], Callable[[], None]] = {}
        self._on_host = []
        for address, size in dict.fromkeys(region for region in regions if region[1]):
            if (memory := allocate(size + 16)) is not None:
                copy = memory.ptr + (address - memory.ptr) % 16
                call(cu.cuMemcpyDtoDAsync, copy, address, size, stream)
                self._memory.append(memory)
                self._on_gpu[address, copy, size] = helpers.prepare(
                    "copy", max(size // 16, 16), stream, address, copy, size
                )
            else:
                data = np.empty(size, np.uint8)
                call(cu.cuMemcpyDtoHAsync, data.ctypes.data, address, size, stream)
                self._on_host.append((address, data))

    @property
    def blocks_host(self) -> bool:
        """Whether `restore` waits for the stream, as a copy from pageable memory does."""
        return bool(self._on_host)

    @property
    def launches(self) -> int:
        return len(self._on_gpu)

    def changed(self) -> Snapshot:
        """One that restores only what differs now, so that the rest stays clean in the cache."""
        flags = cupy.zeros(len(self._on_gpu), "int32")
        call(cu.cuCtxSynchronize)
        for index, (address, saved, size) in enumerate(self._on_gpu):
            self._helpers.prepare("differs", size, self.stream, address, saved, size, flags.data.ptr + 4 * index)()
        call(cu.cuStreamSynchronize, self.stream)
        part = shallow_copy(self)
        part._on_gpu = dict(itertools.compress(self._on_gpu.items(), flags.tolist()))
        return part

    def restore(self) -> None:
        for address, data in self._on_host:
            call(cu.cuMemcpyHtoDAsync, address, data.ctypes.data, data.size, self.stream)
        for queue in self._on_gpu.values():
            queue()

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *exception: object) -> None:
        interrupt = None
        while True:
            try:
                self.restore()
                call(cu.cuStreamSynchronize, self.stream)
                break
            except KeyboardInterrupt as error:  # the user's data comes first
                interrupt = error
        if interrupt is not None:
            raise interrupt
