"""A program's launches, as kernels and arguments."""

from pathlib import Path

import numpy as np
import pytest

import kernellab as kl
from kernellab.programs import capturing

PROGRAM = r"""#include <cstdio>
#define TILE 8

struct Matrix { int rows; float* data; float scale[2]; unsigned flag : 1; int small : 3; };
__constant__ float weights[2];
__device__ int calls;

namespace ns {
template <typename T, int STEP>
__global__ void shift(const T* x, T* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[int(threadIdx.x) - 1] + STEP;
}
}

static __global__ void weigh(Matrix m, bool twice) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = m.data[threadIdx.x % TILE] * weights[1] * m.scale[1] + m.small + calls;
    m.data[threadIdx.x] = tile[threadIdx.x] * (twice + m.flag);
}

__global__ void gather(float* const* rows, float4* out) { out->x = rows[0][0] + rows[1][0]; }
__global__ void gather(float* x) { calls += 1; }

int main() {
    FILE* log = fopen("log.txt", "a");
    fputs("start ", log), fflush(log);
    float host[32], *d, **rows;
    for (int i = 0; i < 32; ++i) host[i] = i;
    cudaMalloc(&d, sizeof host);
    cudaMemcpy(d, host, sizeof host, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(weights, host + 2, 8);
    for (int i = 0; i < 3; ++i) ns::shift<float, 100><<<1, 4>>>(d + 1, d + 16, 4);
    gather<<<dim3(1, 1, 1), 1>>>(nullptr);
    weigh<<<1, TILE, 32>>>(Matrix{1, d, {0, 0.5f}, 1, -2}, true);
    float* both[] = {d + 1, d + 2};
    cudaMalloc(&rows, sizeof both);
    cudaMemcpy(rows, both, sizeof both, cudaMemcpyHostToDevice);
    gather<<<1, 1>>>(rows, (float4*)d);
    cudaMemcpy(host, d, sizeof host, cudaMemcpyDeviceToHost);
    printf("%g %g\n", host[0], host[7]);
    fputs("end ", log);
}"""


@pytest.fixture
def run(device):
    return kl.run_main(PROGRAM, quiet=True)


def test_launches_are_listed_in_order_with_their_geometry_and_counts(run):
    listed = [(item.name, item.block, item.shared, item.count) for item in run.launches]
    assert listed == [
        ("ns::shift<float, 100>", (4, 1, 1), 0, 3),
        ("gather", (1, 1, 1), 0, 1),
        ("weigh", (8, 1, 1), 32, 1),
        ("gather", (1, 1, 1), 0, 1),
    ]
    assert run.ok and "ns::shift&lt;float, 100&gt;" in run._repr_html_()


def test_arguments_are_those_before_the_launch_and_keep_their_aliasing_and_offsets(run):
    launch = run.launches[0]
    x, y, n = launch.args
    np.testing.assert_array_equal(x, np.arange(1, 32))
    launch.kernel(x, y, n)
    np.testing.assert_array_equal(np.asarray(x)[15:19], [100, 101, 102, 103])
    assert launch.check().ok  # though it reads before the start of x


def test_a_struct_and_the_variables_give_the_programs_own_result(run):
    launch = run.launches[2]
    matrix, twice = launch.args
    launch.kernel(matrix, twice)
    assert kl.to_numpy(matrix["data"])[7] == (7 * 3 * 0.5 - 2 + 1) * 2 == float(run.stdout.split()[1])
    assert run.launches[1].kernel.globals["calls"] == 0
    assert launch.check().ok
    assert launch.kernel.configure(defines={"TILE": 4}).check(*launch.args).findings[0].kind == "race"


def test_a_table_of_pointers_and_an_overload_come_back(run):
    assert run.launches[1].args == (None,)
    launch = run.launches[3]
    launch.kernel(*launch.args)
    assert kl.to_numpy(launch.args[1])[0] == float(run.stdout.split()[0])


def test_one_second_run_is_made_when_arguments_are_asked_for_and_stops_once_it_has_them(run):
    assert run.launches[0].kernel.plan is not None
    assert Path("log.txt").read_text() == "start end "
    assert all(launch.args for launch in run.launches)
    assert Path("log.txt").read_text() == "start end start "


def test_a_launch_can_be_timed_explained_profiled_and_opened_in_a_lab(run, device):
    launch = run.launches[0]
    assert (launch.time().median_us is None) == (device.kind == "cpu")
    assert launch.explain().bottleneck == "launch"
    assert len(launch.profile().table) == 2
    lab = launch.lab(space={"block": [2, 4]}, expect=None)
    lab.set({"block": 2})
    assert lab.kernel.plan(*launch.args).grid == (2, 1, 1)


