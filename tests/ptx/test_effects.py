import numpy as np
import pytest

import kernellab as kl

HELPERS = """
__device__ __noinline__ void put(float* p) { *p = 1; }
__device__ __noinline__ float get(float* p) { return *p; }
__device__ __noinline__ float* same(float* p) { return p + 1; }
"""


@pytest.mark.parametrize(
    ("body", "written"),
    [
        ("a[n] = b[n] + c[n];", "a"),
        ("atomicAdd(b, a[0]);", "b"),
        ("(n ? a : b)[0] = c[0];", "ab"),
        ("const_cast<float*>(c)[n] = a[0];", "c"),
        ("put(a + (int)get(b));", "a"),
        ("*same(b) = a[0];", "b"),
        ("float* table[] = {a, a + 1, a + 5}; *table[n] = b[0];", "a"),
        ("__shared__ float* s; if (!threadIdx.x) s = b; __syncthreads(); s[n] = a[0];", "b"),
        ("a[((int*)b)[0]] = 1;", "a"),
        ("a[(size_t)b % 16] = 1;", "a"),
        ('printf("%p %f", a, b[0]);', ""),
    ],
)
def test_only_arrays_that_a_store_can_reach_must_be_writable(body, written):
    kernel = kl.compile(f"{HELPERS} __global__ void k(float* a, float* b, const float* c, int n) {{ {body} }}").k[1, 1]
    for name in "abc":
        arrays = {key: np.zeros(8, "float32") for key in "abc"}
        arrays[name].flags.writeable = False
        if name in written:
            with pytest.raises(kl.ArgumentError, match=f"{name} is read-only"):
                kernel.plan(**arrays, n=0)
        else:
            assert kernel.plan(**arrays, n=0).grid == (1, 1, 1)
