import numpy as np
import pytest

import kernellab as kl

PTX = """// {{UNUSED}} is only a comment
.global .u32 table[2][2] = {{1, 2}, {3, 4}};
.entry k(.param .u64 out) {
    .reg .u64 %p; .reg .f32 %f;
    ld.param.u64 %p, [out];
    mov.f32 %f, {{ START }};
    {{BODY}}
    st.global.f32 [%p], %f;
    ret;
}"""
DOUBLE = "add.f32 %f, %f, %f;  // twice\n"


def result(kernel):
    out = np.zeros(1, "float32")
    kernel[1, 1](out)
    return out[0]


def test_slots_take_numbers_and_blocks_of_code(device):
    kernel = kl.compile(PTX, defines={"START": 1.5, "BODY": DOUBLE * 3}).k
    assert result(kernel) == 12
    assert result(kernel.configure(defines={"START": np.float32(0.1), "BODY": ""})) == np.float32(0.1)


def test_the_magic_fills_a_slot_from_a_python_variable(shell, device):
    shell.user_ns["body"] = DOUBLE * 2
    shell.run_cell('%%cuda_kernel --quiet -D START=1.0 -D "BODY={body}"\n' + PTX).raise_error()
    assert result(shell.user_ns["k"]) == 4


def test_a_slot_can_be_swept(device):
    kernel = kl.compile(PTX, defines={"START": 2.0, "BODY": DOUBLE}).k[1, 1]
    bodies = [DOUBLE, "mul.f32 %f, %f, 2.0;", DOUBLE * 2, "nonsense;"]
    sweep = kernel.tune(np.zeros(1, "float32"), space={"BODY": bodies}, expect={"out": np.float32([4])})
    assert "twice\n" not in repr(sweep)
    right = "ok" if device.kind == "cuda" else "unmeasured"
    assert dict(zip(sweep.table.BODY, sweep.table.status, strict=True)) == dict(
        zip(bodies, [right, right, "wrong", "compile_error"], strict=True)
    )


def test_each_unfilled_slot_is_named_at_its_line():
    with pytest.raises(kl.CompileError, match=r"(?s)\{\{START\}\} is not filled.*-D BODY=") as caught:
        kl.compile(PTX)
    assert [item.line for item in caught.value.diagnostics] == [6, 7]


def test_a_constant_with_no_slot_is_refused():
    with pytest.raises(kl.LaunchError, match=r"write \{\{UNUSED\}\}"):
        kl.compile(PTX, defines={"START": 1.0, "BODY": "", "UNUSED": 1})


@pytest.mark.parametrize("wrong", ["add.f32 %f, %nope, %f;", "add.f32 %f, [%f;", "st.const.f32 [%p], %f;"])
def test_an_error_in_a_block_points_at_its_own_text(wrong):
    with pytest.raises(kl.CompileError) as caught:
        kl.compile(PTX, defines={"START": 1.0, "BODY": DOUBLE + wrong})
    assert str(caught.value).startswith("{{BODY}}, line 2: error")
    assert f"(the slot is at line 7)\n    2 | {wrong}" in str(caught.value)


def test_an_error_on_a_filled_line_shows_the_value():
    with pytest.raises(kl.CompileError, match=r"line 6: .*\{\{START\}\} is `%nope`"):
        kl.compile(PTX, defines={"START": "%nope", "BODY": ""})


def test_lines_below_a_block_keep_their_numbers(device):
    defines = {"START": 1.0, "BODY": DOUBLE * 5}
    with pytest.raises(kl.CompileError) as error:
        kl.compile(PTX.replace("[%p], %f", "[%p], %g"), defines=defines)
    with pytest.raises(kl.KernelFault) as fault:
        result(kl.compile(PTX.replace("[%p],", "[%p+4],"), defines=defines).k.configure(checked=True))
    assert error.value.line == fault.value.line == 8


def test_a_constant_of_cpp_is_still_one_expression():
    kernel = kl.compile("__global__ void k(int* x) { *x = N; }", defines={"N": 1}).k
    with pytest.raises(kl.LaunchError, match="one C expression"):
        kernel.configure(defines={"N": "1; *x = 2"})
