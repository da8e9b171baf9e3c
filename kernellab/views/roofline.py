"""The roofline: the most arithmetic that a GPU can do, for each number of operations that a byte of data gets."""

from __future__ import annotations

from collections.abc import Mapping

from kernellab.results.plain import Json
from kernellab.views.charts.language import MUTED, SERIES, Chart, Field, Layer, Panel

_MARGIN = 8  # the factor by which the roof reaches past the kernels and its own corner


def chart(explanations: Mapping[str, Json]) -> Chart:
    """With a point for each, under the roofs of the first one's GPU. An estimate is a ring, and a real time a dot."""
    first = next(iter(explanations.values()))
    drawn = {label: item for label, item in explanations.items() if item["flops"] and item["dram_bytes"]}
    if not drawn:
        return Chart(f"{first['title']} has no roofline, which needs floating-point arithmetic on global memory")
    tables: dict[str, list[Json]] = {}
    points = []
    for number, (label, item) in enumerate(drawn.items()):
        source = item["timing"]["source"] if item["timing"] and item["timing"]["median_us"] else "estimated"
        name = f"{label or item['title'].partition('[')[0]}, {source}"
        tables[name] = [
            {"intensity": item["flops"] / item["dram_bytes"], "rate": 1e6 * item["flops"] / item["time_us"]}
        ]
        colour = SERIES[number % len(SERIES)]
        points.append(Layer("ring" if source == "estimated" else "star", name, colour, label=name))

    intensities = [rows[0]["intensity"] for rows in tables.values()]
    bytes_per_s = 1e9 * first["peak_gb_per_s"]
    roofs: list[Layer] = []
    for precision in dict.fromkeys(map(_main_precision, drawn.values())):
        peak = first["peak_flop_per_s"][precision]
        corner = peak / bytes_per_s
        xs = (min(*intensities, corner) / _MARGIN, corner, max(*intensities, corner) * _MARGIN)
        name = f"DRAM and {precision} peaks"
        tables[name] = [{"intensity": x, "rate": min(peak, x * bytes_per_s)} for x in xs]
        roofs.append(Layer("line", name, MUTED, label=name, faint=bool(roofs)))
    fields = {"intensity": Field("FLOPs for each byte of data", log=10), "rate": Field("Arithmetic", "FLOP/s", log=10)}
    panel = Panel("intensity", "rate", [*roofs, *points], title="", height=190)
    return Chart(f"Roofline of {first['gpu']}", fields=fields, tables=tables, panels=[panel])


def _main_precision(explanation: Json) -> str:
    """The one whose operations take the longest."""
    flops, peaks = explanation["flops_by_precision"], explanation["peak_flop_per_s"]
    return max(flops, key=lambda precision: flops[precision] / peaks[precision])
