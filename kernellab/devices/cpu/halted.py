"""A warp that has halted for Python to do an instruction: the operands, and the memory that they reach."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.devices.cpu.block_state import BlockState
from kernellab.devices.cpu.memory import Memory, split_generic, split_rank
from kernellab.devices.cpu.state import SPACES, WORD_BYTES
from kernellab.devices.cpu.steps import Access, CpuStep, Register
from kernellab.devices.faults import Site
from kernellab.errors import KernelFault
from kernellab.launch.arrays import bytes_at
from kernellab.ptx.tree import Instruction


@dataclass(frozen=True)
class Halted:
    """It stands for one lane of the warp."""

    state: BlockState
    memory: Memory
    step: CpuStep
    lane: int
    site: Site
    bad_access: Callable[[Site, Access, int, int], KernelFault]

    @property
    def instruction(self) -> Instruction:
        assert self.step.source is not None
        return self.step.source

    @property
    def warp(self) -> int:
        return int(self.state.block.cursor)

    def number(self, operand: int, item: int = 0) -> int:
        """Unsigned. A predicate is 0 or 1."""
        word = self.step.operands[operand][item]
        if not isinstance(word, Register):
            position = 1 + sum(map(len, self.step.operands[:operand])) + item
            return ctypes.c_uint64.from_address(self.state.block.at + WORD_BYTES * position).value
        if word.bits == 1:
            mask = int(self.state.register(word.name, 32)[self.warp, 0])
            return (mask >> self.lane & 1) ^ word.negated
        return int(self.state.register(word.name, word.bits)[self.warp, self.lane])

    def register_places(self, operand: int) -> NDArray[Any]:
        """For each 32-bit register of a vector, and each lane: its index in `warp_words`."""
        offsets = self.state.executable.registers
        starts = [offsets[item.name] // 4 for item in self.step.operands[operand] if isinstance(item, Register)]
        return np.add.outer(starts, np.arange(32))

    @property
    def warp_words(self) -> NDArray[np.uint32]:
        words: NDArray[np.uint32] = self.state.warps[self.warp].view(np.uint32)
        return words

    def address(self, operand: int) -> int:
        base = self.step.operands[operand][0]
        bits = base.bits if isinstance(base, Register) else 64
        return int((self.number(operand) + self.number(operand, 1)) % 2**bits)

    def access(self, operand: int) -> Access:
        access = self.step.operands[operand][2]
        assert isinstance(access, Access)
        return access

    def bytes_at(self, operand: int, size: int, align: int, rank: int | None = None) -> NDArray[np.uint8]:
        """What an address operand points to. With a `rank`, it is the same place in that block's shared memory."""
        return self.reach(self.access(operand), self.address(operand), size, align, rank)

    def reach(self, access: Access, given: int, size: int, align: int, rank: int | None = None) -> NDArray[np.uint8]:
        space, address = split_generic(given) if access.space is None else (access.space, given)
        base = int(self.state.headers["bases"][self.warp, SPACES.index(space)])
        if space == "shared":
            named, address = split_rank(address)
            rank = named if rank is None else rank
            if rank is not None and rank >= self.memory.cluster_blocks:
                raise self.site.no_such_rank(access.op, rank)
            base += 0 if rank is None else (rank - self.state.block.rank) * self.memory.shared_stride
        for region in self.memory.candidates(access):
            is_allowed = region.space == space and (access.op == "load" or region.writable)
            if is_allowed and region.start <= address <= region.start + region.size - size:
                if address % align:
                    what = f"gave `{self.instruction.mnemonic}` a {space} address that is not a multiple of {align}."
                    hint = f" Declare the array with alignas({align})." if space == "shared" else ""
                    raise self.site.fault("misaligned", what + hint)
                return bytes_at(base + address, size)
        raise self.bad_access(self.site, access, given, size)
