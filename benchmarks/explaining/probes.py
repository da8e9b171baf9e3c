"""The microbenchmarks that the model is calibrated on. None of them is scored. The sizes suit an H100."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import kernellab as kl

K, M = 1 << 10, 1 << 20
SMS = 132
ITEM_BYTES = {"float": 4, "float4": 16}


@dataclass(frozen=True)
class Probe:
    kernel: str
    setup: Callable
    sizes: dict[str, int]

    @property
    def name(self) -> str:
        return " ".join([self.kernel, *(f"{key}={value}" for key, value in self.sizes.items())])

    def prepare(self) -> tuple[kl.Kernel, tuple]:
        """The configured kernel and its arguments, on the present device."""
        return self.setup(_module()[self.kernel], **self.sizes)


@cache
def _module() -> kl.Module:
    return kl.compile(Path(__file__).with_name("probes.cu"))


def _floats(count: int):
    return kl.xp.full(count, 0.25, "float32")


def empty(kernel, blocks, block):
    return kernel[blocks, block], (_floats(1),)


def stream(kernel, mib, item_bytes=4, each=1, block=256, shared_kib=0):
    """Each array has `mib` MiB. Shared memory, which is not used, lowers the occupancy."""
    blocks, count = mib * M // (item_bytes * each * block), mib * M // 4
    out = _floats(1 if kernel.name.startswith("read") else count)  # timing restores it, which would flush L2
    return kernel[blocks, block, shared_kib * K], (_floats(count), out, each)


def gather(kernel, mib, each):
    return kernel[8 * SMS, 256], (_floats(mib * M // 4), _floats(1), each, mib * M // 4 - 1)


def bulk(kernel, sharers, blocks=8 * SMS):
    return kernel[blocks, 1], (_floats(4 * M), 61, 4 * M - 1, sharers)


def strided(kernel, kib, stride, each, blocks=8 * SMS):
    floats = max(kib * K // 4, 1)
    return kernel[blocks, 256], (_floats(floats), each, stride, floats - 1)


def reread(kernel, kib, turns, blocks=8 * SMS):
    return kernel[blocks, 256], (_floats(blocks * kib * K // 4), kib * K // 4, turns)


def rows(kernel, length, blocks, turns=1):
    return kernel[blocks, 256], (_floats(blocks * 256 * length), length, turns)


def chase(kernel, kib, steps, blocks=1):
    """The links make one scattered cycle through the starts of 128-byte lines."""
    lines = kib * K // 128
    links = np.zeros((lines, 32), "int32")
    links[:, 0] = (np.arange(lines) * 1664525 + 1013904223) % lines * 32
    return kernel[blocks, 1], (kl.xp.asarray(links), _floats(1), steps)


def compute(kernel, blocks=8 * SMS, block=256, turns=512):
    return kernel[blocks, block], (_floats(1), 0.5, turns)


def shared(kernel, stride=1, blocks=8 * SMS, block=256, turns=128):
    return kernel[blocks, block], (_floats(1), stride, turns)


def _launches() -> Iterator[Probe]:
    yield Probe("empty", empty, {"blocks": 1, "block": 32})
    for block in (32, 256, 1024):
        for blocks in (SMS, 8 * SMS, 64 * K):
            yield Probe("empty", empty, {"blocks": blocks, "block": block})


def _streams() -> Iterator[Probe]:
    for name in ("read", "write", "copy"):
        for mib in (1, 8, 16, 24, 32, 48, 128):
            yield Probe(f"{name}<float4>", stream, {"mib": mib, "item_bytes": 16, "each": 4})
        for mib in (1, 8, 64):
            yield Probe(f"{name}<float>", stream, {"mib": mib})
    for mib in (8, 64):
        for block in (64, 128, 1024):
            yield Probe("copy<float>", stream, {"mib": mib, "block": block})
        for shared_kib in (50, 200):
            yield Probe("copy<float>", stream, {"mib": mib, "shared_kib": shared_kib})
        for each in (4, 32, 1024):
            yield Probe("read<float>", stream, {"mib": mib, "each": each})
    for fmas in (16, 64, 128):
        for each in (1, 16):
            yield Probe(f"copy_and_compute<{fmas}>", stream, {"mib": 64, "each": each})


def _caches() -> Iterator[Probe]:
    for stride in (1, 2, 8, 9, 32, 33):
        yield Probe("strided_read", strided, {"kib": 16, "stride": stride, "each": 128})
    for name in ("strided_read", "strided_write"):
        for stride in (1, 2, 8, 33, 1027):
            yield Probe(name, strided, {"kib": 16 * K, "stride": stride, "each": 16})
        for stride in (2, 8, 16, 33):
            yield Probe(name, strided, {"kib": 256 * K, "stride": stride, "each": 6})
        yield Probe(name, strided, {"kib": 16 * K, "stride": 1, "each": 512, "blocks": 8})
        yield Probe(name, strided, {"kib": 16 * K, "stride": 33, "each": 128, "blocks": 8})
    for mib in (4, 16, 64, 256):
        yield Probe("gather", gather, {"mib": mib, "each": 32})
    for mib in (4, 16):
        yield Probe("read_l2", gather, {"mib": mib, "each": 64})
    for sharers in (1, 2, 16):
        yield Probe("read_in_bulk", bulk, {"sharers": sharers})
    yield Probe("read_in_bulk", bulk, {"sharers": 1, "blocks": 8})
    for kib in (8, 16, 24, 32, 64, 128):
        yield Probe("reread", reread, {"kib": kib, "turns": 8})
    for length, blocks in ((8, 8 * SMS), (32, 8 * SMS), (100, 8 * SMS), (128, 8 * SMS), (128, 2 * SMS), (1024, 16)):
        yield Probe("walk_rows", rows, {"length": length, "blocks": blocks})
    yield Probe("chase", chase, {"kib": 16, "steps": 4096})
    yield Probe("chase", chase, {"kib": 8 * K, "steps": 1024})
    yield Probe("chase", chase, {"kib": 512 * K, "steps": 1024, "blocks": 8 * SMS})


def _atomics() -> Iterator[Probe]:
    for name in ("strided_atomic", "strided_ticket"):
        for kib, stride in ((0, 1), (1, 1), (1, 33), (32, 33), (4 * K, 1), (4 * K, 33), (256 * K, 1)):
            yield Probe(name, strided, {"kib": kib, "stride": stride, "each": 64 if kib > 4 * K else 4})
    for kind in ("int", "float"):
        for stride in (0, 1, 4):
            yield Probe(f"update_shared<{kind}>", shared, {"stride": stride, "turns": 32})


def _arithmetic() -> Iterator[Probe]:
    for operation in "FMA DOUBLE_FMA HALF_FMA LOGIC MULTIPLY SINE CONVERT SHUFFLE FMA_AND_LOGIC".split():  # noqa: SIM905
        yield Probe(f"compute<{operation}, 8>", compute, {})
    for operation in ("FMA", "DOUBLE_FMA", "SINE", "SHUFFLE"):
        for block in (32, 256, 512):
            yield Probe(f"compute<{operation}, 1>", compute, {"blocks": SMS, "block": block, "turns": 4096})
    yield Probe("multiply_matrices", compute, {})
    yield Probe("multiply_matrices", compute, {"blocks": SMS, "block": 128})


def _shared_memory() -> Iterator[Probe]:
    for kind, stride in (("float", 0), ("float", 1), ("float", 4), ("float4", 0), ("float4", 1)):
        yield Probe(f"read_shared<{kind}, 1, false>", shared, {"stride": stride})
    for fmas in (1, 2, 4, 8, 16):
        yield Probe(f"read_shared<float, {fmas}, true>", shared, {})
        yield Probe(f"read_shared<float, {fmas}, true>", shared, {"blocks": SMS, "turns": 512})
    for kind in ("float, false", "float4, false", "float, true"):
        yield Probe(f"use_neighbour<{kind}>", shared, {})
    yield Probe("use_neighbour<float, false>", shared, {"stride": 4})
    yield Probe("use_neighbour<float, false>", shared, {"blocks": 2, "block": 32, "turns": 2048})
    for block in (32, 256, 1024):
        yield Probe("barriers", shared, {"blocks": SMS, "block": block, "turns": 1024})
    yield Probe("barriers", shared, {"turns": 1024})


PROBES = [*_launches(), *_streams(), *_caches(), *_atomics(), *_arithmetic(), *_shared_memory()]
