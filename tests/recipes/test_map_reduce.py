import ml_dtypes
import numpy as np
import pytest

import kernellab as kl

RNG = np.random.default_rng(0)
X, Y = RNG.integers(-50, 50, (2, 30_011)).astype("float32")
K = RNG.integers(1, 1000, 30_011, dtype="int32")


def run(kernel, *arrays, dtype, n=X.size):
    out = np.full(1, 77, dtype)
    kernel(*arrays, out, n)
    return out[0]


@pytest.fixture
def dot(device):
    return kl.map_reduce("x[i] * y[i]", "+", x="float", y="float")


@pytest.mark.parametrize("n", [0, 1, 511, 4097, X.size])
def test_a_dot_product_overwrites_out_each_time(dot, n):
    assert [run(dot, X, Y, dtype="float32", n=n) for _ in range(2)] == [X[:n] @ Y[:n]] * 2


@pytest.mark.parametrize(
    ("arguments", "options", "values", "expected"),
    [
        (("x[i]", "min"), {"x": np.float32}, [np.abs(X) + 3], np.float32(3)),
        (("-x[i]", "max"), {"x": "int"}, [K], -K.min()),
        (("x[i]", "min"), {"x": "uint64"}, [K.astype("uint64")], np.uint64(K.min())),
        (("x[i]", "max"), {"x": "int64_t"}, [-K.astype("int64")], np.int64(-K.min())),
        (("x[i] > a",), {"x": "const float*", "a": "float"}, [X, 2.0], np.int32((X > 2).sum())),
        (("x[i]", "a ^ b", 0), {"x": "int"}, [K], np.bitwise_xor.reduce(K)),
        (("x[i] | 1u", "a * b"), {"identity": "1", "x": "int"}, [K], (K | 1).astype("uint32").prod(dtype="uint32")),
        (("x[i] / 3",), {"x": "double", "out": "double"}, [3 * X.astype("float64")], X.sum(dtype="float64")),
        (("x[i]",), {"x": "half"}, [np.abs(X).astype("float16")], np.abs(X).sum()),
        (("x[i]", "max"), {"x": ml_dtypes.bfloat16}, [X.astype(ml_dtypes.bfloat16)], X.max()),
        (("i == n - 1 ? i : 0",), {}, [], np.int64(X.size - 1)),
    ],
)
def test_each_reduction_agrees_with_numpy(device, arguments, options, values, expected):
    assert run(kl.map_reduce(*arguments, **options), *values, dtype=expected.dtype) == expected


def test_it_is_an_ordinary_kernel_whose_source_can_be_copied(dot):
    assert [item.name for item in dot.parameters] == ["x", "y", "out", "n"]
    copy = kl.compile(dot.source).map_reduce.configure(**dot.settings)
    assert run(copy, X, Y, dtype="float32") == X @ Y
    assert "x[i] * y[i]" in dot._repr_html_()
    assert kl.compile(dot.source).warnings == []
    assert dot.check(X, Y, np.zeros(1, "float32"), 5000).ok


def test_every_tuned_configuration_is_right(dot):
    space = {"block": [1, 100, 1024], "grid": [1, 7], "UNROLL": [1, 3]}
    sweep = dot.tune(X, Y, np.zeros(1, "float32"), X.size, space=space, expect={"out": np.float32([X @ Y])})
    assert set(sweep.table.status) <= {"ok", "unmeasured"}
    assert run(dot[5000, 2], X, Y, dtype="float32") == X @ Y


@pytest.mark.parametrize("started", [False, True])
def test_a_fault_does_not_spoil_the_next_launch(dot, xp, started):
    checked, args = dot[64, 512].configure(checked=True), (*map(xp.asarray, (X, Y)), xp.zeros(1, "float32"), 64 * 512)
    with pytest.raises(kl.KernelFault):
        checked.start(*args).wait() if started else checked(*args)
    assert run(dot[64, 512], X, Y, dtype="float32") == X @ Y


@pytest.mark.parametrize(
    ("arguments", "options", "says"),
    [
        (("x[i] * y[i]",), {"x": "float"}, '"y" is undefined'),
        (("x[i]",), {"x": "float", "y": "float"}, "does not use the parameter y"),
        (("x[i]", "a * b"), {"x": "float"}, "needs its `identity`"),
        (("x[i]", "sum"), {"x": "float"}, "an expression of a and b"),
        (("x[i]; }",), {"x": "float"}, "one C expression"),
        (("n[i]",), {"n": "float"}, "cannot name"),
        (("x[i]",), {"x": 3}, "needs a C type"),
        (("x[i]",), {"x": "float", "identity": [0]}, "`identity` is a number"),
    ],
)
def test_a_bad_recipe_is_refused(arguments, options, says):
    with pytest.raises(kl.KernelLabError, match=says):
        kl.map_reduce(*arguments, **options)
