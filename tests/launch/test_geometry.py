import numpy as np
import pytest

import kernellab as kl

SOURCE = """
__global__ void plain(float* x, int n) {}
__global__ void __launch_bounds__(96) bounded() {}
__global__ void both(float* x) {
    __shared__ float fixed[256];
    extern __shared__ float rest[];
    fixed[threadIdx.x] = rest[threadIdx.x] = x[0];
    __syncthreads();
    x[0] = fixed[1] + rest[1];
}
__global__ void __maxnreg__(128) hungry(float* x, int n) {
    float held[110];
    for (int i = 0; i < 110; ++i) held[i] = x[i];
    for (int j = 0; j < n; ++j) for (int i = 0; i < 110; ++i) held[i] = held[i] * held[(i + 7) % 110] + j;
    for (int i = 0; i < 110; ++i) x[i] = held[i];
}
"""
X = np.zeros(4, "float32")


@pytest.fixture
def module(cpu):
    return kl.compile(SOURCE)


def test_the_grid_covers_the_size(module):
    launch = module.plain.configure(size=("n", 9), block=(16, 4)).plan(X, 33)
    assert (launch.grid, launch.block, launch.shared) == ((3, 3, 1), (16, 4, 1), 0)


def test_the_later_of_size_and_grid_wins(module):
    assert module.plain.configure(size=1000)[3, 10].plan(X, 0).grid[0] == 3
    assert module.plain[3, 10].configure(size=1000).plan(X, 0).grid[0] == 100
    assert module.plain.configure(size=1000, grid=3, block=10).plan(X, 0).grid[0] == 3


def test_configuring_leaves_the_kernel_as_it_was(module):
    kernel = module.plain.configure(size="n")
    kernel.configure(block=32)
    assert kernel.settings == {"size": "n"}
    with pytest.raises(AttributeError):
        kernel.block = 32


def test_the_default_block_is_one_that_the_kernel_can_run(module):
    assert module.bounded.configure(size=1000).plan().block == (96, 1, 1)
    assert module.bounded.configure(size=(100, 100)).plan().block == (32, 2, 1)
    assert module.both.configure(size=1000, shared="block.x * 2048").plan(X).block == (64, 1, 1)


@pytest.mark.parametrize(
    ("name", "settings", "says"),
    [
        ("plain", {}, "--size n"),
        ("plain", {"block": 32}, "no grid"),
        ("plain", {"grid": 32}, "block=256"),
        ("plain", {"grid": 1, "block": (64, 32)}, "2048 threads.*1024"),
        ("plain", {"grid": 1, "block": (1, 1, 128)}, "block.z is 128.*64"),
        ("plain", {"grid": (1, 70000), "block": 1}, "grid.y is 70000.*65535"),
        ("plain", {"grid": 1, "block": 0}, "from 1"),
        ("plain", {"grid": 10 / 2}, "Divide with"),
        ("plain", {"grid": True}, "whole numbers"),
        ("plain", {"grid": 1, "block": "block.x"}, "there to decide"),
        ("plain", {"blocks": 1}, "Did you mean `block`"),
        ("plain", {"stream": 0}, "int is refused"),
        ("plain", {"carveout": 101}, "percentage"),
        ("plain", {"grid": 3, "block": 1, "cluster": 2}, "multiple of the cluster"),
        ("plain", {"grid": 265, "block": 1024, "cooperative": True}, "265 blocks.*holds 264"),
        ("bounded", {"grid": 1, "block": 128}, r"__launch_bounds__\(96\).*fits has 96"),
        ("hungry", {"grid": 1, "block": 1024}, "registers.*fits has 512"),
        ("both", {"size": 1}, "extern __shared__"),
        ("both", {"grid": 1, "block": 1, "shared": 232000}, r"1024 static \+ 232000 dynamic.*232448"),
    ],
)
def test_an_invalid_launch_says_the_need_and_the_limit(module, name, settings, says):
    with pytest.raises(kl.LaunchError, match=says):
        module[name].configure(**settings).plan(*(X, 1)[: len(module[name].parameters)])


@pytest.mark.parametrize("item", [1, (1,), (1, 2, 3, None, 5)])
def test_a_subscript_has_a_grid_and_a_block(module, item):
    with pytest.raises(kl.LaunchError, match=r"plain\[grid, block\]"):
        module.plain[item]
