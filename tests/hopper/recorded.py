"""Launches on which the CPU device has to agree with an H100. `python -m tests.hopper.recorded` records them there."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import kernellab as kl
from tests.hopper import test_clusters, test_tensor_maps, test_wgmma

RECORDING = Path(__file__).with_name("h100.npz")


def random(*shape, dtype="float32"):
    return np.random.RandomState(0).standard_normal(shape).astype(dtype)  # its streams never change


def product(span, transposes, result="f32", inputs="f16", a_in_registers=False):
    """On shared memory that is full of random numbers, so that no expectation of ours says where each belongs."""
    dtypes = test_wgmma.DTYPES
    of_a, of_b = (test_wgmma.laid_out(np.zeros((64, 16), "float16"), span, flag)[1] for flag in transposes)
    image, a_words = (random(count, dtype=dtypes[inputs]).view("uint32") for count in (8192, 1024))
    sums, rest = random(64 * 64, dtype=dtypes[result]), ", ".join(map(str, (1, 1, *transposes[a_in_registers:])))
    test_wgmma.product(result, inputs, rest, a_in_registers)(image, of_a, of_b + 512, 1, a_words, sums.view("uint32"))
    return sums


def load(shape, dtype, box, corner, **options):
    return test_tensor_maps.loaded(random(*shape, dtype=dtype), box, corner, **options)


def store(swizzle, columns):
    array = np.zeros((12, 48), "float32")
    test_tensor_maps.kernel("store")((24, 6, kl.tensor_map(array, (8, columns), swizzle=swizzle)))
    return array.view("uint8")


def pass_round():
    y = np.zeros((8, 32), "float32")
    kl.compile(test_clusters.SOURCE, defines={"BLOCKS": 4}).pass_round[8, 32].configure(cluster=4)(random(8, 32), y)
    return y.view("uint8")


def matmul():
    a, b = np.split(random(384, 200, dtype="float16"), [128])
    c = np.zeros((128, 256), "float16")
    test_wgmma.matmul()(
        kl.tensor_map(a, "BM, BK", swizzle=128), kl.tensor_map(b, "BN, BK", swizzle=128), c, 128, 256, 200
    )
    return c[::5]


def all_cases():
    """Bytes have to be equal. Sums of products may differ in their rounding."""
    for span in (16, 32, 64, 128):
        yield partial(product, span, (0, 1))
        yield partial(product, span, (1, 0), inputs="bf16")
    yield partial(product, 128, (0, 0), result="f16")
    yield partial(product, 64, (0, 0), a_in_registers=True)
    for swizzle in (32, 64, 128):
        yield partial(load, (20, 80), "float16", (16, swizzle // 2), (-3, 40), swizzle=swizzle)
        yield partial(load, (3, 6, 24), "float32", (2, 4, 4), (2, 3, 20), swizzle=swizzle)
        yield partial(store, swizzle, swizzle // 4)
    for dtype in ("float16", "float32", "float64"):
        yield partial(load, (4, 8), dtype, (4, 16), (1, 0), fill="nan")
    yield partial(load, (20, 48), "float32", (7, 16), (-1, 0), steps=(3, 1))
    yield partial(pass_round)
    yield partial(matmul)


CASES = {" ".join(map(str, (case.func.__name__, *case.args, *case.keywords.items()))): case for case in all_cases()}

if __name__ == "__main__":
    if kl.device().kind != "cuda":
        sys.exit("Recording needs a GPU.")
    np.savez_compressed(RECORDING, **{name: case() for name, case in CASES.items()}, device=np.array(repr(kl.device())))
