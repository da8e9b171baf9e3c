"""The array libraries, each behind an adapter. None is imported here: only those that the user has are looked at."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.errors import ArgumentError, LaunchError
from kernellab.launch.arrays import Array, Getter, Library, Reason, Wrapper
from kernellab.launch.libraries.cupy_arrays import CUPY
from kernellab.launch.libraries.numpy_arrays import NUMPY
from kernellab.launch.libraries.protocols import PROTOCOLS
from kernellab.launch.libraries.torch_tensors import TORCH

LIBRARIES: list[Library] = [NUMPY, CUPY, TORCH, PROTOCOLS]


def describe(value: Any) -> Array | None:
    """None for what is not an array."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Wrapper):
        return describe(value.array)
    for library in LIBRARIES:
        if (array := library.describe(value)) is not None:
            return array
    return None


def each_leaf(value: Any, change: Callable[[Any], Any]) -> Any:
    """Arguments with each one changed, and each member of a struct or of a list that is not of numbers."""
    if isinstance(value, list) and value and not isinstance(value[0], int | float | np.number):
        return [each_leaf(member, change) for member in value]
    if isinstance(value, Wrapper):
        return replace(value, array=change(value.array))
    if isinstance(value, Mapping):
        return {key: each_leaf(member, change) for key, member in value.items()}
    if isinstance(value, tuple):
        members = [each_leaf(member, change) for member in value]
        return value._make(members) if hasattr(value, "_make") else tuple(members)
    return change(value)


def each_array(value: Any, change: Callable[[Array, Any], Any]) -> Any:
    """The same for the arrays alone. One that is given twice is changed once."""
    changed: dict[int, Any] = {}

    def once(leaf: Any) -> Any:
        if id(leaf) not in changed:
            array = describe(leaf)
            changed[id(leaf)] = leaf if array is None else change(array, leaf)
        return changed[id(leaf)]

    return each_leaf(value, once)


def describe_given(array: Any) -> Array | None:
    """As `describe`, for an array that was given to one of kernellab's functions, and not to a kernel."""
    try:
        return describe(array)
    except Reason as reason:
        raise ArgumentError("The array " + str(reason).replace("{name}", "array")) from None


def to_numpy(array: Any) -> NDArray[Any]:
    """A NumPy array with the values of any array that a kernel takes. A device array is copied, after pending work."""
    for library in LIBRARIES:
        array = library.readable(array)
    found = describe_given(array)
    if found is None:
        if not isinstance(array, list | tuple | int | float | complex) and not hasattr(array, "__array__"):
            raise ArgumentError(f"to_numpy takes an array, not {type(array).__name__}.")
        return np.asarray(array)
    return CUPY.download(found) if found.host is None else found.host


def stream_of_no_arrays() -> Getter | None:
    """The stream of a launch that has no arrays is CuPy's. With PyTorch imported, that is for the full path to say."""
    return CUPY.stream_getter() if TORCH.torch is None else None


def stream_handle(stream: Any) -> int:
    """The `CUstream` of a CuPy, PyTorch or `__cuda_stream__` stream."""
    for library in reversed(LIBRARIES):
        if (handle := library.stream_handle(stream)) is not None:
            return handle
    message = f"`stream` takes a CuPy, PyTorch or __cuda_stream__ stream, not {stream!r:.80}."
    if isinstance(stream, int):
        message += " An int is refused, because it is often a size in the wrong place."
    raise LaunchError(message)
