"""The `kernellab` command."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import kernellab as kl
from kernellab.compiler import cache
from kernellab.compiler.toolchain import toolchain
from kernellab.devices.survey import survey
from kernellab.errors import KernelLabError, KernelLabWarning

_DEMO_SIZE = 1 << 20


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="kernellab", description="A Jupyter lab for CUDA kernels.")
    parser.add_argument("--version", action="version", version=f"kernellab {kl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="compile a cell, check it against NumPy, time it and plot its occupancy")
    demo.add_argument("-o", "--output", type=Path, default=Path("occupancy.png"), help="the plot (%(default)s)")
    demo.set_defaults(run=_demo)
    commands.add_parser("doctor", help="say what was found, and how to fix what is missing").set_defaults(run=_doctor)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except (KernelLabError, OSError) as error:
        print(f"kernellab: {error}", file=sys.stderr)
        return 1


def _demo(arguments: argparse.Namespace) -> int:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    if arguments.output.suffix not in (".png", ".svg", ".pdf"):
        raise KernelLabError(f"the plot's name must end in .png, .svg or .pdf, not {arguments.output.name!r}")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "kernellab")
    cell = "%%cuda_kernel --size n\n" + Path(__file__).with_name("demo.cu").read_text()
    print(cell)
    if not shell.run_cell(cell).success:
        return 1
    saxpy = shell.user_ns["saxpy"]

    x, y = np.random.default_rng(0).standard_normal((2, _DEMO_SIZE), dtype=np.float32)
    expected = 2 * x + y
    saxpy(2.0, x, y, _DEMO_SIZE)
    if not np.allclose(y, expected, rtol=1e-6, atol=1e-6):
        raise KernelLabError(f"saxpy differs from NumPy by up to {np.abs(y - expected).max()}")
    print(f"\nsaxpy matches NumPy on {_DEMO_SIZE:,} elements.")
    print(f"\n{saxpy.time(2.0, x, y, _DEMO_SIZE, bytes='12 * n', flops='2 * n')}")

    occupancy = saxpy.occupancy()
    occupancy.plot().savefig(arguments.output, dpi=150)
    print(f"\n{occupancy}\n  The plot is in {arguments.output}.")
    return 0


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def _doctor(arguments: argparse.Namespace) -> int:
    fixes = []

    def say(topic: str, text: str) -> None:
        print(f"{topic:<10} {text}")

    say(
        "kernellab", f"{kl.__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    say("notebook", ", ".join(map(_version, ("ipython", "ipykernel", "jupyterlab"))))
    say("cache", str(cache.folder() or "off"))
    tools = toolchain()
    say("compiler", f"{tools.name} from {tools.library}, {_version('cuda-bindings')}")
    say("headers", ", ".join(map(str, tools.include)) or "none")
    if tools.missing:
        install = f'pip install "kernellab[cu{tools.version[0]}]"'
        fixes.append(f"These headers and their like are missing: {', '.join(tools.missing)}. Run `{install}`.")
    found = survey()
    say("driver", "none" if found.driver is None else "supports CUDA {}.{}".format(*found.driver))
    say("GPUs", ", ".join(f"{name} ({arch})" for name, arch in found.gpus) or "none")
    say("CuPy", found.cupy or ("not usable" if found.gpus else "not needed without a GPU"))
    fixes += [found.problem] if found.problem else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", KernelLabWarning)  # it is among the fixes
        say("device", repr(kl.device()))
    kl.compile(kl.compile(Path(__file__).with_name("demo.cu")).ptx)
    say("builds", "CUDA C++ and PTX both compile")
    print("\n" + ("\n".join(f"To fix: {fix}" for fix in fixes) or "Nothing to fix."))
    return 1 if fixes else 0
