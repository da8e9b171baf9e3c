"""The devices that run kernels, and the choice between them."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cache

from kernellab import targets
from kernellab.context import notebook
from kernellab.devices.protocol import Device
from kernellab.devices.survey import survey
from kernellab.errors import UnsupportedError, warn

_DEFAULT_ARCH = "sm_90"


def device() -> Device:
    """CuPy's current GPU if there is one, or else the built-in CPU device. KERNELLAB_DEVICE forces either."""
    choice = os.environ.get("KERNELLAB_DEVICE", "").strip().lower()
    if choice not in ("", "cuda", "cpu"):
        raise UnsupportedError(f"KERNELLAB_DEVICE is {choice!r}, but must be cuda or cpu.")
    if choice != "cpu":
        found = survey()
        if found.gpus and not found.problem:
            from kernellab.devices.cuda.device import current

            return current()
        if choice == "cuda":
            raise UnsupportedError(f"KERNELLAB_DEVICE is cuda. {found.problem or 'There is no NVIDIA GPU here.'}")
        if found.problem:
            _warn_once(f"Kernels will run on the CPU device. {found.problem}")
    if arch := os.environ.get("KERNELLAB_ARCH"):
        return _cpu(arch)
    name, arch, sm_count = notebook.latest_gpu() or (None, _DEFAULT_ARCH, None)
    return _cpu(arch, name, sm_count) if arch in targets.known() else _cpu(_DEFAULT_ARCH)


@cache
def _warn_once(message: str) -> None:
    warn(message)


@cache
def _cpu(arch: str, name: str | None = None, sm_count: int | None = None) -> Device:
    from kernellab.devices.cpu.device import CpuDevice

    try:
        target = targets.named(arch)
        return CpuDevice(replace(target, name=name or target.name, sm_count=int(sm_count or target.sm_count)))
    except ValueError as error:
        raise UnsupportedError(f"KERNELLAB_ARCH: {error}") from None
