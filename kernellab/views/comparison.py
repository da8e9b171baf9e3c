"""How comparisons and scaling curves are shown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernellab.views import figures
from kernellab.views.display import duration
from kernellab.views.timing import Timed, headline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"faster": figures.GOOD, "slower": figures.ACCENT}


@dataclass(frozen=True)
class Bar:
    label: str
    timing: Timed
    speedup: float | None
    verdict: str


def _origin(timings: Iterable[Timed]) -> str:
    found = {f"{item.cache} L2, {item.source} on {item.device}" for item in timings if item.median_us}
    return "; ".join(sorted(found)) or "unmeasured: there is no GPU here, and the journal has no such times"


def _caption(bar: Bar, is_first: bool) -> str:
    judged = f"{bar.speedup:.2f}x, {bar.verdict}" if bar.speedup else bar.verdict
    return ", ".join(headline(bar.timing) + [judged] * (not is_first and bar.timing.median_us is not None))


def bars_text(bars: list[Bar]) -> str:
    width = max(len(bar.label) for bar in bars)
    lines = [f"{bar.label:<{width}}  {_caption(bar, bar is bars[0])}" for bar in bars]
    return "\n".join([*lines, _origin(bar.timing for bar in bars)])


def bars_figure(bars: list[Bar]) -> Figure:
    result = figures.new_figure(8.4, 1.1 + 0.42 * len(bars))
    figures.heading(result, f"Against {bars[0].label}: {_origin(bar.timing for bar in bars)}")
    axes, times = result.subplots(), [bar.timing.median_us or 0 for bar in bars]
    figures.style(axes)
    axes.grid(visible=False)
    errors = [time * (bar.timing.noise or 0) for time, bar in zip(times, bars, strict=True)]
    axes.barh(
        range(len(bars)), times, 0.6, xerr=errors, color=[_COLOURS.get(bar.verdict, figures.LINE) for bar in bars]
    )
    longest = max(times) or 1
    for index, bar in enumerate(bars):
        axes.text(
            times[index] + errors[index] + 0.015 * longest, index, _caption(bar, not index), va="center", fontsize=9
        )
    axes.set_yticks(range(len(bars)), [figures.plain(bar.label) for bar in bars])
    axes.set(xlim=(0, 1.85 * longest), ylim=(len(bars) - 0.5, -0.5), xlabel="Time (µs)")
    return result


def scaling_text(series: Mapping[str, Mapping[Any, Timed]]) -> str:
    rows = [["size", *series]]
    for size in next(iter(series.values())):
        rows.append(
            [str(size), *(duration(t) if (t := found[size].median_us) else "unmeasured" for found in series.values())]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join([*lines, _origin(item for found in series.values() for item in found.values())])


def scaling_figure(series: Mapping[str, Mapping[Any, Timed]]) -> Figure:
    everything = [item for found in series.values() for item in found.values()]
    rates = [("gb_per_s", "GB/s"), ("flop_per_s", "FLOP/s")]
    panels = [
        ("median_us", "Time (µs)"),
        *(rate for rate in rates if any(getattr(item, rate[0]) for item in everything)),
    ]
    result = figures.new_figure(2.4 + 3.4 * len(panels) + (len(panels) == 1), 3.3)
    figures.heading(result, _origin(everything))
    for axes, (name, title) in zip(result.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        figures.style(axes)
        axes.set(xlabel="Size", ylabel=title)
        for label, found in series.items():
            if points := {size: value for size, item in found.items() if (value := getattr(item, name))}:
                axes.plot(list(points), list(points.values()), "o-", markersize=4, label=figures.plain(label))
        if axes.lines:
            axes.set_xscale("log", base=2)
            axes.set_yscale("log" if name == "median_us" else "linear")
            axes.legend(frameon=False, fontsize=9)
    return result
