"""The kernels on which the CPU device has to agree with a GPU. As a script, it records a GPU's results."""

import io
import lzma
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

import kernellab as kl
from kernellab.ptx.tree import TYPE_BITS

HERE = Path(__file__).parent
RECORDING = HERE / "h100.npz.xz"
LANES = 512
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64}


def edge_values(kind):
    """20 of them, as bits."""
    bits = TYPE_BITS[kind]
    if kind not in FLOATS:
        top = 1 << bits - 1
        values = [
            0,
            1,
            -1,
            2,
            -2,
            top,
            top - 1,
            top + 1,
            3,
            7,
            127,
            128,
            -128,
            255,
            256,
            32767,
            32768,
            65535,
            top >> 1,
            -77,
        ]
        return np.array([value % (1 << bits) for value in values], np.uint64)
    info = ml_dtypes.finfo(FLOATS[kind])
    tiny, normal, most = float(info.smallest_subnormal), float(info.smallest_normal), float(info.max)
    values = [0, -0.0, 1, -1, np.nan, np.inf, -np.inf, tiny, tiny - normal, normal, most, -most, 0.5, -1.5, 2.5]
    values += [1 + float(info.eps), 255.5, -32768.5, 65504 if bits == 16 else 2.0**31, 1e-4]
    return np.array(values).astype(FLOATS[kind]).view(f"u{bits // 8}").astype(np.uint64)


