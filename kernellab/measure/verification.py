"""Decides whether a configuration's output is right. Arrays are compared on the device, as bytes of a known dtype."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.compiler.datatypes import DType, c_name, uniform_element
from kernellab.compiler.request import Request, prepare
from kernellab.compiler.source import Source
from kernellab.devices import device
from kernellab.devices.instance import Instance
from kernellab.devices.protocol import Rehearsal
from kernellab.errors import KernelFault, LaunchError
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.arrays import to_numpy
from kernellab.launch.plan import Launch
from kernellab.launch.program import Program
from kernellab.launch.spec import Spec

# Wide enough for a long sum that is taken in another order.
_RTOL = {"float64": 1e-9, "float32": 2e-4, "float16": 1e-2, "bfloat16": 4e-2}
_FP8_RTOL = 0.26


class Default:
    """Outputs have to agree with the starting configuration's."""


Expect = Mapping[str, Any] | Callable[..., object] | type[Default] | None


def _element(dtype: DType) -> DType:
    element = uniform_element(dtype)
    return element if element is not None and c_name(element) and element.kind != "b" else np.dtype("uint8")


@cache
def _comparer(element: DType, arch: str) -> Instance:
    files, _, _ = prepare(Source.from_file(Path(__file__).with_name("comparing.cu")), (), (), None)
    wide = "float" if "float" in element.name and element.itemsize < 8 else "double"
    defines = {"T": c_name(element) or "", "REAL": str(int("float" in element.name)), "WIDE": wide}
    return Instance(Program(Request(files, arch), defines))


@dataclass
class _Output:
    """One written array, and what is known about its right value."""

    element: DType
    rtol: float
    atol: float = 0.0
    expected: Any = None
    spoilt: Any = None
    """The user's data, less the answers that it already holds."""

    def call(self, name: str, *arrays: Any, tolerance: bool = True, result: str | None = "uint64") -> list[Any]:
        count, instance = arrays[0].size // self.element.itemsize, _comparer(self.element, device().arch)
        out = [device().xp.zeros(2, result)] if result else []
        spec = Spec(name).configured({"grid": min(count // 2048 + 1, 2048), "block": 256, "checked": False})
        launch = instance.plan(spec, ((*arrays, count, *((self.rtol, self.atol) if tolerance else ()), *out), {}))
        instance.image(launch.build).run(launch)
        return to_numpy(out[0]).tolist() if out else []

    def value(self, data: Any, index: int) -> object:
        return to_numpy(data[index * self.element.itemsize :][: self.element.itemsize]).view(self.element)[0].item()


@dataclass
class Verifier:
    expect: Expect = Default
    rtol: float | None = None
    atol: float | None = None
    _outputs: dict[str, _Output] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.expect is None or callable(self.expect) or isinstance(self.expect, Mapping)):
            raise LaunchError('`expect` is a dict such as {"out": array}, a function of the arguments, or None.')
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float | np.floating) and value >= 0):
                raise LaunchError(f"`{name}` is a number from 0, not {value!r}.")

    @property
    def is_given(self) -> bool:
        return self.expect is not None and self.expect is not Default

    @property
    def signature(self) -> str:
        """For the journal."""
        kind = "none" if self.expect is None else "given" if self.is_given else "start"
        return kind if self.expect is None or self.rtol is self.atol is None else f"{kind} {self.rtol} {self.atol}"

    def validate(self, launch: Launch) -> None:
        arrays = {item.name: item.array for item in launch.arguments.arrays}
        for name, wanted in self.expect.items() if isinstance(self.expect, Mapping) else ():
            if name not in arrays:
                raise LaunchError(f"`expect` names {name}, but the array arguments are {', '.join(arrays) or 'none'}.")
            if (size := to_numpy(wanted).size) != arrays[name].size:
                raise LaunchError(f"`expect` has {size} elements for {name}, which has {arrays[name].size}.")

    def learn(self, launch: Launch, rehearsal: Rehearsal, run: Callable[[], object]) -> None:
        """Runs the starting configuration, and finds the outputs that hold its answer before it runs."""
        given = self.expect if isinstance(self.expect, Mapping) else {}
        items = [item for item in launch.arguments.arrays if (item.written or item.name in given) and item.array.size]
        before = {item: rehearsal.bytes_of(item).copy() for item in items}
        run()
        answers = {item: rehearsal.bytes_of(item).copy() for item in items}
        outputs = {item: self._output(item, answers[item], given.get(item.name)) for item in items}
        for item, output in outputs.items():
            spoilt = before[item].copy()
            if not item.written or not output.call("spoil", spoilt, answers[item])[0]:
                continue
            rehearsal.restore()
            rehearsal.overwrite(item, spoilt)
            try:
                run()
            except KernelFault as fault:  # so it reads this array
                if fault.context_lost:
                    raise
                continue
            after = {other: rehearsal.bytes_of(other).copy() for other in items}
            output.call("mend", spoilt, after[item], before[item], tolerance=False, result=None)
            if not any(outputs[other].call("compare", after[other], answers[other])[0] for other in items):
                output.spoilt = spoilt
        self._outputs = {item.name: output for item, output in outputs.items()}

    def _output(self, item: ArrayArgument, answer: Any, wanted: Any) -> _Output:
        element = _element(item.array.dtype)
        usual = _RTOL.get(element.name, _FP8_RTOL) if "float" in element.name else 0.0
        output = _Output(element, usual if self.rtol is None else float(self.rtol), expected=answer)
        if wanted is not None:
            data = np.ascontiguousarray(to_numpy(wanted).astype(item.array.dtype)).reshape(-1).view(np.uint8)
            output.expected = device().xp.asarray(data)
        if self.atol is None and output.rtol:  # an element that is small by cancellation has the others' error
            total, count = output.call("magnitude", output.expected, tolerance=False, result="float64")
            output.atol = output.rtol * total / max(count, 1)
        output.atol = float(self.atol or output.atol)
        if wanted is None and self.expect is not Default:
            output.expected = None
        return output

    def spoil(self, launch: Launch, rehearsal: Rehearsal) -> None:
        for item in launch.arguments.arrays:
            if item.written and item.name in self._outputs and (spoilt := self._outputs[item.name].spoilt) is not None:
                rehearsal.overwrite(item, spoilt)

    def complaint(self, launch: Launch, rehearsal: Rehearsal) -> str | None:
        """What is wrong with the arrays as a run has left them."""
        for item in launch.arguments.arrays:
            if (output := self._outputs.get(item.name)) is None or output.expected is None:
                continue
            got, size = rehearsal.bytes_of(item), item.array.nbytes // output.element.itemsize
            count, from_end = output.call("compare", got, output.expected)
            if count:
                first = size - from_end
                value = output.value(got, first)
                skipped = output.spoilt is not None and str(value) == str(output.value(output.spoilt, first))
                found = "was not written" if skipped else f"is {value}"
                wanted = output.value(output.expected, first)
                return f"{item.name}[{first}] {found}, expected {wanted}; {count:,} of {size:,} differ"
        if not callable(self.expect) or self.expect is Default:
            return None
        try:
            keywords = {"launch": launch} if "launch" in inspect.signature(self.expect).parameters else {}
            verdict = self.expect(*rehearsal.values(), **keywords)
        except AssertionError as error:
            return " ".join(str(error).split())[:300] or "`expect` raised AssertionError"
        return None if verdict is None or bool(np.all(to_numpy(verdict))) else "`expect` returned False"
