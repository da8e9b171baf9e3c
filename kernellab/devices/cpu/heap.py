"""Device `malloc`."""

from __future__ import annotations

import bisect
import threading

from kernellab.devices.cpu.variables import aligned_zeros
from kernellab.targets import round_up

_BYTES = 8 << 20  # a GPU's default


class Heap:
    def __init__(self) -> None:
        self.memory = aligned_zeros(_BYTES)
        self._gaps = [(self.memory.ctypes.data, _BYTES)]
        self._taken: dict[int, int] = {}
        self._lock = threading.Lock()

    def allocate(self, size: int) -> int:
        """An address, or 0 if there is no room."""
        size = round_up(max(size, 1), 16)
        with self._lock:
            for index, (start, room) in enumerate(self._gaps):
                if room >= size:
                    self._gaps[index : index + 1] = [(start + size, room - size)] * (room > size)
                    self._taken[start] = size
                    return start
        return 0

    def free(self, address: int) -> bool:
        """Whether it had been allocated."""
        with self._lock:
            if (size := self._taken.pop(address, None)) is None:
                return False
            index = bisect.bisect(self._gaps, (address, 0))
            if index < len(self._gaps) and self._gaps[index][0] == address + size:
                size += self._gaps.pop(index)[1]
            if index and sum(self._gaps[index - 1]) == address:
                index -= 1
                address, size = self._gaps[index][0], size + self._gaps.pop(index)[1]
            self._gaps.insert(index, (address, size))
            return True
