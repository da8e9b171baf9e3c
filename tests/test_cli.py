import json
import os
import subprocess
import sys

import pytest

import kernellab as kl
from kernellab.cli import main


def command(*words, **environment):
    return subprocess.run(
        [sys.executable, "-m", "kernellab", *words], capture_output=True, text=True, env=os.environ | environment
    )


def test_the_demo_reports_and_writes_its_plot(tmp_path):
    result = command("demo", "-o", str(tmp_path / "plot.png"))
    assert result.returncode == 0, result.stderr
    assert "% occupancy" in result.stdout
    assert "matches NumPy" in result.stdout
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_doctor_names_the_compiler_and_the_device():
    result = command("doctor")
    assert "NVRTC" in result.stdout
    assert kl.device().name in result.stdout


def test_an_error_is_one_line_and_a_status():
    result = command("doctor", KERNELLAB_DEVICE="tpu")
    assert (result.returncode, result.stderr) == (1, "kernellab: KERNELLAB_DEVICE is 'tpu', but must be cuda or cpu.\n")


FILE = """#include <iostream>
template <class T> __global__ void pick(T* x) {}
__global__ void tile(const float* x, float* y) { __shared__ float s[N]; s[threadIdx.x] = *x; *y = s[1]; }
int main() {}
"""


def test_inspect_lists_signatures_resources_and_warnings(tmp_path, capsys):
    (path := tmp_path / "a.cu").write_text(FILE)
    assert main(["inspect", str(path), "-D", "N=64"]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("tile(const float* x, float* y)", "256 B static shared", "left out: main"))

    assert main(["inspect", str(path), "-D", "N=64", "--arch", "sm_80", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    pick, tile = report["kernels"]
    assert (report["arch"], pick["name"], pick["resources"]) == ("sm_80", "pick", None)
    assert tile["parameters"] == [{"name": "x", "ctype": "const float*"}, {"name": "y", "ctype": "float*"}]
    assert tile["resources"]["static_shared"] == 256
    assert [item["code"] for item in report["warnings"]] == ["host-code"]


@pytest.mark.parametrize(("name", "says"), [("a.cu", "-D N=VALUE"), ("absent.cu", "cannot read")])
def test_inspect_fails_with_the_errors_in_either_form(tmp_path, capsys, name, says):
    (tmp_path / "a.cu").write_text(FILE)
    assert main(["inspect", str(tmp_path / name)]) == 1
    assert says in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / name), "--json"]) == 1
    assert says in json.loads(capsys.readouterr().out)["errors"][0]["message"]
