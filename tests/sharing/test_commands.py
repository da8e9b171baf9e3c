import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from kernellab.cli import main

COURSE = Path(__file__).parents[2] / "notebooks"


def write(path, *sources, **metadata):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), path)
    return str(path)


def test_run_names_the_failed_cell_and_keeps_what_ran(tmp_path, capsys):
    path = write(tmp_path / "a.ipynb", "print('<b>')", "1 / 0", kernelspec={"name": "absent", "display_name": ""})
    assert main(["run", path, "--html", str(tmp_path / "a.html")]) == 1
    errors = capsys.readouterr().err
    assert "cell 2 of a.ipynb failed (`1 / 0`)" in errors
    assert "'absent' is not installed" in errors
    assert "&lt;b&gt;" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("run bad.ipynb", "not a notebook"),
        ("run list.ipynb", "not a notebook"),
        ("run absent.ipynb", "No such file"),
        ("run a.ipynb -o a.ipynb", "is the input"),
        ("run a.ipynb --html ./a.ipynb", "is the input"),
        ("verify a.ipynb", "no outputs"),
        ("verify a.ipynb --tolerance=-1", "fraction"),
        ("share a.ipynb -o .", "own folder"),
        ("share a.ipynb -o full", "not an empty folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_overwritten(tmp_path, monkeypatch, capsys, words, says):
    monkeypatch.chdir(tmp_path)
    before = Path(write("a.ipynb", "1")).read_text()
    Path("bad.ipynb").write_text("{")
    Path("list.ipynb").write_text("[]")
    Path("full/inner").mkdir(parents=True)
    assert main(words.split()) == 1
    assert says in capsys.readouterr().err
    assert Path("a.ipynb").read_text() == before


def test_verify_with_no_gpu_says_so(cpu, capsys):
    assert main(["verify", str(COURSE / "7-ptx-by-hand.ipynb")]) == 0
    assert "Timings were not verified" in capsys.readouterr().out


@pytest.mark.gpu
def test_verify_fails_for_a_kernel_that_was_made_twice_as_slow(tmp_path, capsys):
    kernel = "%%cuda_kernel\n__global__ void k() { for (long long start = clock64(); clock64() - start < 200000;) {} }"
    path = write(tmp_path / "a.ipynb", "%load_ext kernellab", kernel, "k[1, 1].time()")
    assert main(["run", path, "-o", path, "--force"]) == 0
    assert main(["verify", path]) == 0
    Path(path).write_text(Path(path).read_text().replace("200000;", "400000;"))
    assert main(["verify", path]) == 1
    assert "slower, past the tolerance, and its source has changed" in capsys.readouterr().out


def test_share_keeps_what_is_used_and_nothing_personal(tmp_path):
    author, shared = tmp_path / "author", tmp_path / "shared"
    (author / "include").mkdir(parents=True)
    (author / "include" / "used.cuh").write_text("const int N = 1;")
    (author / "include" / "unused.cuh").write_text("")
    shutil.copy(COURSE / "kernellab.jsonl", author)
    notebook = nbformat.read(COURSE / "7-ptx-by-hand.ipynb", 4)
    cell = nbformat.v4.new_code_cell(f'%%cuda_kernel -I {author}/include\n#include "used.cuh"')
    cell.outputs = [nbformat.v4.new_output("stream", text=f"in {Path.home()}/x and {author}")]
    notebook.cells.append(cell)
    notebook.metadata.widgets = {}
    nbformat.write(notebook, author / "a.ipynb")
    assert main(["share", str(author / "a.ipynb"), "-o", str(shared)]) == 0

    assert [path.name for path in (shared / "include").iterdir()] == ["used.cuh"]
    assert {json.loads(line)["kernel"] for line in (shared / "kernellab.jsonl").read_text().splitlines()} == {
        "saxpy",
        "compiled",
    }
    text = (shared / "a.ipynb").read_text()
    assert not any(private in text for private in (str(tmp_path), f"{Path.home()}/", '"widgets"'))


@pytest.mark.install
def test_a_shared_folder_runs_in_an_environment_built_from_its_own_files(tmp_path, cpu):
    shared, python = tmp_path / "shared", tmp_path / "venv" / "bin" / "python"
    assert main(["share", str(COURSE / "7-ptx-by-hand.ipynb"), "-o", str(shared)]) == 0
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--no-compile", "-r", "binder/requirements.txt"], cwd=shared, check=True
    )
    subprocess.run(
        [python.with_name("kernellab"), "run", "7-ptx-by-hand.ipynb", "--html", "out.html"], cwd=shared, check=True
    )
    page = (shared / "out.html").read_text()
    assert "recorded on NVIDIA" in page
    assert "data:image/png" in page
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page)
