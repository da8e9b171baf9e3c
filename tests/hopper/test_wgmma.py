"""`wgmma` on each device, against NumPy. The layouts are those that CUTLASS's sources give for its descriptors."""

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl
from kernellab.compiler.guarded import build_guarded
from kernellab.devices.cuda.checking import shape_of
from kernellab.jobs import detecting
from kernellab.ptx.parser import Parsed
from tests.hopper.kernels import HELPERS, course_matmul

N = 64
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}
MATMUL = course_matmul()


def product(result, inputs, rest, a_in_registers):
    """One instruction, on a copy of `image` in shared memory. Each thread's registers come from `d`, and go back."""
    count = N // 2 if result == "f32" else N // 4
    registers = ", ".join(f"%{index}" for index in range(count))
    a = "{" + ", ".join(f"%{count + 3 + index}" for index in range(4)) + "}" if a_in_registers else f"%{count}"
    source = f"""{HELPERS}
    __global__ void k(const uint4* image, Word a, Word b, int keeps, const uint4* a_words, unsigned* d) {{
        __shared__ alignas(1024) uint4 tiles[1024];
        for (int i = threadIdx.x; i < 1024; i += 128) tiles[i] = image[i];
        fence();
        __syncthreads();
        unsigned sums[{count}];
        for (int i = 0; i < {count}; ++i) sums[i] = d[threadIdx.x * {count} + i];
        const uint4 own = a_words[threadIdx.x];
        asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{count + 2}, 0; wgmma.fence.sync.aligned;"
                     "wgmma.mma_async.sync.aligned.m64n{N}k16.{result}.{inputs}.{inputs} "
                     "{{{registers}}}, {a}, %{count + 1}, p, {rest};"
                     "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }}"
                     : {", ".join(f'"+r"(sums[{index}])' for index in range(count))}
                     : "l"(a + (at(tiles) >> 4)), "l"(b + (at(tiles) >> 4)), "r"(keeps),
                       "r"(own.x), "r"(own.y), "r"(own.z), "r"(own.w) : "memory");
        for (int i = 0; i < {count}; ++i) d[threadIdx.x * {count} + i] = sums[i];
    }}"""
    return kl.compile(source).k[1, 128]


def laid_out(matrix, span, is_transposed):
    """8 KiB of shared memory with a 64 x 16 matrix in it, and its descriptor."""
    width = span // 16
    if is_transposed:  # atoms of 8 lines along K, each line with `width` pieces of 8 rows
        atoms = matrix.T.reshape(2, 8, -1, width, 8).transpose(2, 0, 1, 3, 4)
        leading, stride = (16 * width, 8 * width) if width > 1 else (8, 16)
    elif width == 1:
        atoms, leading, stride = matrix.reshape(8, 8, 2, 8).transpose(0, 2, 1, 3), 8, 16
    else:
        atoms, leading, stride = np.pad(matrix, [(0, 0), (0, 8 * width - 16)]), 1, 8 * width
    pieces, image = atoms.reshape(-1, 8), np.zeros((512, 8), matrix.dtype)
    index = np.arange(len(pieces))
    image[index ^ (index // 8 % width)] = pieces
    return image, leading << 16 | stride << 32 | [16, 128, 64, 32].index(span) << 62


def by_thread(matrix):
    """The elements in the order of the threads, and then of each thread's registers."""
    return np.ascontiguousarray(matrix.reshape(4, 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5)).ravel()


def multiplied(span=128, transposes=(0, 0), result="f32", inputs="f16", signs=(1, 1), keeps=1, a_in_registers=False):
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-3, 4, shape) for shape in ((64, 16), (N, 16), (64, N)))
    (image_of_a, of_a), (image_of_b, of_b) = (
        laid_out(matrix.astype(DTYPES[inputs]), span, flag) for matrix, flag in zip((a, b), transposes, strict=True)
    )
    rest = ", ".join(map(str, (*signs, *transposes[a_in_registers:])))
    d, a_words = by_thread(c).astype(DTYPES[result]), by_thread(a).astype(DTYPES[inputs])
    image = np.concatenate([image_of_a, image_of_b])
    args = (image.view("uint32"), of_a, of_b + 512, keeps, a_words.view("uint32"), d.view("uint32"))
    kernel = product(result, inputs, rest, a_in_registers)
    assert kernel.check(*args).findings == []
    kernel(*args)
    assert (d == by_thread(signs[0] * signs[1] * a @ b.T + keeps * c)).all()


