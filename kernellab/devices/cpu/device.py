"""The device that stands for a GPU where there is none."""

from __future__ import annotations

from types import ModuleType
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from kernellab import targets
from kernellab.compiler.build import Build
from kernellab.devices.protocol import Image
from kernellab.errors import UnsupportedError
from kernellab.launch.plan import Launch
from kernellab.targets import Target


class CpuDevice:
    kind = "cpu"
    identity = "cpu"
    gpu: int | None = None
    xp: ModuleType = np
    why_untimed: str | None = "there is no GPU here, and how long a CPU takes says nothing about a GPU"

    def __init__(self, target: Target) -> None:
        self.target = target
        self.arch = target.arch
        self.name = f"CPU standing in for {target.name}"

    def __repr__(self) -> str:
        return f"{self.name} ({self.arch})"

    def adapt(self, build: Build) -> tuple[Build, Target]:
        return build, self.target if build.arch == self.arch else targets.named(build.arch)

    def adopt_thread(self) -> None:
        pass

    def get_ready(self, launch: Launch) -> None:
        pass

    def function_rehearsal(self, function: object, args: object, *, cold: bool, restore: bool) -> NoReturn:
        raise UnsupportedError(f"Nothing is timed: {self.why_untimed}.")

    def mapped_bytes(self, size: int) -> NDArray[np.uint8]:
        from kernellab.devices.cpu.variables import aligned_zeros

        return aligned_zeros(size)

    def lost(self) -> None:
        return None

    def load(self, build: Build) -> Image:
        from kernellab.devices.cpu.image import CpuImage  # compiling and occupancy have no need of it

        return CpuImage(build)
