"""A Bench: one kernel and one set of arguments, on which configurations are tried one at a time."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kernellab.compiler import workers
from kernellab.compiler.request import spell_defines
from kernellab.devices import device
from kernellab.devices.instance import Instance
from kernellab.devices.protocol import Rehearsal
from kernellab.errors import ArgumentError, CompileError, KernelFault, KernelLabError, LaunchError, UnsupportedError
from kernellab.launch.arrays import Array, each_array, to_numpy
from kernellab.launch.expressions import Reference
from kernellab.launch.geometry import dim3, rank, wanted_block
from kernellab.launch.plan import Launch
from kernellab.launch.spec import Spec, dimensions
from kernellab.measure import journal, keys, occupancy, timing
from kernellab.measure.space import SETTINGS, Point, Space
from kernellab.measure.timing import Options, Timing
from kernellab.measure.verification import Verifier

_SECONDS = 0.012  # for sampling one configuration
_SLOW = 1.25  # times the best so far, from where a few samples are enough
_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR = 1.0, 100
_STARTS_TRIED = 200
_PLAY_OFF_ROUNDS = 3


@dataclass(frozen=True)
class Trial:
    point: Point
    status: str
    message: str = ""
    timing: Timing | None = None
    registers: int | None = None
    occupancy: float | None = None
    source: str = "unmeasured"
    gpu: str | None = None

    @property
    def median_us(self) -> float:
        """Infinite unless it is right and has a time."""
        return (self.status == "ok" and self.timing is not None and self.timing.median_us) or math.inf


def _failure(point: Point, error: KernelLabError) -> Trial:
    status = "compile_error" if isinstance(error, CompileError) else "invalid"
    if isinstance(error, KernelFault):
        if error.context_lost:
            raise error
        status = "timeout" if error.kind == "timeout" else "fault"
    lines = [line.strip() for line in str(error).split("\n")]
    return Trial(point, status, lines[1] if isinstance(error, ArgumentError) and lines[1:] else lines[0])


@dataclass
class Bench:
    instance: Instance
    spec: Spec
    args: tuple[Any, ...]
    space: Space
    options: Options
    verifier: Verifier
    _timeout: float | None = field(default=None, init=False)

    @cached_property
    def _own_launch(self) -> Launch | None:
        try:
            return self.instance.plan(self.spec, (self.args, {}))
        except LaunchError:  # the space may supply what it lacks
            return None

    @cached_property
    def start(self) -> tuple[Point, Launch]:
        """The kernel as it is, if that can be launched, or else the space's first point that can."""
        if self._own_launch is not None:
            return {}, self._own_launch
        errors = []
        for point in itertools.islice(filter(self.admits, self.space.points("grid", 0)), _STARTS_TRIED):
            try:
                return point, self.plan(point)
            except (LaunchError, CompileError) as error:
                errors.append(error)
        raise errors[0] if errors else LaunchError("`where` leaves no configuration.")

    def on_private_copies(self) -> Bench:
        """With the arrays copied to the device, so that the user's own can be used meanwhile."""

        def private(array: Array, value: Any) -> Any:
            if not array.shape:
                return value
            own = value.detach() if array.library == "torch" else value
            if array.dtype.kind not in "biufc":  # other dtypes stay on the host, as CuPy may lack them
                return to_numpy(own).copy()
            return device().xp.array(own if array.host is None else array.host, order="C")

        return replace(self, args=each_array(self.args, private))

    def value_at_start(self, key: str, values: Sequence[Any]) -> Any:
        """What a key is in the kernel as it was given, in the form that its values have."""
        launch = self.start[1]
        if None in values and not self.start[0]:
            return None
        if match := SETTINGS.fullmatch(key):
            if match[1] is None:
                return launch.shared if key == "shared" else launch.spec.carveout
            sides = getattr(launch, match[1])
            if match[2]:
                return sides["xyz".index(match[2])]
            if isinstance(values[0], tuple):
                return sides[: max(len(values[0]), rank(sides))]
            return sides[: rank(sides)] if rank(sides) > 1 else sides[0]
        if key in self.space.parameters:
            return self.args[self.space.parameters[key]]
        present = self.instance.program.constants(launch.scope.variant, launch.spec, [key])[key]
        text = (self.instance.program.defines | dict(launch.spec.defines)).get(key)
        same = (value for value in values if value == present or spell_defines({key: value})[key] == text)
        return next(same, values[0] if present is None else present)

    def settings(self, point: Point) -> dict[str, Any]:
        own = self._own_launch
        return self.space.settings(
            point, self.spec, {"grid": own.grid if own else (1,), "block": own.block if own else (1,)}
        )

    def spec_of(self, point: Point) -> Spec:
        settings = self.settings(point)
        # A key that only `where` uses is no constant of the kernel's.
        used = self.instance.program.request.files.names | {
            name for item in self.spec.expressions for name in item.names
        }
        settings["defines"] = {name: value for name, value in settings.get("defines", {}).items() if name in used}
        return self.spec.configured(settings)

    def plan(self, point: Point) -> Launch:
        return self.instance.plan(self.spec_of(point), (self.space.arguments(point, self.args), {}))

    def admits(self, point: Point) -> bool:
        """Whether `where` holds. The point is compiled only if a condition needs the source's constants."""

        def look_up(reference: Reference) -> Any:
            if reference.name == "block" and reference.attribute:
                parts = dimensions(self.spec_of(point).block)
                sides = [point.get(part, part) if isinstance(part, str) else part for part in parts]
                if sides and all(isinstance(side, int) for side in sides):
                    return dim3(tuple(sides))["xyz".index(reference.attribute)]
            elif reference.attribute is None:
                given = dict(zip(self.space.parameters, self.args, strict=False)) | point
                if isinstance(given.get(reference.name), int | float):
                    return given[reference.name]
            raise KeyError(reference)

        for condition in self.space.where:
            try:
                holds = condition.evaluate(look_up)
            except KeyError:
                try:
                    scope = self.instance.scope(self.spec_of(point), (self.space.arguments(point, self.args), {}))
                except (CompileError, ArgumentError):
                    return True  # it gets a row that says so
                numbers = {key: value for key, value in point.items() if isinstance(value, int)}
                holds = scope.evaluate("where", condition, wanted_block(scope), numbers)
            if not all(holds):
                return False
        return True

    def key(self, point: Point) -> str:
        identity = keys.kernel_identity(self.instance, self.spec_of(point))
        return keys.measurement(identity, self.space.arguments(point, self.args), *self.options.conditions)

    def recall(self, point: Point) -> Trial | None:
        """The journal's newest row. A GPU takes only its own kind's, verified in the same way."""
        try:
            rows = found.rows(self.key(point)) if (found := journal.current()) else []
        except LaunchError:
            return None
        if device().why_untimed is None:
            gpu, check = device().name, self.verifier.signature
            rows = [row for row in rows if (row.gpu, row.compiler) == (gpu, timing.compiler())][:1]
            rows = [row for row in rows if row.check == check or (check == "none" and row.status != "wrong")]
            rows = [row for row in rows if not (row.status == "wrong" and self.verifier.is_given)]
        if not rows:
            return None
        row = rows[0]
        result = Timing.recorded(row, self.spec.name, self.options) if row.status == "ok" else None
        return Trial(point, row.status, row.message, result, row.registers, row.occupancy, "recorded", row.gpu)

    def row(self, trial: Trial) -> journal.Row | None:
        """For the journal, if the trial was on this GPU."""
        if device().why_untimed or trial.source == "recorded" or trial.status == "unmeasured":
            return None
        try:
            row = timing.journal_row(
                self.key(trial.point),
                self.spec.name,
                trial.timing,
                keys.source_hash(self.instance.program.request.files),
            )
        except LaunchError:
            return None
        facts = {"registers": trial.registers, "occupancy": trial.occupancy, "check": self.verifier.signature}
        return replace(row, status=trial.status, message=trial.message[:200], **facts)  # type: ignore[arg-type]

    def prepare(self, point: Point, *, parallel: bool = False) -> Launch | Trial:
        """All that needs only the compiler. Threads can call it at once."""
        try:
            with workers.in_parallel(parallel):
                launch = self.plan(point)
                device().get_ready(launch)
        except KernelLabError as error:
            return _failure(point, error)
        return launch

    def _learn(self) -> None:
        """Runs the starting configuration, once. A fault in that one is the user's to see."""
        if self._timeout is not None:
            return
        launch = self.start[1]
        seconds: list[float] = []
        with self.instance.image_to_run(launch).rehearsal(launch, cold=False, restore=True) as rehearsal:

            def run() -> None:
                seconds.append(
                    rehearsal.check(self.spec.timeout or (self._limit(seconds[0]) if seconds else None), again=True)
                )

            if self.verifier.expect is None:
                run()
            else:
                self.verifier.learn(launch, rehearsal, run)
        self._timeout = self.spec.timeout or self._limit(seconds[0])

    @staticmethod
    def _limit(start_seconds: float) -> float:
        return max(_SHORTEST_TIMEOUT, _TIMEOUT_FACTOR * start_seconds)

    def attempt(self, point: Point, launch: Launch | Trial, best_us: float = math.inf, *, verify: bool = True) -> Trial:
        """Checks, verifies and times a prepared point, as far as this device can."""
        if isinstance(launch, Trial):
            return launch
        chosen = device()
        known = Trial(
            point, "unmeasured", "", None, launch.entry.resources.registers, occupancy.of_launch(launch).fraction
        )
        if chosen.why_untimed and not self.verifier.is_given:
            return known
        if launch.is_empty:
            return replace(known, status="invalid", message="the grid is empty")
        with timing.gpu_turn:
            self._learn()
            try:
                image, options = self.instance.image(launch.build), self.options
                with image.rehearsal(launch, cold=options.cache == "cold", restore=options.restore) as rehearsal:
                    if verify and (complaint := self._verify(launch, rehearsal)):
                        return replace(known, status="wrong", message=complaint)
                    if chosen.why_untimed:
                        return replace(known, message="its output is right")
                    seconds = _SECONDS if options.max_seconds is None else options.max_seconds
                    samples = timing.sample(rehearsal.sampler(), seconds, _SLOW * best_us)
            except (KernelFault, LaunchError, UnsupportedError) as error:
                failed = _failure(point, error)
                return replace(known, status=failed.status, message=failed.message)
        result = timing.measured(launch, self.options, samples)
        return replace(known, status="ok", timing=result, source="measured", gpu=chosen.name)

    def _verify(self, launch: Launch, rehearsal: Rehearsal) -> str | None:
        self.verifier.spoil(launch, rehearsal)
        rehearsal.check(self._timeout)
        if self.verifier.expect is None:
            return None
        if device().why_untimed is None:  # it is the bare kernel that will be used
            rehearsal.restore()
            self.verifier.spoil(launch, rehearsal)
            rehearsal.run()
        return self.verifier.complaint(launch, rehearsal)

    def play_off(self, points: Sequence[Point]) -> list[Trial]:
        """Verifies the leaders, and measures them in turn, so that a drift of the clock favours none."""
        launches = [self.prepare(point) for point in points]
        results = [self.attempt(point, launch) for point, launch in zip(points, launches, strict=True)]
        started = time.monotonic()
        for _ in range(_PLAY_OFF_ROUNDS - 1):
            for index, (earlier, launch) in enumerate(zip(results, launches, strict=True)):
                if earlier.timing is None or time.monotonic() - started > 10:
                    continue
                if (later := self.attempt(earlier.point, launch, verify=False)).timing is not None:
                    pooled = replace(later.timing, samples_us=earlier.timing.samples_us + later.timing.samples_us)
                    results[index] = replace(later, timing=pooled)
        return results
