"""One description for the arrays of every library."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernellab.compiler.datatypes import DType
from kernellab.errors import ArgumentError

_DLPACK_HOST = (1, 3)  # CPU and pinned memory


class Unfit(Exception):
    """A value does not fit. The text continues a sentence that starts with its name, and `{name}` stands for that."""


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
    library: str
    """"numpy", "cupy", "torch" or "other"."""
    address: int
    shape: tuple[int, ...]
    dtype: DType
    contiguous: bool
    writable: bool = True
    host: NDArray[Any] | None = None
    """A NumPy view, for an array in host memory."""
    gpu: int | None = None
    stream: int | None = None
    """The stream that `__cuda_array_interface__` says the data is ready on."""
    broadcast: bool = False

    @property
    def mapped(self) -> MappedMemory | None:
        base: object = self.host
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
        """The start and the size of the memory that a device array spans."""
        if self.contiguous or self.library == "other":
            return self.address, self.nbytes
        strides = (
            [step * self.dtype.itemsize for step in self.owner.stride()]
            if self.library == "torch"
            else self.owner.strides
        )
        reaches = [step * (length - 1) for step, length in zip(strides, self.shape, strict=True)]
        return self.address + sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + self.dtype.itemsize


def describe(value: Any) -> Array | None:
    """None for what is not an array."""
    if isinstance(value, np.ndarray):
        return _on_host(value, np.asarray(value), "numpy")
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _from_cupy(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(value, torch)
    if isinstance(value, np.generic | type):
        return None
    try:
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _from_interface(value, interface)
    except (RuntimeError, TypeError):
        pass  # some libraries raise for dtypes that only DLPack can name
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        return _from_dlpack(value)
    return None


def _on_host(owner: Any, view: NDArray[Any], library: str) -> Array:
    if view.dtype.hasobject:
        raise Unfit("is an array of Python objects. Give it a numeric dtype.")
    address, flags = view.__array_interface__["data"][0], view.flags
    return Array(owner, library, address, view.shape, view.dtype, flags.c_contiguous, flags.writeable, view)


def _is_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return any(length > 1 and not stride for length, stride in zip(shape, strides, strict=True))


def _from_cupy(array: Any) -> Array:
    gpu, contiguous = array.data.device_id if array.size else None, array.flags.c_contiguous
    broadcast = not contiguous and _is_broadcast(array.shape, array.strides)
    return Array(array, "cupy", array.data.ptr, array.shape, array.dtype, contiguous, gpu=gpu, broadcast=broadcast)


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.device.type not in ("cpu", "cuda"):
        raise Unfit(f"is a {tensor.layout} tensor on {tensor.device}, not a dense one on a CPU or a CUDA GPU.")
    if tensor.is_conj() or tensor.is_neg():
        raise Unfit("is a lazily conjugated or negated tensor. Pass {name}.resolve_conj().resolve_neg().")
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise Unfit(f"has the dtype {tensor.dtype}, which no C type matches.") from None
    if tensor.device.type == "cpu":
        plain = tensor.detach()
        if hasattr(ml_dtypes, name):
            plain = plain.view(torch.int16 if dtype.itemsize == 2 else torch.uint8)
        return _on_host(tensor, plain.numpy().view(dtype), "torch")
    shape, contiguous = tuple(tensor.shape), tensor.is_contiguous()
    broadcast = not contiguous and _is_broadcast(shape, tensor.stride())
    return Array(
        tensor, "torch", tensor.data_ptr(), shape, dtype, contiguous, gpu=tensor.device.index, broadcast=broadcast
    )


def _from_interface(owner: Any, interface: dict[str, Any]) -> Array:
    if interface.get("mask") is not None:
        raise Unfit("is a masked device array. Pass its data.")
    described = interface.get("descr") or []
    dtype = np.dtype(described if any(item[0] for item in described) else interface["typestr"])
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    contiguous = (
        not strides or 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))
    )
    address, read_only = interface["data"]
    broadcast = not contiguous and _is_broadcast(shape, strides or ())
    stream = interface.get("stream")
    return Array(owner, "other", address or 0, shape, dtype, contiguous, not read_only, None, None, stream, broadcast)


def _from_dlpack(value: Any) -> Array:
    try:
        if value.__dlpack_device__()[0] in _DLPACK_HOST:
            return _on_host(value, np.from_dlpack(value), "other")
        import cupy

        return _from_cupy(cupy.from_dlpack(value))  # which orders CuPy's current stream after the producer's
    except (ImportError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unfit(f"could not be shared through DLPack: {error}") from None


def each_array(value: Any, change: Callable[[Array, Any], Any]) -> Any:
    """Arguments with their arrays changed, those in structs too. An array that is given twice is changed once."""
    changed: dict[int, Any] = {}

    def walk(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: walk(member) for key, member in item.items()}
        if isinstance(item, tuple):
            return tuple(map(walk, item))
        if id(item) not in changed:
            changed[id(item)] = change(array, item) if (array := describe(item)) else item
        return changed[id(item)]

    return walk(value)


def mark_written(array: Array) -> None:
    """Tell autograd that a tensor changed in place, so that it refuses a backward pass that needs the old values."""
    if array.library == "torch" and not array.owner.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(array.owner)


def to_numpy(array: Any) -> NDArray[Any]:
    """A NumPy array with the values of any array that a kernel takes. A device array is copied, after pending work."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = array.detach().resolve_conj().resolve_neg().cpu()
    try:
        found = describe(array)
    except Unfit as error:
        raise ArgumentError("The array " + str(error).replace("{name}", "array")) from None
    if found is None:
        if not isinstance(array, list | tuple | int | float | complex | np.generic):
            raise ArgumentError(f"to_numpy takes an array, not {type(array).__name__}.")
        return np.asarray(array)
    if found.host is not None:
        return found.host
    import cupy

    cupy.cuda.Device(found.gpu).synchronize()  # the writer may be on any stream
    return cupy.asarray(found.owner).get()
