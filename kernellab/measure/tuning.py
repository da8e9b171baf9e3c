"""`kernel.tune`: a sweep over a space, and its result."""

from __future__ import annotations

import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from kernellab.compiler import workers
from kernellab.devices import device
from kernellab.errors import LaunchError, warn
from kernellab.launch.plan import Launch
from kernellab.launch.spec import Spec
from kernellab.measure import journal
from kernellab.measure.bench import Bench, Trial
from kernellab.measure.comparison import verdict
from kernellab.measure.space import LARGEST_GRID, Point
from kernellab.progress import progress_bar
from kernellab.views import sweep as view
from kernellab.views.display import Displayed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

KernelT = TypeVar("KernelT")

_LEADERS, _LEAD = 5, 1.1
_MOST_WORKERS = 16
_DRAWS_FOR_EACH = 2000  # how hard a random search looks for points that `where` admits


class Runner(Protocol):
    def attempts(self, points: list[Point]) -> Generator[tuple[Trial, journal.Row | None], None, None]: ...

    def play_off(self, points: list[Point], gpu: str | None) -> list[tuple[Trial, journal.Row | None]]: ...


@dataclass
class Local:
    bench: Bench

    def attempts(self, points: list[Point]) -> Generator[tuple[Trial, journal.Row | None], None, None]:
        """Variants compile on all cores while earlier ones are measured."""
        bench, chosen, best_us = self.bench, device(), math.inf
        variants = {repr(bench.settings(point).get("defines")) for point in points}
        count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS if not chosen.why_untimed else 2, len(variants))
        pool = ThreadPoolExecutor(max(count, 1), "kernellab-compile", chosen.adopt_thread)
        ahead: deque[tuple[Point, Future[Launch | Trial]]] = deque()
        rest = iter(points)
        try:
            while True:
                for point in itertools.islice(rest, 4 * count + 1 - len(ahead)):
                    ahead.append((point, pool.submit(bench.prepare, point, parallel=len(variants) > 4)))
                if not ahead:
                    return
                point, prepared = ahead.popleft()
                trial = bench.attempt(point, prepared.result(), best_us)
                best_us = min(best_us, trial.median_us)
                yield trial, bench.row(trial)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            workers.release(keep=1)

    def play_off(self, points: list[Point], gpu: str | None) -> list[tuple[Trial, journal.Row | None]]:
        return [] if device().why_untimed else [(trial, self.bench.row(trial)) for trial in self.bench.play_off(points)]


@dataclass(repr=False)
class Sweep(Displayed, Generic[KernelT]):
    bench: Bench
    _make_kernel: Callable[[Spec], KernelT]
    _trials: dict[str, Trial] = field(default_factory=dict)
    interrupted: bool = False

    def add(self, trial: Trial, row: journal.Row | None = None) -> None:
        stamped = replace(trial.timing, row=row) if trial.timing and row else trial.timing
        self._trials[repr(trial.point)] = replace(trial, timing=stamped)
        if row is not None and (found := journal.current()):
            found.append(row)

    def find(self, point: Point) -> Trial | None:
        return self._trials.get(repr(point))

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    @property
    def gpu(self) -> str | None:
        """The model that times are ranked on: the one with the most of them."""
        counts = Counter(trial.gpu for trial in self.trials if trial.median_us < math.inf)
        return counts.most_common(1)[0][0] if counts else None

    @property
    def ranked(self) -> list[Trial]:
        gpu = self.gpu
        return sorted(
            (item for item in self.trials if item.gpu == gpu and item.median_us < math.inf),
            key=lambda item: item.median_us,
        )

    @property
    def ties(self) -> list[Point]:
        """The other points that are as fast as the best, given the noise."""
        ranked = self.ranked
        return [item.point for item in ranked[1:] if verdict(ranked[0].timing, item.timing) == "same"]

    @property
    def best_point(self) -> Point | None:
        """The best configuration's values, scalar parameters too, which `best` cannot carry."""
        return next((item.point for item in self.ranked), None)

    @property
    def best(self) -> KernelT:
        if (point := self.best_point) is None:
            warn("Nothing was measured, so `best` is the starting configuration.")
            point = self.bench.start[0]
        return self.kernel_at(point)

    def kernel_at(self, point: Point) -> KernelT:
        return self._make_kernel(self.bench.spec_of(point))

    @property
    def notes(self) -> list[str]:
        trials = self.trials
        statuses, models = Counter(item.status for item in trials), {item.gpu for item in trials if item.timing}
        notes = ["Interrupted: this is what was done."] * self.interrupted
        if statuses["wrong"] and statuses["ok"] <= 1 and not self.bench.verifier.is_given:
            notes.append(
                "No other configuration gives the starting one's output. If it rightly depends on the configuration, "
                "as per-block partial sums do, pass `expect`: a function that checks it, or None."
            )
        notes += [f"Only the times from {self.gpu} are ranked."] * (len(models) > 1)
        notes += [f"Not timed: {device().why_untimed}."] * bool(statuses["unmeasured"] and device().why_untimed)
        return notes + self.bench.start[1].arguments.unrestored

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        pointer = next((f" {note}" for note in self.notes if "`expect`" in note), "")
        rows = [
            [
                *(item.point.get(key) for key in self.bench.space.axes),
                item.status,
                *((item.timing.median_us, item.timing.noise) if item.timing else (math.nan, math.nan)),
                item.registers,
                item.occupancy,
                item.source,
                item.message + f".{pointer}" * bool(pointer and item.status == "wrong"),
                item.gpu,
            ]
            for item in self.trials
        ]
        facts = ["status", "median_us", "noise", "registers", "occupancy", "source", "message", "device"]
        return pd.DataFrame(rows, columns=[*self.bench.space.axes, *facts])

    def summary(self) -> view.Summary:
        def mark(item: Trial) -> view.Mark:
            comparable = item.gpu == gpu and item.median_us < math.inf
            noise = item.timing.noise if item.timing else None
            return view.Mark(
                item.point,
                item.status,
                item.message,
                item.median_us if comparable else None,
                noise or 0,
                item.occupancy,
            )

        gpu, ranked = self.gpu, self.ranked
        origin = f"{' and '.join(sorted({item.source for item in ranked}))} on {gpu}" if ranked else ""
        return view.Summary(
            self.bench.spec.name, list(self.bench.space.axes), [*map(mark, self.trials)], self.ties, origin, self.notes
        )

    def plot(self) -> Figure:
        """Time against each key, or a heat map when there are two."""
        return self._stamped(view.figure(self.summary()))

    def _results(self) -> list[dict[str, Any]]:
        name = f"{self.bench.spec.name}, the best"
        return [result for item in self.ranked[:1] if item.timing for result in item.timing.saved(name)]

    def _text(self) -> str:
        return view.text(self.summary())

    def _html(self) -> str:
        return view.html(self.summary(), next((item.timing.stamp for item in self.ranked if item.timing), ""))


