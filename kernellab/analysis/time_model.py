"""Estimates a launch's time from its workload, and names what limits it. It never sees a measured time.

The constants here, in `stalls.py` and in `workload.py` are from the probes in benchmarks/explaining, on an H100.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernellab.analysis.stalls import BARRIER_CYCLES
from kernellab.analysis.workload import Amounts, Shape
from kernellab.results.explanation import Limit
from kernellab.targets import WARP, Target, ceil_div

# What an SM does in one cycle.
_ISSUES, _INTEGER_LANES, _SPECIAL_LANES, _WAVEFRONTS = 4, 64, 16, 1
_L2_BYTES, _L2_BYTES_ALONE = 31, 62  # when all SMs ask, and when few do

_DRAM_EFFICIENCY, _UNORDERED_DRAM_EFFICIENCY = 0.9, 0.63  # the share of the peak that a copy gets, and a gather
_L2_SLICES_PER_SM = 0.6  # each cache line belongs to one slice, which does its atomics
_CYCLES_PER_ATOMIC = 1.46  # of one slice, for a sector
_CYCLES_PER_FLOAT_ATOMIC = 3.5  # on one address
_CYCLES_PER_BLOCK = 157  # between two blocks that start on one SM
_BLOCK_TURNOVER_CYCLES = 300  # from the end of a block to the first instruction of the next in its place
_EMPTY_KERNEL_US = 1.0
_SHARPNESS = 3  # of `_overlapped`

_SATURATED = 0.55  # of the time
_NEARLY_AS_BUSY = 0.75
_IMBALANCED = 1.5
_SHORT_US = 3
_UNITS = ("fp32", "fp64", "integer", "special", "tensor")


@dataclass(frozen=True)
class Estimate:
    us: float
    limits: dict[str, Limit]
    bottleneck: str


def estimate(total: Amounts, shape: Shape, target: Target) -> Estimate:
    limits = _limits(total, target)
    least = {name: limit.least_us for name, limit in limits.items()}
    mhz, sms = target.peaks.clock_mhz, target.sm_count

    # The time that one SM would need for the whole launch, if it never waited. L1 and shared memory are one memory.
    arithmetic = max(least[name] for name in ("issue", *_UNITS))
    in_one_sm = _overlapped(
        sms * arithmetic,
        sms * (least["l1"] + least["shared"]),
        _l2_work(total) / _L2_BYTES_ALONE / mhz,
    )
    in_one_sm = max(in_one_sm, total["barriers"] * BARRIER_CYCLES / mhz)
    block_us, warp_us = in_one_sm / shape.blocks, total["stalls"] / shape.blocks / shape.warps_per_block / mhz
    unordered = min(total["dram_unordered"] / max(total["dram"], 1), 1)
    dram_us = least["dram"] * ((1 - unordered) / _DRAM_EFFICIENCY + unordered / _UNORDERED_DRAM_EFFICIENCY)
    memory_us = max(dram_us, least["l2"], least["atomics"])

    blocks_on_an_sm = ceil_div(shape.blocks, sms)
    rounds = ceil_div(blocks_on_an_sm, shape.blocks_per_sm)
    latency_us = rounds * warp_us * shape.longest_in_a_block + (rounds - 1) * _BLOCK_TURNOVER_CYCLES / mhz
    starting_us = (blocks_on_an_sm - 1) * _CYCLES_PER_BLOCK / mhz
    balanced_us = max(_overlapped(blocks_on_an_sm * block_us, memory_us, latency_us), starting_us)
    heaviest_us = _overlapped(block_us * shape.heaviest_block, warp_us * shape.longest_warp)
    running_us = max(balanced_us, heaviest_us)

    busiest = _busiest(least)
    if heaviest_us > _IMBALANCED * balanced_us + _EMPTY_KERNEL_US:
        bottleneck = "imbalance"
    elif _busy_us(least, busiest) > _SATURATED * (_EMPTY_KERNEL_US + running_us):
        bottleneck = busiest
    elif running_us < _SHORT_US:
        bottleneck = "launch"
    elif shape.blocks < sms * max(shape.blocks_per_sm / 2, 1):
        bottleneck = "grid"
    elif starting_us > latency_us:
        bottleneck = "launch"
    else:
        bottleneck = "latency"
    if bottleneck == "shared" and total["shared_atomics"] > total["shared"] / 2:
        bottleneck = "atomics"
        in_shared = limits["shared"].least_us * total["shared_atomics"] / total["shared"]
        limits["atomics"] = Limit("atomics", total["shared_atomics"], "wavefronts in shared memory", in_shared)
    return Estimate(_EMPTY_KERNEL_US + running_us, limits, bottleneck)


def _overlapped(*times: float) -> float:
    """The time of things that go on at once. It is the longest, and somewhat more if another comes close."""
    return float(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))


def _busy_us(least: dict[str, float], resource: str) -> float:
    if resource in ("l1", "shared"):
        return least["l1"] + least["shared"]
    return max(least[resource], least["issue"]) if resource in _UNITS else least[resource]


def _busiest(least: dict[str, float]) -> str:
    """Every instruction takes an issue slot, so a unit that is nearly as busy as those says more."""
    busiest = max(least, key=least.__getitem__)
    if least["l1"] + least["shared"] > least[busiest]:
        busiest = max(("l1", "shared"), key=least.__getitem__)
    unit = max(_UNITS, key=least.__getitem__)
    return unit if busiest == "issue" and least[unit] > _NEARLY_AS_BUSY * least["issue"] else busiest


def _limits(total: Amounts, target: Target) -> dict[str, Limit]:
    peaks, sm_cycles_per_us = target.peaks, target.sm_count * target.peaks.clock_mhz

    def of_sms(resource: str, amount: float, unit: str, per_cycle: float) -> Limit:
        return Limit(resource, amount, unit, amount / per_cycle / sm_cycles_per_us)

    limits = [
        Limit("dram", total["dram"], "bytes", total["dram"] / peaks.dram_gb_per_s / 1000),
        Limit("l2", total["l2"], "bytes", _l2_work(total) / _L2_BYTES / sm_cycles_per_us),
        of_sms("l1", total["l1"], "wavefronts", _WAVEFRONTS),
        of_sms("shared", total["shared"], "wavefronts", _WAVEFRONTS),
        of_sms("fp32", total["fp32"], "instructions", peaks.fp32_lanes / WARP),
        of_sms("fp64", total["fp64"], "instructions", peaks.fp64_lanes / WARP),
        of_sms("integer", max(total["alu"], total["multiplier"]), "instructions", _INTEGER_LANES / WARP),
        of_sms("special", total["special"], "instructions", _SPECIAL_LANES / WARP),
        Limit("tensor", total["flops_tensor"], "FLOPs", total["tensor"] / peaks.tensor_flops / sm_cycles_per_us),
        of_sms("issue", total["issue"], "instructions", _ISSUES),
        _atomics_limit(total, target),
    ]
    return {limit.resource: limit for limit in limits}


def _atomics_limit(total: Amounts, target: Target) -> Limit:
    """The time of L2's busiest slice. Lines fall into slices by a hash, so with few lines some get more than others."""
    slices, updates, of_one_line = _L2_SLICES_PER_SM * target.sm_count, total["atomics"], total["busiest_line"]
    others = max(updates - of_one_line, 0) / slices
    in_one_slice = of_one_line + others + math.sqrt(2 * math.log(max(slices, 1)) * others * of_one_line)
    cycles = max(in_one_slice * _CYCLES_PER_ATOMIC, total["busiest_float"] * _CYCLES_PER_FLOAT_ATOMIC)
    if total["busiest_address"] > updates / 2:
        return Limit("atomics", total["busiest_address"], "updates of one address", cycles / target.peaks.clock_mhz)
    return Limit("atomics", updates, "updates of a sector", cycles / target.peaks.clock_mhz)


def _l2_work(amounts: Amounts) -> float:
    return amounts["l2"] + amounts["l2_extra"]


def amount_of(resource: str, amounts: Amounts, total: Amounts, limit: Limit | None) -> float:
    """What a line with these amounts needs of a bottleneck. Where no unit is saturated, it is its warps' time."""
    if resource == "imbalance" and total["stalls_in_loops"]:  # only a loop makes one warp far longer than another
        return amounts["stalls_in_loops"]
    if limit is None:
        return amounts["stalls"]
    if resource == "l2":
        return _l2_work(amounts)
    if resource == "integer":
        return amounts[max(("alu", "multiplier"), key=total.__getitem__)]
    if resource == "atomics" and total["shared_atomics"] > total["atomics"]:
        return amounts["shared_atomics"]
    return amounts["busiest_address" if limit.unit == "updates of one address" else resource]
