"""`kl.strided`: a view that is passed as it lies, along with the memory that it is a view of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.datatypes import DType
from kernellab.errors import ArgumentError
from kernellab.launch.arrays import Array, bytes_at, dense_strides
from kernellab.launch.libraries import describe, describe_given, to_numpy
from kernellab.launch.values import what

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class View:
    """Where an array's elements lie in a stretch of memory."""

    start: int
    """The offset of its first element. This and the strides are in bytes."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def of(self, memory: NDArray[Any]) -> NDArray[Any]:
        """The same view of a copy of that memory."""
        return np.ndarray(self.shape, self.dtype, memory.view(_BYTE), self.start, self.strides)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Strided(Array):
    """As an Array, it describes the view."""

    memory: Array
    """All of the array that it is a view of, in one dimension. The kernel may touch any of it."""
    view: View

    def memory_bytes(self) -> Any:
        """As a NumPy or a CuPy array, with no copy."""
        if self.memory.host is not None:
            return self.memory.host.view(_BYTE)
        import cupy

        return cupy.asarray(_exported(replace(self.memory, shape=(self.memory.nbytes,), dtype=_BYTE)))

    def memory_with(self, values: NDArray[Any]) -> NDArray[Any]:
        """A host copy of the memory, in which the view has these values."""
        memory = to_numpy(self.memory_bytes()).view(self.dtype).copy()
        self.view.of(memory)[...] = values.reshape(self.shape)
        return memory

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(to_numpy(self.owner) if self.host is None else self.host, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return view_of_bytes, (self.memory_bytes(), self.view)

    def __repr__(self) -> str:
        return f"kl.strided(<{self.dtype} array of shape {self.shape} and strides {self.view.strides}>)"


def strided(array: Any) -> Strided:
    """Pass the address of an array's first element, with its memory as it lies, whatever its strides.

    The kernel may touch all of the array that this one is a view of.
    """
    found = describe_given(array)
    if found is None:
        raise ArgumentError(f"kl.strided takes an array, not {what(array)}.")
    if isinstance(found, Strided):
        return found
    memory, strides = _memory_round(found), found.strides or dense_strides(found.shape, found.dtype.itemsize)
    view = View(found.address - memory.address, found.shape, tuple(strides), found.dtype)
    return Strided(**vars(found), memory=memory, view=view)


def view_of_bytes(data: Any, view: View) -> Strided:
    """`data` is a copy of what `Strided.memory_bytes` gave."""
    whole = describe(data)
    assert whole is not None
    host = None if whole.host is None else whole.host.view(view.dtype)
    memory = replace(whole, shape=(whole.nbytes // view.dtype.itemsize,), dtype=view.dtype, host=host)
    if host is None:
        array = replace(memory, address=memory.address + view.start, shape=view.shape, strides=view.strides)
        array = replace(array, owner=_exported(array))
    else:
        array = Array.on_host(view.of(host), whole.library, view.of(host))
    return Strided(**vars(array), memory=memory, view=view)


def memory_among(args: Sequence[Any]) -> list[Array]:
    """The arrays among a function's arguments and in their lists, with each `kl.strided` as all of its memory."""
    values = [item for value in args for item in (value if isinstance(value, list) else [value])]
    arrays = [array for value in values if (array := describe(value)) is not None]
    return [array.memory if isinstance(array, Strided) else array for array in arrays]


def _memory_round(array: Array) -> Array:
    """The array that it is a view of, as far as whole elements of the view's dtype fit in that."""
    itemsize = array.dtype.itemsize
    sides = zip(array.shape, array.strides or (), strict=False)
    if not itemsize or any(length > 1 and stride % itemsize for length, stride in sides):
        raise ArgumentError(
            f"kl.strided needs strides that are whole elements, but the array has {array.strides}, and its elements "
            f"have {itemsize} bytes. Pass the array that it is a view of."
        )
    start, size = array.extent
    base_start, base_size = array.library.base_extent(array)
    if base_start <= start and start + size <= base_start + base_size:
        start, size = base_start, base_size
    before, after = (array.address - start) // itemsize, (start + size - array.address) // itemsize
    address, count = array.address - before * itemsize, before + after
    host = None
    if array.host is not None:
        host = bytes_at(address, count * itemsize).view(array.dtype)
    owner = array.library.detached(array.owner)
    return replace(array, owner=owner, address=address, shape=(count,), strides=None, host=host)


def _exported(array: Array) -> object:
    """A device array, as an object that CuPy can read."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    interface = {"version": 3, "data": (array.address, False), **layout}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array.owner)
