"""Notebooks in a real Jupyter kernel."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from kernellab.sharing import running
from kernellab.sharing.verifying import saved_results

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def execute(notebook, folder, **options):
    return NotebookClient(
        notebook, kernel_name="python3", timeout=120, resources={"metadata": {"path": folder}}, **options
    ).execute()


def lesson(path):
    """Those that explain large launches take up to half a minute each."""
    return pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if ".explain(" in path.read_text() else [])


@pytest.mark.parametrize("path", [lesson(path) for path in NOTEBOOKS])
def test_a_notebook_runs_and_shows_each_of_its_timings(path, device, tmp_path, request):
    if "import torch" in path.read_text():
        request.getfixturevalue("torch")
    if "%%cuda " in path.read_text():
        request.getfixturevalue("nvcc")
    if "hopper" in path.name and device.arch != "sm_90":
        pytest.skip("needs a Hopper")
    shutil.copy(path.with_name("kernellab.jsonl"), tmp_path)
    saved = running.read(path)
    notebook, failure = running.execute(saved, tmp_path / path.name)
    assert failure is None
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert not [output for output in outputs if "unmeasured" in output.get("data", {}).get("text/plain", "")]
    results = saved_results(notebook)
    assert results or "exercises" in path.name
    assert results.keys() == saved_results(saved).keys()
    assert {result["origin"] for result in results.values()} <= {"recorded" if device.kind == "cpu" else "measured"}


def test_printf_and_errors_appear_in_their_own_cells(device, tmp_path):
    sources = [
        "%load_ext kernellab",
        '%%cuda_kernel --quiet\n__global__ void hello() { printf("thread %d\\n", threadIdx.x); }',
        "hello[1, 2]()",
        "hello[1, 2](3)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    cells = execute(notebook, tmp_path, allow_errors=True).cells
    assert "".join(output.text for output in cells[2].outputs) == "thread 0\nthread 1\n"
    (error,) = cells[3].outputs
    assert error.ename == "ArgumentError"
    assert len(error.traceback) == 2


def test_each_exercise_fails_as_it_is_set_and_passes_with_its_solution(device, shell):
    (path,) = (path for path in NOTEBOOKS if "exercises" in path.name)
    _title, setup, *cells = (cell.source for cell in nbformat.read(path, 4).cells)
    shell.run_cell(setup).raise_error()
    assert len(cells) == 4 * 10
    for skeleton, check, solution in zip(cells[1::4], cells[2::4], cells[3::4], strict=True):
        shell.run_cell(skeleton).raise_error()
        assert [finding.kind for finding in shell.run_cell(check).result.findings] == ["wrong"]
        magic, code = skeleton.partition("\n")[0], solution.split("```")[1].removeprefix("cuda")
        shell.run_cell(magic + code).raise_error()
        report = shell.run_cell(check).result
        assert (report.findings, report.warnings, report.complete) == ([], [], True)