def inputs(kind, position):
    """Every pair of edge values in the first two operands, then random ones."""
    random = np.random.RandomState(position)  # its streams never change
    if kind == "n":
        return random.choice([*range(70), 0, 31, 32, 63, 64, 200], LANES).astype(np.uint64)
    if kind == "pred":
        return random.randint(0, 2, LANES).astype(np.uint64)
    if kind == "angle":
        return random.uniform(-np.pi, np.pi, LANES).astype(np.float32).view(np.uint32).astype(np.uint64)
    if kind.endswith("x2") and kind[:-2] in TYPE_BITS:
        return inputs(kind[:-2], position) | inputs(kind[:-2], position + 3)[::-1] << np.uint64(16)
    bits, index = TYPE_BITS[kind], np.arange(400)
    rest = random.randint(0, 2**64, LANES, np.uint64) >> np.uint64(64 - bits)
    if kind in FLOATS:
        sane = np.ldexp(random.uniform(-1, 1, LANES), random.randint(-8, 14, LANES)).astype(FLOATS[kind])
        rest = np.where(np.arange(LANES) % 4, sane.view(f"u{bits // 8}"), rest)
    rest[:400] = edge_values(kind)[[index // 20, index % 20, (index + index // 20) % 20][position % 3]]
    return rest


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    operands: tuple[str, ...]
    tolerance: tuple[float, ...]

    @property
    def name(self):
        return " ".join((self.mnemonic, *self.operands))

    def kind(self, operand):
        types = [item for item in self.mnemonic.split(".") if item in TYPE_BITS]
        name = operand.partition(".")[0]
        wide = f"{types[-1][0]}{2 * TYPE_BITS[types[-1]]}"
        return {"T": types[-1], "nz": types[-1], "D": types[0], "W": wide}.get(name, name)

    def ptx(self):
        before, words = "", []
        for at, operand in enumerate(self.operands):
            if operand.startswith("="):
                words.append(operand[1:])
                continue
            bits = max(TYPE_BITS.get(self.kind(operand), 32), 16)
            before += f".reg .b{bits} r{at}; .reg .pred p{at}; ld.global.b{bits} r{at}, [a+{8 * LANES * at}];"
            before += f"setp.ne.b{bits} p{at}, r{at}, 0;\n"
            words.append(f"{'rp'[self.kind(operand) == 'pred']}{at}{''.join(operand.partition('.')[1:])}")
        bits = max(TYPE_BITS[self.kind(self.operands[0])], 16)
        after = "selp.b16 r0, 1, 0, p0;" * (words[0] == "p0") + f"st.global.b{bits} [a], r0;"
        return f""".version 8.5 .target sm_90 .address_size 64
            .entry k(.param .u64 data) {{
                .reg .u32 t; .reg .u64 a;
                ld.param.u64 a, [data]; mov.u32 t, %tid.x; mad.wide.u32 a, t, 8, a;
                {before} {self.mnemonic} {", ".join(words)}; {after}
            }}"""

    def arguments(self):
        data = np.zeros((len(self.operands), LANES), np.uint64)
        for at, operand in enumerate(self.operands[1:], 1):
            if not operand.startswith("="):
                data[at] = inputs(self.kind(operand), at - 1)
                data[at] += (data[at] == 0) & (operand == "nz")
        return data

    def run(self):
        data, kind = self.arguments(), self.kind(self.operands[0])
        kl.compile(self.ptx(), arch="sm_90").k[1, LANES](data)
        result = data[0].astype(f"u{max(TYPE_BITS[kind], 16) // 8}")
        return result.view(np.uint16) if kind in ("f16x2", "bf16x2") else result

    def mismatches(self, ours, theirs):
        if (dtype := FLOATS.get(self.kind(self.operands[0]).removesuffix("x2"))) is None:
            return ours != theirs
        with np.errstate(invalid="ignore"):
            a, b = ours.view(dtype).astype(np.float64), theirs.view(dtype).astype(np.float64)
        close = np.isclose(a, b, *self.tolerance) if self.tolerance else ours == theirs
        return ~(close | (np.isnan(a) & np.isnan(b)))


@dataclass(frozen=True)
class Program:
    name: str
    tolerance: float | None

    def kernel(self):
        return programs(kl.device().kind)[self.name][4, 96].configure(cooperative=self.name == "grid_barrier")

    def run(self):
        self.kernel()(*(arguments := self.arguments()))
        return arguments[-1]

    def arguments(self):
        random = np.random.RandomState(0)
        u, f = random.randint(0, 2**32, 4096, np.uint32), random.uniform(-4, 4, 4096).astype(np.float32)
        u[:20] = edge_values("u32")
        edge = np.resize(inputs("f32", 1)[380:].astype(np.uint32), 4096).view(np.float32)
        out = np.zeros(4 * 4 * 96, np.uint32 if self.tolerance is None else np.float64)
        return u, f, edge, out

    def mismatches(self, ours, theirs):
        if self.tolerance is None:
            return ours != theirs
        return ~np.isclose(ours, theirs, self.tolerance, 3e-45 * (self.tolerance > 1e-9), equal_nan=True)


@cache
def programs(device_kind):
    return kl.compile(HERE / "kernels.cu", arch="sm_90")


def expand(pattern):
    if (match := re.search(r"\{([^{}]*)\}", pattern)) is None:
        return [pattern]
    options = (pattern[: match.start()] + option + pattern[match.end() :] for option in match[1].split(","))
    return [text for option in options for text in expand(option)]


def all_cases():
    for line in (HERE / "instructions.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            pattern, operands, tolerance, *_ = (part.split() for part in f"{line} |".split("|"))
            for mnemonic in expand(pattern[0]):
                yield Instruction(mnemonic, tuple(operands), tuple(map(float, tolerance)))
    for name, tolerance in re.findall(
        r"(?m)^(?:EXACT|CLOSE|MMA)\((\w+)(?:, ([\d.e-]+))?", (HERE / "kernels.cu").read_text()
    ):
        yield Program(name, float(tolerance) if tolerance else None)


@cache
def recording():
    return dict(np.load(io.BytesIO(lzma.decompress(RECORDING.read_bytes()))))


if __name__ == "__main__":
    if kl.device().kind != "cuda":
        sys.exit("Recording needs a GPU.")
    buffer = io.BytesIO()
    np.savez(buffer, **{case.name: case.run() for case in all_cases()}, device=np.array(repr(kl.device())))
    RECORDING.write_bytes(lzma.compress(buffer.getvalue()))
