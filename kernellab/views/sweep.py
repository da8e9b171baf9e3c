"""How a sweep is shown."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kernellab.views import figures
from kernellab.views.display import counted, duration, render

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SHOWN = 8
_LONGEST = 32


@dataclass(frozen=True)
class Mark:
    point: dict[str, Any]
    status: str
    message: str
    median_us: float | None
    noise: float
    occupancy: float | None


@dataclass(frozen=True)
class Summary:
    title: str
    keys: list[str]
    marks: list[Mark]
    ties: list[dict[str, Any]]
    origin: str
    notes: list[str]

    @property
    def ranked(self) -> list[Mark]:
        return sorted((mark for mark in self.marks if mark.median_us), key=lambda mark: mark.median_us or 0)


def label(value: Any) -> str:
    """One short line, even for the block of code that fills a slot. A checksum keeps long ones apart."""
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    text = " ".join(("as set" if value is None else getattr(value, "__name__", str(value))).split())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 8]}... {zlib.crc32(text.encode()) % 0x10000:04x}"


def spelled(point: dict[str, Any]) -> str:
    return ", ".join(f"{key}={label(value)}" for key, value in point.items() if value is not None)


def _headline(summary: Summary) -> str:
    if not (ranked := summary.ranked):
        return f"{summary.title}: nothing was measured"
    tied = f", tied with {counted(len(summary.ties), 'other')}" * bool(summary.ties)
    return f"{summary.title}: best {duration(ranked[0].median_us or 0)} at {spelled(ranked[0].point)}{tied}"


def _counts(summary: Summary) -> str:
    statuses = ", ".join(
        f"{count} {status}" for status, count in Counter(mark.status for mark in summary.marks).most_common()
    )
    return "; ".join(filter(None, [f"{counted(len(summary.marks), 'configuration')}: {statuses}", summary.origin]))


def _rows(summary: Summary) -> list[list[str]]:
    ranked = summary.ranked
    rows = [[*summary.keys, "time", "noise", "occupancy", ""]]
    for mark in (ranked or [mark for mark in summary.marks if mark.status == "unmeasured"])[:_SHOWN]:
        times = [duration(mark.median_us), f"{mark.noise:.1%}"] if mark.median_us else ["unmeasured", ""]
        remark = "best" if ranked and mark is ranked[0] else "tie" * (mark.point in summary.ties)
        rows.append(
            [*(label(mark.point.get(key)) for key in summary.keys), *times, f"{mark.occupancy or 0:.0%}", remark]
        )
    return rows if len(rows) > 1 else []


def _failures(summary: Summary) -> list[str]:
    first = {mark.status: mark for mark in reversed(summary.marks) if mark.status not in ("ok", "unmeasured")}
    return [f"{status}, such as {spelled(mark.point)}: {mark.message}" for status, mark in first.items()]


def text(summary: Summary) -> str:
    rows = _rows(summary)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([_headline(summary), _counts(summary), *table, *_failures(summary), *summary.notes])


def html(summary: Summary, stamp: str) -> str:
    values = {"rows": _rows(summary), "failures": _failures(summary), "notes": summary.notes}
    return render(
        "sweep.html", headline=_headline(summary), counts=_counts(summary) + f" ({stamp})" * bool(stamp), **values
    )


def values_of(marks: Sequence[Mark], key: str) -> list[Any]:
    values = list(dict.fromkeys(mark.point.get(key) for mark in marks))
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def label_axis(axis: Any, key: str, values: Sequence[Any], most: int = 8) -> None:
    """Values stand at even steps, whatever they are."""
    step = -(-len(values) // most)
    shown = range((len(values) - 1) % step, len(values), step)
    axis.set_ticks(shown, [figures.plain(label(values[index])) for index in shown])
    axis.set_label_text(key, fontsize=9.5)


def fastest(marks: Sequence[Mark], keys: Sequence[str], xs: Sequence[Any], ys: Sequence[Any]) -> np.ndarray[Any, Any]:
    """The least time at each pair of values, and NaN where there is none."""
    grid = np.full((len(ys), len(xs)), np.nan)
    for mark in marks:
        x, y = (mark.point.get(key) for key in keys)
        if mark.median_us and x in xs and y in ys:
            grid[ys.index(y), xs.index(x)] = np.fmin(grid[ys.index(y), xs.index(x)], mark.median_us)
    return grid


def _heat_map(axes: Axes, summary: Summary) -> None:
    from matplotlib.colors import LogNorm

    xs, ys = (values_of(summary.marks, key) for key in summary.keys)
    grid = fastest(summary.marks, summary.keys, xs, ys)
    axes.imshow(grid, origin="lower", aspect="auto", cmap="viridis_r", norm=LogNorm())
    for (y, x), time in np.ndenumerate(grid) if grid.size <= 100 else ():
        colour = (
            figures.MUTED if np.isnan(time) else "white" if time**2 > np.nanmin(grid) * np.nanmax(grid) else "black"
        )
        axes.text(x, y, "-" if np.isnan(time) else duration(time), ha="center", va="center", fontsize=8, color=colour)
    label_axis(axes.xaxis, summary.keys[0], xs, 12)
    label_axis(axes.yaxis, summary.keys[1], ys, 12)


def figure(summary: Summary) -> Figure:
    ranked, is_map = summary.ranked, len(summary.keys) == 2 and bool(summary.ranked)
    panels = 1 if is_map else len(summary.keys)
    result = figures.new_figure(min(max(7.4, 2.3 * panels), 11), 3.6)
    figures.heading(result, f"{_headline(summary)}\n{_counts(summary)}")
    if is_map:
        _heat_map(result.subplots(), summary)
        return result
    marks = ranked or [mark for mark in summary.marks if mark.occupancy is not None]
    heights = [mark.median_us or 100 * (mark.occupancy or 0) for mark in marks]
    all_axes = result.subplots(1, panels, sharey=True, squeeze=False)[0]
    for axes, key in zip(all_axes, summary.keys, strict=True):
        figures.style(axes)
        values = values_of(summary.marks, key)
        places = [values.index(mark.point.get(key)) for mark in marks]
        errors = [(mark.median_us or 0) * mark.noise for mark in marks]
        axes.errorbar(
            places, heights, errors, fmt="o", markersize=4, color=figures.LINE, alpha=1 if panels == 1 else 0.45
        )
        axes.plot(places[: bool(ranked)], heights[: bool(ranked)], "*", markersize=13, color=figures.GOOD, zorder=5)
        label_axis(axes.xaxis, key, values or [None], 12 if panels == 1 else 5)
    if ranked and heights[-1] > 8 * heights[0]:
        all_axes[0].set_yscale("log")
    all_axes[0].set_ylabel("Time (µs)" if ranked else "Occupancy (%)")
    return result
