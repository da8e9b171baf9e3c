"""Gives the names in an expression their values, for one call of one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from kernellab.errors import LaunchError
from kernellab.launch.arguments import Arguments
from kernellab.launch.expressions import Expression, Reference, Value
from kernellab.launch.program import Program, Variant
from kernellab.launch.spec import Spec
from kernellab.launch.values import is_float
from kernellab.targets import Target

# These need no compiler, so they work for PTX too.
BUILT_IN_SIZES = {
    f"sizeof({name})": size
    for size, names in {
        1: "bool,char,int8_t,uint8_t,unsigned char",
        2: "short,half,__half,__nv_bfloat16,int16_t,uint16_t,unsigned short",
        4: "int,float,unsigned,unsigned int,int32_t,uint32_t,half2",
        8: "double,long long,unsigned long long,size_t,int64_t,uint64_t,float2,int2",
        16: "float4,int4,double2",
    }.items()
    for name in names.split(",")
}


@dataclass(frozen=True)
class Scope:
    program: Program
    spec: Spec
    variant: Variant
    target: Target
    arguments: Arguments | None
    """None when the kernel is asked about without a call."""

    @property
    def positions(self) -> dict[str, int]:
        return {parameter.name: at for at, parameter in enumerate(self.variant.entry.parameters)}

    def constants(self, expressions: Iterable[Expression]) -> dict[str, int | None]:
        """What the expressions need of the source. Asking for all at once costs at most one compilation."""
        names = {item.name for expression in expressions for item in expression.references if item.attribute is None}
        names -= self.positions.keys()
        wanted = sorted(names - BUILT_IN_SIZES.keys())
        return {**BUILT_IN_SIZES, **self.program.constants(self.variant, self.spec, wanted)}

    def checked_constants(
        self, what: str, expression: Expression, extra: Mapping[str, int] | None = None, *, has_block: bool
    ) -> dict[str, int | None]:
        """The constants that an expression uses. A name that means nothing is an error, in any branch."""
        constants, where = {**self.constants([expression]), **(extra or {})}, f'{what}="{expression.text}"'
        for reference in expression.references:
            if reference.attribute in ("x", "y", "z") and not has_block:
                raise LaunchError(f"{where} cannot use {reference}, which it is there to decide.")
            known = reference.name in self.positions or constants.get(reference.name) is not None
            if not known and reference.attribute in (None, "size", "shape"):
                raise LaunchError(
                    f"{where} uses `{reference.name}`, which is neither a parameter of {self.variant.entry.signature} "
                    "nor an integer constant at the source's file scope."
                )
        return constants

    def evaluate(
        self, what: str, expression: Expression, block: tuple[int, ...] | None, extra: Mapping[str, int] | None = None
    ) -> tuple[Value, ...]:
        """`extra` has values for names that are not the kernel's."""
        constants = self.checked_constants(what, expression, extra, has_block=block is not None)
        where = f'{what}="{expression.text}"'

        def look_up(reference: Reference) -> Value:
            if reference.attribute == "sm_count":
                return self.target.sm_count
            if reference.attribute in ("x", "y", "z") and block is not None:
                return block["xyz".index(reference.attribute)]
            if reference.name in self.positions:
                return self._argument(where, reference)
            value = constants[reference.name]
            if value is None or reference.attribute:
                raise LaunchError(f"{where} uses {reference}, but {reference.name} is a constant and not an array.")
            return value

        return expression.evaluate(look_up)

    def _argument(self, where: str, reference: Reference) -> Value:
        name = reference.name
        if self.arguments is None:
            raise LaunchError(f"{where} uses the parameter {name}. Pass the kernel's arguments.")
        array = next((item.array for item in self.arguments.arrays if item.name == name), None)
        value = self.arguments.values[self.positions[name]]
        if reference.attribute is None:
            if array is not None or not (np.isscalar(value) or is_float(value) or getattr(value, "ndim", None) == 0):
                raise LaunchError(f"{where} uses {name}, which is not a number.{f' Write {name}.size.' * bool(array)}")
            return float(value) if is_float(np.asarray(value)[()]) else int(value)
        if array is None:
            raise LaunchError(f"{where} uses {reference}, but {name} is not an array.")
        if reference.index is None:
            return array.size
        if not -len(array.shape) <= reference.index < len(array.shape):
            raise LaunchError(f"{where} uses {name}.shape[{reference.index}], but {name} has the shape {array.shape}.")
        return array.shape[reference.index]