def test_memory_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(capturing, "MOST_BYTES", 100)
    with pytest.raises(kl.UnsupportedError, match="smaller sizes"):
        run.launches[0].check()


def test_a_second_run_that_goes_another_way_is_an_error(device):
    source = """#include <cstdio>
    __global__ void k(int) {}
    int main() { if (!fopen("once", "r")) k<<<1, 1>>>(1); fopen("once", "w"); }"""
    with pytest.raises(kl.UnsupportedError, match="did not make that launch"):
        kl.run_main(source, options="--default-stream per-thread").launches[0].check()


def test_a_second_run_that_runs_out_of_time_says_so(cpu):
    source = """#include <cstdio>
    #include <unistd.h>
    __global__ void k(int) {}
    int main() { if (fopen("once", "r")) sleep(30); k<<<1, 1>>>(1); fopen("once", "w"); }"""
    with pytest.raises(kl.UnsupportedError, match="timeout came before"):
        kl.run_main(source, timeout=2).launches[0].check()


@pytest.mark.parametrize(("value", "is_approximate"), [("__powf(*x, 3)", True), ("*x / 3", False)])
def test_approximate_results_are_said_to_differ_from_a_gpus(cpu, value, is_approximate):
    source = f"""__global__ void k(float* x) {{ *x = {value}; }}
    int main() {{ float* x; cudaMalloc(&x, 4); k<<<1, 1>>>(x); }}"""
    assert any("last digits" in note for note in kl.run_main(source).notes) == is_approximate


def test_a_kernel_that_nvrtc_cannot_build_comes_back_as_ptx(device):
    source = """#if !defined(__CUDACC_RTC__)
    __global__ void k(int* x, int n) { x[n] = 7; }
    #endif
    int main() { int* x; cudaMalloc(&x, 8); k<<<1, 1>>>(x, 1); }"""
    launch = kl.run_main(source).launches[0]
    with pytest.warns(kl.KernelLabWarning, match="nvcc's PTX"):
        launch.kernel(*launch.args)
    assert kl.to_numpy(launch.args[0]).view("int32")[1] == 7


@pytest.mark.slow
def test_thrust_runs(device):
    source = """#include <thrust/device_vector.h>
    #include <thrust/reduce.h>
    #include <thrust/sequence.h>
    int main() {
        thrust::device_vector<int> x(1000);
        thrust::sequence(x.begin(), x.end());
        printf("%d", thrust::reduce(x.begin(), x.end()));
    }"""
    assert kl.run_main(source).stdout == str(sum(range(1000)))


def test_a_linked_list_is_refused(device):
    source = """struct Node { Node* next; int value; };
    __global__ void k(Node* node) { node->next->next->value = 1; }
    int main() { Node* x; cudaMallocManaged(&x, sizeof *x); x->next = x; k<<<1, 1>>>(x); cudaDeviceSynchronize(); }"""
    run = kl.run_main(source)
    assert run.ok
    with pytest.raises(kl.UnsupportedError, match="linked list"):
        run.launches[0].check()


def test_a_struct_in_memory_that_the_kernel_writes_comes_back_with_its_array(device):
    source = """struct Counter { int* bins; int calls; };
    __global__ void k(Counter* counter) { counter->bins[1] = ++counter->calls; }
    int main() {
        Counter* counter;
        cudaMallocManaged(&counter, sizeof *counter), cudaMalloc(&counter->bins, 8), counter->calls = 4;
        k<<<1, 1>>>(counter), cudaDeviceSynchronize();
    }"""
    launch = kl.run_main(source).launches[0]
    assert launch.check().ok and launch.explain().bottleneck == "launch"
    launch.kernel(*launch.args)
    assert launch.args[0][0]["bins"][1] == 5


def test_a_replay_has_the_programs_macros_and_its_end_pointer_and_loses_no_file(device):
    source = """#include <fstream>
    __global__ void k(int* first, int* end, int* next) {
    #ifdef __NVCC__
        *next = end - first;
    #endif
    }
    int main() {
        std::ofstream file("result.txt");
        int *x, *next;
        cudaMalloc(&x, 512), cudaMallocManaged(&next, 4), k<<<1, 1>>>(x, x + 128, next), cudaDeviceSynchronize();
        file << *next;
    }"""
    launch = kl.run_main(source).launches[0]
    launch.kernel(*launch.args)
    assert (int(launch.args[2][0]), Path("result.txt").read_text()) == (128, "128")


def test_an_argument_that_points_into_a_variable_gets_a_warning(device):
    source = """__device__ int total;
    __global__ void k(int* x) { *x = 3, total += 1; }
    int main() { int* x; cudaGetSymbolAddress((void**)&x, total), k<<<1, 1>>>(x); }"""
    with pytest.warns(kl.KernelLabWarning, match="points into total"):
        assert len(kl.run_main(source).launches[0].args) == 1
