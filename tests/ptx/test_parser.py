import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.ptx import parse
from kernellab.ptx.tree import Address, Element, Group, Name, Number

SAMPLE = """\
.version 8.0
.target sm_80
.address_size 64
.const .align 4 .f32 weights[] = {0f3F800000, -2.5, 1e2};
.global .u64 table[2] = {generic(weights)+4, twice};
.extern .shared .align 16 .b8 dynamic[];
.func (.param .b32 result) twice(.param .b32 value) { ret; }
/* two
   lines */
.visible .entry k(.param .u64 .ptr .global .align 16 data, .param .align 8 .b8 blob[24])
.maxntid 128, 1, 1
{
    .reg .b32 %r<4>, t;
    .reg .pred p, q;
    .loc 1 7 2
top: @!p ld.global.L2::128B.v2.u32 {%r0, %r1}, [data+-8];
    setp.lt.s32 p|q, %r0, (1 << 4) + 2 * 3;
    { .reg .b32 t; inner: mov.u32 t, %tid.x; bra inner; }
    mov.u32 t, weights[1];
    call.uni (t), twice, (%r1);
    ret;
}
.file 1 "cell.cu"
"""


def test_declarations_keep_their_shapes_and_initial_values():
    module = parse(SAMPLE)
    weights = module.variables["weights"]
    assert (weights.shape, weights.size) == ((3,), 12)
    assert [item.value for item in weights.initial.items] == [1.0, -2.5, 100.0]
    assert module.variables["table"].initial.items == (Name("weights", 4, generic=True), Name("twice"))
    assert module.variables["dynamic"].linkage == "extern"
    kernel = module.functions["k"]
    assert [(item.size, item.alignment) for item in kernel.parameters] == [(8, 8), (24, 8)]
    assert kernel.tuning == {"maxntid": (128, 1, 1)}


def test_instructions_keep_their_operands_and_lines():
    load, compare, _, _, move, call, _ = parse(SAMPLE).functions["k"].instructions
    assert (load.mnemonic, load.guard) == ("ld.global.L2::128B.v2.u32", Name("p", negated=True))
    assert load.operands == (Group("{", (Name("%r0"), Name("%r1"))), Address("data", -8))
    assert (load.line, load.location.line) == (16, 7)
    assert compare.operands == (Group("|", (Name("p"), Name("q"))), Name("%r0"), Number(22))
    assert move.operands[1] == Element("weights", Number(1))
    assert call.operands == (Group("(", (Name("t"),)), Name("twice"), Group("(", (Name("%r1"),)))


def test_an_inner_block_does_not_share_names_with_the_outer_one():
    _, _, inner, branch, outer, *_ = parse(SAMPLE).functions["k"].instructions
    assert inner.operands[0] != outer.operands[0] == Name("t")
    assert branch.operands[0].text.startswith("inner$")


def test_a_missing_semicolon_is_blamed_on_its_own_line():
    with pytest.raises(kl.CompileError, match="expected `;`") as caught:
        parse(SAMPLE.replace("weights[1];", "weights[1]\n\n"))
    assert caught.value.line == 19


@pytest.mark.parametrize("opener", ["(", "{", "-", "[a,"])
def test_deep_nesting_is_refused(opener):
    with pytest.raises(kl.CompileError, match="limit of 64"):
        parse(".entry k() { mov.u32 a, " + opener * 10_000)


PIECES = st.sampled_from(
    [*"{}[]()<>,;:@!|+-*/%~?=.\"'\n\\\0é", "/*", ".reg", ".loc", ".v4", "0f", "0x", "1e999", "9" * 5000, "<<", ".entry"]
)


@given(st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 12), PIECES | st.just("")), max_size=4))
def test_damaged_ptx_parses_or_gives_a_compile_error(edits):
    text = SAMPLE
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        assert all(name == function.name for name, function in parse(text).functions.items())
    except kl.CompileError as error:
        assert 1 <= error.line <= text.count("\n") + 1
