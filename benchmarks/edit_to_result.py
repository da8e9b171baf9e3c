"""From an edited cell to its result, against nvcc building and running the same kernel. Needs a GPU and nvcc."""

import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import kernellab as kl

EDITS = 7
KERNEL = """__global__ void scale(float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += VALUE;
}
"""


def with_kernellab(shell, source):
    with capture_output():  # the card is still drawn
        shell.run_cell(f"%%cuda_kernel --size n\n{source}").raise_error()
    shell.run_cell("y = kl.xp.zeros(1 << 20, 'float32'); scale(y, y.size); result = float(y[0])").raise_error()
    return shell.user_ns["result"]


def with_nvcc(folder, source):
    (folder / "kernel.cu").write_text(source)
    host = Path(__file__).with_name("edit_to_result_host.cu")
    subprocess.run(["nvcc", f"-arch={kl.device().arch}", f"-I{folder}", host, "-o", folder / "main"], check=True)
    return float(subprocess.check_output([folder / "main"]))


def main():
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext kernellab\nimport kernellab as kl")
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        for value in random.SystemRandom().sample(range(1 << 23), EDITS):  # a source that no cache has seen
            for times, run, place in ((ours, with_kernellab, shell), (theirs, with_nvcc, Path(folder))):
                start = time.perf_counter()
                result = run(place, KERNEL.replace("VALUE", str(value)))
                times.append(time.perf_counter() - start)
                assert result == value
    a, b = statistics.median(ours), statistics.median(theirs)
    print(f"{kl.device().name}; median of {EDITS} edits: kernellab {a:.3f} s, nvcc {b:.3f} s, {b / a:.1f} times faster")


if __name__ == "__main__":
    main()
