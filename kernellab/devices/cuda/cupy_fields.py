"""Finds where CuPy's C structs keep what the launcher checks, by looking for known values in sample arrays.

Reading the fields in place saves a third of a microsecond for four arrays. If a field cannot be told from all the
others, the launcher asks for attributes instead.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy


@dataclass(frozen=True)
class Fields:
    """Byte offsets: the first four in an ndarray, the others in its MemoryPointer."""

    dtype: int
    data: int
    size: int
    c_contiguous: int
    ptr: int
    device_id: int


def _offset(size: int, samples: list[tuple[Any, int]]) -> int:
    """The one place where each object holds its value. Raises ValueError if there is none, or several."""
    length = type(samples[0][0]).__basicsize__
    (offset,) = (
        offset
        for offset in range(object.__basicsize__, length - size + 1, size)
        if all(ctypes.string_at(id(item) + offset, size) == value.to_bytes(size, "little") for item, value in samples)
    )
    return offset


@cache
def fields() -> Fields | None:
    try:
        # No memory is behind these, and none is touched.
        memory = [cupy.cuda.UnownedMemory(n << 40, 1 << 20, None, 70 + n) for n in range(1, 5)]
        pointers = [cupy.cuda.MemoryPointer(item, 256) for item in memory]
        layouts = [((3, 5), "f4", (20, 4)), ((3, 7), "i4", (4, 12)), ((11,), "u2", (2,)), ((2, 13), "f8", (512, 16))]
        arrays = [
            cupy.ndarray(shape, dtype, pointer, strides)
            for (shape, dtype, strides), pointer in zip(layouts, pointers, strict=True)
        ]
        return Fields(
            dtype=_offset(8, [(array, id(array.dtype)) for array in arrays]),
            data=_offset(8, [(array, id(array.data)) for array in arrays]),
            size=_offset(8, [(array, array.size) for array in arrays]),
            c_contiguous=_offset(4, [(array, int(array.flags.c_contiguous)) for array in arrays]),
            ptr=_offset(8, [(pointer, pointer.ptr) for pointer in pointers]),
            device_id=_offset(4, [(pointer, pointer.device_id) for pointer in pointers]),
        )
    except (ValueError, TypeError, RuntimeError):
        return None
