"""From a kernel's source to the first result of a PyTorch operator, beside `load_inline`. Needs a GPU and nvcc.

Each runs in a new process with empty caches, in which PyTorch has already used the GPU.
"""

import os
import subprocess
import sys
import tempfile
import time

import torch
from torch.utils.cpp_extension import load_inline

import kernellab as kl

KERNEL = """
__global__ void softsign(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] / (1 + fabsf(x[i]));
}
"""
WRAPPER = """
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty_like(x);
    softsign<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
"""


def with_kernellab():
    kernel = kl.compile(KERNEL).softsign.configure(size="n")
    return kernel.torch_op("benchmark::softsign", y=lambda x: torch.empty_like(x), n="x.size")


def with_load_inline():
    return load_inline("softsign", "torch::Tensor run(torch::Tensor x);", KERNEL + WRAPPER, functions=["run"]).run


def seconds_to_first_result(make_operator) -> float:
    x = torch.randn(1 << 20, device=kl.device().kind)
    expected = torch.nn.functional.softsign(x).cpu()
    start = time.perf_counter()
    result = make_operator()(x).cpu()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(result, expected)
    return seconds


def in_a_new_process(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"KERNELLAB_CACHE": folder, "TORCH_EXTENSIONS_DIR": folder}
        return float(subprocess.check_output([sys.executable, __file__, name], env=os.environ | caches).split()[-1])


if __name__ == "__main__":
    if sys.argv[1:]:
        print(seconds_to_first_result(globals()[sys.argv[1]]))
    else:
        ours, theirs = in_a_new_process("with_kernellab"), in_a_new_process("with_load_inline")
        print(f"kernellab {ours:.2f} s, load_inline {theirs:.1f} s: {theirs / ours:.0f} times sooner")