@pytest.mark.parametrize("span", [16, 32, 64, 128])
@pytest.mark.parametrize("transposes", [(0, 1), (1, 0)])
def test_each_layout_of_shared_memory(device, span, transposes):
    multiplied(span, transposes)


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": "bf16", "signs": (-1, 1)},
        {"result": "f16", "signs": (-1, -1)},
        {"keeps": 0, "transposes": (0, 1)},
        {"a_in_registers": True, "transposes": (0, 1)},
    ],
    ids=str,
)
def test_types_scales_and_a_from_registers(device, options):
    multiplied(**options)


def matmul(source=MATMUL):
    kernel = kl.compile(source).pipelined
    return kernel.configure(grid="m / BM * (n / BN)", block=384, shared="STAGES * sizeof(Stage)", timeout=20)


def matmul_arguments(m, n, k):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-2, 3, (rows, k)).astype("float16") for rows in (m, n))
    maps = (kl.tensor_map(a, "BM, BK", swizzle=128), kl.tensor_map(b, "BN, BK", swizzle=128))
    return (*maps, np.zeros((m, n), "float16"), m, n, k), a.astype("float32") @ b.astype("float32").T


@pytest.mark.parametrize("k", [256, 328])
def test_a_pipelined_matmul_is_right_and_has_no_findings(device, k):
    args, wanted = matmul_arguments(256, 256, k)
    report = matmul().check(*args)
    assert report.findings == []
    assert [text.partition(" `")[0] for text in report.uncovered] == (
        [] if device.kind == "cpu" else ["Bounds were not checked for"]
    )
    matmul()(*args)
    assert (args[2] == wanted).all()


def test_explain_counts_the_tiles_and_the_products(device):
    args, _ = matmul_arguments(256, 256, 256)
    explanation = matmul().explain(*args)
    assert explanation.flops == 2 * 256**3
    assert explanation.dram_bytes == 3 * 2 * 256**2


def line_of(text):
    return MATMUL[: MATMUL.index(text, MATMUL.index("__global__"))].count("\n") + 1


# On a GPU these kernels would never end, or might not.
@pytest.mark.parametrize(
    ("old", "new", "kind", "message", "called_from"),
    [
        ("wait(full[stage], step / STAGES % 2);", "", "race", "may not have arrived", "multiply(sums,"),
        (
            "step > 0 && leads) arrive(empty[(step - 1) % STAGES])",
            "leads) arrive(empty[stage])",
            "race",
            "may still be reading. Wait for that with wgmma.wait_group",
            "load(stages[stage].a",
        ),
        ("    __syncthreads();", "", "race", "Put __syncthreads()", "arrive(empty"),
        ("sizeof(Stage));", "sizeof(Stage) + 16);", "barrier", "expects 16 more bytes than", "wait(full"),
        ("sizeof(Stage));", "sizeof(Stage) / 2);", "barrier", "bring 24,576 more bytes than", "wait(full"),
        ("init(full[stage], 1)", "init(full[stage], 3)", "barrier", "lacks 2 arrivals", "wait(full"),
        ("init(full[stage], 1), ", "", "barrier", "not to have been set up", "wait(full"),
        ("TENSOR_MAP a", "CUtensorMap a", "out_of_bounds", "__grid_constant__", "load(stages"),
    ],
)
def test_a_mistake_in_the_pipeline_is_found_by_line(cpu, old, new, kind, message, called_from):
    finding = matmul(MATMUL.replace(old, new)).check(*matmul_arguments(128, 256, 512)[0]).findings[0]
    assert finding.kind == kind
    assert message in finding.message and f"called from line {line_of(called_from)}" in finding.message


def test_the_copy_that_a_gpu_checks_has_room_for_the_sums(cpu):
    lends_registers = MATMUL.replace(
        "float sums[128]", 'asm volatile("setmaxnreg.inc.sync.aligned.u32 168;"); float sums[128]'
    )
    launch = matmul(lends_registers).plan(*matmul_arguments(128, 256, 64)[0])
    watched = detecting._watched(launch, frozenset())
    built = build_guarded(Parsed("", watched.module), launch.entry.symbol, shape_of(launch), "sm_90", quick=False)
    assert built.cubin, built.log
