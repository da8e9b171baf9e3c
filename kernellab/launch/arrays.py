"""One description for the arrays of every library, and what a library's adapter has to tell."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.datatypes import DType
from kernellab.errors import ArgumentError


class Reason(Exception):
    """Why a value does not fit. The text continues a sentence that starts with its name, which `{name}` stands for."""


class NeedsConversion(Reason):
    """An array that no kernel can take as it is. `fix` is an expression of `{name}` that gives a copy which will do."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} Pass {fix}.")
        self.problem, self.fix = problem, fix


@dataclass(frozen=True)
class RawPointer:
    address: int

    def __repr__(self) -> str:
        return f"kl.pointer({self.address:#x})"


def pointer(address: int) -> RawPointer:
    """Pass a raw device address for a pointer parameter. Nothing about it can be checked."""
    if isinstance(address, bool) or not isinstance(address, int | np.integer) or not 0 <= address < 2**64:
        raise ArgumentError(f"An address is an int from 0 to 2**64 - 1, not {address!r:.80}.")
    return RawPointer(operator.index(address))


@dataclass(frozen=True, eq=False)
class Wrapper:
    """An argument that holds an array, and says how the kernel is to get it."""

    array: Any


class MappedMemory:
    """The base of the arrays that `kl.mapped` makes."""

    def __init__(self, data: NDArray[np.uint8], *, on_gpu: bool) -> None:
        self._data = data
        self.on_gpu = on_gpu
        """Whether GPUs can reach it too, at the same address."""
        self.__array_interface__ = data.__array_interface__


@dataclass(frozen=True, eq=False)
class Array:
    owner: Any
    """The object that keeps the memory alive."""
    library: Library
    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None
    """In bytes. None for an array that is C-contiguous."""
    writable: bool = True
    host: NDArray[Any] | None = None
    """A NumPy view, for an array in host memory."""
    gpu: int | None = None
    stream: int | None = None
    """The stream that `__cuda_array_interface__` says the data is ready on."""

    @classmethod
    def on_host(cls, owner: Any, library: Library, view: NDArray[Any]) -> Array:
        if view.dtype.hasobject:
            raise Reason("is an array of Python objects. Give it a numeric dtype.")
        address = view.__array_interface__["data"][0]
        strides = None if view.flags.c_contiguous else view.strides
        return cls(owner, library, address, view.shape, view.dtype, strides, view.flags.writeable, view)

    @property
    def contiguous(self) -> bool:
        return self.strides is None

    @property
    def broadcast(self) -> bool:
        return any(length > 1 and not stride for length, stride in zip(self.shape, self.strides or (), strict=False))

    @property
    def transposed(self) -> bool:
        """Whether its axes lie in memory in another order than C's."""
        sides = zip(self.shape, self.strides or (), strict=False)
        steps = [abs(stride) for length, stride in sides if length > 1 and stride]
        return steps != sorted(steps, reverse=True)

    @property
    def mapped(self) -> MappedMemory | None:
        base: object = self.owner if isinstance(self.owner, np.ndarray) else self.host
        while isinstance(base, np.ndarray):
            base = base.base
        return base if isinstance(base, MappedMemory) else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def extent(self) -> tuple[int, int]:
        """The start and the size of the memory that it spans."""
        if self.strides is None or not self.size:
            return self.address, self.nbytes
        reaches = [stride * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, sum(map(abs, reaches)) + self.dtype.itemsize


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Those of a C-contiguous array."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Attribute:
    owner: type
    name: str


@dataclass(frozen=True)
class ResultOf:
    """A step that ignores what it is given."""

    function: Callable[[], object]


Getter = tuple[Attribute | ResultOf | Callable[[Any], object], ...]
"""One or two steps, each of which reads an attribute of what the last gave, or calls a function on it."""


@dataclass(frozen=True)
class Getters:
    """How the fast path reads a library's device arrays, with no Python in between."""

    required: dict[Getter, object]
    """What each has to give, for an array to be like the one that was validated."""
    address: Getter
    gpu: Getter
    size: Getter
    stream: Getter
    """From the GPU's ordinal to the handle of the library's current stream."""
    marks_writes: bool = False
    """Whether `mark_written` has to be called after a launch."""


class Library:
    """The adapter of an array library. All that is particular to one library is in its subclass."""

    copy_fix = "{name}.copy()"

    def describe(self, value: Any) -> Array | None:
        """None for what is not one of its arrays. Raises Reason for one that no kernel can take."""
        return None

    def handle(self, value: Any) -> RawPointer | np.uint64 | None:
        """What a kernel gets for one of its objects that is no array, such as a texture. None for any other value."""
        return None

    def allocation(self, array: Array) -> int | None:
        """A number that is the same for all views of one allocation. None if it cannot tell."""
        return None

    def base_extent(self, array: Array) -> tuple[int, int]:
        """The start and the size of the array that this one is a view of. Its own, if the library cannot tell."""
        return array.extent

    def contiguous_fix(self, array: Array) -> str:
        """An expression of `{name}` for a C-contiguous copy, for a message."""
        return "cupy.ascontiguousarray({name})" if array.host is None else "np.ascontiguousarray({name})"

    def conversion(self, dtype: DType) -> str:
        """The method call that converts an array, for a message."""
        return f'.astype("{dtype.name}")'

    def detached(self, owner: Any) -> Any:
        """The array in a form that can be handed to another library."""
        return owner

    def readable(self, value: Any) -> Any:
        """One of its arrays in a form that NumPy or CuPy can read. Any other value is returned as it is."""
        return value

    def current_stream(self, gpu: int | None) -> int | None:
        """None if it has no streams of its own, or has not started to use the GPU."""
        return None

    def stream_handle(self, stream: Any) -> int | None:
        """None for what is not one of its streams."""
        return None

    def needs_gradient(self, owner: Any) -> bool:
        """Whether its own operations on the array would now be recorded for a backward pass."""
        return False

    def mark_written(self, owner: Any) -> None:
        """Tells it that a kernel has changed the array."""

    def getters(self, array: Array) -> Getters | None:
        """None if calls with such an array have no fast path."""
        return None


def comes_from(package: str, value: object) -> bool:
    """Whether a value's type, or one that it derives from, is defined in a package."""
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    """A view of this process's memory."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
