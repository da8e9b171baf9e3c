"""The lab in JupyterLab, in headless Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
LAB = """import time, numpy as np
x, y = np.ones((2, 4096), "float32")
saxpy.lab(2.0, x, y, 4096, expect=lambda *args: time.sleep(0.3))"""


@pytest.fixture
def server(tmp_path, saxpy_source):
    pytest.importorskip("jupyterlab")
    sources = ["%load_ext kernellab", f"%%cuda_kernel --size n --quiet\n{saxpy_source}", LAB]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "lab.ipynb")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = (
        f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token=test --expose-app-in-browser"
    )
    quiet = [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    private = {f"JUPYTER_{name}_DIR": str(tmp_path / f".{name}") for name in ("CONFIG", "RUNTIME", "DATA")}
    process = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options.split(), *quiet], cwd=tmp_path, env=os.environ | private
    )
    for _ in range(600):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.1)
    yield f"http://127.0.0.1:{port}/lab/tree/lab.ipynb?token=test"
    process.terminate()
    process.wait()


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
def test_run_move_sweep_stop_save_and_reopen(server, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    expect = playwright.expect
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.goto(server)

        def command(name):
            page.evaluate("name => { window.jupyterapp.commands.execute(name); }", name)

        expect(page.get_by_text("| Idle")).to_be_visible()
        expect(page.locator('.cm-content[data-language="cpp"]')).to_have_count(1)
        command("notebook:run-all-cells")
        picture = page.locator(".jp-OutputArea img")
        expect(picture).to_be_visible()
        first = picture.get_attribute("src")

        page.locator(".noUi-handle").first.press("ArrowRight")
        expect(page.locator(".widget-readout").first).to_have_text("288")
        expect(picture).not_to_have_attribute("src", first)
        page.get_by_role("button", name="Copy as code").click()
        expect(page.get_by_text("saxpy.configure(block=288")).to_be_visible()

        page.get_by_role("button", name="Sweep").click()
        expect(page.get_by_text(" of 32")).to_be_visible()
        page.get_by_role("button", name="Stop", exact=True).click()
        expect(page.get_by_text("Stopped at")).to_be_visible()
        page.wait_for_timeout(1000)
        page.screenshot(path=tmp_path / "lab.png")
        last = picture.get_attribute("src")

        command("docmanager:save")
        expect(page.locator(".jp-mod-dirty")).to_have_count(0)
        command("kernelmenu:shutdown")
        expect(page.get_by_text("No Kernel").first).to_be_visible()
        page.goto(server)
        expect(picture).to_have_attribute("src", last)
        browser.close()
    saved = nbformat.read(tmp_path / "lab.ipynb", 4).cells[2].outputs[-1].data
    assert "block 288" in saved["text/plain"]
