"""Puts an explanation together, from the counts and the machine code."""

from __future__ import annotations

from kernellab.analysis.advice import advice_for
from kernellab.analysis.counts import Counts
from kernellab.analysis.issuing import issued
from kernellab.analysis.requests import requests_of, unrecorded
from kernellab.analysis.tiles import of_unknown_size
from kernellab.analysis.time_model import Estimate, amount_of, estimate
from kernellab.analysis.workload import Amounts, Workload, workload_of
from kernellab.compiler.sass import SassInstruction
from kernellab.errors import counted
from kernellab.launch.plan import Launch
from kernellab.results import occupancy
from kernellab.results.explanation import ExplanationData, LineWork
from kernellab.results.occupancy import OccupancyData
from kernellab.targets import WARP

_PRECISIONS = ("fp16", "fp32", "fp64", "tensor")
_OUTSIDE_THE_MODEL = {"nanosleep": "sleeping", "vprintf": "printf", "malloc": "malloc", "free": "free"}
_NUMBER_WORDS = {1.0: "one value", 2.0: "two values", 3.0: "three values"}


def explanation(counts: Counts, launch: Launch, code: list[SassInstruction], *, cold: bool) -> ExplanationData:
    """`launch` is planned for the GPU that is to be explained, and `code` is its machine code."""
    target, held = launch.scope.target, occupancy.of_launch(launch)
    blocks_per_sm, line_offset = max(held.blocks_per_sm, 1), launch.build.request.source.line_offset
    as_issued = issued(code, counts)
    work = workload_of(counts, as_issued, requests_of(counts, as_issued), target, blocks_per_sm, cold=cold)
    total = work.total
    modelled = estimate(total, work.shape, target)
    lines = _line_work(work, modelled)
    left_out, uncounted_copies = _left_out(counts), of_unknown_size(counts)
    notes = [*counts.notes(), *(f"The time of {what} is not in the model." for what in left_out)]
    notes += [f"The bytes that `{name}` copies are not counted." for name in sorted(uncounted_copies)]
    if work.fits_l2 and total["distinct"]:
        notes.append('The data stays in L2 from one run to the next. For data that comes from DRAM, pass cache="cold".')
    return ExplanationData(
        launch=launch,
        target=target,
        bottleneck=modelled.bottleneck,
        cause=_cause(work, modelled, max(lines, key=lambda row: row.share, default=None), held, line_offset),
        estimate_us=modelled.us,
        resources=tuple(modelled.limits.values()),
        line_work=lines,
        advice=advice_for(work, modelled, held, line_offset),
        flops_by_precision={name: round(total[f"flops_{name}"]) for name in _PRECISIONS if total[f"flops_{name}"]},
        dram_bytes=round(total["distinct"]),
        lane_efficiency=min(total["lanes"] / (WARP * total["issue"]), 1) if total["issue"] else 1,
        waves=work.shape.blocks / (target.sm_count * blocks_per_sm),
        occupancy=held.fraction,
        sampled=counts.is_sampled,
        complete=not (left_out or counts.counting.unseen or uncounted_copies or unrecorded(counts)),
        notes=(*notes, *launch.arguments.unrestored),
    )


def _left_out(counts: Counts) -> list[str]:
    executed = [
        item
        for stretch, warps in zip(counts.counting.stretches, counts.warps, strict=True)
        if warps
        for item in stretch
    ]
    words = {item.opcode for item in executed}
    words |= {getattr(operand, "text", "") for item in executed if item.opcode == "call" for operand in item.operands}
    left_out = [what for word, what in _OUTSIDE_THE_MODEL.items() if word in words]
    if counts.launch.entry.may_wait_for_other_blocks or counts.launch.entry.syncs_grid:
        left_out.append("waiting for other blocks")
    if counts.counting.waits_for_mbarriers:
        left_out.append("waiting for mbarriers")
    return left_out


def _line_work(work: Workload, modelled: Estimate) -> tuple[LineWork, ...]:
    total, name = work.total, modelled.bottleneck
    limit = modelled.limits.get(name)
    whole = amount_of(name, total, total, limit) or 1
    rows = [
        LineWork(
            line,
            round(amounts["issue"]),
            amounts["lanes"] / amounts["issue"] if amounts["issue"] else 0,
            amount_of(name, amounts, total, limit) / whole,
        )
        for line, amounts in work.lines.items()
    ]
    return tuple(sorted(rows, key=lambda row: row.line or float("inf")))


def _cause(work: Workload, modelled: Estimate, top: LineWork | None, held: OccupancyData, line_offset: int) -> str:
    name, shape = modelled.bottleneck, work.shape
    if name == "launch":
        if shape.blocks > held.target.sm_count * shape.blocks_per_sm:
            return f"each of its {shape.blocks:,} blocks does so little that starting them takes longer"
        return "it does so little that it ends before the GPU gets up to speed"
    if name == "grid":
        return f"{counted(shape.blocks, 'block')} cannot keep {held.target.sm_count} SMs busy"
    if name == "imbalance":
        return f"one warp has {shape.longest_warp:,.0f} times the work of an average one"
    if top is None:
        return ""
    where = "code that has no line here" if top.line is None else f"line {top.line + line_offset}"
    if name == "latency":
        warps = min(held.warps_per_sm, round(shape.blocks * shape.warps_per_block / held.target.sm_count))
        return f"warps wait most for {where}, and an SM's {counted(warps, 'warp')} cannot fill the waits"
    return f"{where} {_fault_of(name, work.lines[top.line], top)}"


def _fault_of(resource: str, line: Amounts, row: LineWork) -> str:
    """What the line that needs the most of a saturated resource does with it."""
    multiply_adds = line["multiply_adds"]
    if resource == "atomics" and line["busiest_address"] > line["atomics"] / 2:
        return f"updates one address {counted(round(line['busiest_address']), 'time')}"
    if resource == "atomics" and line["atomic_conflicts"] > line["shared"] / 2:
        return "makes a warp's lanes queue for the same words of shared memory"
    if resource == "shared" and line["remote"] > line["shared"] / 2:
        return "uses the shared memory of other blocks, which is far slower than a block's own"
    if resource == "shared" and line["bank_conflicts"] > line["shared"] / 3:
        return f"loses {line['bank_conflicts'] / line['shared']:.0%} of its accesses' time to bank conflicts"
    if resource in ("l1", "l2") and line["local"] > line["l1"] / 2:
        return "uses local memory"
    if resource in ("integer", "issue", "special") and line["dividing"] > line["issue"] / 2:
        return "divides integers, which takes many instructions"
    if (
        resource in ("l1", "l2", "dram")
        and line[f"{resource}_waste"] + line[f"{resource}_gathered"] > line[resource] / 3
    ):
        return "accesses addresses that lie far apart"
    if resource in ("l1", "l2", "dram") and line[f"{resource}_rows"] > line[resource] / 3:
        return "makes each warp access several short rows"
    if resource in ("l1", "shared") and multiply_adds and line["values_read"] >= multiply_adds / 4:
        ratio = line["values_read"] / multiply_adds
        return f"reads {_NUMBER_WORDS.get(round(ratio, 1), f'{ratio:.2g} values')} for each multiply-add"
    if line["in_bulk"]:
        return f"does {row.share:.0%} of that work, with its bulk copies"
    if 0 < row.active_lanes < WARP / 2:
        active = max(round(row.active_lanes), 1)
        return f"does {row.share:.0%} of that work, with only {active} of a warp's 32 lanes active"
    return f"does {row.share:.0%} of that work"
