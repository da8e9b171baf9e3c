"""How occupancy is shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernellab.targets import Target
from kernellab.views import figures
from kernellab.views.display import byte_size, counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LIMITERS = {
    "warps": "the SM's warp slots",
    "blocks": "the SM's block slots",
    "registers": "registers",
    "shared": "shared memory",
    "barriers": "barriers",
}


@dataclass(frozen=True)
class Summary:
    title: str
    target: Target
    fraction: float
    blocks: int
    warps: int
    limiter: str
    block: int
    registers: int
    shared: int


@dataclass(frozen=True)
class Curve:
    label: str
    xs: list[float]
    fractions: list[float]
    present: float
    limits: bool


def _headline(summary: Summary) -> str:
    where = f"{summary.target.name} ({summary.target.arch})"
    verdict = f"{summary.fraction:.0%} occupancy on {where}, limited by {LIMITERS[summary.limiter]}"
    return f"{summary.title}: {verdict}" if summary.title else verdict


def _detail(summary: Summary) -> str:
    return (
        f"{counted(summary.blocks, 'block')} of {counted(summary.block, 'thread')} per SM, {summary.warps} of "
        f"{summary.target.warps_per_sm} warps; {summary.registers} registers, {byte_size(summary.shared)} shared"
    )


def text(summary: Summary) -> str:
    return f"{_headline(summary)}\n  {_detail(summary)}"


def figure(summary: Summary, curves: list[Curve]) -> Figure:
    result = figures.new_figure(9.2, 3.1)
    figures.heading(result, f"{_headline(summary)}\n{_detail(summary)}")
    panels = result.subplots(1, len(curves), sharey=True)
    for axes, curve in zip(panels, curves, strict=True):
        figures.style(axes)
        axes.plot(curve.xs, [100 * y for y in curve.fractions], drawstyle="steps-pre", color=figures.LINE)
        axes.axvline(curve.present, color=figures.ACCENT, linewidth=0.8, linestyle=":")
        axes.plot([curve.present], [100 * summary.fraction], "o", color=figures.ACCENT, clip_on=False, zorder=5)
        axes.set_title(
            f"now {curve.present:.4g}" + ", the limiter" * curve.limits,
            fontsize=9,
            color=figures.ACCENT if curve.limits else figures.MUTED,
            fontweight="bold" if curve.limits else "normal",
        )
        axes.set_xlabel(curve.label, fontsize=9.5)
        axes.set_xlim(0, max(curve.xs) * 1.02)
        step = 256 if max(curve.xs) > 512 else 64 if max(curve.xs) > 128 else 16
        if max(curve.xs) <= 2048:
            axes.set_xticks(range(0, int(max(curve.xs)) + 2, step))
    panels[0].set_ylim(0, 105)
    panels[0].set_yticks(range(0, 101, 25))
    panels[0].set_ylabel("Occupancy (%)", fontsize=9.5)
    return result
