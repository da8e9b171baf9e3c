import os
import subprocess
import sys

import kernellab as kl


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
