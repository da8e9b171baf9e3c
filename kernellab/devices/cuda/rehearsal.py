"""Runs on the user's own data that leave no trace."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
from cuda.bindings import driver as cu

from kernellab.devices.cuda.driver import call
from kernellab.devices.cuda.ordering import cupy_stream, is_capturing
from kernellab.devices.cuda.snapshot import Snapshot
from kernellab.devices.cuda.stopwatch import Eviction, Stopwatch
from kernellab.devices.protocol import Sampler
from kernellab.errors import UnsupportedError
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.arrays import describe
from kernellab.launch.plan import Launch


@dataclass(frozen=True)
class Loan:
    """A launch's data on the GPU, and a copy to put back."""

    stream: int
    addresses: dict[ArrayArgument, int]
    snapshot: Snapshot
    eviction: Eviction | None


@dataclass
class CudaRehearsal:
    launch: Launch
    loan: Loan
    stopwatch: Stopwatch
    queue: Callable[[], None]
    checked_run: Callable[[float | None, bool], float]
    restores: bool

    def check(self, timeout: float | None, *, again: bool = False) -> float:
        return self.checked_run(timeout, again)

    def run(self) -> None:
        self.queue()
        call(cu.cuStreamSynchronize, self.loan.stream)

    def restore(self) -> None:
        call(cu.cuCtxSynchronize)  # CuPy's stream may still be reading the results
        self.loan.snapshot.restore()

    def sampler(self) -> Sampler:
        self.restore()
        snapshot = self.loan.snapshot if self.restores else None
        return self.stopwatch.sampler(self.queue, self.loan.stream, snapshot, self.loan.eviction, one_launch=True)

    def bytes_of(self, item: ArrayArgument) -> Any:
        memory = cupy.cuda.UnownedMemory(
            self.loan.addresses[item], item.array.nbytes, self, cupy.cuda.runtime.getDevice()
        )
        return cupy.ndarray((item.array.nbytes,), "uint8", cupy.cuda.MemoryPointer(memory, 0))

    def overwrite(self, item: ArrayArgument, data: Any) -> None:
        call(cu.cuCtxSynchronize)
        call(cu.cuMemcpyDtoDAsync, self.loan.addresses[item], data.data.ptr, data.size, self.loan.stream)

    def values(self) -> list[Any]:
        values = list(self.launch.arguments.values)
        for item in self.launch.arguments.arrays:
            if item.written and item.array.host is not None and item.array.owner is values[item.position]:
                values[item.position] = self.bytes_of(item).get().view(item.array.dtype).reshape(item.array.shape)
        return values


@contextmanager
def function_rehearsal(
    stopwatch: Stopwatch, function: Callable[..., object], args: Sequence[Any], *, cold: bool, restore: bool
) -> Iterator[Sampler]:
    arrays = [array for value in args if (array := describe(value)) and array.size]
    torch, tensors = (
        sys.modules.get("torch"),
        [array for array in arrays if array.library == "torch" and array.host is None],
    )
    stream = torch.cuda.current_stream().cuda_stream if torch and tensors else cupy_stream()
    if is_capturing(stream):
        raise UnsupportedError("Nothing can be timed while a CUDA graph is being captured.")
    on_host = [(array.host, array.host.copy()) for array in arrays if array.host is not None and array.writable]
    call(cu.cuCtxSynchronize)
    eviction = stopwatch.eviction(stream) if cold else None
    try:
        with Snapshot([array.extent for array in arrays if array.host is None], stream, stopwatch.helpers) as snapshot:
            function(*args)  # libraries compile and plan on their first call
            call(cu.cuCtxSynchronize)
            changed = snapshot.changed() if restore else None
            yield stopwatch.sampler(lambda: function(*args), stream, changed, eviction, one_launch=False)
            call(cu.cuCtxSynchronize)
    finally:
        for view, saved in on_host:
            view[...] = saved
