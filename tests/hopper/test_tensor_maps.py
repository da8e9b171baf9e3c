"""TMA on each device, against NumPy."""

import pickle

import numpy as np
import pytest

import kernellab as kl
from kernellab.launch.portability import why_it_needs_this_process
from tests.hopper.kernels import HELPERS

SOURCE = (
    HELPERS
    + r"""
#define ROWS 8
#define AXES 2
#define CORNER_1 "{%2}"
#define CORNER_2 "{%2, %3}"
#define CORNER_3 "{%2, %3, %4}"
#define TILE_(axes) #axes "d"
#define TILE(axes) "cp.async.bulk.tensor." TILE_(axes)
#define CORNER_(axes) CORNER_##axes
#define CORNER(axes) CORNER_(axes)
__global__ void load(MAP map, int x, int y, int z, int bytes, unsigned char* seen) {
    __shared__ alignas(1024) unsigned char tile[4096];
    __shared__ Word full;
    for (int i = threadIdx.x; i < 4096; i += 32) tile[i] = 0;
    if (threadIdx.x == 0) init(full, 1);
    fence();
    __syncthreads();
    if (threadIdx.x == 0) {
        expect(full, bytes);
        asm volatile(TILE(AXES) "." LOAD " [%0], [%1, " CORNER(AXES) "], [%5];"
                     ::"r"(at(tile)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(at(&full)) : "memory");
    }
    wait(full, 0);
    for (int i = threadIdx.x; i < 4096; i += 32) seen[i] = tile[i];
}
struct Maps { int x, y; CUtensorMap to; };
__global__ void store(const __grid_constant__ Maps maps) {
    __shared__ alignas(1024) float tile[ROWS * 32];
    for (int i = threadIdx.x; i < ROWS * 32; i += 32) tile[i] = i + 1;
    fence();
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     ::"l"(&maps.to), "r"(maps.x), "r"(maps.y), "r"(at(tile)) : "memory");
        commit_and_wait();
    }
}
__global__ void by_pointer(const CUtensorMap* map) {}
"""
)


def kernel(name, **defines):
    return kl.compile(SOURCE, defines=defines)[name][1, 32]


