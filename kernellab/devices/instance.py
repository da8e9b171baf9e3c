"""An Instance: a Program on the devices, with the state that its builds share."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.build import Build, Global
from kernellab.compiler.datatypes import DType, numpy_dtype
from kernellab.compiler.request import Defines
from kernellab.context import notebook
from kernellab.devices import device
from kernellab.devices.protocol import Device, Image
from kernellab.errors import LaunchError, warn
from kernellab.launch.plan import Launch, plan, resolve
from kernellab.launch.program import Program, Variant
from kernellab.launch.scope import Scope
from kernellab.launch.spec import Spec
from kernellab.launch.templates import Call
from kernellab.launch.variables import encode


@dataclass(frozen=True, eq=False)
class _Assignment:
    data: bytes
    dtype: DType


@dataclass
class _Family:
    """The builds of one set of constants on one device. They differ in their template instance, and must look like
    one module, so the variables move to whichever is used next."""

    images: dict[Build, Image] = field(default_factory=dict)
    holder: Build | None = None
    applied: dict[str, _Assignment] = field(default_factory=dict)


class Instance:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.scratch: tuple[str, ...] = ()
        """Variables that are zero between launches, unless one is cut short."""
        self._families: dict[tuple[Device, Defines], _Family] = {}
        self._assigned: dict[str, dict[Defines, _Assignment]] = {}
        self._outdated: str | None = None
        self._lock = threading.RLock()

    def outdate(self, reason: str | None) -> None:
        """Have the next launch warn, or with None not."""
        self._outdated = reason
        notebook.epoch += 1

    def plan(self, spec: Spec, call: Call) -> Launch:
        return plan(self.scope(spec, call))

    def assigned(self, spec: Spec) -> dict[str, bytes]:
        """What has been assigned to the variables of a spec's build."""
        found = {name: self._inherited(name, self.program.constants_of(spec)) for name in self._assigned}
        return {name: item.data for name, item in found.items() if item}

    def variables(self) -> dict[str, bytes]:
        """The present values of those of the module's variables that were assigned, or that kernels can write."""
        base = self.program.base
        kept = (item for item in base.variables.values() if not item.const and not item.holds_code_addresses)
        found = {item.name: self.image(base).read(item) for item in kept if item.space == "global"}
        return self.assigned(Spec("")) | found

    def with_variables(self, values: Mapping[str, bytes]) -> Instance:
        for name, data in values.items():
            self.assign(self.program.base, self.program.base.variables[name], data)
        return self

    def twin(self) -> Instance:
        """One that starts with the same variables, and shares none."""
        twin, base = Instance(self.program), self.program.base
        twin._assigned = {name: dict(by_family) for name, by_family in self._assigned.items()}
        for name, data in self.variables().items():
            twin.image(base).write(base.variables[name], data)
        return twin

    def scope(self, spec: Spec, call: Call) -> Scope:
        chosen = device()
        variant, arguments = resolve(self.program, spec, call, chosen.gpu)
        build, target = chosen.adapt(variant.build)
        if build is not variant.build:
            variant = Variant(build, next(entry for entry in build.entries if entry.symbol == variant.entry.symbol))
        return Scope(self.program, spec, variant, target, arguments)

    def after_fault(self, launch: Launch, cause: BaseException) -> None:
        """Clears what a launch that was cut short has left in the scratch variables."""
        for name in () if getattr(cause, "context_lost", False) else self.scratch:
            variable = launch.build.variables[name]
            self.image(launch.build).write(variable, bytes(variable.type.size))

    def image_to_run(self, launch: Launch) -> Image:
        if (reason := self._outdated) is not None:
            self._outdated = None
            warn(f"This is an earlier version of {launch.entry.name}: {reason}")
        return self.image(launch.build)

    def image(self, build: Build, *, assigning: str | None = None) -> Image:
        """The build on the current device, with its variables up to date."""
        chosen = device()
        build = chosen.adapt(build)[0]
        with self._lock:
            family = self._family(build)
            if build not in family.images:
                family.images[build] = chosen.load(build)
            image = family.images[build]
            if family.holder is not None and family.holder is not build:
                for name, variable in build.variables.items():
                    old = family.holder.variables.get(name)
                    if old and not variable.const and not variable.holds_code_addresses:
                        image.write(variable, family.images[family.holder].read(old))
                        notebook.epoch += 1
            family.holder = build
            for name in self._assigned.keys() & build.variables.keys():
                variable, assignment = build.variables[name], self._inherited(name, build.request.defines)
                if assignment is None or family.applied.get(name) is assignment:
                    continue
                if _fits(assignment, variable):
                    image.write(variable, assignment.data)
                    family.applied[name] = assignment
                elif assigning is None:
                    raise LaunchError(
                        f"{name} was assigned {len(assignment.data)} bytes of {assignment.dtype}, but with the "
                        f"constants {dict(build.request.defines)} it is a {variable.type.name}. "
                        "Assign this kernel's own .globals."
                    )
            return image

    def assign(self, build: Build, variable: Global, data: bytes) -> None:
        """The module's value goes to every variant; a variant's goes to those that have none of their own."""
        with self._lock:
            self.image(build, assigning=variable.name).write(variable, data)
            earlier = self._inherited(variable.name, build.request.defines)
            rest = earlier.data[len(data) :] if earlier and _fits(earlier, variable) else b""
            assignment = _Assignment(data + rest, numpy_dtype(variable.type).base)
            by_family = self._assigned.setdefault(variable.name, {})
            if build.request.defines == self.program.base.request.defines:
                by_family.clear()
            by_family.pop(build.request.defines, None)
            by_family[build.request.defines] = self._family(build).applied[variable.name] = assignment
            notebook.epoch += 1

    def _family(self, build: Build) -> _Family:
        return self._families.setdefault((device(), build.request.defines), _Family())

    def _inherited(self, name: str, constants: Defines) -> _Assignment | None:
        by_family = self._assigned.get(name, {})
        if constants == self.program.base.request.defines:
            return by_family.get(constants)
        return by_family.get(constants) or next(reversed(by_family.values()), None)


def _fits(assignment: _Assignment, variable: Global) -> bool:
    return len(assignment.data) <= variable.type.size and assignment.dtype == numpy_dtype(variable.type).base


class Globals(Mapping[str, NDArray[Any]]):
    """A module's `__constant__` and `__device__` variables, by name."""

    def __init__(self, instance: Instance, build: Build) -> None:
        self._instance = instance
        self._build = build

    def _variable(self, name: str) -> Global:
        variables = self._build.variables
        found = [name] if name in variables else [other for other in variables if other.endswith(f"::{name}")]
        if len(found) != 1:
            raise KeyError(f"There is no one variable `{name}`. The module has: {', '.join(variables) or 'none'}.")
        return variables[found[0]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        variable = self._variable(name)
        dtype = numpy_dtype(variable.type)
        return np.frombuffer(self._instance.image(self._build).read(variable), dtype.base).reshape(dtype.shape)

    def __setitem__(self, name: str, value: Any) -> None:
        variable = self._variable(name)
        self._instance.assign(self._build, variable, encode(variable, value))

    def __contains__(self, name: object) -> bool:
        return name in self._build.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._build.variables)

    def __len__(self) -> int:
        return len(self._build.variables)

    def __repr__(self) -> str:
        return f"<globals: {', '.join(f'{item.type.name} {name}' for name, item in self._build.variables.items())}>"
