"""The course's tuned wgmma matmul at 4096², against cuBLAS. Needs an H100 or an H200, and cuBLAS."""

import os
import statistics
from pathlib import Path

import cupy
import nbformat
from IPython.core.interactiveshell import InteractiveShell

import kernellab as kl

N, ROUNDS = 4096, 5
NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "12-hopper.ipynb"


def course_kernel():
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "kernellab")
    for cell in nbformat.read(NOTEBOOK, 4).cells:
        if cell.source.startswith("%%cuda_kernel"):
            shell.run_cell(cell.source, silent=True).raise_error()
    return shell.user_ns["pipelined"]


def with_cublas(a, b, c):
    cupy.dot(a, b.T, out=c)


def main():
    os.environ["KERNELLAB_JOURNAL"] = "off"
    a, b = cupy.random.default_rng(0).standard_normal((2, N, N), dtype="float32").astype("float16")
    ours, theirs = cupy.zeros((2, N, N), "float16")
    args = (kl.tensor_map(a, "BM, BK", swizzle=128), kl.tensor_map(b, "BN, BK", swizzle=128), ours, N, N, N)
    sweep = course_kernel().tune(*args, space={"STAGES": [2, 3, 4], "BAND": [1, 4, 16]})
    matmul = sweep.best

    matmul(*args)
    with_cublas(a, b, theirs)
    error = float(abs(ours - theirs).max() / abs(theirs).max())
    pairs = [(matmul.time(*args).median_us, kl.time(with_cublas, a, b, theirs).median_us) for _ in range(ROUNDS)]
    own, peer = map(statistics.median, zip(*pairs, strict=True))
    print(f"{kl.device().name}; median of {ROUNDS} interleaved timings; relative difference {error:.1e}")
    print(f"  {sweep.best_point}: {own:.0f} µs, cuBLAS {peer:.0f} µs: {peer / own:.0%} of its speed")


if __name__ == "__main__":
    main()
