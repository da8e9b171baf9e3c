"""Counts and advice for kernels whose machine code or data is unlike what the source suggests."""

import numpy as np
import pytest

import kernellab as kl

N = 1 << 20
INDEX = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"


@pytest.fixture(autouse=True)
def on_an_h100(cpu, monkeypatch):
    monkeypatch.setenv("KERNELLAB_ARCH", "sm_90")
    monkeypatch.setattr(type(cpu), "instructions_per_second", 3e6)


def explained(body, *, grid=N // 256, block=256, x=None, **options):
    source = f"#include <cuda_fp16.h>\n__global__ void k(const int* x, float* y) {{ {INDEX}\n{body}\n}}"
    given = np.zeros(N, "int32") if x is None else x
    return kl.compile(source).k[grid, block].explain(given, np.zeros(N, "float32"), **options)


def advice(explanation):
    return " ".join(item.message for item in explanation.advice)


def test_an_unrolled_loop_of_halves_counts_though_the_assembler_gives_it_one_line():
    loop = "for (int k = 0; k < 256; ++k) b = __hfma(b, a, a), c = __hfma(c, a, a);"
    result = explained(f"__half a = y[i], b = a, c = a + a;\n{loop}\ny[i] = b + c;")
    assert result.limits.set_index("resource").amount["fp32"] >= 256 * N / 32
    assert "half-precision arithmetic" in repr(result)


def test_a_loop_that_the_assembler_unrolls_in_several_ways_is_charged_for_the_largest():
    turns = np.full(N, 1024, "int32")
    result = explained("float a = y[i];\nfor (int k = 0, n = x[0]; k < n; ++k) a = a * a + 0.25f;\ny[i] = a;", x=turns)
    amounts = result.limits.set_index("resource").amount / (N / 32)
    assert amounts["fp32"] == pytest.approx(1024, rel=0.01)
    assert amounts["issue"] < 1024 * (16 + 3) / 16 + 40  # sixteen turns share an addition, a comparison and a jump


@pytest.mark.parametrize(("divisor", "codes"), [("k", ["division"]), ("7", [])])
def test_a_remainder_by_a_variable_is_named(divisor, codes):
    loop = f"int sum = 0; for (int k = 1, n = x[0]; k < n; ++k)\nsum += (i + k) % {divisor};\ny[i] = sum;"
    assert [item.code for item in explained(loop, x=np.full(N, 64, "int32")).advice] == codes


def test_a_narrow_block_is_told_to_be_wider_and_sums_are_no_multiply_adds():
    stencil = """float sum = 0; int at = (blockIdx.y * blockDim.y + threadIdx.y) * 1024 + i;
        for (int row = 0; row < 8; ++row) for (int k = 0; k < 8; ++k) sum += y[at + 1024 * row + k];
        ((float*)x)[at] = sum;"""
    narrow, wide = explained(stencil, grid=(64, 60), block=(16, 16)), explained(stencil, grid=(32, 120), block=(32, 8))
    assert "32 threads wide" in advice(narrow) and "far apart" not in repr(narrow)
    assert "multiply-add" not in repr(wide)


def test_one_thread_is_not_told_that_it_diverges():
    result = explained("for (int k = 0; k < 4096; ++k) y[0] = y[0] * y[k] + 1;", grid=1, block=1)
    assert [item.code for item in result.advice] == ["few-blocks"]


def test_a_histogram_with_a_bin_for_each_thread_is_sent_to_shared_memory():
    bins = np.random.default_rng(0).integers(0, 256, N, "int32")
    assert "shared memory" in advice(explained("atomicAdd((int*)&y[x[i]], 1);", x=bins))


@pytest.mark.parametrize("name", ["sm_90", "sm_75"])
def test_only_the_h100_is_said_to_be_calibrated(name):
    assert ("not on this GPU" in repr(explained("y[i] = x[i];", arch=name))) == (name != "sm_90")


def test_loads_that_are_merged_across_the_turns_of_a_loop_count_as_in_the_listing():
    source = """__global__ void k(float* y, int n) {
        __shared__ __align__(16) float tile[64 * 8];
        tile[threadIdx.x] = y[threadIdx.x];
        float sums[8] = {};
        for (int turn = 0; turn < n; ++turn) {
            __syncthreads();
            for (int k = 0; k < 8; ++k)
                for (int j = 0; j < 8; ++j) sums[j] += tile[(threadIdx.x / 64 * 8 + j) * 8 + k] * y[k + turn];
        }
        for (int j = 0; j < 8; ++j) y[j * 512 + threadIdx.x] = sums[j];
    }"""
    kernel, y = kl.compile(source).k[1, 512], np.zeros(4096, "float32")
    loads = kernel.profile(y, 1).table.query("space == 'shared' and op == 'load'")
    assert loads.requests.sum() == 512 // 32 * 64 // 4  # each warp reads 64 floats, four at a time


def test_bytes_leave_out_what_is_never_touched_and_what_a_block_reads_back():
    assert explained("y[i] = x[i];", grid=1 << 16, block=1).dram_bytes == pytest.approx(8 << 16, rel=0.01)
    read_back = "y[i] = x[i]; __syncthreads(); float v = y[i ^ 32]; __syncthreads(); y[i] = v;"
    assert explained(read_back).dram_bytes == pytest.approx(8 * N, rel=0.01)


def test_a_gather_is_not_told_to_change_the_order_of_its_threads():
    text = advice(explained("y[i] = y[x[i]];", x=np.random.default_rng(0).integers(0, N, N, "int32")))
    assert "scattered indices" in text and "threadIdx.x" not in text


def test_no_gain_is_promised_below_the_time_of_dram():
    result = explained(
        "float s = 0; for (int j = 0; j < x[0]; ++j) s += x[i * 64 + j];\ny[i] = s;",
        grid=1024,
        x=np.full(1 << 24, 64, "int32"),
    )
    gain = float(result.advice[0].message.split("up to ")[1].split()[0])
    assert result.estimate_us / gain >= result.limits.set_index("resource").least_us["dram"]


def test_a_reduction_is_not_told_to_do_what_it_does_already():
    tree = """__shared__ float s[256];
    s[t] = x[i];
    for (int k = blockDim.x / 2; k > 0; k /= 2) {
        __syncthreads();
        if (t < k)
            s[t] += s[t + k];
    }
    if (t == 0) atomicAdd(y, s[0]);"""
    text = advice(explained(tree)) + advice(explained("if (t == 0) atomicAdd(y, 1.0f);", block=32, grid=N // 32))
    assert "neighbouring threads" not in text and "within each block first" not in text


def test_blocks_that_do_too_little_are_told_so_whatever_their_size():
    assert "four elements" in advice(explained("y[i % (1 << 20)] = 1;", grid=1 << 15, block=128))


def test_a_branch_inside_a_maths_function_is_not_the_users_divergence():
    spread = np.random.default_rng(0).integers(-200, 200, N, "int32")
    result = explained("float v = x[i] / 100.0f;\ny[i] = 0.5 * v * (1 + tanh(0.8 * (v + 0.04 * v * v * v)));", x=spread)
    assert [item.code for item in result.advice] == ["double-precision"]
