"""`kl.map_reduce`'s dot product, untuned, against cuBLAS's. Needs a GPU and cuBLAS."""

import statistics

import cupy
from cupy import cublas

import kernellab as kl

ROUNDS = 5


def main():
    dot = kl.map_reduce("x[i] * y[i]", "+", x="float", y="float")
    print(f"{kl.device().name}; median of {ROUNDS} interleaved timings, in µs")
    for power in (16, 22, 26):
        n = 1 << power
        x, y = cupy.random.default_rng(0).random((2, n), dtype="float32")
        ours, theirs = cupy.zeros(1, "float32"), cupy.zeros((), "float32")
        dot(x, y, ours, n)
        exact = float((x.astype("float64") * y).sum())
        pairs = [
            (dot.time(x, y, ours, n).median_us, kl.time(cublas.dot, x, y, theirs).median_us) for _ in range(ROUNDS)
        ]
        own, peer = map(statistics.median, zip(*pairs, strict=True))
        error = abs(float(ours[0]) / exact - 1)
        print(f"  2^{power}: {own:7.1f}, cuBLAS {peer:7.1f}, ratio {own / peer:.3f}; relative error {error:.1e}")


if __name__ == "__main__":
    main()
