"""The video instructions: arithmetic on the bytes and halves of a word, one at a time or all at once."""

from __future__ import annotations

from kernellab.devices.cpu.instructions.formats import clamped, joined
from kernellab.devices.cpu.ir import Value
from kernellab.devices.cpu.op import Op, elementwise

_SIMD = " ".join(f"v{name}{count}" for name in ("add", "sub", "avrg", "absdiff", "min", "max", "set") for count in "24")


def _compute(op: Op, a: Value, b: Value) -> Value:
    match op.form.opcode.rstrip("24"):
        case "vadd":
            return a + b
        case "vsub":
            return a - b
        case "vavrg":
            return a + b + (a + b >= 0).resized(a.bits) >> 1
        case "vabsdiff":
            return abs(a - b)
        case "vmin":
            return a.min(b)
        case "vmax":
            return a.max(b)
        case "vshl" | "vshr" as name:
            amount = b.min(32) if op.pick("clamp", "wrap") == "clamp" else b & 31
            # The intermediate result has 34 bits.
            return a << amount << 30 >> 30 if name == "vshl" else a >> amount
    test = op.pick("eq", "ne", "lt", "le", "gt", "ge")
    return a.compare(f"{'s' * (test not in ('eq', 'ne'))}{test}", b).resized(a.bits).as_signed(True)


def _part(word: Value, index: int, bits: int, type: str) -> Value:
    return word.field(index * bits, bits).as_signed(type[0] == "s").resized(64).as_signed(True)


def _selected(op: Op, operand: int, type: str) -> Value:
    selector = op.kinds(operand)[0].selector or "w0"
    return _part(op.get(operand, "b32"), int(selector[1]), {"b": 8, "h": 16, "w": 32}[selector[0]], type)


@elementwise(_SIMD)
def simd(op: Op) -> Value:
    count = int(op.form.opcode[-1])
    bits, both, c = 32 // count, joined([op.get(1, "b32"), op.get(2, "b32")]), op.get(3, "b32")

    def chosen(operand: int, first: int) -> list[int]:
        digits = op.kinds(operand)[0].selector[1:]
        return [int(digit) for digit in reversed(digits)] or list(range(first, first + count))

    pairs = zip(chosen(1, 0), chosen(2, count), strict=True)
    results = [_compute(op, _part(both, a, bits, op.types[-2]), _part(both, b, bits, op.types[-1])) for a, b in pairs]
    if op.has("sat"):
        results = [clamped(result, bits, op.types[0][0] == "s") for result in results]
    written = chosen(0, 0)
    if op.has("add"):
        return sum((results[index].resized(32) for index in written), c)
    return joined([results[i].resized(bits) if i in written else c.field(i * bits, bits) for i in range(count)])


@elementwise("vadd vsub vabsdiff vmin vmax vshl vshr vset")
def scalar(op: Op) -> Value:
    result = _compute(op, _selected(op, 1, op.types[-2]), _selected(op, 2, op.types[-1]))
    selector, kind = op.kinds(0)[0].selector, "u32" if op.form.opcode == "vset" else op.types[0]
    bits = {"b": 8, "h": 16, "": 32}[selector[:1]]
    if op.has("sat"):
        result = clamped(result, bits, kind[0] == "s")
    if second := op.pick("add", "min", "max"):
        c = _selected(op, 3, kind)
        result = result + c if second == "add" else result.min(c) if second == "min" else result.max(c)
    elif selector:
        low = bits * int(selector[1])
        field = (1 << bits) - 1 << low
        return op.get(3, "b32") & ~field | result.resized(32) << low & field
    return result.resized(32)


@elementwise("vmad")
def multiply_add(op: Op) -> Value:
    minus_a, minus_b, minus_c = (op.kinds(operand)[0].negated for operand in (1, 2, 3))
    signed = "s32" in op.types[1:] or minus_a != minus_b or minus_c
    a, b, c = (_selected(op, at, kind).resized(128) for at, kind in enumerate([*op.types[1:], "us"[signed]], 1))
    total = (-(a * b) if minus_a != minus_b else a * b) + (-c if minus_c else c) + int(op.has("po"))
    total >>= int((op.pick("shr7", "shr15") or "shr0")[3:])
    return (clamped(total, 32, signed) if op.has("sat") else total).resized(32)
