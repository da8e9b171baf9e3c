"""Loads, stores and copies. The spans of an address operand decide its space, so the modifier is not needed here."""

from __future__ import annotations

from dataclasses import replace

from kernellab.devices.cpu.ir import Value
from kernellab.devices.cpu.op import NotImplementedForm, Op, holds, instruction
from kernellab.devices.cpu.state import SPACES
from kernellab.ptx.tree import TYPE_BITS
from kernellab.targets import WARP

_CACHING = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")
_ORDERING = (
    "weak",
    "volatile",
    "relaxed",
    "acquire",
    "release",
    "acq_rel",
    "sc",
    "mmio",
    "cta",
    "cluster",
    "gpu",
    "sys",
)


def ignore_hints(op: Op) -> None:
    if "shared::cluster" in op.form.modifiers:
        raise NotImplementedForm
    op.ignore(*SPACES, *_CACHING, *_ORDERING, "v2", "v4", "v8")


def _whole_warp(op: Op, operand: int, size: int) -> None:
    """The common case, where one span holds every lane's word. If it applies, the instruction ends here."""
    code, active, is_load = op.code, op.mask.as_lanes(), operand == 1
    lanes, leader = code.vector(list(range(WARP)), 64), op.mask.count("cttz")
    addresses, first = op.address(operand), op.address(operand, leader)
    like = Value(code, f"i{8 * size}", "", WARP, op.type[0] == "s")
    span, found = op.find_span(operand, first, size)

    def everywhere(condition: Value) -> Value:
        return (~condition.as_mask() & op.mask).eq(0)

    def transfer(name: str, pointers: Value) -> None:
        name, align = f"llvm.masked.{name}.{like.suffix}.{f'v{WARP}' * (pointers.lanes > 1)}p0", code.number(size)
        if is_load:
            op.put(code.call(name, like, pointers, align, active, replace(like, text="zeroinitializer")))
        else:
            code.call(name, None, op.get(1).as_bits(), pointers, align, active)
        op.go_on()

    with code.when(found & (first & size - 1).eq(0)):
        start = first - leader.resized(64) * size
        last = start + (WARP - 1 - op.mask.count("ctlz")).resized(64) * size
        with code.when(
            everywhere(addresses.eq(start + lanes * size)) & holds(span, last, size) & span["lane_stride"].eq(0)
        ):
            transfer("load" if is_load else "store", op.on_host(span, start, code.number(0)).as_pointer())
        with code.when(everywhere(holds(span, addresses, size) & (addresses & size - 1).eq(0))):
            transfer("gather" if is_load else "scatter", op.on_host(span, addresses, lanes).as_pointer())


@instruction("ld ldu st")
def load_or_store(op: Op) -> None:
    ignore_hints(op)
    operand = 0 if op.form.opcode == "st" else 1
    size, items = TYPE_BITS[op.type] // 8, range(len(op.kinds(1 - operand)))
    if op.pick("release"):
        op.code.line("fence release")
    acquires = op.has("acquire")
    if len(items) == 1 and size in (4, 8) and not acquires:
        _whole_warp(op, operand, size)
    with op.each_lane():
        place = op.checked(operand, op.address(operand), size * len(items))
        for item in items:
            if operand:
                op.put(place.at(item * size).load(f"i{8 * size}").as_signed(op.type[0] == "s"), 0, item)
            else:
                place.at(item * size).store(op.get(1, item=item))
    if acquires:
        op.code.line("fence acquire")


@instruction("cp", lambda op: bool({"ca", "cg"} & set(op.form.modifiers)))
def copy_async(op: Op) -> None:
    """The copy is done at once. Its size is the last modifier."""
    ignore_hints(op)
    op.has("async")
    size, code = int(op.pick("4", "8", "16") or ""), op.code
    limited = len(op.form.operands) - ("L2::cache_hint" in op.form.modifiers) > 3
    with op.each_lane():
        to, used = op.checked(0, op.address(0), size), code.number(size, 64)
        if limited:
            skips = op.kinds(3)[0].bits == 1
            used = op.get(3, "pred").choose(0, used) if skips else op.get(3, "u32").resized(64).min(size)
            to.store(code.number(0, 8 * size))
        with code.when(used.ne(0)):
            code.call(
                "llvm.memmove.p0.p0.i64", None, to, op.checked(1, op.address(1), size, used), used, code.number(0, 1)
            )


@instruction("fence membar")
def fence(op: Op) -> None:
    op.unread.clear()
    op.code.line("fence seq_cst")


@instruction("prefetch prefetchu discard applypriority createpolicy nanosleep pmevent griddepcontrol setmaxnreg")
@instruction("cp", lambda op: op.form.modifiers[1] in ("commit_group", "wait_group", "wait_all"))
def no_effect(op: Op) -> None:
    op.unread.clear()
