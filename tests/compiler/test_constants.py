import numpy as np
import pytest

import kernellab as kl


def value_of(name, source, **defines):
    return kl.compile(source + "\n__global__ void k() {}", defines=defines).k[name, 1].plan().grid[0]


@pytest.mark.parametrize(
    "declaration",
    [
        "#define TILE 4",
        "#define TILE /* four */ \\\n (2 * 2) // of them",
        "#ifndef TILE\n#define TILE 4\n#endif",
        "#if 0\n#define TILE 4\n#endif",
        "const int TILE = 4;",
        "static constexpr unsigned OTHER = 1, TILE{4};",
        "namespace n { constexpr int TILE = 1 < 2 ? 4 : 5; } using namespace n;",
        "",
    ],
)
def test_a_constant_is_set_however_the_source_declares_it(declaration):
    assert value_of("TWICE", f"{declaration}\nconstexpr int TWICE = 2 * TILE;", TILE=8) == 16


def test_lines_keep_their_numbers_when_constants_are_set():
    source = (
        "#include <stdint.h>\nconst int A =\n 1;\n#define B \\\n 2\n#if 0\n#include <cmath>\n#endif\nint x = C + nope;"
    )
    with pytest.raises(kl.CompileError, match="nope") as caught:
        kl.compile(source, defines={"A": 3, "B": 4, "C": 5})
    assert caught.value.line == 9


def test_system_headers_do_not_see_new_macros():
    source = "#include <cuda_fp16.h>\nconstexpr int BYTES = size * sizeof(T) + x;"
    assert value_of("BYTES", source, T="double", size=4, x=True) == 33


@pytest.mark.parametrize("declaration", ["using real = float;", "typedef float real;", ""])
@pytest.mark.parametrize("value", ["double", np.float64, np.dtype("float64")])
def test_a_type_can_be_a_constant(declaration, value):
    module = kl.compile(f"{declaration} __global__ void k(real* x) {{}}", defines={"real": value})
    assert module.k["sizeof(real)", 1].plan(np.zeros(1)).grid[0] == 8


def test_a_template_parameter_comes_before_a_constant_of_its_name():
    module = kl.compile("""constexpr int N = 2; constexpr int OUTER = N;
        template <int N> __global__ void t() {}
        __global__ void k() {}""")
    assert module.t.configure(defines={"N": 5})["N, OUTER", 1].plan().grid == (5, 2, 1)
    assert module.k.configure(defines={"N": 5})["N, OUTER", 1].plan().grid == (5, 5, 1)


def test_a_macro_has_the_value_that_its_kernel_saw():
    module = kl.compile("#define N 3\n__global__ void a() {}\n#undef N\n#define N 5\n__global__ void b() {}")
    assert [kernel["N", 1].plan().grid[0] for kernel in module.kernels.values()] == [3, 5]


def test_a_name_that_occurs_nowhere_is_an_error():
    source = "#define TILE 4 // TILES\n__global__ void k() {}"
    with pytest.raises(kl.LaunchError, match=r"TILES occurs neither.*Did you mean TILE"):
        kl.compile(source, defines={"TILES": 1})
    kernel = kl.compile(source).k.configure(defines={"PER": 3})
    with pytest.raises(kl.LaunchError, match="PER"):
        kernel[1, 1].plan()
    assert kernel["PER * TILE", 1].plan().grid[0] == 12


@pytest.mark.parametrize(
    "value", ["1\n#error", "1 // x", "1 /* x", "1; int y", "(1", "1 \\", '"open', None, [1], np.nan]
)
def test_a_value_cannot_reach_beyond_its_place(value):
    with pytest.raises(kl.LaunchError, match="TILE"):
        kl.compile("const int TILE = 4;", defines={"TILE": value})


@pytest.mark.parametrize(
    "declaration", ["#define T float", "#if WIDE\nusing T = double;\n#else\nusing T = float;\n#endif"]
)
def test_a_variants_signature_follows_its_constants(declaration):
    kernel = kl.compile(f'{declaration}\nextern "C" __global__ void k(T* x) {{}}').k[1, 1]
    with pytest.raises(kl.ArgumentError, match="needs float64"):
        kernel.configure(defines={"WIDE": 1} if "WIDE" in declaration else {"T": "double"}).plan(np.zeros(1, "float32"))
