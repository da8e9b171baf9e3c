"""Plans a launch: picks the compiled kernel, checks the arguments, and decides the geometry."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernellab.compiler.build import Build, Entry
from kernellab.compiler.datatypes import Scalar
from kernellab.errors import ArgumentError, CompileError, LaunchError
from kernellab.launch import geometry
from kernellab.launch.arguments import Arguments, bind
from kernellab.launch.geometry import Dim3
from kernellab.launch.program import Program, Variant
from kernellab.launch.scope import Scope
from kernellab.launch.spec import Spec
from kernellab.launch.templates import Call


@dataclass(frozen=True)
class Launch:
    """A launch that has passed every check."""

    grid: Dim3
    block: Dim3
    shared: int
    """Dynamic shared bytes."""
    cluster: Dim3 | None = field(repr=False)
    scope: Scope = field(repr=False, compare=False)

    @property
    def spec(self) -> Spec:
        return self.scope.spec

    @property
    def build(self) -> Build:
        return self.scope.variant.build

    @property
    def entry(self) -> Entry:
        return self.scope.variant.entry

    @property
    def arguments(self) -> Arguments:
        assert self.scope.arguments is not None
        return self.scope.arguments

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid

    def __str__(self) -> str:
        shared = f", {self.shared}" if self.shared else ""
        return f"{self.entry.name}[{geometry.show(self.grid)}, {geometry.show(self.block)}{shared}]"


def only_variant(program: Program, spec: Spec) -> Variant:
    """The kernel that a spec means without a call to tell overloads apart."""
    variants = program.variants(spec, None)
    if len(variants) > 1:
        raise LaunchError(f"{spec.name} is overloaded. {_choices(variants)}")
    return variants[0]


def resolve(program: Program, spec: Spec, call: Call, gpu: int | None) -> tuple[Variant, Arguments]:
    variants = program.variants(spec, call)
    fits, refusals = [], []
    for variant in variants:
        try:
            fits.append((variant, bind(variant.entry, *call, gpu)))
        except ArgumentError as error:
            refusals.append(str(error))
    if not fits:
        raise ArgumentError("\n".join([f"No overload of {spec.name} fits."] * (len(variants) > 1) + refusals))
    if len(fits) > 1:
        best = min(_conversions(*fit) for fit in fits)
        fits = [fit for fit in fits if _conversions(*fit) == best]
    if len(fits) > 1:
        raise ArgumentError(f"The arguments fit several overloads. {_choices([variant for variant, _ in fits])}")
    return fits[0]


def _choices(variants: list[Variant]) -> str:
    names = (f"{item.entry.name}({', '.join(p.ctype for p in item.entry.parameters)})" for item in variants)
    return "Choose one: " + " or ".join(f'module["{name}"]' for name in names) + "."


def _conversions(variant: Variant, arguments: Arguments) -> tuple[int, int, bool]:
    """How far a call is from an overload. As in C++, 1 is an int, 1.0 a double, and a template loses a tie."""
    kinds = widths = 0
    for parameter, value in zip(variant.entry.parameters, arguments.values, strict=True):
        if isinstance(parameter.layout, Scalar) and isinstance(value, int | float | np.generic):
            natural: Any = np.dtype(np.int32 if type(value) is int else type(value))
            kinds += (natural.kind in "iub") != (parameter.layout.kind != "float")
            widths += natural != parameter.layout.dtype
    return kinds, widths, variant.build.request.instance is not None


def plan(scope: Scope) -> Launch:
    if errors := scope.variant.entry.errors:
        raise CompileError(errors)
    if scope.spec.timeout is not None and scope.spec.checked is False:
        raise LaunchError("Only a checked launch can be stopped, so `timeout` cannot go with checked=False.")
    geometry.require_geometry(scope)
    block, shared = geometry.block_and_shared(scope)
    grid = geometry.grid_for(scope, block)
    geometry.check_cooperative(scope, grid, block, shared)
    return Launch(grid, block, shared, geometry.cluster_for(scope, grid), scope)
