import inspect
import subprocess
import sys

import pytest

import kernellab as kl


def test_parameters_have_the_names_and_types_of_the_source(saxpy):
    assert [(item.name, item.ctype) for item in saxpy.parameters] == [
        ("a", "float"),
        ("x", "const float*"),
        ("y", "float*"),
        ("n", "int"),
    ]
    assert list(inspect.signature(saxpy).parameters) == ["a", "x", "y", "n"]


def test_kernels_are_those_that_the_compiler_sees():
    module = kl.compile("""
        #define MAKE(name) __global__ void name(int* x) {}
        MAKE(made)
        #if 0
        __global__ void dead(int* x) {}
        template <class T> __global__ void dead_template(T* x) {}
        #endif
        // __global__ void commented(int* x) {}
        extern "C" { __global__ void plain(int* x) {} }
        static __global__ void __launch_bounds__(64) hidden(int* x) {}
        namespace { __global__ void anonymous(int* x) {} }
        namespace a::b { template <class T, int N = (3 > 2)> __global__ void live(T* x) {} }
        namespace a { __global__ void inner(int* x) {} }
    """)
    assert set(module.kernels) == {"made", "plain", "hidden", "anonymous", "a::b::live", "a::inner"}
    assert module.inner is module["a::inner"]
    assert module.warnings == []


def test_an_unknown_or_ambiguous_name_lists_the_choices():
    module = kl.compile("namespace a { __global__ void k() {} } namespace b { __global__ void k() {} }")
    with pytest.raises(AttributeError, match="a::k or b::k"):
        module.k()
    with pytest.raises(KeyError, match="The module has: a::k, b::k"):
        module["other"]


def test_a_template_is_instantiated_by_name():
    module = kl.compile(
        "template <class T, int N> __global__ void reduce(T* x) { __shared__ volatile T s[N]; s[(int)*x] = 1; }"
    )
    assert module["reduce<double, 256>"].resources.static_shared == 2048
    assert module["reduce<unsigned int,8>"].parameters[0].ctype == "unsigned int*"
    assert module.reduce.parameters == (kl.Parameter("x", "T*"),)
    with pytest.raises(kl.CompileError, match="nonsense"):
        module["reduce<nonsense, 1>"]
    with pytest.raises(kl.LaunchError, match="needs a value for T and N"):
        _ = module.reduce.resources


def test_a_template_that_a_macro_made_is_found_by_its_full_name():
    module = kl.compile("#define MAKE(name) template <class T> __global__ void name(T* x) {}\nMAKE(made)")
    assert module["made<short>"].parameters[0].ctype == "short*"


def test_resources_report_local_memory_and_spills():
    source = """__global__ void __launch_bounds__(1024, 2) k(float* x, int n) {
        float held[60];
        for (int i = 0; i < 60; ++i) held[i] = x[i + threadIdx.x];
        for (int j = 0; j < n; ++j) for (int i = 0; i < 60; ++i) held[i] = held[i] * held[(i + 7) % 60] + j;
        for (int i = 0; i < 60; ++i) x[i] = held[i];
    }"""
    used = kl.compile(source, arch="sm_90").k.resources
    assert used.registers == 65536 // 2048
    assert used.spills > 0
    assert used.local > 0


@pytest.mark.parametrize("form", ["{}.h", "c{}"])
def test_standard_headers_give_their_names(form):
    headers = ["stdio", "stdint", "math", "float", "assert", "limits", "stdlib", "string", "stddef"]
    std = "std::" if form.startswith("c") else ""
    source = (
        "".join(f"#include <{form.format(name)}>\n" for name in headers)
        + f"""
        #include <cuda.h>
        #include <cuda_runtime.h>
        static_assert(FLT_MAX < INFINITY && INT32_MAX == INT_MAX && sizeof({std}uint64_t) == 8 && M_PI > 3.14159);
        __global__ void k({std}int8_t* x) {{ assert(x != NULL); {std}printf("%f", {std}sqrt(NAN)); }}"""
    )
    module = kl.compile(source)
    assert module.warnings == []
    assert module.k.parameters[0].ctype == "int8_t*"


def test_importing_loads_no_gpu_or_plotting_library():
    code = (
        "import sys, kernellab; print(*{'cupy', 'cuda.bindings', 'matplotlib', 'pandas', 'IPython'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
