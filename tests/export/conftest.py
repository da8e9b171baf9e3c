import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kernellab as kl
from kernellab.compiler.toolchain import toolchain

HERE = Path(__file__).parent


@pytest.fixture
def build(tmp_path):
    """Runs a compiler in the test's folder, or skips the test where there is none."""

    def run(compiler, *words, **options):
        if not shutil.which(compiler):
            pytest.skip(f"no {compiler}")
        strict = ["-Wall", "-Wextra", "-Werror", *(f"-isystem{folder}" for folder in toolchain().include)]
        flags = strict if compiler in ("gcc", "g++") else []
        done = subprocess.run(
            [compiler, *flags, "-I.", *words], cwd=tmp_path, capture_output=True, text=True, **options
        )
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def kernels():
    """Between them: structs, narrow floats, globals, a template, an overload, and over 48 KiB of shared memory."""
    module = kl.compile(HERE / "kernels.cu")
    module.globals["weights"] = np.array([0, 0, 0, 3], "float32")
    return {
        "apply": module.apply[1, 32],
        "reverse": module.reverse.configure(grid="min(n, 1)", block=512, shared="x.size * sizeof(float)", carveout=100),
        "warp_sums": module["warp_sums<float, 2>"].configure(size="n", block="64 if device.sm_count > 1 else 32"),
        "which": module["which(int32_t*)"][1, 1],
    }


@pytest.fixture
def expected(kernels):
    """What the programs beside this file should print, from the kernels as the notebook runs them."""

    def compute():
        x = (np.arange(25_000) % 101).astype("float32")
        applied, flipped, sums, chosen = *np.zeros((3, x.size), "float32"), np.zeros(1, "int32")
        kernels["apply"]((1, 0.5, ((0, 0), (6, 0))), 1, 2.0, (0, 4), applied, 1)
        kernels["reverse"](x, flipped, x.size)
        kernels["warp_sums"](x, sums, 1000)
        kernels["which"](chosen)
        assert applied[0] == -10
        return [applied[0], *flipped, *sums[:32], chosen[0]]

    return compute
