"""`kl.compare` and `kl.scaling`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernellab.errors import LaunchError
from kernellab.measure.timing import Timing, time
from kernellab.views import comparison as view
from kernellab.views.display import Displayed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LEAST_DIFFERENCE = 0.01
_LEAST_DIFFERENCE_US = 0.3  # the events' calibration moves by up to this much


def verdict(baseline: Timing | None, other: Timing | None) -> str:
    """Whether `other` is the same as the baseline given the noise, faster or slower."""
    if baseline is None or other is None or baseline.median_us is None or other.median_us is None:
        return "unmeasured"
    if baseline.device != other.device:
        return "other GPU"
    return judge(baseline.median_us, baseline.noise or 0, other.median_us, other.noise or 0)


def judge(baseline_us: float, baseline_noise: float, other_us: float, other_noise: float) -> str:
    margin = max(math.hypot(baseline_noise, other_noise), _LEAST_DIFFERENCE) * baseline_us
    if abs(other_us - baseline_us) <= max(margin, _LEAST_DIFFERENCE_US):
        return "same"
    return "faster" if other_us < baseline_us else "slower"


def _facts(timing: Timing) -> dict[str, Any]:
    numbers = {name: getattr(timing, name) for name in ("median_us", "noise", "gb_per_s", "flop_per_s")}
    return {name: math.nan if value is None else value for name, value in numbers.items()} | {
        "source": timing.source,
        "device": timing.device,
    }


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """Timings against the first of them."""

    timings: dict[str, Timing]

    def _bars(self) -> list[view.Bar]:
        baseline, bars = next(iter(self.timings.values())), []
        for label, timing in self.timings.items():
            result = verdict(baseline, timing)
            speedup = (
                (baseline.median_us or 0) / (timing.median_us or 1) if result in ("same", "faster", "slower") else None
            )
            bars.append(view.Bar(label, timing, speedup, result))
        return bars

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        rows = (
            {"label": bar.label, "speedup": bar.speedup or math.nan, "verdict": bar.verdict} for bar in self._bars()
        )
        return pd.DataFrame(row | _facts(self.timings[row["label"]]) for row in rows)  # type: ignore[index]

    def plot(self) -> Figure:
        return self._stamped(view.bars_figure(self._bars()))

    def _results(self) -> list[dict[str, Any]]:
        return [result for label, timing in self.timings.items() for result in timing.saved(label)]

    def _text(self) -> str:
        return view.bars_text(self._bars())

    def _figure(self) -> Figure:
        return self.plot()


def compare(timings: Mapping[str, Timing]) -> Comparison:
    """Each timing against the first: its speed-up, and whether it is the same, faster or slower given the noise."""
    if (
        not isinstance(timings, Mapping)
        or not timings
        or not all(isinstance(item, Timing) for item in timings.values())
    ):
        raise LaunchError('compare takes timings by label, as in {"naive": naive.time(...), "tiled": tiled.time(...)}.')
    return Comparison({str(label): timing for label, timing in timings.items()})


@dataclass(frozen=True, repr=False)
class Scaling(Displayed):
    timings: dict[str, dict[Any, Timing]]

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        series = self.timings.items()
        return pd.DataFrame(
            {"label": label, "size": size} | _facts(item) for label, found in series for size, item in found.items()
        )

    def plot(self) -> Figure:
        return self._stamped(view.scaling_figure(self.timings))

    def _results(self) -> list[dict[str, Any]]:
        series = self.timings.items()
        return [
            result
            for label, found in series
            for size, item in found.items()
            for result in item.saved(f"{label} at {size}")
        ]

    def _text(self) -> str:
        return view.scaling_text(self.timings)

    def _figure(self) -> Figure:
        return self.plot()


def scaling(
    candidates: Mapping[str, Callable[..., object]],
    sizes: Iterable[int],
    args: Callable[[Any], tuple[Any, ...]],
    **options: Any,
) -> Scaling:
    """Times kernels or functions at each size. `args(n)` makes the arguments; an option may be a function too."""
    if not isinstance(candidates, Mapping) or not candidates or not all(map(callable, candidates.values())):
        raise LaunchError('scaling takes kernels or functions by label, as in {"mine": kernel, "library": function}.')
    timings: dict[str, dict[Any, Timing]] = {str(label): {} for label in candidates}
    for size in sizes:
        if not isinstance(made := args(size), tuple):
            raise LaunchError(f"args({size}) has to give a tuple of arguments, not {type(made).__name__}.")
        own = {name: value(size) if callable(value) else value for name, value in options.items()}
        for label, candidate in candidates.items():
            name = " ".join(filter(None, (str(label), own.get("label"))))
            timings[str(label)][size] = time(candidate, *made, **own | {"label": name})
    if not any(timings.values()):
        raise LaunchError("`sizes` is empty.")
    return Scaling(timings)