def choose_points(bench: Bench, strategy: str, budget: int | None, seed: int) -> list[Point]:
    if strategy not in ("grid", "random"):
        raise LaunchError(f'`strategy` is "grid" or "random", not {strategy!r}.')
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, int) or budget < 1):
        raise LaunchError(f"`budget` is a positive number of configurations, not {budget!r}.")
    if min(bench.space.size, budget or math.inf) > LARGEST_GRID:
        raise LaunchError(
            f"The space has {bench.space.size:,} configurations, and the limit for one sweep is {LARGEST_GRID:,}. "
            'Sample it with strategy="random" and a budget.'
        )
    drawn = itertools.islice(bench.space.points(strategy, seed), budget and budget * _DRAWS_FOR_EACH)
    if not (points := list(itertools.islice(filter(bench.admits, drawn), budget))):
        raise LaunchError("`where` leaves no configuration.")
    return points


def run(sweep: Sweep[Any], points: Iterable[Point], runner: Runner, *, fresh: bool) -> Generator[Trial, None, None]:
    """Fills a sweep, and gives each trial as it comes. The leaders are settled last."""
    bench, points = sweep.bench, list(points)
    # Which GPU a cluster's worker has is not known here. With no GPU there is nothing to measure afresh with.
    reuse = isinstance(runner, Local) and (not fresh or device().why_untimed is not None)
    recalled = [bench.recall(point) if reuse else None for point in points]
    for trial in filter(None, recalled):
        sweep.add(trial)
        yield trial
    with closing(
        runner.attempts([point for point, known in zip(points, recalled, strict=True) if known is None])
    ) as attempts:
        for trial, row in attempts:
            sweep.add(trial, row)
            yield trial
    settled: set[str] = set()
    while (ranked := sweep.ranked) and repr(ranked[0].point) not in settled:
        leaders = [item.point for item in ranked[:_LEADERS] if item.median_us <= _LEAD * ranked[0].median_us]
        settled.update(map(repr, leaders))
        for trial, row in runner.play_off(leaders, sweep.gpu):
            sweep.add(trial, row)


def tune(
    sweep: Sweep[KernelT], strategy: str, budget: int | None, seed: int, fresh: bool, executor: Any
) -> Sweep[KernelT]:
    bench = sweep.bench
    points = choose_points(bench, strategy, budget, seed)
    bench.verifier.validate(bench.start[1])
    runner: Runner = Local(bench)
    if executor is not None:
        from kernellab.measure.distributed import Distributed

        runner = Distributed(bench, executor)
    try:
        with progress_bar(f"Tuning {bench.spec.name}", len(points), "configurations", delay=0.5) as bar:
            for _ in run(sweep, points, runner, fresh=fresh):
                bar.update()
    except KeyboardInterrupt:
        sweep.interrupted = True
    order = {repr(point): at for at, point in enumerate(points)}
    sweep._trials = dict(sorted(sweep._trials.items(), key=lambda item: order[item[0]]))
    return sweep
