"""How comparisons and scaling curves are shown."""

from __future__ import annotations

from collections.abc import Iterable

from kernellab.results.plain import Json
from kernellab.views.charts.language import ACCENT, GOOD, MAIN, SERIES, Chart, Field, Layer, Panel
from kernellab.views.display import aligned, duration, one_line
from kernellab.views.provenance import stamp
from kernellab.views.timing import headline

_COLOURS = {"faster": GOOD, "slower": ACCENT}
_TIMING_FIELDS = {
    "name": Field("Name"),
    "noise": Field("Noise", "%"),
    "gb_per_s": Field("Bandwidth", "GB/s", low=0),
    "flop_per_s": Field("Arithmetic", "FLOP/s", low=0),
    "registers": Field("Registers"),
    "occupancy": Field("Occupancy", "%"),
    "origin": Field("Status"),
}
_DETAILS = ["name", "size", "time", *(name for name in _TIMING_FIELDS if name != "name")]


def _origin(timings: Iterable[Json]) -> str:
    found = {"{cache} L2, {source} on {device}".format(**timing) for timing in timings if timing["median_us"]}
    return "; ".join(sorted(found)) or "unmeasured: there is no GPU here, and the journal has no such times"


def _stamp(timings: Iterable[Json]) -> str:
    return next(filter(None, map(stamp, timings)), "")


def _row(name: str, timing: Json) -> Json:
    percentages = {key: 100 * timing[key] for key in ("noise", "occupancy") if timing[key] is not None}
    origin = "{source} on {device}".format(**timing) if timing["median_us"] else "unmeasured"
    rates = {key: timing[key] for key in ("gb_per_s", "flop_per_s", "registers")}
    return {"name": name, "time": timing["median_us"], "origin": origin, **rates, **percentages}


def _caption(row: Json, is_first: bool) -> str:
    parts = headline(row["timing"])
    if not is_first and row["timing"]["median_us"] is not None:
        if row["speedup"]:
            parts.append(f"{row['speedup']:.2f}x, {row['verdict']}")
        else:
            parts.append("the first has no time to compare with" if row["verdict"] == "unmeasured" else row["verdict"])
    return ", ".join(parts)


def bars_text(comparison: Json) -> str:
    rows = comparison["rows"]
    width = max(len(row["label"]) for row in rows)
    lines = [f"{row['label']:<{width}}  {_caption(row, row is rows[0])}" for row in rows]
    return "\n".join([*lines, _origin(row["timing"] for row in rows)])


def bars_chart(comparison: Json) -> Chart:
    timings = [row["timing"] for row in comparison["rows"]]
    bars: list[Json] = []
    conditions_differ = len({(timing["cache"], timing["device"]) for timing in timings if timing["median_us"]}) > 1
    for row in comparison["rows"]:
        look = {"colour": _COLOURS.get(row["verdict"], MAIN), "caption": _caption(row, is_first=not bars)}
        if conditions_differ and row["timing"]["median_us"]:
            look["caption"] += "; {cache} L2 on {device}".format(**row["timing"])
        bars.append(_row(row["label"], row["timing"]) | look | {"length": row["timing"]["median_us"] or 0})
    names = [bar["name"] for bar in bars]
    fields = {"name": Field("Name", values=names), "time": Field("Time", "µs"), "length": Field("Time", "µs", low=0)}
    layers = [Layer("bars", "bars", details=_DETAILS, whiskers=True)]
    return Chart(
        f"Against {names[0]}: {_origin(timings)}",
        stamp=_stamp(timings),
        fields=_TIMING_FIELDS | fields,
        tables={"bars": bars},
        panels=[Panel("length", "name", layers, title="", height=20 + 42 * len(bars))],
    )


def _all_timings(scaling: Json) -> list[Json]:
    return [timing for timings in scaling["series"].values() for timing in timings]


def scaling_text(scaling: Json) -> str:
    rows = [["size", *scaling["series"]]]
    for size, *timings in zip(scaling["sizes"], *scaling["series"].values(), strict=True):
        rows.append(
            [str(size), *(duration(item["median_us"]) if item["median_us"] else "unmeasured" for item in timings)]
        )
    return "\n".join([*aligned(rows), _origin(_all_timings(scaling))])


def scaling_chart(scaling: Json) -> Chart:
    everything, sizes = _all_timings(scaling), scaling["sizes"]
    size_field = Field("Size", log=2)
    if not all(isinstance(size, int | float) and size > 0 for size in sizes):
        sizes = [one_line(size) for size in sizes]
        size_field = Field("Size", values=sizes)
    tables: dict[str, list[Json]] = {}
    layers: list[Layer] = []
    has_several_gpus = len({timing["device"] for timing in everything if timing["median_us"]}) > 1
    for name, timings in scaling["series"].items():
        for gpu in dict.fromkeys(timing["device"] for timing in timings if timing["median_us"]):
            label = f"{name} on {gpu}" if has_several_gpus else name
            pairs = zip(sizes, timings, strict=True)
            tables[label] = [_row(name, timing) | {"size": size} for size, timing in pairs if timing["device"] == gpu]
            layers.append(Layer("line", label, SERIES[len(layers) % len(SERIES)], label=label, details=_DETAILS))
    rates = [name for name in ("gb_per_s", "flop_per_s") if any(timing[name] for timing in everything)]
    by_size = zip(scaling["sizes"], *scaling["series"].values(), strict=True)
    missing = [one_line(size) for size, *timings in by_size if not all(item["median_us"] for item in timings)]
    return Chart(
        _origin(everything) + (f"; times are missing at {', '.join(missing)}" if missing and layers else ""),
        stamp=_stamp(everything),
        fields=_TIMING_FIELDS | {"size": size_field, "time": Field("Time", "µs", log=10)},
        tables=tables,
        panels=[Panel("size", name, layers) for name in ("time", *rates) if layers],
    )
