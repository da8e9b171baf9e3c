"""A program's kernels and variables on the CPU device."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.build import Build, Entry
from kernellab.compiler.symbols import readable
from kernellab.devices.cpu.heap import Heap
from kernellab.devices.cpu.image import prepare
from kernellab.devices.cpu.running import Run
from kernellab.devices.cpu.variables import Variables
from kernellab.devices.faults import Site
from kernellab.errors import KernelFault
from kernellab.launch.arguments import Arguments, ArrayArgument
from kernellab.launch.arrays import Array, bytes_at
from kernellab.launch.geometry import blocks_per_sm, dim3, largest_block
from kernellab.launch.libraries.numpy_arrays import NUMPY
from kernellab.launch.names import Names
from kernellab.launch.plan import Launch
from kernellab.launch.scope import Scope, Variant
from kernellab.launch.spec import Spec
from kernellab.launch.strided import View
from kernellab.programs import settings
from kernellab.programs.allocations import words_of
from kernellab.programs.building import Executable
from kernellab.programs.channel import Channel, Geometry
from kernellab.programs.cuda_errors import Code
from kernellab.programs.stand_in.failure import Failure
from kernellab.programs.stand_in.memory import Allocation, Kind, Memory
from kernellab.targets import Target, capability

_WIDEST_ELEMENT = 16
_ONE_BLOCK = (1, 1, 1)


@dataclass
class _Kernel:
    build: Build
    entry: Entry
    most_shared: int
    carveout: int | None = None


class Kernels:
    def __init__(self, executable: Executable, target: Target, memory: Memory, channel: Channel) -> None:
        self._executable, self._target, self._memory, self._channel = executable, target, memory, channel
        self.symbols: dict[int, str] = {}
        """Of the kernels and the variables, by the address that the host's code names each by."""
        self.managed: dict[str, int] = {}
        """For each managed variable, where the host's code keeps its address."""
        self.heap = Heap()
        self.printed: list[str] = []
        """What kernels have printed since the program last waited for them."""
        self._kernels: dict[int, _Kernel] = {}
        self._variables_by_symbol: dict[str, Allocation] = {}
        self.stopped_in: Site | None = None
        self._counts: Counter[tuple[int, Geometry]] = Counter()
        self._number = 0  # of the last launch, among those like it
        self._running: Run | None = None

    # Variables

    @cached_property
    def _variables(self) -> dict[Build, Variables]:
        def allocate(size: int) -> NDArray[np.uint8]:
            return bytes_at(self._memory.reserve(size, Kind.MANAGED if self.managed else Kind.DEVICE), size)

        loaded = {build: Variables(build.module, allocate) for build in self._executable.builds}
        for variables in loaded.values():
            for variable in variables.addresses:
                if variable.name in self.symbols.values():
                    kind = Kind.MANAGED if variable.name in self.managed else Kind.DEVICE
                    start = variables.bytes_of(variable).ctypes.data
                    allocation = Allocation(start, variable.size, kind, variable=readable(variable.name))
                    self._variables_by_symbol[variable.name] = allocation
                    self._memory.live.add(allocation)
        for symbol, pointer in self.managed.items():
            self._channel.write(pointer, struct.pack("Q", self._variables_by_symbol[symbol].start))
        return loaded

    def load(self) -> None:
        self._variables  # noqa: B018

    def variable(self, shadow: int) -> Allocation:
        self.load()
        found = self._variables_by_symbol.get(self.symbols.get(shadow, "")) or self._memory.live.holding(shadow)
        if found is None or not found.variable:
            message = "is given something that is no __device__ or __constant__ variable. Pass the name, with no &."
            raise Failure(Code.cudaErrorInvalidSymbol, "copy", message)
        return found

    def reset(self) -> None:
        for variables in self._variables.values():
            for variable in variables.addresses:
                variables.bytes_of(variable)[:] = 0
                variables.initialise(variable)
        self._kernels.clear()
        self.heap = Heap()

    # Attributes

    def _kernel(self, function: int) -> _Kernel:
        if function not in self.symbols:
            raise Failure(Code.cudaErrorInvalidResourceHandle)
        if function not in self._kernels:
            build, entry = self._executable.kernel(self.symbols[function])
            self._kernels[function] = _Kernel(build, entry, settings.default_dynamic_shared(entry))
        return self._kernels[function]

    def describe(self, function: int, out: int) -> None:
        kernel = self._kernel(function)
        used, threads = kernel.entry.resources, largest_block(kernel.entry, self._target)[0]
        constant = self._variables[kernel.build].memory["const"].size
        facts = [used.registers, used.static_shared, used.local, constant, threads, kernel.most_shared]
        facts += [-1 if kernel.carveout is None else kernel.carveout, capability(kernel.build.arch)]
        self._channel.write(out, struct.pack("8q", *facts))

    def allow_shared(self, function: int, size: int) -> None:
        kernel = self._kernel(function)
        if size + kernel.entry.resources.static_shared > self._target.shared_per_block:
            raise Failure(Code.cudaErrorInvalidValue)
        kernel.most_shared = size

    def set_carveout(self, function: int, percent: int) -> None:
        self._kernel(function).carveout = percent if percent <= 100 else None

    def blocks_per_sm(self, function: int, threads: int, shared: int) -> int:
        kernel = self._kernel(function)
        if not threads:
            raise Failure(Code.cudaErrorInvalidValue)
        if shared > kernel.most_shared:
            return 0
        return blocks_per_sm(kernel.entry, self._target, threads, shared, kernel.carveout)

    # Launches

    def launch(self, function: int, geometry: Geometry, arguments_at: int) -> Launch:
        """Raises Failure if CUDA would refuse it, and KernelFault."""
        kernel = self._kernel(function)
        if refusal := settings.refusal(geometry, kernel.entry, self._target, kernel.most_shared):
            raise Failure(refusal.code)
        variables = self._variables[kernel.build]
        packed = self._channel.read_arguments(arguments_at, [item.layout.size for item in kernel.entry.parameters])
        launch = self._planned(kernel, geometry, packed)
        self._counts[function, geometry] += 1
        self._number = self._counts[function, geometry]
        everything = {f"the allocation at {item.start:#x}": item.data for item in self._memory.live}
        self._running = run = prepare(launch, variables, everything, self.heap)
        try:
            run.wait(None)
        except KernelFault as fault:
            fault.args = ("\n".join([str(fault), *self._likely_causes(fault, launch, packed)]),)
            raise
        finally:
            self.printed.append(run.services.output)
        self.stopped_in = run.stopped_at
        return launch

    def cancel(self) -> None:
        if self._running is not None:
            self._running.cancel()

    def _planned(self, kernel: _Kernel, geometry: Geometry, packed: list[bytes]) -> Launch:
        entry, names = kernel.entry, self._parameter_names(kernel.entry)
        arrays = []
        for position, data in enumerate(packed):
            for offset, word in words_of(data):
                if allocation := self._memory.live.holding(word):
                    name = names[position] if len(data) == 8 else f"{names[position]}.(pointer at byte {offset})"
                    arrays.append(_as_argument(name, position, offset, allocation, word))
        arguments = Arguments((), tuple(packed), tuple(arrays), (), {})
        spec = Spec(entry.name, cooperative=geometry.cooperative)
        scope = Scope(spec, Variant(kernel.build, entry), self._target, arguments, Names(tuple(names), {}, entry.name))
        cluster = dim3(entry.tuning.get("reqnctapercluster", geometry.cluster))
        return Launch(geometry.grid, geometry.block, geometry.shared, None if cluster == _ONE_BLOCK else cluster, scope)

    def _parameter_names(self, entry: Entry) -> list[str]:
        """The PTX has none, so they are read from the source."""
        written = self._executable.definition_of(entry)
        return [
            written.arguments[position].name if written else f"argument {position + 1}"
            for position in range(len(entry.parameters))
        ]

    def _likely_causes(self, fault: KernelFault, launch: Launch, packed: list[bytes]) -> Iterator[str]:
        entry, written = launch.entry, self._executable.definition_of(launch.entry)
        strays = [
            (argument.name, address)
            for argument, data in zip(written.arguments if written else (), packed, strict=False)
            if argument.pointers and self._memory.live.holding(address := int.from_bytes(data, "little")) is None
        ]
        for name, address in strays:
            yield f"The program passed {self._memory.what_is_at(address)[0]} for {name}."
        if fault.address and not strays and not self._memory.is_in_arena(fault.address):
            yield "That may be a host address: from a reference, or in a struct or table that was copied as it was."
        if entry.dynamic_shared and not launch.shared:
            yield "The size of `extern __shared__` memory is the launch's third value: <<<grid, block, bytes>>>."
        if entry.syncs_grid and not launch.spec.cooperative:
            yield "A kernel that synchronises its grid needs cudaLaunchCooperativeKernel."
        if self._number > 1:
            yield f"This was launch number {self._number:,} of those like it. The run keeps the first's arguments."


def _as_argument(name: str, position: int, offset: int, allocation: Allocation, pointer: int) -> ArrayArgument:
    data, start = allocation.data, pointer - allocation.start
    return ArrayArgument(
        name,
        position,
        offset,
        Array.on_host(data, NUMPY, data),
        written=True,
        align=1,
        itemsize=_WIDEST_ELEMENT,
        is_shared=True,
        keeps_distance=True,
        view=View(start, (data.size - start,), (1,), data.dtype) if start else None,
        is_typed=False,
    )
