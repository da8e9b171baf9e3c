"""A GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, cached_property
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cupy
import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from kernellab import targets
from kernellab.compiler import pipeline
from kernellab.compiler.build import Build
from kernellab.devices.cuda.checking import guarded_cubin
from kernellab.devices.cuda.driver import call
from kernellab.devices.cuda.image import CudaImage
from kernellab.devices.cuda.rehearsal import function_rehearsal
from kernellab.devices.cuda.stopwatch import Stopwatch
from kernellab.devices.protocol import Sampler
from kernellab.devices.survey import survey
from kernellab.errors import KernelFault, LaunchError, UnsupportedError
from kernellab.launch.plan import Launch
from kernellab.targets import Target, capability


class CudaDevice:
    kind = "cuda"
    xp: ModuleType = cupy
    why_untimed: str | None = None

    def __init__(self, ordinal: int) -> None:
        self.gpu: int | None = ordinal
        self.name, self.arch = survey().gpus[ordinal]
        if self.arch not in targets.known():
            raise UnsupportedError(f"GPU {ordinal}, {self.name}, is {self.arch}, which kernellab does not support.")
        self.target = replace(targets.named(self.arch), name=self.name, sm_count=self.attribute("MULTIPROCESSOR_COUNT"))
        self.context = call(cu.cuDevicePrimaryCtxRetain, ordinal)
        self._retargeted: WeakKeyDictionary[Build, Build] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"{self.name} ({self.arch})"

    def attribute(self, name: str) -> int:
        return call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.gpu)

    @cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self.target, self.attribute("L2_CACHE_SIZE"))

    def adapt(self, build: Build) -> tuple[Build, Target]:
        if capability(build.arch) == capability(self.arch):
            return build, self.target
        if capability(build.arch) > capability(self.arch) or build.arch[-1] in "af":
            raise UnsupportedError(f"This module was built for {build.arch}, which {self!r} cannot run. Drop `arch`.")
        if build not in self._retargeted:
            self._retargeted[build] = pipeline.retarget(build, self.arch)
        return self._retargeted[build], self.target

    @property
    def identity(self) -> str:
        return bytes(call(cu.cuDeviceGetUuid, self.gpu).bytes).hex()

    def adopt_thread(self) -> None:
        cupy.cuda.Device(self.gpu).use()
        call(cu.cuCtxSetCurrent, self.context)

    def get_ready(self, launch: Launch) -> None:
        if launch.spec.checked is not False:
            guarded_cubin(launch, quick=True)

    def function_rehearsal(
        self, function: Callable[..., object], args: Sequence[Any], *, cold: bool, restore: bool
    ) -> AbstractContextManager[Sampler]:
        return function_rehearsal(self.stopwatch, function, args, cold=cold, restore=restore)

    def mapped_bytes(self, size: int) -> NDArray[np.uint8]:
        # From CuPy's pool, since giving pinned memory back to the driver waits for every running kernel.
        try:
            data = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        except RuntimeError as error:
            raise LaunchError(f"The driver cannot map {size} bytes of host memory: {error}.") from None
        data[:] = 0
        return data

    def lost(self) -> KernelFault | None:
        try:
            call(cu.cuCtxSynchronize)
        except KernelFault as fault:
            return fault
        return None

    def load(self, build: Build) -> CudaImage:
        return CudaImage(build, lambda: self.stopwatch)


_device = cache(CudaDevice)


def current() -> CudaDevice:
    device = _device(cupy.cuda.runtime.getDevice())
    if not int(call(cu.cuCtxGetCurrent)):  # a new thread has no context until the runtime needs one
        call(cu.cuCtxSetCurrent, device.context)
    return device
