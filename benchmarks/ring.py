"""A round trip through a ring from Python, against a launch and a synchronisation. Needs a GPU."""

import statistics
import time
import timeit

import cupy
import numpy as np

import kernellab as kl

CALLS = 1000
ROUNDS = 100
MESSAGES = 1_000_000
HANDLER = "__device__ int handler(int x) { return x + 1; }\n"
KERNEL = HANDLER + 'extern "C" __global__ void once(int x, int* reply) { *reply = handler(x); }'

# The launches leave their reply on the GPU, which is to their advantage.
ROUND_TRIP = "ring.send(1); ring.receive()"
PEERS = ["once(1, reply); stream.synchronize()", "raw((1,), (1,), (one, reply)); stream.synchronize()"]


def main():
    names = {
        "once": kl.compile(KERNEL).once[1, 1],
        "raw": cupy.RawKernel(KERNEL, "once"),
        "one": np.int32(1),
        "reply": cupy.zeros(1, "int32"),
        "stream": cupy.cuda.get_current_stream(),
    }
    samples = {call: [] for call in (ROUND_TRIP, *PEERS)}
    with kl.Ring(HANDLER, message="int32", reply="int32") as ring:
        for _ in range(ROUNDS):
            for call in samples:
                ring.resume() if call == ROUND_TRIP else ring.pause()
                timer = timeit.Timer(call, globals=names | {"ring": ring})
                timer.timeit(10)
                samples[call].append(1e6 * timer.timeit(CALLS) / CALLS)
        ring.resume()
        messages = np.arange(MESSAGES, dtype="int32")
        start = time.perf_counter()
        replies = ring.map(messages)
        seconds = time.perf_counter() - start
    print(f"{kl.device().name}; median of {ROUNDS} interleaved rounds of {CALLS} calls")
    costs = {call: statistics.median(values) for call, values in samples.items()}
    for call, cost in costs.items():
        print(f"  {call:<56}{cost:6.2f} µs")
    print(f"A round trip takes {costs[ROUND_TRIP] / min(costs[call] for call in PEERS):.2f} of the faster launch.")
    wrong = np.count_nonzero(replies != messages + 1)
    print(f"ring.map of {MESSAGES:,} messages: {seconds:.3f} s, {wrong} lost or out of order.")


if __name__ == "__main__":
    main()
