"""A cubin in the current context."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cuda.bindings import driver as cu

from kernellab.devices.cuda import driver
from kernellab.devices.cuda.driver import call
from kernellab.launch.plan import Launch
from kernellab.targets import DEFAULT_SHARED_LIMIT, PORTABLE_CLUSTER

_Attribute = cu.CUfunction_attribute


class Cubin:
    """It is never unloaded: a CUDA graph may hold one of its kernels for longer than Python holds this object."""

    def __init__(self, data: bytes) -> None:
        self._module = call(cu.cuModuleLoadData, data)
        self._functions: dict[str, int] = {}
        self._opted_in: dict[str, int] = {}

    def function(self, symbol: str) -> int:
        if symbol not in self._functions:
            self._functions[symbol] = int(call(cu.cuModuleGetFunction, self._module, symbol.encode()))
        return self._functions[symbol]

    def variable(self, symbol: str) -> tuple[int, int]:
        """Its address and size."""
        address, size = call(cu.cuModuleGetGlobal, self._module, symbol.encode())
        return int(address), size

    def prepare(self, launch: Launch, stream: int, parameters: Sequence[bytes]) -> Callable[[], None]:
        """A call that queues the launch."""
        symbol, function = launch.entry.symbol, self.function(launch.entry.symbol)
        driver.kernel_names[function] = launch.entry.name
        free = DEFAULT_SHARED_LIMIT - launch.entry.resources.static_shared
        if launch.shared > self._opted_in.get(symbol, free):
            most = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(cu.cuFuncSetAttribute, function, most, launch.shared)
            self._opted_in[symbol] = launch.shared
        if launch.cluster and launch.cluster[0] * launch.cluster[1] * launch.cluster[2] > PORTABLE_CLUSTER:
            call(cu.cuFuncSetAttribute, function, _Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        geometry = (*launch.grid, *launch.block, launch.shared)
        return driver.prepare(function, geometry, stream, parameters, attributes(launch))


def attributes(launch: Launch) -> driver.Attributes:
    return driver.Attributes(launch.cluster, bool(launch.spec.cooperative), launch.spec.carveout)
