"""The host's cost of one call with four arguments, against cupy.RawKernel. Needs a GPU."""

import statistics
import sys
import timeit
from pathlib import Path

import cupy
import numpy as np
from IPython.core.interactiveshell import InteractiveShell

import kernellab as kl

CALLS = 500  # fewer than the driver can queue, so that the host never waits for the GPU
ROUNDS = 200


# Each group's first call is the peer. RawKernel needs NumPy scalars, which are made beforehand.
GROUPS = {
    "four arrays": ["raw((1,), (32,), (a, b, c, d))", "sized(a, b, c, d)", "combine[1, 32](a, b, c, d)"],
    "two arrays, two numbers": ["raw_saxpy((1,), (32,), (two, a, b, count))", "saxpy(2.0, a, b, 32)"],
}


def arguments():
    path = Path(__file__).with_name("kernels.cu")
    module = kl.compile(path)
    return dict(zip("abcd", cupy.ones((4, 32), "float32"), strict=True)) | {
        "raw": cupy.RawKernel(path.read_text(), "combine"),
        "raw_saxpy": cupy.RawKernel(path.read_text(), "saxpy"),
        "two": np.float32(2),
        "count": np.int32(32),
        "combine": module.combine,
        "sized": module.combine.configure(size="out.size", block=32),
        "saxpy": module.saxpy.configure(size="n", block=32),
    }


def main():
    if "--notebook" in sys.argv:  # where a cell's first launches are checked, and the launcher watches for new ones
        InteractiveShell.instance().run_cell("%load_ext kernellab")
    names = arguments()
    timers = {call: timeit.Timer(call, globals=names) for calls in GROUPS.values() for call in calls}
    samples = {call: [] for call in timers}
    for _ in range(ROUNDS):
        for call, timer in timers.items():
            cupy.cuda.Device().synchronize()
            samples[call].append(1e6 * timer.timeit(CALLS) / CALLS)
    print(f"{kl.device().name}; median of {ROUNDS} interleaved rounds of {CALLS} calls")
    for title, calls in GROUPS.items():
        print(title)
        for call in calls:
            cost = statistics.median(samples[call])
            print(f"  {call:<44}{cost:6.2f} µs {cost / statistics.median(samples[calls[0]]):6.2f} of RawKernel")


if __name__ == "__main__":
    main()
