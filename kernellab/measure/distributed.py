"""Spreads a sweep over a Dask cluster's GPUs."""

from __future__ import annotations

import fcntl
import os
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernellab.compiler.request import Request
from kernellab.devices import device
from kernellab.devices.instance import Instance
from kernellab.errors import ArgumentError, LaunchError
from kernellab.launch.arrays import each_array, to_numpy
from kernellab.launch.program import Program
from kernellab.measure.bench import Bench, Trial
from kernellab.measure.journal import Row
from kernellab.measure.space import Point
from kernellab.measure.verification import Verifier

_TRIES = 3
_benches: dict[str, Bench] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class _Job:
    """A bench less all that belongs to one process."""

    token: str
    request: Request
    defines: dict[str, str]
    variables: dict[str, bytes]
    parts: dict[str, Any]

    def bench(self) -> Bench:
        with _lock:
            if self.token not in _benches:
                _benches.clear()
                program = Program(replace(self.request, arch=device().arch), self.defines, self.defines)
                bench = Bench(Instance(program).with_variables(self.variables), **self.parts)
                _benches[self.token] = bench.on_private_copies()
            return _benches[self.token]


@contextmanager
def _turn_on_the_gpu() -> Iterator[None]:
    """One measurement at a time on each GPU, across processes. The lock goes with a worker that dies."""
    with Path(tempfile.gettempdir(), f"kernellab-{os.getuid()}-{device().identity}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _attempt(job: _Job, point: Point) -> tuple[Trial, Row | None]:
    bench = job.bench()
    prepared = bench.prepare(point)
    with _turn_on_the_gpu():
        trial = bench.attempt(point, prepared)
    return trial, bench.row(trial)


def _play_off(job: _Job, points: list[Point], gpu: str | None) -> list[tuple[Trial, Row | None]]:
    if device().name != gpu:
        return []
    bench = job.bench()
    with _turn_on_the_gpu():
        return [(trial, bench.row(trial)) for trial in bench.play_off(points)]


def _device_name() -> str:
    return device().name


class Distributed:
    def __init__(self, bench: Bench, client: Any) -> None:
        if not hasattr(client, "scatter"):
            raise LaunchError(f"`executor` is a Dask Client, not {type(client).__name__}.")
        if raw := bench.start[1].arguments.untracked or any(bench.start[1].arguments.addresses.values()):
            raise ArgumentError(f"A raw pointer ({raw}) means nothing on another machine. Pass arrays.")

        def portable(value: Any) -> Any:
            return each_array(value, lambda _, array: to_numpy(array))

        checks, program = bench.verifier, bench.instance.program
        parts = {"spec": replace(bench.spec, stream=None), "space": bench.space, "options": bench.options}
        parts |= {"args": portable(bench.args), "verifier": Verifier(portable(checks.expect), checks.rtol, checks.atol)}
        self.client = client
        self.job = _Job(uuid.uuid4().hex, program.request, program.defines, bench.instance.variables(), parts)
        self.sent = self._send()

    def _send(self) -> Any:
        return self.client.scatter([self.job], broadcast=True, hash=False)[0]

    def attempts(self, points: list[Point]) -> Generator[tuple[Trial, Row | None], None, None]:
        from distributed import KilledWorker, as_completed

        pending = {self.client.submit(_attempt, self.sent, point, pure=False): at for at, point in enumerate(points)}
        queue, tries = as_completed(pending), Counter[int]()
        try:
            for future in queue:
                at = pending.pop(future)
                try:
                    yield future.result()
                except (KilledWorker, CancelledError):  # the latter: every worker that had the arguments is gone
                    tries[at] += 1
                    if tries[at] == _TRIES:
                        yield Trial(points[at], "fault", "every worker that tried it was lost"), None
                        continue
                    self.sent = self.sent if self.sent.status == "finished" else self._send()
                    pending[again := self.client.submit(_attempt, self.sent, points[at], pure=False)] = at
                    queue.add(again)
        finally:
            self.client.cancel(list(pending))

    def play_off(self, points: list[Point], gpu: str | None) -> list[tuple[Trial, Row | None]]:
        names = self.client.run(_device_name, on_error="ignore")
        suitable = [worker for worker, name in names.items() if name == gpu]
        return self.client.submit(
            _play_off, self.sent, points, gpu, workers=suitable, allow_other_workers=True, pure=False
        ).result()
