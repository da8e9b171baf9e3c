"""Notebooks in a real Jupyter kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def execute(notebook, folder, **options):
    return NotebookClient(
        notebook, kernel_name="python3", timeout=120, resources={"metadata": {"path": folder}}, **options
    ).execute()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, device, tmp_path):
    cells = execute(nbformat.read(path, 4), tmp_path).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert any("text/html" in output.get("data", {}) for output in outputs)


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
