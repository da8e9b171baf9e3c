"""A program's launch as a kernel's settings, and why CUDA would refuse it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from kernellab.compiler.build import Entry
from kernellab.launch import geometry as rules
from kernellab.launch.geometry import blocks_per_sm
from kernellab.programs.channel import Geometry
from kernellab.programs.cuda_errors import Code
from kernellab.targets import DEFAULT_SHARED_LIMIT, MAX_BLOCK, MAX_GRID, MAX_THREADS, Target


class Refusal(NamedTuple):
    code: int
    reason: str


def settings_of(geometry: Geometry, entry: Entry) -> dict[str, Any]:
    """As `configure` takes them."""
    settings: dict[str, Any] = {"grid": _short(geometry.grid), "block": _short(geometry.block)}
    if geometry.shared or entry.dynamic_shared:
        settings["shared"] = geometry.shared
    if geometry.cooperative:
        settings["cooperative"] = True
    if math.prod(geometry.cluster) > 1:
        settings["cluster"] = _short(geometry.cluster)
    return settings


def _short(dims: rules.Dim3) -> int | tuple[int, ...]:
    return dims[0] if rules.rank(dims) == 1 else dims[: rules.rank(dims)]


def default_dynamic_shared(entry: Entry) -> int:
    """The most that a launch can have, unless the program asks for more."""
    return DEFAULT_SHARED_LIMIT - entry.resources.static_shared


def refusal(geometry: Geometry, entry: Entry, target: Target, most_shared: int) -> Refusal | None:
    """`most_shared` is the dynamic shared memory that the kernel is allowed."""
    invalid, threads, blocks = Code.cudaErrorInvalidValue, math.prod(geometry.block), math.prod(geometry.grid)
    if not threads or not blocks:
        return Refusal(invalid, "Its block has no threads." if blocks else "Its grid has no blocks.")
    if threads > MAX_THREADS:
        return Refusal(invalid, f"Its block has {threads:,} threads, and the limit is {MAX_THREADS:,}.")
    for name, dims, limits in (("block", geometry.block, MAX_BLOCK), ("grid", geometry.grid, MAX_GRID)):
        for axis, length, limit in zip("xyz", dims, limits, strict=True):
            if length > limit:
                return Refusal(invalid, f"Its {name}.{axis} is {length:,}, and the limit is {limit:,}.")
    most_threads, why = rules.largest_block(entry, target)
    if threads > most_threads:
        lacks_registers = threads > target.max_threads(entry.resources.registers)
        code = Code.cudaErrorLaunchOutOfResources if lacks_registers else invalid
        return Refusal(code, f"Its block has {threads:,} threads, but {why}.")
    if geometry.shared > most_shared:
        possible = target.shared_per_block - entry.resources.static_shared
        reason = f"It asks for {geometry.shared:,} bytes of dynamic shared memory, and can have {most_shared:,}."
        if geometry.shared <= possible:
            reason += f" cudaFuncSetAttribute can raise cudaFuncAttributeMaxDynamicSharedMemorySize to {possible:,}."
        return Refusal(invalid, reason)
    resident = target.sm_count * blocks_per_sm(entry, target, threads, geometry.shared)
    if geometry.cooperative and blocks > resident:
        reason = f"Its {blocks:,} blocks have to be on the GPU at once, but {target.name} holds {resident:,}."
        return Refusal(Code.cudaErrorCooperativeLaunchTooLarge, reason)
    return None
