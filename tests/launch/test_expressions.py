import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.launch.expressions import parse

SOURCE = """
#define TILE 16
constexpr int AREA = TILE * TILE;
constexpr float HALF = 0.5f;
namespace ns { enum { WIDE = 7 }; }
struct Pair { double a; int b; };
__global__ void k(const float* in, int n, float scale) {}
"""
ARGS = (np.zeros((6, 10), "float32"), 100, 1.5)


@pytest.fixture(scope="module")
def kernel():
    return kl.compile(SOURCE).k


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("n / 8", 12),
        ("ceil_div(n, TILE)", 7),
        ("AREA + ns::WIDE", 263),
        ("in.size + in.shape[0] * in.shape[-1]", 120),
        ("sizeof(Pair) + sizeof(unsigned  int) + sizeof(float*)", 28),
        ("block.x * block.y + block.z", 9),
        ("max(1, min(n, 3, 9))", 3),
        ("1 < n <= 100", 1),
        ("2 if not n or scale > 1 else 1 / 0", 2),
        ("n > 200 and 1 / 0", 0),
        ("(1 << 4 | 3) ** 2 % 100", 61),
    ],
)
def test_an_expression_has_pythons_value(kernel, text, value):
    assert kernel[text, (4, 2)].plan(*ARGS).grid[0] == value


def test_the_sm_count_is_the_devices(kernel):
    assert kernel["2 * device.sm_count", 1].plan(*ARGS).grid[0] == 2 * kl.device().target.sm_count


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("__import__('os').system('true')", "lack"),
        ("in.__class__", "lack"),
        ("[n][0]", "lack"),
        ("n && 1", "Write `and`"),
        ("", "not an expression"),
        ("m", "`m`, which is neither"),
        ("1 if n else m", "`m`, which is neither"),
        ("HALF", "integer constant"),
        ("in", r"Write in\.size"),
        ("n.size", "not an array"),
        ("in.shape[2]", r"shape \(6, 10\)"),
        ("n / (n - 100)", "divides by zero"),
        ("scale * 2", "whole numbers"),
        ("-n", "gives -100"),
        ("9 ** 9 ** 9", "too large"),
        ("1 << n * n", "too large"),
        ("1, 2, 3, 4", "1 to 3"),
        ("1+" * 3000 + "1", "limit is 4096"),
        ("(" * 500 + "1" + ")" * 500, "limit of 100"),
        ("-" * 2000 + "1", "limit of 100"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_is_refused(kernel, text, says):
    with pytest.raises(kl.LaunchError, match=says):
        kernel[text, 1].plan(*ARGS)


def join(parts):
    return st.tuples(parts, st.sampled_from(["+", "-", "*", "//", "%", "&", "^", "<", "==", "and", "or"]), parts).map(
        lambda items: "({} {} {})".format(*items)
    )


@given(st.recursive(st.integers(-50, 50).map(str), join, max_leaves=8))
def test_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        with pytest.raises(kl.LaunchError):
            parse(text).evaluate(None)
    else:
        assert parse(text.replace("//", "/")).evaluate(None) == (expected,)
