import os
import pickle
from pathlib import Path

import pytest

import kernellab as kl

CUDA = """// größe: café
#define SCALE \\
    3
extern "C" __global__ void k(int* x) {
    asm("mov.u32 %0, 7; // é" : "=r"(x[1]));
    x[0] = SCALE; /* ± */
}
"""
PTX = """// größe
.version 8.0
.target sm_75
.address_size 64
.visible .entry k(.param .u64 x) { ret; }
"""


def code(module):
    return [line.partition("//")[0] for line in module.ptx.split("\n") if ".file" not in line]


@pytest.mark.parametrize("text", [CUDA, PTX], ids=["cuda", "ptx"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_builds_the_same_in_any_encoding(tmp_path, text, encoding):
    path = tmp_path / "küche.cu"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert code(kl.compile(path)) == code(kl.compile(text))


@pytest.mark.parametrize("text", [CUDA, PTX], ids=["cuda", "ptx"])
def test_text_from_a_web_page_builds_as_the_clean_one_does(text):
    pasted = "\ufeff" + text.replace(" ", "\xa0").replace("\n", "\r\n").replace("k(", "k\u200b(")
    assert code(kl.compile(pasted)) == code(kl.compile(text))


def test_a_string_keeps_its_no_break_space():
    assert "194, 160" in kl.compile('__global__ void k() { printf("a\xa0b"); }').ptx


@pytest.mark.parametrize(
    ("source", "line", "says"),
    [
        ("__global__ void k(int* x) {\n  x[0] = 1;\n  x[1] = nope;\n}", 3, "nope"),
        ("\n#include <missing.h>\n", 2, "missing.h"),
        ('__global__ void k(int* x) {\n  asm("foo.b32 %0;" : "=r"(x[0]));\n}', 2, "foo"),
        ("\n\nint host() { return 1; }", 3, "host function"),
        ("__global__ void k() {}\n\0", 2, "NUL"),
        (PTX.replace("ret;", "\nfoo;\n"), 6, "foo"),
        (PTX.replace("ret;", "\n.reg .u32 a\nret;"), 6, "expected `;`"),
        (PTX.replace("ret;", "\n.reg .u32 %tid;\nmov.u32 %tid, %tid.x;"), 6, "hides the special register"),
    ],
)
@pytest.mark.parametrize("defines", [None, {"k": "k"}])
def test_a_compile_error_has_the_line(source, line, says, defines):
    with pytest.raises(kl.CompileError, match=says) as caught:
        kl.compile(source, defines=defines if "void k" in source else None)
    assert caught.value.line == caught.value.diagnostics[0].line == line
    assert f"line {line}:" in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics


def test_warnings_have_lines():
    (warning,) = kl.compile("__global__ void k() {\n  int unused;\n}").warnings
    assert (warning.line, warning.severity) == (2, "warning")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"source": "x" * (17 << 20)}, "limit of 16 MiB"),
        ({"source": Path("/dev/zero")}, "limit of 16 MiB"),
        ({"source": Path("no/such.cu")}, "cannot read"),
        ({"source": "kernel.cu"}, r"pass Path\("),
        ({"source": b"bytes"}, "text or a Path"),
        ({"source": "", "arch": "sm_50"}, "not a known architecture"),
        ({"source": "", "options": ["--no-such-option"]}, "no-such-option"),
        ({"source": "", "include": ["no/such"]}, "does not exist"),
        ({"source": "__global__ void k(int* x) { __shared__ int s[20000]; s[*x] = 1; *x = s[x[1]]; }"}, "80000 bytes"),
    ],
)
def test_what_cannot_be_built_is_refused(arguments, says):
    with pytest.raises(kl.CompileError, match=says):
        kl.compile(**arguments)


def test_headers_of_one_name_in_two_folders_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "top.h").write_text('#include "size.h"')
        (tmp_path / folder / "size.h").write_text(f"#pragma once\nconst int {folder} = {ord(folder)};", "utf-16")
    source = '#include "a/top.h"\n#include <b/top.h>\n#include "a/../a/size.h"\n__global__ void k() {}'
    module = kl.compile(source, include=[tmp_path])
    assert module.k["a", "b"].plan().block == (98, 1, 1)
    assert str(tmp_path) not in module.ptx
    assert os.getcwd() not in module.ptx


def test_an_error_in_a_header_names_it(tmp_path):
    (tmp_path / "bad.h").write_text("\n\nint x = nope;")
    with pytest.raises(kl.CompileError, match=r"bad\.h, line 3"):
        kl.compile('#include "bad.h"', options=["-I", str(tmp_path)])


def test_ptx_without_a_header_gets_one():
    assert kl.compile(".entry k(.param .f32 a) { ret; }").k.parameters == (kl.Parameter("a", ".f32"),)
