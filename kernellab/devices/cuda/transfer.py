"""Copies host arrays to the GPU and back."""

from __future__ import annotations

from typing import Any

import cupy
from cuda.bindings import driver as cu

from kernellab.devices.cuda.driver import call
from kernellab.errors import ArgumentError, LaunchError
from kernellab.launch.arguments import Arguments, ArrayArgument
from kernellab.launch.plan import Launch
from kernellab.launch.staging import host_buffers


def allocate(size: int) -> Any:
    """Memory from CuPy's pool, or None if there is no room."""
    try:
        return cupy.cuda.alloc(size)
    except cupy.cuda.memory.OutOfMemoryError:
        return None
    except RuntimeError:
        call(cu.cuCtxSynchronize)  # if the context is lost, this says so better
        raise


class Transfer:
    """Holds the GPU's copies. Keep it until the stream has finished with them."""

    def __init__(self, arguments: Arguments, stream: int) -> None:
        self.stream = stream
        self.buffers = host_buffers(item for item in arguments.arrays if item.needs_copy)
        self.addresses: dict[ArrayArgument, int] = {}
        self._memory = []
        for buffer in self.buffers:
            memory = allocate(buffer.data.size + buffer.padding)
            if memory is None:
                name = next(iter(buffer.offsets)).name
                raise LaunchError(f"The GPU has no room for a copy of {name}, {buffer.data.size} bytes.")
            self._memory.append(memory)
            start = memory.ptr + buffer.padding
            self.addresses |= {item: start + offset for item, offset in buffer.offsets.items()}
            if buffer.data.size:
                call(cu.cuMemcpyHtoDAsync, start, buffer.data.ctypes.data, buffer.data.size, stream)

    def copy_back(self) -> None:
        call(cu.cuStreamSynchronize, self.stream)
        for buffer in self.buffers:
            for item in buffer.written:
                if (data := buffer.bytes_of(item)).size:
                    call(cu.cuMemcpyDtoHAsync, data.ctypes.data, self.addresses[item], data.size, self.stream)
                    call(cu.cuStreamSynchronize, self.stream)
            buffer.write_back()


def check_foreign_arrays(launch: Launch) -> None:
    """`__cuda_array_interface__` does not say which GPU an array is on, so ask the driver."""
    for item in launch.arguments.arrays:
        if item.array.host is None and item.array.gpu is None and item.array.size:
            attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            status, ordinal = cu.cuPointerGetAttribute(attribute, item.array.address)
            current = cupy.cuda.runtime.getDevice()
            if status or ordinal != current:
                place = "is not in any GPU's memory" if status else f"is on GPU {ordinal}"
                raise ArgumentError(
                    f"{launch.entry.signature}\n  {item.name} {place}, but the kernel runs on GPU {current}."
                )
