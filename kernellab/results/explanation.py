"""What `kernel.explain` worked out."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from kernellab.launch.plan import Launch
from kernellab.results.facts import isolation_notes
from kernellab.results.measurement import Measurement
from kernellab.results.plain import Json
from kernellab.targets import Target

_CALIBRATED_SMS = 132  # of an H100 SXM
_EXPLAINED = 2  # the factor within which the estimate has to lie of a real time


@dataclass(frozen=True)
class Limit:
    """What a launch needs of one resource."""

    resource: str
    amount: float
    unit: str
    least_us: float
    """The amount over the resource's peak."""


class Advice(NamedTuple):
    code: str
    line: int | None
    message: str


@dataclass(frozen=True)
class LineWork:
    line: int | None
    instructions: float
    """Of warps, in the machine code."""
    active_lanes: float
    """Of 32, on average."""
    share: float
    """Of the bottleneck."""


@dataclass(frozen=True)
class PointEstimate:
    """What a sweep or a lab keeps of one point's explanation. It is no measurement, and never enters the journal."""

    estimate_us: float
    bottleneck: str
    cause: str
    gpu: str

    def to_json(self, median_us: float | None) -> Json:
        return asdict(self) | {"explains_the_time": explains(self.estimate_us, median_us or self.estimate_us)}


def explains(estimate_us: float, time_us: float) -> bool:
    return estimate_us / _EXPLAINED <= time_us <= estimate_us * _EXPLAINED


@dataclass(frozen=True)
class ExplanationData:
    launch: Launch
    """Without its arguments' data."""
    target: Target
    bottleneck: str
    cause: str = ""
    """What in the kernel leads to the bottleneck, as a clause."""
    estimate_us: float = 0
    resources: tuple[Limit, ...] = ()
    line_work: tuple[LineWork, ...] = ()
    advice: list[Advice] = field(default_factory=list)
    flops_by_precision: dict[str, float] = field(default_factory=dict)
    dram_bytes: float = 0
    """What it would move to and from DRAM with a cold L2."""
    lane_efficiency: float = 0
    waves: float = 0
    occupancy: float = 0
    sampled: bool = False
    """Whether the counts were scaled up from some of the blocks."""
    complete: bool = True
    """Whether every kind of instruction that it executed is in the model."""
    notes: tuple[str, ...] = ()
    timing: Measurement | None = None
    not_isolated: str | None = None
    """Why it ran on a GPU in the user's own process, if it did."""

    @property
    def flops(self) -> float:
        return sum(self.flops_by_precision.values())

    @property
    def time_us(self) -> float:
        """What fractions are of: the real time where there is one, and otherwise the estimate."""
        return (self.timing and self.timing.median_us) or self.estimate_us

    @property
    def explains_the_time(self) -> bool:
        return explains(self.estimate_us, self.time_us)

    def to_json(self) -> Json:
        """Plain data, with all that is needed to draw it."""
        source, peaks = self.launch.build.request.source, self.target.peaks
        names = ("bottleneck", "cause", "estimate_us", "time_us", "explains_the_time", "sampled", "complete")
        figures = ("flops", "flops_by_precision", "dram_bytes", "lane_efficiency", "waves", "occupancy")
        cycles_per_s = self.target.sm_count * peaks.clock_mhz * 1e6
        per_cycle = {"fp16": 4 * peaks.fp32_lanes, "fp32": 2 * peaks.fp32_lanes, "fp64": 2 * peaks.fp64_lanes}
        per_cycle["tensor"] = peaks.tensor_flops
        return {
            **{name: getattr(self, name) for name in (*names, *figures, "not_isolated")},
            "title": str(self.launch),
            "source": source.text,
            "line_offset": source.line_offset,
            "gpu": self.target.name,
            "peaks_from": peaks.peaks_from,
            "is_calibrated": "H100" in self.target.name and self.target.sm_count == _CALIBRATED_SMS,
            "peak_gb_per_s": peaks.dram_gb_per_s,
            "peak_flop_per_s": {precision: flops * cycles_per_s for precision, flops in per_cycle.items()},
            "limits": [asdict(limit) | {"fraction": limit.least_us / self.time_us} for limit in self.resources],
            "lines": [
                asdict(row) | {"cell_line": row.line and row.line + source.line_offset} for row in self.line_work
            ],
            "advice": [item._asdict() for item in self.advice],
            "timing": self.timing and self.timing.to_json(),
            "notes": [*self.notes, *isolation_notes(self.not_isolated)],
        }
