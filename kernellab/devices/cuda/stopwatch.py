"""Times GPU work with CUDA events, leaving out the time that it takes to launch."""

from __future__ import annotations

import ctypes
import statistics
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cu

from kernellab.devices.cuda.driver import call
from kernellab.devices.cuda.helpers import Helpers
from kernellab.devices.cuda.snapshot import Snapshot
from kernellab.devices.cuda.transfer import allocate
from kernellab.devices.protocol import Sampler
from kernellab.errors import LaunchError
from kernellab.targets import Target

_SAMPLES = 32  # at a time
_CALIBRATIONS = 18
# Behind one gate. On an H100, events with more than about nine launches queued after them read 0.8 µs higher, and
# far less steadily, than the rest.
_LAUNCHES = 6
_PATIENCE_NS = 20_000_000
_EVICTION_FACTOR = 3  # L2 is no true LRU cache, so reading its size once leaves some lines
_CHAIN = 100
_RESOLUTION_US = 0.032

Work = Callable[[], object]


@dataclass(frozen=True)
class Eviction:
    queue: Work
    memory: Any


class Stopwatch:
    def __init__(self, target: Target, l2_bytes: int) -> None:
        self.helpers = Helpers(target)
        self._l2_bytes = l2_bytes
        host = call(cu.cuMemHostAlloc, 16, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self._flags_on_gpu = int(call(cu.cuMemHostGetDevicePointer, host, 0))
        self._flags = (ctypes.c_uint64 * 2).from_address(int(host))
        self._flags[:] = [0, 0]
        self._events = [(call(cu.cuEventCreate, 0), call(cu.cuEventCreate, 0)) for _ in range(_LAUNCHES)]
        self._lock = threading.RLock()
        self._empty_kernel_us = self._time_empty_kernel()

    def eviction(self, stream: int) -> Eviction:
        size = _EVICTION_FACTOR * self._l2_bytes
        if (memory := allocate(size)) is None:
            raise LaunchError(f'cache="cold" needs {size >> 20} MiB of free GPU memory to push the data out of L2.')
        return Eviction(self.helpers.prepare("evict", size // 16, stream, memory.ptr, size // 16, 2**63), memory)

    def sampler(
        self, work: Work, stream: int, snapshot: Snapshot | None, eviction: Eviction | None, *, one_launch: bool
    ) -> Sampler:
        """Unless `work` is known to be `one_launch`, each call of it has a gate to itself."""
        steps = [eviction.queue] if eviction else []
        launches = 1 + len(steps) + (snapshot.launches if snapshot else 0)
        most = max(1, _LAUNCHES // launches) if one_launch else 1
        if snapshot is not None and snapshot.blocks_host:
            most = 1
        elif snapshot is not None:
            steps.insert(0, snapshot.restore)
        overhead_us = self._overhead_us(stream, most)
        waits = 0

        def sample(count: int) -> list[float]:
            nonlocal waits
            readings: list[float] = []
            while left := min(count, _SAMPLES) - len(readings):
                if snapshot is not None and snapshot.blocks_host:
                    snapshot.restore()
                # If the gate gives up twice, the work itself waits for the GPU.
                readings += self._batch(work, stream, steps, min(left, most), 0 if waits > 1 else _PATIENCE_NS)
                waits += self._flags[0] == self._flags[1]
            return [max(reading - overhead_us, _RESOLUTION_US) for reading in readings]

        return sample

    def _batch(
        self, work: Work, stream: int, steps: list[Work], count: int, patience_ns: int = _PATIENCE_NS
    ) -> list[float]:
        """What the events read round `work`, `count` times, with `steps` before each."""
        with self._lock:
            ticket = self._flags[0] + 1
            try:
                self.helpers.prepare("gate", 1, stream, self._flags_on_gpu, ticket, patience_ns)()
                for start, end in self._events[:count]:
                    for step in steps:
                        step()
                    call(cu.cuEventRecord, start, stream)
                    work()
                    call(cu.cuEventRecord, end, stream)
            finally:
                self._flags[0] = ticket
            call(cu.cuStreamSynchronize, stream)
            return [1000 * call(cu.cuEventElapsedTime, start, end) for start, end in self._events[:count]]

    def _overhead_us(self, stream: int, batch: int) -> float:
        """What a pair of events adds to any kernel: their reading for an empty one, less that one's true time."""
        nothing = self.helpers.prepare("nothing", 1, stream)
        batches = (self._batch(nothing, stream, [], batch) for _ in range(0, _CALIBRATIONS, batch))
        return statistics.median(reading for readings in batches for reading in readings) - self._empty_kernel_us

    def _time_empty_kernel(self) -> float:
        """In a graph, kernels follow each other with next to no gap, and the events' cost is spread over them all."""
        stream = int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        nothing = self.helpers.prepare("nothing", 1, stream)
        call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        for _ in range(_CHAIN):
            nothing()
        graph = call(cu.cuStreamEndCapture, stream)
        chain = call(cu.cuGraphInstantiate, graph, 0)
        try:
            call(cu.cuGraphLaunch, chain, stream)
            return statistics.median(self._batch(lambda: call(cu.cuGraphLaunch, chain, stream), stream, [], 5)) / _CHAIN
        finally:
            cu.cuGraphExecDestroy(chain)
            cu.cuGraphDestroy(graph)
            cu.cuStreamDestroy(stream)
