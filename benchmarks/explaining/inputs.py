"""Launch settings and seeded arguments. Each public function takes a kernel's name and sizes, and gives both.

The data come from NumPy's generator on every device, so a GPU and the CPU device see the same values.
"""

from functools import cache
from pathlib import Path

import numpy as np

import kernellab as kl


@cache
def _module(file):
    return kl.compile(Path(__file__).with_name(file))


def _kernel(file, name, **settings):
    return _module(file)[name].configure(**settings)


def _uniform(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).random(shape, "float32")
    return kl.xp.asarray(values.astype(dtype, copy=False))


def _integers(shape, below, dtype="int32", seed=0):
    return kl.xp.asarray(np.random.default_rng(seed).integers(0, below, shape, dtype))


def _zeros(shape, dtype="float32"):
    return kl.xp.zeros(shape, dtype)


# memory.cu


def saxpy(name, n, block=256):
    return _kernel("memory.cu", name, size=n, block=block), (2.0, _uniform(n), _uniform(n, seed=1), n)


def copy(name, n):
    return _kernel("memory.cu", name, size=n // 4), (_uniform(n), _zeros(n), n)


def tiles(name, n, shared):
    return _kernel("memory.cu", name, size=n, block=256, shared=shared), (_uniform(n), _zeros(n))


def rings(name, n, steps):
    return _kernel("memory.cu", name, size=n), (_uniform((16, n)), _zeros(n), n, steps)


def particles(name, n):
    fields = _uniform((n, 8))
    if name == "energy_arrays":
        fields = kl.xp.ascontiguousarray(fields.T)
    return _kernel("memory.cu", name, size=n), (fields, _zeros(n), n)


def gather(name, n, count, entries):
    args = _uniform(entries), _integers((count, n), entries), _zeros(n), n, count
    return _kernel("memory.cu", name, size=n), args


def embeddings(name, bags, count, entries):
    args = _uniform((entries, 128)), _integers((bags, count), entries), _zeros((bags, 128)), bags, count
    return _kernel("memory.cu", name, size=32 * bags), args


def lists(name, nodes, walkers, steps):
    """One thread in each block. `nodes` is a power of two, so that the links make one scattered cycle."""
    links = (np.arange(nodes, dtype="uint32") * np.uint32(1664525) + np.uint32(1013904223)) % np.uint32(nodes)
    args = kl.xp.asarray(links.astype("int32")), _integers(walkers, nodes), walkers, steps
    return _kernel("memory.cu", name, grid=walkers, block=1), args


def transpose(name, n):
    kernel = _kernel("memory.cu", name, grid=(n // 32, n // 32), block=(32, 8))
    return kernel, (_uniform((n, n)), _zeros((n, n)), n)


def square(name, n):
    return _kernel("memory.cu", name, size=(n, n), block=(32, 8)), (_uniform((n, n)), _zeros((n, n)), n)


def cube(name, n):
    kernel = _kernel("memory.cu", name, size=(n, n, n), block=(32, 4, 2))
    return kernel, (_uniform((n, n, n), "float64"), _zeros((n, n, n), "float64"), n)


def image_filter(name, n):
    args = _uniform((n, n)), _uniform((7, 7), seed=1), _zeros((n, n)), n
    return _kernel("memory.cu", name, size=(n, n), block=(32, 8)), args


def signal_filter(name, n):
    return _kernel("memory.cu", name, size=n, block=256), (_uniform(n + 64), _uniform(64, seed=1), _zeros(n))


def board(name, n):
    args = _integers((n, n), 2, "uint8"), _zeros((n, n), "uint8"), n
    return _kernel("memory.cu", name, size=(n, n), block=(32, 8)), args


def systems(name, count, length):
    kernel = _kernel("memory.cu", name, size=count, block=32, shared=256 * length)
    return kernel, (_uniform((length, count)), _zeros((length, count)), count, length)


# reductions.cu


def block_sums(name, n):
    return _kernel("reductions.cu", name, size=n, block=256), (_uniform(n), _zeros(n // 256))


def total(name, n, blocks):
    return _kernel("reductions.cu", name, grid=blocks, block=256), (_uniform(n), _zeros(1), n)


def columns(name, rows, cols, splits):
    kernel = _kernel("reductions.cu", name, size=(cols, splits), block=(256, 1))
    return kernel, (_uniform((rows, cols)), _zeros(cols), rows, cols)


def scan(name, n):
    return _kernel("reductions.cu", name, size=n, block=256), (_integers(n, 100), _zeros(n, "int32"))


def softmax(name, rows, cols):
    threads = rows if name == "softmax_thread" else 32 * rows
    return _kernel("reductions.cu", name, size=threads), (_uniform((rows, cols)), _zeros((rows, cols)), rows, cols)


def layer_norm(name, rows, cols):
    args = _uniform((rows, cols)), _uniform(cols, seed=1), _uniform(cols, seed=2), _zeros((rows, cols)), cols
    return _kernel("reductions.cu", name, grid=rows, block=256), args


def histogram(name, n, bins):
    """Each thread counts 16 values."""
    return _kernel("reductions.cu", name, size=n // 16, block=256), (_integers(n, bins), _zeros(bins, "int32"), n)


def selection(name, n):
    """It keeps a quarter. So the output has room for a second launch, whose counter goes on from the first's."""
    return _kernel("reductions.cu", name, size=n), (_uniform(n), _zeros(n), _zeros(1, "int32"), 0.75, n)


# sparse.cu


def _row_starts(rows, length, long_rows, long_length):
    """All rows have `length` entries, but for `long_rows` of them, chosen at random, that have `long_length`."""
    lengths = np.full(rows, length)
    lengths[np.random.default_rng(0).choice(rows, long_rows, replace=False)] = long_length
    return np.concatenate([[0], np.cumsum(lengths)]).astype("int32")


def sparse(name, rows, length, long_rows=0, long_length=0):
    """A row's entries lie in every other column from the diagonal on, and wrap around."""
    starts = _row_starts(rows, length, long_rows, long_length)
    entries = int(starts[-1])
    row_of_entry = np.repeat(np.arange(rows, dtype="int32"), np.diff(starts))
    place_in_row = np.arange(entries, dtype="int32") - starts[row_of_entry]
    column_of_entry = (row_of_entry + 2 * place_in_row) % rows
    threads = {"spmv_thread": rows, "spmv_warp": 32 * rows, "spmv_balanced": (entries + 15) // 16}[name]
    matrix = kl.xp.asarray(starts), kl.xp.asarray(column_of_entry), _uniform(entries)
    return _kernel("sparse.cu", name, size=threads), (*matrix, _uniform(rows, seed=1), _zeros(rows), rows)


def ragged(name, rows, length, long_rows, long_length):
    starts = _row_starts(rows, length, long_rows, long_length)
    args = kl.xp.asarray(starts), _uniform(int(starts[-1])), _zeros(rows)
    return _kernel("sparse.cu", name, grid=rows, block=256), args


# arithmetic.cu


def elementwise(name, n):
    return _kernel("arithmetic.cu", name, size=n), (_uniform(n), _zeros(n), n)


def series(name, n, terms):
    return _kernel("arithmetic.cu", name, size=n), (_uniform(n), _zeros(n), n, terms)


def springs(name, n, steps):
    return _kernel("arithmetic.cu", name, size=n), (_uniform(n), _uniform(n, seed=1), n, steps)


def lorenz(name, n, steps):
    return _kernel("arithmetic.cu", name, size=n), (_uniform((3, n), "float64"), n, steps)


def bodies(name, n):
    dtype = "float64" if name == "nbody<double>" else "float32"
    return _kernel("arithmetic.cu", name, size=n, block=256), (_uniform((n, 4), dtype), _zeros((3, n), dtype), n)


def pixels(name, n):
    return _kernel("arithmetic.cu", name, size=(n, n), block=(32, 8)), (_zeros((n, n), "int32"), n)


def bands(name, n):
    return _kernel("arithmetic.cu", name, grid=n // 16, block=1024), (_zeros((n, n), "int32"), n)


def two_rules(name, n, steps):
    return _kernel("arithmetic.cu", name, size=n), (_uniform(n), n, steps)


def generators(name, n, rounds):
    return _kernel("arithmetic.cu", name, size=n), (_integers(n, 1 << 32, "uint32"), n, rounds)


def plaintext(name, n):
    return _kernel("arithmetic.cu", name, size=n), (_integers((n, 2), 1 << 32, "uint32"), (11, 22, 33, 44), n)


def counting(name, n):
    return _kernel("arithmetic.cu", name, size=n), (_zeros(n, "int32"), n)


# matmul.cu and tensor.cu

# For each kernel: the side of the tile that a block computes, and the block.
_MATMUL_TILES = {
    "matmul_naive": (32, (32, 32)),
    "matmul_coalesced": (32, (32, 32)),
    "matmul_shared": (32, (32, 32)),
    "matmul_columns": (64, 512),
    "matmul_registers": (128, 256),
    "matmul_vectorised": (128, 256),
    "wmma_simple": (64, (128, 4)),
    "wmma_tiled<0>": (128, 128),
    "wmma_tiled<8>": (128, 128),
}


def matmul(name, n):
    file, dtype = ("tensor.cu", "float16") if name.startswith("wmma") else ("matmul.cu", "float32")
    tile, block = _MATMUL_TILES[name]
    kernel = _kernel(file, name, grid=(n // tile, n // tile), block=block)
    return kernel, (_uniform((n, n), dtype), _uniform((n, n), dtype, seed=1), _zeros((n, n)), n)


def attention(name, heads, length):
    threads = 32 * length if name == "attention_warp" else length
    q, k, v = (_uniform((heads, length, 64), seed=seed) for seed in range(3))
    kernel = _kernel("matmul.cu", name, size=(threads, heads), block=(128, 1))
    return kernel, (q, k, v, _zeros((heads, length, 64)), length)


def half_fragments(name, warps, repeats):
    a, b = _uniform((warps, 16, 16), "float16"), _uniform((warps, 16, 16), "float16", seed=1)
    kernel = _kernel("tensor.cu", f"{name}<half, float, 16, 16>", size=32 * warps)
    return kernel, (a, b, _zeros((warps, 16, 16)), repeats)


def double_fragments(name, warps, repeats):
    a, b = _uniform((warps, 8, 4), "float64"), _uniform((warps, 4, 8), "float64", seed=1)
    kernel = _kernel("tensor.cu", f"{name}<double, double, 8, 4>", size=32 * warps)
    return kernel, (a, b, _zeros((warps, 8, 8), "float64"), repeats)
