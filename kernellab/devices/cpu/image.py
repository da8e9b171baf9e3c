"""A build on the CPU device."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache

import numpy as np

from kernellab.compiler.build import Build, Global
from kernellab.devices.cpu.assembly import Executable, assemble
from kernellab.devices.cpu.heap import Heap
from kernellab.devices.cpu.lowering import Unsupported, lower
from kernellab.devices.cpu.memory import Memory
from kernellab.devices.cpu.running import Run
from kernellab.devices.cpu.variables import Variables
from kernellab.devices.faults import Site
from kernellab.devices.protocol import Sampler, Shortcuts
from kernellab.errors import UnsupportedError, quoted
from kernellab.launch.arrays import mark_written
from kernellab.launch.plan import Launch

_heap = cache(Heap)  # one for the device, as on a GPU


class CpuImage:
    def __init__(self, build: Build) -> None:
        self.build = build
        self.variables = Variables(build.module)
        self._executables: dict[str, Executable] = {}

    def read(self, variable: Global) -> bytes:
        return self.variables.bytes_of(self.build.module.variables[variable.symbol]).tobytes()

    def write(self, variable: Global, data: bytes) -> None:
        self.variables.bytes_of(self.build.module.variables[variable.symbol])[: len(data)] = np.frombuffer(
            data, np.uint8
        )

    def _executable(self, launch: Launch) -> Executable:
        symbol, source = launch.entry.symbol, self.build.request.source
        if symbol not in self._executables:
            try:
                self._executables[symbol] = assemble(lower(self.build.module, symbol))
            except Unsupported as error:
                what = f"`{error.instruction.mnemonic}`" + f" with {error.detail}" * bool(error.detail)
                line = Site(launch, error.instruction).line
                number = (line or 0) + source.line_offset
                raise UnsupportedError(
                    f"{launch.entry.name}{f', line {number}' * bool(line)}: the CPU device cannot run {what}. "
                    f"This kernel needs a GPU.{quoted(number, source.line(line))}",
                    line,
                ) from None
        if launch.cluster is not None:
            raise UnsupportedError(f"{launch.entry.name}: the CPU device cannot run clusters. This launch needs a GPU.")
        return self._executables[symbol]

    def run(self, launch: Launch) -> None:
        executable = self._executable(launch)
        uses_heap = {"malloc", "free"} & self.build.module.functions.keys() or _heap.cache_info().currsize
        heap = _heap() if uses_heap else None
        memory = Memory(launch, executable.listing, self.variables, heap.memory if heap else None)
        run = Run(launch, executable, memory, heap)
        try:
            run.wait()
        finally:
            memory.write_back()
            for item in launch.arguments.arrays:
                if item.written:
                    mark_written(item.array)
            if output := run.services.output:
                print(output, end="", flush=True)

    def shortcut(self, launch: Launch, shortcuts: Shortcuts) -> None:
        return None

    def rehearsal(self, launch: Launch, *, cold: bool, restore: bool) -> AbstractContextManager[Sampler]:
        raise UnsupportedError("The CPU device does not time kernels.")
