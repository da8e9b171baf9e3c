"""Occupancy: how many of an SM's warps a kernel can keep resident, and what limits that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernellab import targets
from kernellab.devices import device
from kernellab.errors import LaunchError
from kernellab.launch import geometry
from kernellab.launch.plan import Launch
from kernellab.launch.scope import Scope
from kernellab.targets import MAX_REGISTERS, MAX_THREADS, WARP, Target, ceil_div
from kernellab.views import occupancy as view
from kernellab.views.display import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Occupancy(Displayed):
    """The theoretical occupancy of one launch configuration."""

    target: Target
    block: int
    """Threads in a block."""
    registers: int
    static_shared: int = 0
    dynamic_shared: int = 0
    barriers: int = 1
    carveout: int | None = None
    title: str = ""

    @property
    def limits(self) -> dict[str, int]:
        """The blocks that each resource would allow by itself."""
        shared = self.static_shared + self.dynamic_shared
        return self.target.block_limits(self.block, self.registers, shared, self.barriers, self.carveout)

    @property
    def blocks_per_sm(self) -> int:
        return min(self.limits.values())

    @property
    def warps_per_sm(self) -> int:
        return self.blocks_per_sm * ceil_div(self.block, WARP)

    @property
    def fraction(self) -> float:
        return self.warps_per_sm / self.target.warps_per_sm

    @property
    def limiter(self) -> str:
        """ "warps", "blocks", "registers", "shared" or "barriers". Of several that tie, the first."""
        limits = self.limits
        return min(limits, key=limits.__getitem__)

    def plot(self) -> Figure:
        """Occupancy against block size, registers and shared memory, with the present point marked."""
        return view.figure(self.summary(), self.curves())

    def curves(self, count: int = 3) -> list[view.Curve]:
        def curve(
            label: str, limiters: tuple[str, ...], field: str, values: range, present: int, unit: int
        ) -> view.Curve:
            base = replace(self, static_shared=0) if field == "dynamic_shared" else self
            xs = sorted({*values, present})
            changes: list[dict[str, Any]] = [{field: x} for x in xs]
            ys = [replace(base, **change).fraction for change in changes]
            return view.Curve(label, [x / unit for x in xs], ys, present / unit, self.limiter in limiters)

        shared = range(0, self.target.shared_per_block + 1, 512)
        panels = [
            ("Threads per block", ("warps", "blocks"), "block", range(WARP, MAX_THREADS + 1, WARP), self.block, 1),
            ("Registers per thread", ("registers",), "registers", range(1, MAX_REGISTERS + 1), self.registers, 1),
            ("Shared memory per block (KiB)", ("shared",), "dynamic_shared", shared, self._shared, 1024),
        ]
        return [curve(*panel) for panel in panels[:count]]

    @property
    def _shared(self) -> int:
        return self.static_shared + self.dynamic_shared

    def summary(self) -> view.Summary:
        return view.Summary(
            title=self.title,
            target=self.target,
            fraction=self.fraction,
            blocks=self.blocks_per_sm,
            warps=self.warps_per_sm,
            limiter=self.limiter,
            block=self.block,
            registers=self.registers,
            shared=self._shared,
        )

    def _text(self) -> str:
        return view.text(self.summary())

    def _figure(self) -> Figure:
        return self.plot()


def occupancy(
    *,
    arch: str | None = None,
    registers: int,
    block: int | tuple[int, ...],
    static_shared: int = 0,
    dynamic_shared: int = 0,
    barriers: int = 1,
    carveout: int | None = None,
) -> Occupancy:
    """The occupancy of a kernel with these resources, on `arch` or else the current device. It needs no GPU."""
    try:
        target = device().target if arch is None else targets.named(arch)
    except ValueError as error:
        raise LaunchError(str(error)) from None
    sides = block if isinstance(block, tuple | list) else (block,)
    for name, value, least, most in (
        *(("block", side, 1, None) for side in sides or (0,)),
        ("registers", registers, 0, MAX_REGISTERS),
        ("static_shared", static_shared, 0, None),
        ("dynamic_shared", dynamic_shared, 0, None),
        ("barriers", barriers, 0, 16),
        ("carveout", 0 if carveout is None else carveout, 0, 100),
    ):
        if not isinstance(value, int | np.integer) or value < least or (most is not None and value > most):
            raise LaunchError(f"`{name}` is a whole number from {least}{f' to {most}' * bool(most)}, not {value!r}.")
    threads = math.prod(map(int, sides))
    return Occupancy(target, threads, int(registers), int(static_shared), int(dynamic_shared), barriers, carveout)


def of_launch(launch: Launch) -> Occupancy:
    return of_kernel(launch.scope, (launch.block, launch.shared))


def of_kernel(scope: Scope, planned: tuple[geometry.Dim3, int] | None = None) -> Occupancy:
    block, shared = planned or geometry.block_and_shared(scope)
    entry = scope.variant.entry
    used = entry.resources
    return Occupancy(
        scope.target,
        math.prod(block),
        used.registers,
        used.static_shared,
        shared,
        used.barriers,
        scope.spec.carveout,
        entry.name,
    )
