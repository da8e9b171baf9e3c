"""`kl.tensor_map`: an array, and the box in which a Hopper kernel copies it with TMA."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kernellab.errors import ArgumentError, LaunchError
from kernellab.launch.arrays import Array, Wrapper, dense_strides
from kernellab.launch.expressions import Expression, Value
from kernellab.launch.libraries import describe_given
from kernellab.launch.spec import Extent, as_extent, dimensions, whole
from kernellab.launch.strided import Strided, strided
from kernellab.launch.tiling import ELEMENTS, L2_PROMOTIONS, Tiling
from kernellab.launch.values import what

_BY_SIZE = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}


@dataclass(frozen=True)
class Boxing:
    """All of a tensor map but its array. The box and the swizzle may be expressions, so `tiling` still lacks them."""

    tiling: Tiling
    box: Extent
    swizzle: Extent

    @property
    def expressions(self) -> list[Expression]:
        return [item for item in (*self.box, *self.swizzle) if isinstance(item, Expression)]

    def worked_out(self, evaluate: Callable[[str, Expression], tuple[Value, ...]]) -> Tiling:
        def numbers(key: str, extent: Extent) -> tuple[int, ...]:
            values = (evaluate(key, item) if isinstance(item, Expression) else (item,) for item in extent)
            return tuple(whole(key, value) for some in values for value in some)

        return replace(self.tiling, box=numbers("box", self.box), swizzle=numbers("swizzle", self.swizzle)[0] or None)

    def settings(self) -> list[object]:
        """For a journal's key."""
        tiling = self.tiling
        return [dimensions(self.box), dimensions(self.swizzle), tiling.steps, tiling.l2_promotion, tiling.fills_nan]


@dataclass(frozen=True, eq=False, repr=False)
class TensorMap(Wrapper):
    boxing: Boxing

    @property
    def shape(self) -> tuple[int, ...]:
        return self.boxing.tiling.shape

    def __repr__(self) -> str:
        box = ", ".join(map(str, dimensions(self.boxing.box)))
        return f"kl.tensor_map(<{self.boxing.tiling.element} array of shape {self.shape}>, box=({box}))"


def tensor_map(
    array: Any,
    box: int | str | tuple[int | str, ...],
    *,
    swizzle: int | str | None = None,
    steps: tuple[int, ...] | None = None,
    fill: str = "zero",
    l2_promotion: int | None = None,
) -> TensorMap:
    """The argument for a `CUtensorMap` parameter, through which a kernel copies boxes of an array with TMA.

    box: the shape of one copy, in the order of `array.shape`. An expression such as "BM, BK" follows tuned constants
    swizzle: 32, 64 or 128 bytes, or an expression, to shuffle each row of a box across shared memory's banks
    steps: along each axis, take only every so-many-th element of the box
    fill: "zero" or "nan", for the elements of a box that lie outside the array
    l2_promotion: 64, 128 or 256, the bytes that L2 fetches at a time
    """
    found = describe_given(array)
    if found is None:
        raise ArgumentError(f"kl.tensor_map takes an array, not {what(array)}.")
    if fill not in ("zero", "nan"):
        raise ArgumentError(f'`fill` is "zero" or "nan", not {fill!r:.80}.')
    if l2_promotion not in L2_PROMOTIONS:
        raise ArgumentError(f"`l2_promotion` is None, 64, 128 or 256 bytes, not {l2_promotion!r:.80}.")
    try:
        lengths = (1,) * len(found.shape) if steps is None else tuple(whole("steps", step) for step in _items(steps))
        tiling = Tiling(_element(found), found.shape, _strides(found), (), lengths, None, l2_promotion, fill == "nan")
        boxing = Boxing(tiling, as_extent("box", box), as_extent("swizzle", 0 if swizzle is None else swizzle))
    except LaunchError as error:
        raise ArgumentError(str(error)) from None
    problems = list(tiling.array_problems())
    if len(dimensions(boxing.swizzle)) != 1:
        problems.append(f"`swizzle` is one number of bytes, not {swizzle!r:.80}.")
    elif not boxing.expressions and not problems:
        problems += boxing.worked_out(lambda key, expression: ()).box_problems()
    if problems:
        raise ArgumentError("\n  ".join(["kl.tensor_map:", *problems]))
    return TensorMap(array if found.contiguous else strided(array), boxing)


def _element(array: Array) -> str:
    """A copy only moves bits, so an integer of the same size stands in for a type that the driver lacks."""
    dtype = array.dtype
    if not dtype.isnative:
        raise ArgumentError(f"kl.tensor_map: the array is {dtype}, whose bytes are not in the GPU's order.")
    if dtype.itemsize not in _BY_SIZE:
        raise ArgumentError(f"kl.tensor_map: the array is {dtype}, and TMA copies elements of 1, 2, 4 or 8 bytes.")
    return dtype.name if dtype.name in ELEMENTS else _BY_SIZE[dtype.itemsize]


def _strides(array: Array) -> tuple[int, ...]:
    itemsize = array.dtype.itemsize
    strides = array.view.strides if isinstance(array, Strided) else array.strides
    strides = strides or dense_strides(array.shape, itemsize)
    if array.shape and array.shape[-1] > 1 and strides[-1] != itemsize:
        raise ArgumentError(
            "kl.tensor_map: TMA needs the elements along the last axis to follow each other in memory. For a "
            "transposed array `a`, map `a.T`, and swap the sides of the box and the kernel's coordinates."
        )
    return (*strides[:-1], itemsize)


def _items(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
