"""A sweep of 288 matmul configurations against Kernel Tuner, with empty caches. Needs a GPU and kernel_tuner."""

import os
import tempfile
import time
from pathlib import Path

SPACE = {
    "block_size_x": [8, 16, 32, 64],
    "block_size_y": [4, 8, 16],
    "TM": [1, 2, 4, 8],
    "TN": [1, 2, 4],
    "BK": [8, 16],
}
SOURCE = Path(__file__).with_name("tunable_matmul.cu")
N = 2048


def main(folder):
    os.environ.update(KERNELLAB_CACHE=folder, KERNELLAB_JOURNAL=f"{folder}/journal.jsonl", CUPY_CACHE_DIR=folder)
    os.environ.update(CUDA_CACHE_DISABLE="1")
    import cupy
    import kernel_tuner
    import numpy as np

    import kernellab as kl

    a, b = np.random.default_rng(0).random((2, N, N), "float32")
    c, answer = np.zeros_like(a), a @ b
    args = (*map(cupy.asarray, (c, a, b)), N)

    def sweep():
        start = time.perf_counter()
        kernel = kl.compile(SOURCE, defines={key: values[0] for key, values in SPACE.items()}).matmul
        kernel = kernel.configure(size="n / TN, n / TM", block="block_size_x, block_size_y")
        result = kernel.tune(*args, space=SPACE, expect={"C": answer})
        return result, time.perf_counter() - start

    (first, ours), (_, again) = sweep(), sweep()
    print(f"{first}\nkernellab: {ours:.1f} s, and {again:.2f} s again from the journal", flush=True)

    start = time.perf_counter()
    divisors = {"grid_div_x": ["block_size_x", "TN"], "grid_div_y": ["block_size_y", "TM"]}
    options = {"answer": [answer, None, None, None], "atol": 1e-2, "lang": "cupy", "quiet": True}
    results, _ = kernel_tuner.tune_kernel(
        "matmul", SOURCE.read_text(), (N, N), [c, a, b, np.int32(N)], SPACE, **divisors, **options
    )
    theirs = time.perf_counter() - start
    best = min((row for row in results if isinstance(row.get("time"), float)), key=lambda row: row["time"])
    point = {key: best[key] for key in SPACE}
    ratio = first.best.time(*args).median_us / first.kernel_at(point).time(*args).median_us
    print(f"Kernel Tuner {kernel_tuner.__version__}: {theirs:.1f} s, best at {point}")
    print(f"{theirs / ours:.1f} times faster; our best takes {ratio:.3f} of the time of theirs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
