"""The CPU device against single-threaded NumPy and Numba's CUDA simulator. Needs numba, and no GPU."""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", NUMBA_ENABLE_CUDASIM="1")
os.environ.update(KERNELLAB_DEVICE="cpu", KERNELLAB_CACHE="off")

import resource
import time
from pathlib import Path

import numpy as np
from numba import cuda, float32

import kernellab as kl


@cuda.jit
def saxpy(a, x, y, n):
    i = cuda.grid(1)
    if i < n:
        y[i] += a * x[i]


@cuda.jit
def matmul(a, b, c, n):
    tile_a, tile_b = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = 0.0
    for k0 in range(0, n, 16):
        tile_a[ty, tx], tile_b[ty, tx] = a[row, k0 + tx], b[k0 + ty, col]
        cuda.syncthreads()
        for k in range(16):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()
    c[row, col] = total


@cuda.jit
def reduce(x, sums):
    s, t = cuda.shared.array(256, float32), cuda.threadIdx.x
    s[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        if t < step:
            s[t] += s[t + step]
        cuda.syncthreads()
    if t == 0:
        sums[cuda.blockIdx.x] = s[0]


@cuda.jit
def mandelbrot(counts, n):
    col, row = cuda.grid(2)
    cx, cy, x, y, count = -2 + 3 * col / n, -1.5 + 3 * row / n, 0.0, 0.0, 0
    while count < 256 and x * x + y * y <= 4:
        x, y, count = x * x - y * y + cx, 2 * x * y + cy, count + 1
    counts[row, col] = count


def numpy_mandelbrot(n):
    cx, cy = np.meshgrid(*(start + 3 * np.arange(n, dtype="float32") / n for start in (-2, -1.5)))
    x, y, counts = np.zeros_like(cx), np.zeros_like(cx), np.zeros((n, n), "int32")
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(256):
            xx, yy = x * x, y * y
            counts += xx + yy <= 4
            x, y = xx - yy + cx, 2 * x * y + cy
    return counts


def problem(name, n):
    """The grid, the block, the arguments, and the same work in NumPy."""
    rng = np.random.default_rng(0)
    if name == "saxpy":
        x, y = rng.random((2, n), "float32")
        return n // 256, 256, (2.0, x, y, n), lambda: np.add(y, np.float32(2) * x, out=y)
    if name == "matmul":
        a, b, c = rng.random((3, n, n), "float32")
        return (n // 16, n // 16), (16, 16), (a, b, c, n), lambda: a @ b
    if name == "reduce":
        x = rng.random(n, "float32")
        return n // 256, 256, (x, np.zeros(n // 256, "float32")), x.sum
    return (n // 16, n // 16), (16, 16), (np.zeros((n, n), "int32"), n), lambda: numpy_mandelbrot(n)


def best_seconds(function, *args, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main():
    module = kl.compile(Path(__file__).with_name("kernels.cu"))
    kl.compile("__global__ void nothing() {}").nothing[1, 1]()
    x, y = np.ones((2, 1 << 24), "float32")
    before = peak_mb()
    first = best_seconds(module.saxpy[1, 32], 2.0, x, y, 32, repeats=1)
    module.saxpy[x.size // 256, 256](2.0, x, y, x.size)
    print(f"{len(os.sched_getaffinity(0))} cores. saxpy's first call, with no cache, took {first:.2f} s.")
    print(f"Running it on 2^24 elements raised the peak memory by {peak_mb() - before:.0f} MB.\n")

    print("kernel          size      ms  NumPy ms   ratio   |   size     ms  Numba ms  faster")
    # The simulator would need many minutes for the full sizes, so both sides get a smaller one there.
    sizes = {"saxpy": (1 << 20, 1 << 16), "matmul": (256, 64), "reduce": (1 << 20, 1 << 12), "mandelbrot": (512, 192)}
    for name, (full, small) in sizes.items():
        grid, block, args, with_numpy = problem(name, full)
        ours, theirs = best_seconds(module[name][grid, block], *args, repeats=15), best_seconds(with_numpy, repeats=7)
        print(f"{name:<12}{full:>8}{1e3 * ours:8.1f}{1e3 * theirs:10.2f}{ours / theirs:8.2f}   |", end="", flush=True)
        grid, block, args, _ = problem(name, small)
        ours = best_seconds(module[name][grid, block], *args, repeats=15)
        theirs = best_seconds(globals()[name][grid, block], *args, repeats=1)
        print(f"{small:>7}{1e3 * ours:7.1f}{1e3 * theirs:10.0f}{theirs / ours:8.0f}")


if __name__ == "__main__":
    main()
