"""The host's cost of one call with four CuPy arrays, against cupy.RawKernel. Needs a GPU."""

import statistics
import timeit
from pathlib import Path

import cupy

import kernellab as kl

CALLS = 500  # fewer than the driver can queue, so that the host never waits for the GPU
ROUNDS = 200


def main():
    path = Path(__file__).with_name("kernels.cu")
    combine = kl.compile(path).combine
    names = dict(zip("abcd", cupy.ones((4, 32), "float32"), strict=True))
    names |= {"raw": cupy.RawKernel(path.read_text(), "combine"), "combine": combine}
    names["sized"] = combine.configure(size="out.size", block=32)
    calls = ["raw((1,), (32,), (a, b, c, d))", "sized(a, b, c, d)", "combine[1, 32](a, b, c, d)"]
    timers = {call: timeit.Timer(call, globals=names) for call in calls}
    samples = {call: [] for call in calls}
    for _ in range(ROUNDS):
        for call, timer in timers.items():
            cupy.cuda.Device().synchronize()
            samples[call].append(1e6 * timer.timeit(CALLS) / CALLS)
    print(f"{kl.device().name}; median of {ROUNDS} interleaved rounds of {CALLS} calls")
    for call in calls:
        cost = statistics.median(samples[call])
        print(f"{call:<34}{cost:6.2f} µs {cost / statistics.median(samples[calls[0]]):6.2f} of RawKernel")


if __name__ == "__main__":
    main()
