"""How many cycles each instruction holds up a warp that has its SM to itself.

A warp issues its instructions in order, and waits when one needs a register that an earlier one is still to write.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kernellab.analysis.issuing import Issued
from kernellab.compiler.sass import SassInstruction

L1_CYCLES, L2_CYCLES, DRAM_CYCLES = 33, 280, 780
# By unit or by opcode: the cycles until the next instruction can be issued, and until the result can be used.
_CYCLES = {
    "fp32": (1, 4),
    "half": (2, 6),
    "fp64": (2, 8),
    "alu": (2, 5),
    "multiplier": (2, 5),
    "special": (4, 20),
    "tensor": (6, 24),
    "shared": (2, 29),
    "shuffle": (2, 25),
    "global": (4, L1_CYCLES),
    "local": (4, L1_CYCLES),
    "BAR": (12, 0),
    "BRA": (10, 0),
    "CALL": (15, 0),
    "RET": (15, 0),
    "MEMBAR": (2 * L2_CYCLES, 0),
    "LDC": (1, 30),
    "S2R": (1, 25),
    "S2UR": (1, 25),
}
REMOTE_CYCLES = 180  # to the shared memory of another block
BARRIER_CYCLES = 2  # for each warp that arrives
_OTHER_CYCLES = (1, 5)
_WAITS_FOR_COPIES = ("DEPBAR", "ARRIVES")
_REGISTER = re.compile(r"\b(U?[RP])(\d+)")


@cache
def _units() -> dict[str, str]:
    table = tomllib.loads(Path(__file__).with_name("machine_units.toml").read_text())
    return {opcode: unit for unit, opcodes in table.items() for opcode in opcodes}


def unit_of(instruction: SassInstruction) -> str | None:
    return _units().get(instruction.opcode)


def stall_cycles(code: list[Issued], load_cycles: Mapping[int, float], block_warps: int) -> list[tuple[Issued, float]]:
    """Cycles over all warps, each with the instruction that is waited for. `load_cycles` is by line of the PTX."""
    now = 0.0
    ready: dict[str, tuple[float, Issued]] = {}  # for each register: when, and from which instruction
    stalls = []
    for item in code:
        if not item.warps:
            continue
        written, read = _registers(item.sass)
        pending = [ready[name] for name in read if name in ready and ready[name][0] > now]
        if pending:
            until, cause = max(pending, key=lambda pair: pair[0])
            stalls.append((cause, (until - now) * min(item.warps, cause.warps)))
            now = until
        issue, latency = _CYCLES.get(item.sass.opcode) or _CYCLES.get(unit_of(item.sass) or "", _OTHER_CYCLES)
        if item.sass.opcode == "BAR":
            issue += BARRIER_CYCLES * block_warps
        result_at = now + latency
        if unit_of(item.sass) == "global":
            result_at = now + load_cycles.get(item.sass.ptx_line or 0, latency)
        if item.lanes:
            ready |= dict.fromkeys(written, (result_at, item))
        stalls.append((item, issue * item.warps))
        now += issue
    return stalls


def _registers(instruction: SassInstruction) -> tuple[list[str], list[str]]:
    """Those that it writes, and those that it reads. An asynchronous copy writes one that is made up."""
    operands, opcode = instruction.operands, instruction.opcode
    if opcode == "LDGSTS":
        return ["copies"], _named(operands)
    if opcode in _WAITS_FOR_COPIES:
        return [], ["copies"] if operands and operands[-1] == "0x0" else []
    results = 0 if not operands or "[" in operands[0] or opcode in ("BRA", "BRX", "RET", "BAR") else 1
    if opcode in ("SHFL", "ATOM", "ATOMG") or opcode.endswith("SETP"):
        results = 2
    written = _named(operands[:results])
    if written and opcode.startswith("LD") and (found := _REGISTER.fullmatch(written[0])):
        written = [f"{found[1]}{int(found[2]) + part}" for part in range(max(instruction.access_bytes // 4, 1))]
    return written, _named((instruction.guard or "", *operands[results:]))


def _named(operands: tuple[str, ...]) -> list[str]:
    return [found[0] for found in _REGISTER.finditer(" ".join(operands))]
