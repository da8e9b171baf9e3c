"""A build on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from cuda.bindings import driver as cu

from kernellab.compiler.build import Build, Global
from kernellab.devices.cuda.driver import call
from kernellab.devices.cuda.loading import Cubin
from kernellab.devices.cuda.ordering import ordered, streams_for
from kernellab.devices.cuda.printing import device_output
from kernellab.devices.cuda.shortcuts import learn
from kernellab.devices.cuda.snapshot import Snapshot
from kernellab.devices.cuda.stopwatch import Stopwatch
from kernellab.devices.cuda.transfer import Transfer, check_foreign_arrays
from kernellab.devices.protocol import Sampler, Shortcuts
from kernellab.errors import ArgumentError, UnsupportedError
from kernellab.launch.arrays import mark_written
from kernellab.launch.plan import Launch


class CudaImage:
    def __init__(self, build: Build, stopwatch: Callable[[], Stopwatch]) -> None:
        self.build = build
        self.cubin = Cubin(build.cubin)
        self._stopwatch = stopwatch

    def read(self, variable: Global) -> bytes:
        data = bytearray(variable.type.size)
        call(cu.cuCtxSynchronize)
        call(cu.cuMemcpyDtoH, data, self.cubin.variable(variable.symbol)[0], len(data))
        return bytes(data)

    def write(self, variable: Global, data: bytes) -> None:
        call(cu.cuCtxSynchronize)  # kernels in flight, on any stream, keep the old value
        call(cu.cuMemcpyHtoD, self.cubin.variable(variable.symbol)[0], data, len(data))
        call(cu.cuCtxSynchronize)

    def run(self, launch: Launch) -> None:
        arguments, streams = launch.arguments, streams_for(launch)
        check_foreign_arrays(launch)
        on_host = [item.name for item in arguments.arrays if item.array.host is not None]
        if on_host and streams.capturing:
            raise ArgumentError(
                f"{launch.entry.signature}\n  {on_host[0]} is a host array, but a CUDA graph is being captured, "
                "and its copy would be gone when the graph runs. Pass a device array."
            )
        prints = launch.entry.prints and not streams.capturing
        with ExitStack() as stack:
            stream = stack.enter_context(ordered(streams))
            transfer = Transfer(arguments, stream) if on_host else None
            if prints:
                stack.enter_context(device_output(show=True))
            self.cubin.prepare(launch, stream, arguments.with_addresses(transfer.addresses if transfer else {}))()
            if transfer:
                transfer.copy_back()
            elif prints:
                call(cu.cuStreamSynchronize, stream)
        for item in arguments.arrays:
            if item.written:
                mark_written(item.array)

    def shortcut(self, launch: Launch, shortcuts: Shortcuts) -> Callable[..., None] | None:
        return learn(self.cubin.function(launch.entry.symbol), launch, shortcuts)

    @contextmanager
    def rehearsal(self, launch: Launch, *, cold: bool, restore: bool) -> Iterator[Sampler]:
        arguments, streams, stopwatch = launch.arguments, streams_for(launch), self._stopwatch()
        if streams.capturing:
            raise UnsupportedError("A kernel cannot be timed while a CUDA graph is being captured.")
        check_foreign_arrays(launch)
        with ExitStack() as stack:
            call(cu.cuCtxSynchronize)
            stream = streams.main
            transfer = Transfer(arguments, stream)
            queue = self.cubin.prepare(launch, stream, arguments.with_addresses(transfer.addresses))
            written = [item for item in arguments.arrays if item.written]
            regions = [(transfer.addresses.get(item, item.array.address), item.array.nbytes) for item in written]
            regions += [self.cubin.variable(variable.name) for variable in launch.entry.mutable_variables]
            if launch.entry.prints:
                stack.enter_context(device_output(show=False))
            eviction = stopwatch.eviction(stream) if cold else None  # before the snapshot, which can do without room
            snapshot = stack.enter_context(Snapshot(regions, stream, stopwatch.helpers))
            yield stopwatch.sampler(queue, stream, snapshot if restore else None, eviction)
