from pathlib import Path

import numpy as np
import pytest

import kernellab as kl
from kernellab.compiler import lints


def module_of(body, **options):
    return kl.compile(f"__constant__ float c[4];\n__global__ void k(float* x, int n) {{\n{body}\n}}", **options)


@pytest.mark.parametrize(
    ("body", "code", "severity", "line"),
    [
        ("c[n] = 1;", "store-to-constant", "error", 3),
        ("__shared__ int s[4];\nfree(s);", "bad-free", "error", 4),
        ("int a[4];\nfree(a + 1);", "bad-free", "error", 4),
        ("free(c);", "bad-free", "error", 3),
        ("x[0] = 1; __syncthreads();\nn += 1;\n__syncthreads(); x[n] = 2;", "redundant-barrier", "warning", 5),
        ("float a[99]; for (int i = 0; i < n; ++i) a[i] = x[i];\n*x = a[n / 2];", "local-memory", "warning", 4),
        ("x[1] = 0;\nx[0] = x[2] * 0.5 + x[3];", "double-literal", "warning", 4),
        ("#define SCALE 0.1\nx[0] *= SCALE;", "double-literal", "warning", 4),
    ],
)
def test_a_lint_has_its_code_and_line(body, code, severity, line):
    module = module_of(body)
    assert [(item.code, item.severity, item.line) for item in module.warnings] == [(code, severity, line)]
    assert f"line {line}: {severity}" in repr(module)
    if severity == "error":
        with pytest.raises(kl.CompileError):
            module.k[1, 1](np.zeros(4, "float32"), 0)


@pytest.mark.parametrize(
    "body",
    [
        "free(malloc(n));",
        "x[0] = sinf(x[1]) * 0.1f + c[n];",
        'printf("%f", x[0]);',
        "double sum = x[0] * 0.1;\nx[1] = sum + x[2];",
        "for (int i = 0; i < n; ++i) {\nx[i] = 1;\n__syncthreads();\nx[i + 1] += x[0];\n__syncthreads();\n}",
        "x[0] = 1; __syncthreads();\nif (n) x[1] = 2;\n__syncthreads();",
    ],
)
def test_sound_code_gets_none(body):
    assert module_of(body).warnings == []


def test_the_benchmarks_kernels_get_none():
    assert kl.compile(Path(__file__).parents[2] / "benchmarks" / "kernels.cu").warnings == []


def test_redundant_barriers_can_be_removed(device):
    body = (
        "x[threadIdx.x] = threadIdx.x;\n__syncthreads();\n__syncthreads();\nx[64 + threadIdx.x] = x[63 - threadIdx.x];"
    )
    module, x = module_of(body, remove_redundant_barriers=True), np.zeros(128, "float32")
    assert (module_of(body).ptx.count("bar.sync"), module.ptx.count("bar.sync")) == (2, 1)
    module.k[1, 64](x, 0)
    assert x[64:].tolist() == list(range(63, -1, -1))


NEGATED = "__global__ void k(int* x) {\n*x = max(max(max(max(x[0], -x[1]), -x[2]), -x[3]), -x[4]); }"


def test_a_chain_that_some_assemblers_get_wrong_is_named(monkeypatch):
    monkeypatch.setattr(lints, "KEEPS_NEGATIONS", (99, 0))
    assert [(item.code, item.line) for item in kl.compile(NEGATED, arch="sm_90").warnings] == [("miscompiled", 2)]
    assert not kl.compile(NEGATED, arch="sm_80").warnings
    assert not kl.compile(NEGATED.replace("-", ""), arch="sm_90").warnings
    assert not kl.map_reduce("-x[i]", "max", x="int")._variant.build.warnings


def test_such_a_chain_is_right_or_warned_of(device):
    module, x = kl.compile(NEGATED), np.array([-50, 2, 3, 4, 5], "int32")
    module.k[1, 1](x)
    assert x[0] == -2 or module.warnings[0].code == "miscompiled"