def loaded(array, box, corner, steps=None, **options):
    """The bytes of shared memory after one load. `corner` is in NumPy's order."""
    seen = np.zeros(4096, "uint8")
    size = int(np.prod(-(-np.array(box) // (steps or 1)))) * array.dtype.itemsize
    x, y, z = [*reversed(corner), 0, 0][:3]
    kernel("load", AXES=array.ndim)(kl.tensor_map(array, box, steps=steps, **options), x, y, z, size, seen)
    return seen


def numbered(*shape, dtype="float32"):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "box", "corner", "steps"),
    [
        ((40,), (16,), (32,), None),
        ((20, 48), (8, 16), (4, 16), None),
        ((20, 48), (8, 16), (-3, -8), None),
        ((20, 48), (8, 16), (16, 40), None),
        ((20, 48), (8, 16), (100, 0), None),
        ((20, 48), (7, 16), (2, 0), (2, 1)),
        ((3, 6, 24), (2, 4, 8), (2, 3, 16), None),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_load_gives_the_box_with_zeros_outside_the_array(xp, shape, box, corner, steps, dtype):
    array = numbered(*shape, dtype=dtype)
    sides = zip(corner, box, steps or [1] * len(box), strict=True)
    wanted = np.pad(array, 128)[tuple(slice(128 + start, 128 + start + side, step) for start, side, step in sides)]
    assert loaded(xp.asarray(array), box, corner, steps)[: wanted.nbytes].tobytes() == wanted.tobytes()


def test_explain_counts_one_copy_while_the_rest_of_the_warp_waits_for_it(xp):
    args = (kl.tensor_map(xp.ones((20, 48), "float32"), (8, 16)), 0, 0, 0, 512, xp.zeros(4096, "uint8"))
    assert kernel("load").explain(*args).limits.set_index("resource").amount["l2"] == 512 + 4096


def test_the_fill_can_be_nan(xp):
    tile = loaded(xp.ones((4, 4), "float32"), (4, 8), (0, 0), fill="nan").view("float32")[:32].reshape(4, 8)
    assert (tile[:, :4] == 1).all() and np.isnan(tile[:, 4:]).all()


@pytest.mark.parametrize("on_host", [False, True])
def test_a_view_is_mapped_as_it_lies(xp, on_host):
    whole = numbered(20, 48)
    view = (whole if on_host else xp.asarray(whole))[2::2, 8:21]
    tile = loaded(view, (4, 16), (1, 0)).view("float32")[:64].reshape(4, 16)
    assert (tile == np.pad(whole[4:12:2, 8:21], [(0, 0), (0, 3)])).all()


@pytest.mark.parametrize(("span", "rows_per_turn"), [(32, 4), (64, 2), (128, 1)])
def test_a_swizzle_swaps_the_pieces_of_each_row(xp, span, rows_per_turn):
    pieces = span // 16
    array = numbered(16, 4 * pieces)
    tile = loaded(xp.asarray(array), array.shape, (0, 0), swizzle=span).view("float32")[: array.size]
    for row, piece in np.ndindex(16, pieces):
        place = piece ^ (row // rows_per_turn % pieces)
        assert (tile.reshape(16, pieces, 4)[row, place] == array.reshape(16, pieces, 4)[row, piece]).all()


@pytest.mark.parametrize("on_host", [False, True])
def test_a_store_leaves_out_what_is_past_the_array(xp, on_host):
    array = (np if on_host else xp).zeros((12, 48), "float32")
    kernel("store")((32, 8, kl.tensor_map(array, (8, 32))))
    assert (kl.to_numpy(array) == np.pad(numbered(8, 32)[:4, :16], [(8, 0), (32, 0)])).all()


def test_the_array_of_a_map_is_restored_and_can_be_expected(xp):
    array, store = xp.zeros((8, 32), "float32"), kernel("store")
    maps = (0, 0, kl.tensor_map(array, "ROWS, 32"))
    assert store.check(maps, expect={"maps.to": numbered(8, 32)}).ok
    assert [finding.kind for finding in store.check(maps, expect={"maps.to": -numbered(8, 32)}).findings] == ["wrong"]
    statuses = store.tune(maps, space={"ROWS": [4, 8, 300]}, expect=None).table.status
    assert [status == "invalid" for status in statuses] == [False, False, True]
    assert not array.any()


def test_the_box_follows_a_constant(xp):
    array = xp.zeros((8, 32), "float32")
    kernel("store", ROWS=4)((0, 0, kl.tensor_map(array, ("ROWS", 32))))
    assert kl.to_numpy(array).any(axis=1).tolist() == [True] * 4 + [False] * 4


def test_a_map_can_go_to_another_process(cpu):
    tiles = pickle.loads(pickle.dumps(kl.tensor_map(numbered(8, 32), "ROWS, 32")))
    launch = kernel("store").plan((0, 0, tiles))
    assert why_it_needs_this_process(launch) is None
    assert [item.written for item in launch.arguments.arrays] == [True]
    seen = np.zeros(4096, "uint8")
    assert [item.written for item in kernel("load").plan(tiles, 0, 0, 0, 0, seen).arguments.arrays] == [False, True]


@pytest.mark.parametrize(
    ("array", "box", "options", "message"),
    [
        ([1.0], 4, {}, "takes an array"),
        (np.zeros((1,) * 5 + (4,), "f4"), (1,) * 5 + (4,), {}, "6 dimensions"),
        (np.zeros((0, 4), "f4"), (1, 4), {}, "each axis needs 1"),
        (np.zeros((4, 5), "f4"), (4, 4), {}, "stride of 20 bytes.*Pad each row to a multiple of 4"),
        (np.zeros((4, 4), "f4")[::-1], (4, 4), {}, "stride of -16"),
        (np.zeros((8, 8), "f4").T, (4, 4), {}, "map `a.T`"),
        (np.zeros(4, "c16"), 4, {}, "elements of 1, 2, 4 or 8 bytes"),
        (np.zeros((4, 4), "f4"), 4, {}, "a length for each axis"),
        (np.zeros((4, 4), "f4"), (257, 4), {}, "1 to 256"),
        (np.zeros((4, 4), "f4"), (4, 2), {}, "last side a multiple of 4"),
        (np.zeros((4, 4), "f4"), (4, 4.0), {}, "whole numbers"),
        (np.zeros((4, 4), "f2")[:1], (4, 128), {"swizzle": 128}, "stride of 8"),
        (np.zeros((4, 8), "f2"), (4, 128), {"swizzle": 128}, "Make its last side 64"),
        (np.zeros((4, 4), "f4"), (4, 4), {"swizzle": 16}, "None, 32, 64 or 128"),
        (np.zeros((4, 4), "f4"), (4, 4), {"steps": (9, 1)}, "from 1 to 8"),
        (np.zeros((4, 4), "f4"), (4, 4), {"steps": (1, 2)}, "along the last axis"),
        (np.zeros((4, 4), "i4"), (4, 4), {"fill": "nan"}, "array of floats"),
        (np.zeros((4, 4), "f4"), (4, 4), {"l2_promotion": 32}, "64, 128 or 256"),
    ],
)
def test_each_rule_of_the_encoder_is_explained(array, box, options, message):
    with pytest.raises(kl.ArgumentError, match=message):
        kl.tensor_map(array, box, **options)


def test_a_map_goes_only_where_one_is_wanted(cpu):
    array = numbered(8, 32)
    with pytest.raises(kl.ArgumentError, match=r"maps.to is an array, but `CUtensorMap\w*` needs kl.tensor_map"):
        kernel("store")((0, 0, array))
    with pytest.raises(kl.ArgumentError, match="Declare it as `const __grid_constant__ CUtensorMap`"):
        kernel("by_pointer")(kl.tensor_map(array, (8, 32)))
    with pytest.raises(kl.ArgumentError, match="misaligned"):
        kernel("store")((0, 0, kl.tensor_map(array[:, 1:], (8, 32))))
    with pytest.raises(kl.UnsupportedError, match="need sm_90"):
        kl.compile(HELPERS[:17] + "\n__global__ void k(CUtensorMap m) {}", arch="sm_80").k[1, 1](
            kl.tensor_map(array, (8, 32))
        )


@pytest.mark.parametrize(
    ("x", "y", "shape", "message"),
    [
        (2, 0, (8, 32), "column 2, which is not a multiple of 4"),
        (0, -1, (8, 32), "Only a load"),
        (0, 0, (32,), "2-D tile"),
    ],
)
def test_a_copy_that_a_gpu_would_refuse_is_a_fault(cpu, x, y, shape, message):
    with pytest.raises(kl.KernelFault, match=message):
        kernel("store")((x, y, kl.tensor_map(numbered(*shape), shape)))


def test_the_drivers_own_map_is_passed_as_its_bytes(cpu):
    from cuda.bindings import driver

    words = np.arange(16, dtype="uint64")
    assert (
        kernel("store").plan((0, 0, driver.CUtensorMap(words.ctypes.data))).arguments.packed[0][64:] == words.tobytes()
    )


@pytest.mark.gpu
def test_a_descriptor_of_cuda_core_is_accepted(cupy):
    utils = pytest.importorskip("cuda.core.utils")
    if kl.device().arch != "sm_90" or not hasattr(utils.StridedMemoryView, "as_tensor_map"):
        pytest.skip("needs sm_90 and a newer cuda.core")
    array = cupy.zeros((8, 32), "float32")
    kernel("store")((0, 0, utils.StridedMemoryView.from_any_interface(array, -1).as_tensor_map((8, 32))))
    assert (array.get() == numbered(8, 32)).all()


def test_a_box_that_overruns_its_tile_is_named(cpu):
    with pytest.raises(kl.KernelFault, match=r"box of \(16, 4\), whose 2,048 bytes overrun.*pads each of its rows"):
        kernel("store")((0, 0, kl.tensor_map(numbered(16, 32), (16, 4), swizzle=128)))


def test_expect_takes_the_view_or_the_array_that_it_is_a_view_of(xp):
    array = xp.zeros((2, 4, 32), "float32")
    source = SOURCE.replace(
        "2d.global.shared::cta.bulk_group [%0, {%1, %2}", "3d.global.shared::cta.bulk_group [%0, {%1, %2, 0}"
    )
    store, maps = kl.compile(source).store[1, 32], (0, 0, kl.tensor_map(array.transpose(1, 0, 2), (4, 2, 32)))
    for values in (numbered(4, 2, 32), numbered(4, 2, 32).transpose(1, 0, 2)):
        assert store.check(maps, expect={"maps.to": values}).ok


def test_a_store_that_is_never_waited_for_gets_a_warning(cpu):
    maps = (0, 0, kl.tensor_map(numbered(8, 32), (8, 32)))
    assert kernel("store").check(maps).warnings == []
    (warning,) = kl.compile(SOURCE.replace("    commit_and_wait();", "")).store[1, 32].check(maps).warnings
    assert "ends while the bulk store" in warning
