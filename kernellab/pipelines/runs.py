"""Calls a function with its launches checked, and puts back what it changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from kernellab.devices.copying import host_copy
from kernellab.devices.snapshot import Snapshot
from kernellab.devices.state import ModuleState
from kernellab.launch.arrays import Array, bytes_at
from kernellab.launch.buffers import Buffer
from kernellab.launch.libraries import describe
from kernellab.launch.plan import Launch
from kernellab.launch.strided import Strided
from kernellab.pipelines.study import PipelineStudy
from kernellab.results.measurement import Point
from kernellab.session import Session, Supervision


def arrays_in(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """With names such as `levels[2]`. Of a `kl.strided`, it is all of its memory."""
    if isinstance(value, Mapping | list | tuple):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from arrays_in(f"{name}[{key!r}]", member)
    elif (array := describe(value)) is not None and array.size:
        yield name, array.memory if isinstance(array, Strided) else array


def memory_of(array: Array) -> Buffer:
    """From its lowest byte to its highest."""
    start, size = array.extent
    if array.host is None:
        return Buffer.on_device(start, size, owner=array)
    return Buffer.on_host(bytes_at(start, size), owner=array)


class Runs:
    def __init__(self, session: Session, study: PipelineStudy) -> None:
        self._session, self._study, self.device = session, study, session.local_device()
        self.arrays = {
            name: array for parameter, value in study.named_args.items() for name, array in arrays_in(parameter, value)
        }
        self.launches: list[tuple[ModuleState, Launch]] = []
        """Of the last call: the first of each kernel."""
        self._variables: dict[object, tuple[ModuleState, Launch, dict[str, Buffer]]] = {}

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """On leaving, the arguments and the variables of the kernels' modules are as they were."""
        self.device.wait_for_all()
        with ExitStack() as stack:
            stack.enter_context(
                Snapshot(self.device, (memory_of(item) for item in self.arrays.values() if item.writable))
            )
            stack.callback(self._restore_variables)
            yield

    def call(self, point: Point, timeout: float | None) -> Any:
        """Inside `restoring`. It gives the function's result, once the GPU has finished."""
        self.launches = []
        with self._session.supervising(Supervision(True, timeout, self._before_launch)):
            result = self._study.function(*self._study.args, **point)
        self.device.wait_for_all()
        return result

    def _before_launch(self, state: ModuleState, launch: Launch) -> None:
        if all(launch.entry is not earlier.entry for _, earlier in self.launches):
            self.launches.append((state, launch))
        self.save_variables(state, launch)

    def save_variables(self, state: ModuleState, launch: Launch) -> None:
        if launch.entry.mutable_variables and (state, launch.entry) not in self._variables:
            self.device.wait_for_all()
            values, _ = state.variables_for(launch, self.device, load=True)
            saved = {symbol: host_copy(self.device, buffer) for symbol, buffer in values}
            self._variables[state, launch.entry] = state, launch, saved

    def _restore_variables(self) -> None:
        """The earliest copies go last, since later ones may hold what an earlier kernel wrote."""
        if self.device.lost() is not None:
            return
        self.device.wait_for_all()  # the function's stream need not be the one that restores
        while self._variables:
            _, (state, launch, saved) = self._variables.popitem()
            image = state.image(launch.build, self.device)
            for symbol, copy in saved.items():
                self.device.copy(image.variable(symbol), copy)
