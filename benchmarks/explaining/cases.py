"""The launches that `kernel.explain` is scored on, at sizes that suit an H100.

`intended` is the bottleneck that the author, a language model, meant a case to have. It is not a measurement, and no
score uses it. The cases are listed by that intention, and every third one is held out. Add new cases at the end, so
that none changes sides.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import inputs


@dataclass(frozen=True)
class Pair:
    """The advice that a case should get, and the case that computes the same thing once the advice is followed."""

    advice: str
    after: str


@dataclass(frozen=True)
class Case:
    name: str
    intended: str
    setup: Callable  # a function of inputs.py
    sizes: dict[str, int]
    formula: Callable[..., int] | None = None  # gives the FLOPs for the sizes
    kernel: str | None = None  # the kernel's name, if it is not the case's
    pair: Pair | None = None
    held_out: bool = False

    def prepare(self):
        """The configured kernel and its arguments, on the present device."""
        return self.setup(self.kernel or self.name, **self.sizes)

    @property
    def flops(self):
        """Additions and multiplications, with an FMA as two. An atomic addition is not counted.

        It is None if they depend on the data, or on how a division or a special function is compiled.
        """
        return self.formula(**self.sizes) if self.formula else None


def no_flops(**sizes):
    return 0


def saxpy_flops(n, block=None):
    return 2 * n


def gather_flops(n, count, entries):
    return n * count


def jacobi_flops(n):
    return 4 * (n - 2) ** 2


def tree_flops(n):
    return n // 256 * 255


def shuffle_sum_flops(n, blocks):
    return n + 10 * 256 * blocks


def column_flops(rows, cols, splits):
    return rows * cols


def count_entries(rows, length, long_rows=0, long_length=0):
    return (rows - long_rows) * length + long_rows * long_length


def spmv_flops(**sizes):
    return 2 * count_entries(**sizes)


def warp_spmv_flops(**sizes):
    return spmv_flops(**sizes) + 5 * 32 * sizes["rows"]


def ragged_flops(**sizes):
    return count_entries(**sizes) + 10 * 256 * sizes["rows"]


def spring_flops(n, steps):
    return 5 * n * steps


def two_rules_flops(n, steps):
    return 3 * n * steps


def ring_flops(n, steps):
    return n * (2 * 16 * steps + 15)


def nbody_flops(n):
    return 18 * n * n


def matmul_flops(n):
    return 2 * n**3


K, M = 1 << 10, 1 << 20
EVEN_ROWS = {"rows": 128 * K, "length": 128}
SKEWED_ROWS = {"rows": 512 * K, "length": 8, "long_rows": 8, "long_length": 32 * K}
SPRINGS = {"n": M, "steps": 256}

# fmt: off
_LISTED = [
    Case("saxpy", "dram", inputs.saxpy, {"n": 32 * M}, saxpy_flops),
    Case("copy_float4", "dram", inputs.copy, {"n": 32 * M}, no_flops),
    Case("energy_arrays", "dram", inputs.particles, {"n": 6 * M}, lambda n: 7 * n),
    Case("energy_structs", "dram", inputs.particles, {"n": 6 * M}, lambda n: 7 * n,
         pair=Pair("uncoalesced", "energy_arrays")),
    Case("transpose_padded", "dram", inputs.transpose, {"n": 4096}, no_flops, kernel="transpose_tiled<1>"),
    Case("heat_3d", "dram", inputs.cube, {"n": 256}, lambda n: 8 * (n - 2) ** 3),
    Case("jacobi_2d", "dram", inputs.square, {"n": 4096}, jacobi_flops),
    Case("sum_shuffle", "dram", inputs.total, {"n": 32 * M, "blocks": 2112}, shuffle_sum_flops),
    Case("layer_norm", "dram", inputs.layer_norm, {"rows": 8192, "cols": 4096}),
    Case("softmax_warp", "dram", inputs.softmax, {"rows": 64 * K, "cols": 256}),
    Case("spmv_warp_even", "dram", inputs.sparse, EVEN_ROWS, warp_spmv_flops, kernel="spmv_warp"),
    Case("column_sums_split", "dram", inputs.columns, {"rows": 16 * K, "cols": 2048, "splits": 128}, column_flops,
         kernel="column_sums"),
    Case("histogram_shared", "dram", inputs.histogram, {"n": 16 * M, "bins": 256}, no_flops),

    Case("transpose_naive", "l2", inputs.transpose, {"n": 4096}, no_flops,
         pair=Pair("uncoalesced", "transpose_padded")),
    Case("gather_large_table", "l2", inputs.gather, {"n": 256 * K, "count": 16, "entries": M}, gather_flops,
         kernel="gather_sum"),
    Case("embedding_bag", "l2", inputs.embeddings, {"bags": 16 * K, "count": 64, "entries": 16 * K},
         lambda bags, count, entries: 128 * bags * count),
    Case("sum_shuffle_cached", "l2", inputs.total, {"n": 4 * M, "blocks": 1056}, shuffle_sum_flops,
         kernel="sum_shuffle"),

    Case("softmax_thread", "l1", inputs.softmax, {"rows": 64 * K, "cols": 256},
         pair=Pair("uncoalesced", "softmax_warp")),
    Case("matmul_naive", "l1", inputs.matmul, {"n": 1024}, matmul_flops, pair=Pair("uncoalesced", "matmul_coalesced")),
    Case("matmul_coalesced", "l1", inputs.matmul, {"n": 1024}, matmul_flops),
    Case("convolve_2d", "l1", inputs.image_filter, {"n": 2048}, lambda n: 98 * (n - 6) ** 2),
    Case("spmv_thread_even", "l1", inputs.sparse, EVEN_ROWS, spmv_flops, kernel="spmv_thread",
         pair=Pair("uncoalesced", "spmv_warp_even")),
    Case("wmma_simple", "l1", inputs.matmul, {"n": 2048}, matmul_flops),
    Case("spmv_balanced", "l1", inputs.sparse, SKEWED_ROWS, spmv_flops),

    Case("transpose_unpadded", "shared", inputs.transpose, {"n": 4096}, no_flops, kernel="transpose_tiled<0>",
         pair=Pair("bank-conflict", "transpose_padded")),
    Case("matmul_shared", "shared", inputs.matmul, {"n": 2048}, matmul_flops, pair=Pair("reuse", "matmul_registers")),
    Case("reduce_strided", "shared", inputs.block_sums, {"n": 16 * M}, tree_flops,
         pair=Pair("bank-conflict", "reduce_sequential")),
    Case("wmma_unpadded", "shared", inputs.matmul, {"n": 2048}, matmul_flops, kernel="wmma_tiled<0>",
         pair=Pair("bank-conflict", "wmma_padded")),
    Case("scan_shared", "shared", inputs.scan, {"n": 16 * M}, no_flops),
    Case("convolve_1d", "shared", inputs.signal_filter, {"n": 8 * M}, lambda n: 128 * n),
    Case("matmul_columns", "shared", inputs.matmul, {"n": 2048}, matmul_flops),
    Case("attention_warp", "shared", inputs.attention, {"heads": 16, "length": 1024}),
    Case("matmul_shared_small", "shared", inputs.matmul, {"n": 512}, matmul_flops, kernel="matmul_shared"),

    Case("polynomial", "fp32", inputs.elementwise, {"n": 16 * M}, lambda n: 256 * n),
    Case("matmul_vectorised", "fp32", inputs.matmul, {"n": 2048}, matmul_flops),
    Case("matmul_registers", "fp32", inputs.matmul, {"n": 2048}, matmul_flops),
    Case("spring_float", "fp32", inputs.springs, SPRINGS, spring_flops, kernel="spring<float>"),
    Case("nbody_float", "fp32", inputs.bodies, {"n": 66 * K}, nbody_flops, kernel="nbody<float>"),
    Case("attention_tiled", "fp32", inputs.attention, {"heads": 64, "length": 1024}),
    Case("two_rules_mixed", "fp32", inputs.two_rules, {"n": M, "steps": 512}, two_rules_flops,
         pair=Pair("divergence", "two_rules_grouped")),
    Case("two_rules_grouped", "fp32", inputs.two_rules, {"n": M, "steps": 512}, two_rules_flops),

    Case("lorenz", "fp64", inputs.lorenz, {"n": M, "steps": 256}, lambda n, steps: 14 * n * steps),
    Case("spring_double", "fp64", inputs.springs, SPRINGS, spring_flops, kernel="spring<double>",
         pair=Pair("double-precision", "spring_float")),
    Case("nbody_double", "fp64", inputs.bodies, {"n": 33 * K}, kernel="nbody<double>"),

    Case("xorshift_one_lane", "integer", inputs.generators, {"n": M, "rounds": 128}, no_flops,
         pair=Pair("divergence", "xorshift_all_lanes")),
    Case("xorshift_all_lanes", "integer", inputs.generators, {"n": M, "rounds": 128}, no_flops),
    Case("tea_encrypt", "integer", inputs.plaintext, {"n": 8 * M}, no_flops),
    Case("collatz", "integer", inputs.counting, {"n": 2 * M}, no_flops),

    # Conversions between float and double run in the same unit as the special functions.
    Case("spring_double_literals", "special", inputs.springs, SPRINGS, spring_flops,
         pair=Pair("double-precision", "spring_float")),
    Case("fourier_series", "special", inputs.series, {"n": M, "terms": 256}),
    Case("row_potential", "special", inputs.series, {"n": M, "terms": 256}),
    Case("ikeda_map", "special", inputs.series, {"n": M, "terms": 128}),

    Case("wmma_repeated_half", "tensor", inputs.half_fragments, {"warps": 16896, "repeats": 512},
         lambda warps, repeats: 2 * 16 * 16 * 16 * warps * repeats, kernel="wmma_repeated"),
    Case("wmma_repeated_double", "tensor", inputs.double_fragments, {"warps": 16896, "repeats": 512},
         lambda warps, repeats: 2 * 8 * 8 * 4 * warps * repeats, kernel="wmma_repeated"),
    Case("wmma_padded", "tensor", inputs.matmul, {"n": 2048}, matmul_flops, kernel="wmma_tiled<8>"),

    Case("mandelbrot", "issue", inputs.pixels, {"n": 2112}),
    Case("game_of_life", "issue", inputs.board, {"n": 4096}, no_flops),
    Case("reduce_interleaved", "issue", inputs.block_sums, {"n": 16 * M}, tree_flops,
         pair=Pair("division", "reduce_strided")),
    Case("reduce_sequential", "issue", inputs.block_sums, {"n": 16 * M}, tree_flops),
    Case("scan_shuffle", "issue", inputs.scan, {"n": 16 * M}, no_flops),

    Case("sum_atomic", "atomics", inputs.total, {"n": 4 * M, "blocks": 16 * K}, no_flops,
         pair=Pair("contention", "sum_shuffle_cached")),
    Case("histogram_many_bins", "atomics", inputs.histogram, {"n": 16 * M, "bins": M}, no_flops,
         kernel="histogram_global"),
    Case("histogram_global", "atomics", inputs.histogram, {"n": 16 * M, "bins": 256}, no_flops,
         pair=Pair("contention", "histogram_shared")),
    Case("keep_large", "atomics", inputs.selection, {"n": 8 * M}, no_flops),

    Case("walk_lists", "latency", inputs.lists, {"nodes": 32 * M, "walkers": 8448, "steps": 512}, no_flops),
    Case("tridiagonal", "latency", inputs.systems, {"count": 64 * K, "length": 256}),
    Case("saxpy_small_blocks", "latency", inputs.saxpy, {"n": 16 * M, "block": 32}, saxpy_flops, kernel="saxpy",
         pair=Pair("small-blocks", "saxpy_large_blocks")),
    Case("walk_lists_cached", "latency", inputs.lists, {"nodes": M, "walkers": 8448, "steps": 512}, no_flops,
         kernel="walk_lists"),

    Case("column_sums", "grid", inputs.columns, {"rows": 16 * K, "cols": 2048, "splits": 1}, column_flops,
         pair=Pair("few-blocks", "column_sums_split")),
    Case("sum_one_block", "grid", inputs.total, {"n": 4 * M, "blocks": 1}, shuffle_sum_flops, kernel="sum_shuffle",
         pair=Pair("few-blocks", "sum_shuffle_cached")),
    Case("nbody_few", "grid", inputs.bodies, {"n": 4096}, nbody_flops, kernel="nbody<float>"),
    Case("matmul_vectorised_small", "grid", inputs.matmul, {"n": 512}, matmul_flops, kernel="matmul_vectorised",
         pair=Pair("few-blocks", "matmul_shared_small")),

    Case("spmv_thread_skewed", "imbalance", inputs.sparse, SKEWED_ROWS, spmv_flops, kernel="spmv_thread",
         pair=Pair("imbalance", "spmv_balanced")),
    Case("mandelbrot_bands", "imbalance", inputs.bands, {"n": 2112}, pair=Pair("imbalance", "mandelbrot")),
    Case("ragged_sums", "imbalance", inputs.ragged, {"rows": 4096, "length": 1024, "long_rows": 4, "long_length": M},
         ragged_flops),

    Case("saxpy_tiny", "launch", inputs.saxpy, {"n": 4096}, saxpy_flops, kernel="saxpy"),
    Case("jacobi_tiny", "launch", inputs.square, {"n": 256}, jacobi_flops, kernel="jacobi_2d"),
    Case("softmax_tiny", "launch", inputs.softmax, {"rows": 64, "cols": 32}, kernel="softmax_warp"),

    Case("diffuse_local", "l1", inputs.rings, {"n": M, "steps": 32}, ring_flops, kernel="diffuse_ring<1>",
         pair=Pair("local-memory", "diffuse_registers")),
    Case("reverse_low_occupancy", "latency", inputs.tiles, {"n": 16 * M, "shared": 100 * K}, no_flops,
         kernel="reverse_tiles", pair=Pair("occupancy", "reverse_tiles")),
    Case("diffuse_registers", "fp32", inputs.rings, {"n": M, "steps": 32}, ring_flops, kernel="diffuse_ring<16>"),
    Case("reverse_tiles", "dram", inputs.tiles, {"n": 16 * M, "shared": K}, no_flops),
    Case("saxpy_large_blocks", "dram", inputs.saxpy, {"n": 16 * M}, saxpy_flops, kernel="saxpy"),
]
# fmt: on

CASES = [replace(case, held_out=index % 3 == 2) for index, case in enumerate(_LISTED)]
