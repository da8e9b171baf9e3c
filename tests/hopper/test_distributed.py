"""`check`, `profile` and `explain` of blocks that use each other's shared memory."""

import numpy as np
import pytest

import kernellab as kl
from kernellab.jobs import detecting
from kernellab.jobs.block_samples import blocks_of

START = """#include <cooperative_groups.h>
__global__ void k(int* out) {
    __shared__ int s[64];
    const auto cluster = cooperative_groups::this_cluster();
    const int t = threadIdx.x, rank = cluster.block_rank();
    int* next = cluster.map_shared_rank(s, (rank + 1) % cluster.num_blocks());
    out += (blockIdx.y * gridDim.x + blockIdx.x) * 64;
"""
SYNC, RACE = "cluster.sync();", "Put cluster.sync()"

# Each is right as it stands. Without the part between the stars, its second line is wrong, with this message.
KERNELS = {
    "read after write": (
        f"{SYNC} s[t] = t; __syncthreads(); *{SYNC}*\nout[t] = next[t];\n{SYNC}",
        RACE,
    ),
    "write after read": (f"s[t] = t; {SYNC} out[t] = next[t]; *{SYNC}*\ns[t] = 0;\n{SYNC}", RACE),
    "histogram": (
        f"{SYNC} s[t] = 0; *{SYNC}*\natomicAdd(&next[t % 4], 1);\n{SYNC} out[t] = s[t];",
        RACE,
    ),
    "too early": (f"*{SYNC}*\nnext[t] = t;\n{SYNC} out[t] = s[t];", "may not have started"),
    "too late": (f"s[t] = t; {SYNC}\nout[t] = next[t];\n*{SYNC}*", "may have ended"),
    "never written": (f"*s[t] = t;* {SYNC}\nout[t] = next[t];\n{SYNC}", "which no thread"),
    "after arriving": (
        f"*s[t] = t; if (false) {{* cluster.barrier_arrive(); s[t] = t; cluster.barrier_wait(); *}} {SYNC}*\n"
        f"out[t] = next[t];\n{SYNC}",
        RACE,
    ),
    "in global memory": (f"out[t] = t; *{SYNC}*\nif (rank % 2) out[t] = out[t - 64];\n", RACE),
    "in two halves": (
        f"s[t] = t; {SYNC} out[t] = next[t]; cluster.barrier_arrive(); *cluster.barrier_wait();*\ns[t] = 0;\n",
        RACE,
    ),
}


def kernel(body, grid=(4, 2), cluster=2):
    return kl.compile(f"{START}{body}\n}}").k[grid, 64].configure(cluster=cluster, timeout=20)


@pytest.mark.parametrize("name", KERNELS)
def test_a_right_kernel_has_no_findings_and_is_checked_in_full(xp, name):
    report = kernel(KERNELS[name][0].replace("*", "")).check(xp.zeros(8 * 64, "int32"))
    assert (report.findings, report.uncovered) == ([], [])


@pytest.mark.parametrize("name", KERNELS)
def test_a_missing_barrier_is_found_by_line(device, name):
    if device.kind == "cuda" and name in ("too late", "in two halves"):
        pytest.skip("a GPU may stop at an access to a block that has ended")
    body, message = KERNELS[name]
    wrong = kernel("".join(body.split("*")[::2]), cluster=(2, 2))
    finding = wrong.check(device.xp.zeros(8 * 64, "int32")).findings[0]
    assert message in finding.message
    assert finding.line == START.count("\n") + 2


def test_a_sample_is_of_whole_clusters(xp, monkeypatch):
    monkeypatch.setattr(detecting, "_FOLLOWED_CALLS", 1)
    body, out = KERNELS["read after write"][0], xp.zeros(32 * 64, "int32")
    assert kernel(body.replace("*", ""), (8, 4), (2, 2)).check(out).findings == []
    assert kernel("".join(body.split("*")[::2]), (8, 4), (2, 2)).check(out).findings[0].kind == "race"


def test_the_blocks_of_a_cluster_are_in_the_order_of_their_ranks():
    assert blocks_of([0, 3], (4, 4, 1), (2, 2, 1)) == [0, 1, 4, 5, 10, 11, 14, 15]


def test_profile_counts_bank_conflicts_in_the_other_block(xp):
    profile = kernel(f"s[t] = t; {SYNC}\nout[t] = next[t % 2 * 32];\n{SYNC}").profile(xp.zeros(8 * 64, "int32"))
    (row,) = profile.table.query("space == 'shared' and op == 'load'").itertuples()
    assert (row.requests, row.transactions) == (8 * 2, 8 * 2 * 2)


def test_explain_says_that_the_other_block_is_slower_to_read(cpu):
    loop = "int sum = 0; for (int k = 0; k < 256; ++k) sum += *(volatile int*)&ARRAY[(t + k) % 64]; out[t] = sum;"
    out = np.zeros(1056 * 64, "int32")
    own, other = (
        kernel(f"s[t] = t; {SYNC} {loop.replace('ARRAY', array)} {SYNC}", 1056).explain(out) for array in ("s", "next")
    )
    assert other.estimate_us > 2 * own.estimate_us
    assert "the shared memory of other blocks" in repr(other)
