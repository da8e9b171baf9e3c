"""How an explanation is shown."""

from __future__ import annotations

from dataclasses import dataclass

from kernellab.results.plain import Json
from kernellab.views import roofline
from kernellab.views.charts import drawing
from kernellab.views.display import duration, encoded_png, render, scaled
from kernellab.views.source_lines import ShownLine, lines_near

NAMES = {
    "dram": "DRAM",
    "l2": "the L2 cache",
    "l1": "the L1 cache",
    "shared": "shared memory",
    "fp32": "single-precision arithmetic",
    "fp64": "double-precision arithmetic",
    "integer": "integer arithmetic",
    "special": "the special-function unit",
    "tensor": "the tensor cores",
    "issue": "issuing instructions",
    "atomics": "atomics",
    "latency": "latency",
    "grid": "a small grid",
    "imbalance": "uneven work",
    "launch": "the cost of launching",
}
_UNITS = ("fp32", "fp64", "integer", "special", "tensor")
_SMALLEST_BAR, _SMALLEST_SHARE = 0.02, 0.02
_BAR_CHARACTERS, _MOST_LINES = 20, 12


@dataclass(frozen=True)
class _Bar:
    resource: str
    fraction: float
    amount: str
    is_bottleneck: bool


def _name(explanation: Json) -> str:
    """Of the bottleneck. One unit does both half and single precision."""
    flops = explanation["flops_by_precision"]
    if explanation["bottleneck"] == "fp32" and flops.get("fp16", 0) > 2 * flops.get("fp32", 0):
        return "half-precision arithmetic"
    return NAMES[explanation["bottleneck"]]


def headline(explanation: Json) -> str:
    name, cause = explanation["bottleneck"], explanation["cause"]
    limited = f"limited by {_name(explanation)}"
    if not explanation["explains_the_time"]:
        real, estimate = duration(explanation["time_us"]), duration(explanation["estimate_us"])
        return f"The model does not explain this kernel's time. It expects {estimate}, {limited}, but it takes {real}."
    fraction = next((limit["fraction"] for limit in explanation["limits"] if limit["resource"] == name), 0)
    if fraction:
        limited += ", at its peak" if fraction > 0.995 else f", at {fraction:.0%} of its peak"
    if not explanation["complete"]:
        limited = f"in the part that the model covers, {limited}"
    elif explanation["sampled"]:
        limited = f"going by a sample of its blocks, {limited}"
    sentence = f"{limited}: {cause}." if cause else f"{limited}."
    return sentence[0].upper() + sentence[1:]


def times(explanation: Json) -> str:
    timing, estimate = explanation["timing"], duration(explanation["estimate_us"])
    if timing and timing["median_us"]:
        real = f"{duration(timing['median_us'])} {timing['source']} on {timing['device']}"
        return f"{real}. The model's estimate is {estimate}."
    return f"Estimated at {estimate} on {explanation['gpu']}. It was not timed."


def figures(explanation: Json) -> list[str]:
    arithmetic = [scaled(explanation["flops"], "FLOP")] if explanation["flops"] else []
    return [
        *arithmetic,
        f"{scaled(explanation['dram_bytes'], 'B')} of data",
        f"{explanation['lane_efficiency']:.0%} of lanes active",
        f"{'room for ' if explanation['waves'] < 1 else ''}{explanation['occupancy']:.0%} occupancy",
        f"{float(format(explanation['waves'], '.2g')):,g} waves",
    ]


def _amount(limit: Json) -> str:
    units = {"bytes": "B", "FLOPs": "FLOP"}
    if limit["unit"] in units:
        return scaled(limit["amount"], units[limit["unit"]])
    return f"{scaled(limit['amount'], '').strip()} {limit['unit']}"


def _bars(explanation: Json) -> list[_Bar]:
    """The busiest first, and none that is nearly idle unless all are."""
    limits = sorted(explanation["limits"], key=lambda limit: -limit["fraction"])
    shown = [limit for limit in limits if limit["fraction"] >= _SMALLEST_BAR] or limits[:1]
    name = explanation["bottleneck"]
    return [_Bar(item["resource"], item["fraction"], _amount(item), item["resource"] == name) for item in shown]


def _lines(explanation: Json) -> list[ShownLine]:
    by_share = sorted(explanation["lines"], key=lambda row: -row["share"])
    advised = {item["line"] for item in explanation["advice"]} - {None}
    rows = [row for row in by_share if row["share"] >= _SMALLEST_SHARE or row["line"] in advised]
    return lines_near(explanation["source"], explanation["line_offset"], rows[:_MOST_LINES], above=2)


def _share_of(explanation: Json) -> str:
    name = explanation["bottleneck"]
    is_a_unit = any(limit["resource"] == name for limit in explanation["limits"])
    return f"Each line's share of {_name(explanation) if is_a_unit else 'the time of its warps'}"


def _notes(explanation: Json) -> list[str]:
    timing = explanation["timing"]
    disturbances = [timing["disturbance"]] if timing and timing["disturbance"] else []
    notes = [*disturbances, *explanation["notes"]]
    longest = _bars(explanation)[0].resource if explanation["limits"] else None
    if explanation["bottleneck"] in ("l1", "shared") and longest != explanation["bottleneck"]:
        notes.append("The L1 cache and shared memory are one memory, so their bars add up.")
    elif explanation["bottleneck"] in _UNITS and longest == "issue":
        notes.append("Every instruction counts towards `issue`, so the busiest kind of instruction is named instead.")
    if not explanation["is_calibrated"]:
        notes.append(
            f"The model is calibrated on an H100 SXM, not on this GPU. Its peaks are from {explanation['peaks_from']}."
        )
    return notes


def _advice(explanation: Json) -> list[str]:
    return [item["message"] for item in explanation["advice"]]


def text(explanation: Json) -> str:
    lines = [explanation["title"], headline(explanation)]
    if not explanation["limits"]:
        return "\n".join(lines)
    lines += [times(explanation), ", ".join(figures(explanation))]
    for bar in _bars(explanation):
        filled = "█" * round(_BAR_CHARACTERS * min(bar.fraction, 1))
        lines.append(f"  {bar.resource:<8}|{filled:<{_BAR_CHARACTERS}}|{bar.fraction:>5.0%}  {bar.amount}")
    if shown := _lines(explanation):
        lines.append(f"{_share_of(explanation)}:")
    for line in shown:
        share = "".join(f"{row['share']:.0%}" for row in line.rows)
        lines.append(f"{share:>5}{line.number:>5} | {line.code}")
    return "\n".join([*lines, *(f"- {message}" for message in _advice(explanation)), *_notes(explanation)])


def html(explanation: Json) -> str:
    chart, picture = roofline.chart({"": explanation}), None
    if chart.panels:
        picture = encoded_png(drawing.figure(chart))
    has_run = bool(explanation["limits"])
    return render(
        "explanation.html",
        title=explanation["title"],
        headline=headline(explanation),
        is_sure=explanation["explains_the_time"] and explanation["complete"],
        has_run=has_run,
        times=times(explanation),
        figures=figures(explanation),
        bars=_bars(explanation),
        picture=picture,
        picture_text=chart.title,
        share_of=_share_of(explanation),
        lines=_lines(explanation),
        advice=_advice(explanation),
        notes=_notes(explanation),
    )
