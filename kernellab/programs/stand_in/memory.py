"""A program's device, pinned and managed memory.

All of it is one sparse file, the arena, which this process and the program map at the same address. So a pointer means
the same in both, wherever it is stored. The program cannot touch the arena's first half, which is device memory.
"""

from __future__ import annotations

import ctypes
import enum
import mmap
import os
import secrets
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernellab.errors import UnsupportedError
from kernellab.launch.arrays import bytes_at
from kernellab.programs.allocations import Allocations
from kernellab.programs.cuda_errors import Code
from kernellab.programs.stand_in.failure import Failure
from kernellab.targets import round_up

_HALF = 1 << 39
_FIRST_START, _STARTS = 1 << 44, 32  # where Linux puts nothing of its own accord
_GAP = 1 << 16  # between two allocations. No address is used twice, so a stale pointer leads to nothing

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_size_t
_libc.mmap.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


class Kind(enum.IntEnum):
    """As in cudaMemoryType."""

    HOST = 0
    PINNED = 1
    DEVICE = 2
    MANAGED = 3


@dataclass(frozen=True)
class Allocation:
    start: int
    size: int
    kind: Kind
    frames: tuple[int, ...] = ()
    """Where the program made it."""
    variable: str = ""
    """Its name, if it is a variable."""

    @property
    def data(self) -> NDArray[np.uint8]:
        return bytes_at(self.start, self.size)


def total_bytes() -> int:
    """What a program may allocate. Its own memory and the notebook's need the other half of the machine's."""
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2


class Memory:
    def __init__(self) -> None:
        self.file = os.memfd_create("kernellab")
        os.ftruncate(self.file, 2 * _HALF)
        self.start = self._map()
        self.live: Allocations[Allocation] = Allocations()
        self.freed: Allocations[Allocation] = Allocations()
        self.registered: Allocations[Allocation] = Allocations()
        """The program's own memory that it has pinned. It is not in the arena."""
        self.used_bytes = 0
        self._free_from = {True: self.start + _GAP, False: self.start + _HALF + _GAP}  # by whether it is the device's

    def _map(self) -> int:
        for _ in range(_STARTS):
            wanted = _FIRST_START + 2 * _HALF * secrets.randbelow(_STARTS)
            got = _libc.mmap(wanted, 2 * _HALF, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, self.file, 0)
            if got == wanted:
                return wanted
            _libc.munmap(got, 2 * _HALF)
        os.close(self.file)
        raise UnsupportedError("The CPU device cannot reserve addresses for the program. Is `ulimit -v` set?")

    @property
    def description(self) -> str:
        """For `map_the_arena` in the program."""
        return f"{self.file} {self.start} {_HALF}"

    def close(self) -> None:
        _libc.munmap(self.start, 2 * _HALF)
        os.close(self.file)

    def is_in_arena(self, address: int) -> bool:
        return 0 <= address - self.start < 2 * _HALF

    def reserve(self, size: int, kind: Kind) -> int:
        is_devices = kind == Kind.DEVICE
        start = self._free_from[is_devices]
        self._free_from[is_devices] += round_up(size, _GAP) + _GAP
        if self._free_from[is_devices] > self.start + (_HALF if is_devices else 2 * _HALF):
            raise UnsupportedError(f"On the CPU device, a program can allocate {_HALF >> 30} GiB in its whole run.")
        return start

    def allocate(self, size: int, kind: Kind, frames: tuple[int, ...]) -> int:
        if not size:
            return 0
        if size > (room := total_bytes() - self.used_bytes):
            message = f"asks for {size:,} bytes, but the CPU device has {room:,} left. It has half of this machine's."
            raise Failure(Code.cudaErrorMemoryAllocation, "memory", message)
        allocation = Allocation(self.reserve(size, kind), size, kind, frames)
        self.live.add(allocation)
        self.used_bytes += size
        return allocation.start

    def free(self, address: int, *, pinned: bool) -> None:
        if not address:
            return
        found = self.live.holding(address)
        if found is None or found.variable:
            raise self.failure("free", "is given", address)
        if address != found.start:
            message = f"is given an address that is {address - found.start:,} bytes into an allocation."
            raise Failure(Code.cudaErrorInvalidValue, "free", message, found.frames)
        if pinned != (found.kind == Kind.PINNED):
            message = f"is given {found.kind.name.lower()} memory, which needs cudaFree{'' if pinned else 'Host'}."
            raise Failure(Code.cudaErrorInvalidValue, "free", message, found.frames)
        self.live.remove(address)
        self.freed.add(found)
        self.used_bytes -= found.size
        _libc.madvise(address, round_up(found.size, mmap.PAGESIZE), mmap.MADV_REMOVE)

    def free_all(self) -> None:
        for allocation in list(self.live):
            if not allocation.variable:
                self.free(allocation.start, pinned=allocation.kind == Kind.PINNED)

    def known(self, address: int) -> Allocation | None:
        return self.live.holding(address) or self.registered.holding(address)

    def what_is_at(self, address: int) -> tuple[str, tuple[int, ...]]:
        """In words, with where it was allocated."""
        if found := self.live.holding(address):
            return (
                f"the variable {found.variable}" if found.variable else f"{found.kind.name.lower()} memory"
            ), found.frames
        if found := self.freed.holding(address):
            return "memory that was freed", found.frames
        if self.is_in_arena(address):
            return "an address that is outside every allocation", ()
        return ("a host address" if address else "a null pointer"), ()

    def failure(self, kind: str, verb: str, address: int) -> Failure:
        what, frames = self.what_is_at(address)
        return Failure(Code.cudaErrorInvalidValue, kind, f"{verb} {what}.", frames)
