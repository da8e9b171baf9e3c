"""Timing a kernel: the options, the sampling, and the result."""

from __future__ import annotations

import math
import statistics
import time
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any

from kernellab.devices import device
from kernellab.devices.instance import Instance
from kernellab.devices.protocol import Sampler
from kernellab.errors import LaunchError
from kernellab.launch import expressions
from kernellab.launch.plan import Launch
from kernellab.views import timing as view
from kernellab.views.display import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_SECONDS = 0.1
_ENOUGH_SAMPLES = 60
_MOST_SAMPLES = 2000
_WANTED_PRECISION = 0.002  # of the median
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Options:
    cache: str = "warm"
    bytes: float | str | None = None
    flops: float | str | None = None
    restore: bool = True
    max_seconds: float | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if self.cache not in ("warm", "cold"):
            raise LaunchError(f'`cache` is "warm" or "cold", not {self.cache!r}.')
        if not isinstance(self.restore, bool):
            raise LaunchError(f"`restore` is True or False, not {self.restore!r}.")
        if self.max_seconds is not None and not _is_amount(self.max_seconds):
            raise LaunchError(f"`max_seconds` is a number of seconds from 0, not {self.max_seconds!r}.")
        if self.label is not None and not isinstance(self.label, str):
            raise LaunchError(f"`label` is text, not {self.label!r}.")

    @classmethod
    def given(cls, options: dict[str, Any]) -> Options:
        names = [item.name for item in fields(cls)]
        for name in options.keys() - names:
            raise LaunchError(f"`{name}` is not an option; those are {', '.join(names)}. Pass arguments by position.")
        return cls(**options)


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


@dataclass(frozen=True, repr=False)
class Timing(Displayed):
    """How long a kernel takes on the GPU, without the time to launch it."""

    title: str
    samples_us: tuple[float, ...]
    device: str
    source: str
    """"measured" on this GPU, or "unmeasured"."""
    cache: str = "warm"
    bytes: float | None = None
    flops: float | None = None
    label: str | None = None
    notes: tuple[str, ...] = field(default=())

    @property
    def median_us(self) -> float | None:
        return statistics.median(self.samples_us) if self.samples_us else None

    @property
    def noise(self) -> float | None:
        """The samples' spread as a fraction of the median: a standard deviation that outliers do not move."""
        return noise(self.samples_us) if self.samples_us else None

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.median_us / 1e3 if self.median_us and self.bytes is not None else None

    @property
    def flop_per_s(self) -> float | None:
        return self.flops / self.median_us * 1e6 if self.median_us and self.flops is not None else None

    def plot(self) -> Figure:
        """A histogram of the samples."""
        return view.figure(self)

    def _text(self) -> str:
        return view.text(self)

    def _html(self) -> str:
        return view.html(self)


def noise(samples: tuple[float, ...] | list[float]) -> float:
    median = statistics.median(samples)
    deviations = [abs(sample - median) for sample in samples]
    # Events tick in steps of tens of nanoseconds, so more than half of the samples can be equal.
    return (_MAD_TO_SIGMA * statistics.median(deviations) or statistics.fmean(deviations)) / median


def sample(take: Sampler, max_seconds: float) -> list[float]:
    """Sample until the median is known well, or the time is spent."""
    start = time.perf_counter()
    first = take(1)  # it warms the caches, and counts only if there is no time for another
    cost = time.perf_counter() - start
    samples: list[float] = []
    while len(samples) < _MOST_SAMPLES:
        now = time.perf_counter()
        # The first run may have waited for one-off work in the driver, which the next will not.
        affordable = int((start + max_seconds - now) / (cost if samples else first[0] / 1e6))
        if affordable < 1 and (samples or first[0] / 1e6 > max_seconds / 2):
            break
        batch = take(max(1, min(affordable, 4 * len(samples) or 2)))
        cost = (time.perf_counter() - now) / len(batch)
        samples += batch
        if len(samples) >= _ENOUGH_SAMPLES and noise(samples) / math.sqrt(len(samples)) < _WANTED_PRECISION:
            break
    return samples or first


def _amount(name: str, given: float | str | None, launch: Launch) -> float | None:
    values = launch.scope.evaluate(name, expressions.parse(given), launch.block) if isinstance(given, str) else (given,)
    if given is not None and (len(values) != 1 or not _is_amount(values[0])):
        raise LaunchError(f"`{name}` is one number from 0, or an expression for one, not {given!r}.")
    return values[0]


def time_launch(instance: Instance, launch: Launch, options: Options) -> Timing:
    chosen = device()
    moved, flops = _amount("bytes", options.bytes, launch), _amount("flops", options.flops, launch)

    def result(samples: list[float], *notes: str) -> Timing:
        source = "measured" if samples else "unmeasured"
        return Timing(
            str(launch), tuple(samples), chosen.name, source, options.cache, moved, flops, options.label, notes
        )

    if chosen.why_untimed or launch.is_empty:
        return result([], f"Not timed: {chosen.why_untimed or 'the grid is empty, so nothing runs'}.")
    image = instance.image_to_run(launch)
    with image.rehearsal(launch, cold=options.cache == "cold", restore=options.restore) as take:
        samples = sample(take, _DEFAULT_SECONDS if options.max_seconds is None else options.max_seconds)
    untracked = ", ".join(launch.arguments.untracked)
    notes = [f"Memory behind {untracked} could not be restored, so the runs may have changed it."] * bool(untracked)
    notes += ["There was time for one run only, so the noise is not known. Raise max_seconds."] * (len(samples) == 1)
    return result(samples, *notes)
