"""What to change. Each idea is tried on the model, and offered only if the estimate falls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from kernellab.analysis.time_model import Estimate, estimate
from kernellab.analysis.workload import Amounts, Shape, Workload, added
from kernellab.errors import counted
from kernellab.results.explanation import Advice
from kernellab.results.occupancy import OccupancyData
from kernellab.results.profile import BANK
from kernellab.targets import WARP, ceil_div

_WORTH_IT, _WORTH_IT_US = 1.1, 0.7
_DIVERGED = 0.7  # of the lanes
_FLOPS_PER_BYTE_TO_REUSE = 2
_REUSE = 4  # how much less a thread reads if it computes a tile of 4 by 4 results
_GOOD_WARPS_PER_BLOCK = 8
_MORE_FOR_EACH_THREAD = 4
_INSTRUCTIONS = ("issue", "fp32", "fp64", "alu", "multiplier", "special", "stalls")
_ATOMICS = ("atomics", "busiest_line", "busiest_address", "busiest_float", "l2")
_LIMITERS = {
    "registers": "Use fewer registers, as with __launch_bounds__",
    "shared": "Use less shared memory in each block",
    "barriers": "Use fewer named barriers",
}


@dataclass(frozen=True)
class _Idea:
    code: str
    line: int | None
    text: str
    """With {where} for the line."""
    saved: Amounts
    shape: Shape


class _Mended(NamedTuple):
    """What mending one line would save."""

    code: str
    text: str
    saved: Amounts


def advice_for(workload: Workload, present: Estimate, occupancy: OccupancyData, line_offset: int) -> list[Advice]:
    """The most useful first."""
    found, total = [], workload.total
    for idea in (
        *_ideas_for_lines(workload, present, occupancy.block),
        *_ideas_for_the_launch(workload, present, occupancy),
    ):
        left = defaultdict(float, {name: max(total[name] - idea.saved[name], 0) for name in {*total, *idea.saved}})
        mended_us = estimate(left, idea.shape, occupancy.target).us
        gain = present.us / mended_us
        if gain >= _WORTH_IT and present.us - mended_us >= _WORTH_IT_US:
            where = "Code that has no line here" if idea.line is None else f"Line {idea.line + line_offset}"
            message = f"{idea.text.format(where=where)} That could make it up to {_times(gain)} times as fast."
            found.append((gain, Advice(idea.code, idea.line, message)))
    codes = {advice.code for _, advice in found}
    if codes & {"uncoalesced", "bank-conflict"}:  # which are easier, and leave less to gain by reuse
        found = [pair for pair in found if pair[1].code != "reuse"]
    return [advice for _, advice in sorted(found, key=lambda pair: -pair[0])]


def _times(gain: float) -> str:
    return f"{gain:.1f}" if gain < 10 else f"{float(f'{gain:.2g}'):,.0f}"


def _amounts(**named: float) -> Amounts:
    return defaultdict(float, named)


def _ideas_for_lines(workload: Workload, present: Estimate, block: int) -> Iterator[_Idea]:
    """One for each kind of fault. It is mended on every line, and the line that has the most of it is named."""
    us_for_one = {name: limit.least_us / limit.amount for name, limit in present.limits.items() if limit.amount}

    def saved_us(mended: _Mended) -> float:
        return max(us_for_one.get(name, 0) * amount for name, amount in mended.saved.items())

    total = workload.total
    has_packed_lanes = total["packed_requests"] > 0.9 * total["partial_requests"]
    mends: list[Callable[[Amounts], _Mended | None]] = [
        _coalesce,
        _widen_blocks,
        _sort_indices,
        _spread_banks,
        partial(_combine_atomics, blocks=workload.shape.blocks),
        _single_precision,
        _keep_in_registers,
        _avoid_dividing,
    ]
    if block >= WARP:  # or else lanes are idle because the block has too few threads
        mends.append(partial(_converge, is_packed=has_packed_lanes))
    if _flops(total) > _FLOPS_PER_BYTE_TO_REUSE * total["distinct"]:
        mends.append(_reuse)
    for mend in mends:
        if mended := {line: found for line, amounts in workload.lines.items() if (found := mend(amounts))}:
            line, worst = max(mended.items(), key=lambda pair: (pair[0] is not None, saved_us(pair[1])))
            yield _Idea(worst.code, line, worst.text, added(item.saved for item in mended.values()), workload.shape)


def _flops(amounts: Amounts) -> float:
    return amounts["flops_fp16"] + amounts["flops_fp32"] + amounts["flops_fp64"]


def _wasted(line: Amounts, kind: str) -> Amounts | None:
    """What the line moves that no thread asked for, if that is much."""
    saved = _amounts(**{name: line[f"{name}_{kind}"] for name in ("l1", "l2", "dram")})
    if not any(amount > line[name] / 3 for name, amount in saved.items()):
        return None
    return saved | {"l2_extra": line[f"l2_extra_{kind}"], "dram_unordered": line["dram_unordered"]}


def _coalesce(line: Amounts) -> _Mended | None:
    if not (saved := _wasted(line, "waste")):
        return None
    text = (
        "{where} accesses global memory at addresses that lie far apart. Let neighbouring threads, along threadIdx.x, "
        "use neighbouring elements. Where the order has to change, pass the data through shared memory."
    )
    return _Mended("uncoalesced", text, saved)


def _widen_blocks(line: Amounts) -> _Mended | None:
    if not (saved := _wasted(line, "rows")):
        return None
    text = "{where} makes each warp access several short rows of global memory. Make the blocks 32 threads wide."
    return _Mended("uncoalesced", text, saved)


def _sort_indices(line: Amounts) -> _Mended | None:
    if not (saved := _wasted(line, "gathered")):
        return None
    text = (
        "{where} accesses global memory at scattered indices, which no other order of threads can mend. If the data "
        "allows it, sort or renumber it so that neighbouring threads get neighbouring indices."
    )
    return _Mended("uncoalesced", text, saved)


def _spread_banks(line: Amounts) -> _Mended | None:
    if line["bank_conflicts"] <= line["shared"] / 4:
        return None
    text = (
        f"{{where}} loses {line['bank_conflicts'] / line['shared']:.0%} of its time in shared memory to bank "
        "conflicts. Let neighbouring threads use neighbouring words. If they have to go down a column, pad the rows."
    )
    return _Mended("bank-conflict", text, _amounts(shared=line["bank_conflicts"]))


def _converge(line: Amounts, *, is_packed: bool) -> _Mended | None:
    active = line["lanes"] / (WARP * line["issue"]) if line["issue"] else 1
    if active > _DIVERGED or line["hidden_branches"]:
        return None
    text = f"{{where}} runs with {max(round(WARP * active), 1)} of a warp's 32 lanes active. "
    if is_packed:
        text += (
            "Few threads have work there, as in the last steps of a reduction. Let each thread do more by itself "
            "first, such as add up several elements, and finish with warp shuffles."
        )
    else:
        text += "Give the work to neighbouring threads, so that all threads of a warp take the same path."
    return _Mended("divergence", text, _amounts(**{name: line[name] * (1 - active) for name in _INSTRUCTIONS}))


def _combine_atomics(line: Amounts, *, blocks: int) -> _Mended | None:
    if line["atomic_conflicts"] > line["shared"] / 2:
        text = (
            "{where} makes the lanes of a warp queue for the same words of shared memory. Add up within each thread or "
            "warp first, or keep several copies of the counters."
        )
        return _Mended(
            "contention", text, _amounts(shared=line["atomic_conflicts"], shared_atomics=line["atomic_conflicts"])
        )
    if line["busiest_address"] < WARP * WARP:
        return None
    text = f"{{where}} updates one address {round(line['busiest_address']):,} times, and those atomics take turns. "
    for_each_block = line["busiest_address"] / blocks
    if for_each_block < 2:
        text += (
            "Use fewer blocks, and let each add up many elements, in registers or in shared memory, before it makes "
            "its atomics."
        )
        fewer = 1 - 1 / _MORE_FOR_EACH_THREAD
    else:
        text += "Add up within each block first, in shared memory or with warp shuffles, and make one atomic for each."
        fewer = 1 - 1 / for_each_block
    return _Mended("contention", text, _amounts(**{name: line[name] * fewer for name in _ATOMICS}))


def _single_precision(line: Amounts) -> _Mended | None:
    if not line["fp64"]:
        return None
    text = (
        "{where} computes in double precision. If single precision will do, use float throughout, and write its "
        "constants and functions with an f, as in 0.5f and tanhf."
    )
    saved = _amounts(fp64=line["fp64"], fp32=-line["fp64"], special=line["special"] / 2)
    if line["special"]:  # a function such as `tanh`, whose float form takes less than half of the instructions
        saved |= {name: line[name] / 2 for name in ("issue", "alu", "stalls")} | {"fp32": -line["fp64"] / 2}
    return _Mended("double-precision", text, saved)


def _keep_in_registers(line: Amounts) -> _Mended | None:
    if not line["local"]:
        return None
    text = (
        "{where} uses local memory, which is where spilled registers and arrays with computed indices go. Keep fewer "
        "values in each thread, or unroll the loops that index its arrays."
    )
    stored = line["local_stores"]
    return _Mended("local-memory", text, _amounts(l1=line["local"], issue=line["local"], l2=stored, l2_extra=stored))


def _avoid_dividing(line: Amounts) -> _Mended | None:
    if line["dividing"] <= line["issue"] / 2:
        return None
    text = (
        "{where} divides integers, with / or %, by a number that the compiler does not know. That takes 20 "
        "instructions or more, and most with 64-bit integers. Make the divisor a constant, use & and >> for a power of "
        "two, or index so that none is needed."
    )
    share = line["dividing"] / line["issue"]
    return _Mended("division", text, _amounts(**{name: line[name] * share for name in _INSTRUCTIONS}))


def _reuse(line: Amounts) -> _Mended | None:
    """For a line that reads the same values again and again, to do little with each."""
    multiply_adds, is_read_again = _flops(line) / 2, BANK * line["values_read"] > _REUSE * line["distinct"]
    if not multiply_adds or not is_read_again or line["values_read"] < multiply_adds / 2:
        return None
    fewer = 1 - 1 / _REUSE
    text = "{where} uses each value that it reads only once or twice. "
    if line["remote"] > line["shared"] / 2:
        text += "Copy what it needs from the other block into this block's shared memory, once."
    elif line["l1"] > line["shared"]:
        text += "Load tiles into shared memory, and let each thread compute several results in registers."
    else:
        text += "Let each thread compute a tile of results, such as 4 by 4, and keep what they share in registers."
    saved = {name: line[name] * fewer for name in ("l1", "shared")}
    return _Mended("reuse", text, _amounts(**saved, issue=sum(saved.values()), stalls=line["stalls"] * fewer))


def _ideas_for_the_launch(workload: Workload, present: Estimate, occupancy: OccupancyData) -> Iterator[_Idea]:
    shape, target = workload.shape, occupancy.target
    lines = workload.lines
    busiest = max(lines, key=lambda line: (lines[line]["stalls_in_loops"], lines[line]["stalls"]), default=None)
    resident = target.sm_count * shape.blocks_per_sm
    even = replace(shape, heaviest_block=1, longest_warp=1, longest_in_a_block=1)
    if present.bottleneck in ("grid", "latency") and shape.blocks < resident / 2:
        text = (
            f"The grid has {counted(shape.blocks, 'block')}, and the GPU's {target.sm_count} SMs could hold "
            f"{resident:,}. Split the work, such as the loop that each thread runs, among more blocks."
        )
        yield _Idea("few-blocks", busiest, text, _amounts(), replace(even, blocks=resident))
    if shape.heaviest_block > 2 or shape.longest_warp > 4:
        text = (
            f"{{where}} gives one warp {shape.longest_warp:,.0f} times the work of an average one, and the others wait "
            "for it. Split the largest items among several warps or blocks."
        )
        if present.bottleneck != "grid":
            yield _Idea("imbalance", busiest, text, _amounts(), even)
    if shape.warps_per_block < _GOOD_WARPS_PER_BLOCK / 2 and shape.blocks > resident:
        blocks = ceil_div(shape.blocks * shape.warps_per_block, _GOOD_WARPS_PER_BLOCK)
        most = max(shape.blocks_per_sm * shape.warps_per_block // _GOOD_WARPS_PER_BLOCK, 1)
        if occupancy.limiter == "blocks":
            most = replace(
                occupancy, block=WARP * _GOOD_WARPS_PER_BLOCK, static_shared=0, dynamic_shared=0
            ).blocks_per_sm
        larger = replace(shape, blocks=blocks, warps_per_block=_GOOD_WARPS_PER_BLOCK, blocks_per_sm=most)
        text = f"A block has only {counted(occupancy.block, 'thread')}. Use blocks of 256, and fewer of them."
        yield _Idea("small-blocks", None, text, _amounts(), larger)
    elif present.bottleneck in ("launch", "latency") and shape.blocks > _MORE_FOR_EACH_THREAD * resident:
        text = "Each block does very little. Use a quarter as many, and let each thread handle four elements."
        yield _Idea(
            "small-blocks", None, text, _amounts(), replace(shape, blocks=shape.blocks // _MORE_FOR_EACH_THREAD)
        )
    if present.bottleneck == "latency" and occupancy.limiter in _LIMITERS and shape.blocks > resident:
        text = (
            f"An SM holds only {occupancy.warps_per_sm} of its {target.warps_per_sm} warps, too few to hide the waits. "
            f"{_LIMITERS[occupancy.limiter]}."
        )
        full = max(target.warps_per_sm // shape.warps_per_block, shape.blocks_per_sm)
        yield _Idea("occupancy", None, text, _amounts(), replace(shape, blocks_per_sm=full))
