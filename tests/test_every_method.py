"""Every kernel at hand, with each way of giving its settings, through every public method.

A method gives a result that displays, or raises a KernelLabError. To cover a new method, add it to METHODS.
"""

import ast
import copy
import io
import json
import pickle
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pytest

import kernellab as kl
from kernellab.compiler.datatypes import Pointer, numpy_dtype
from kernellab.devices.started import Started
from kernellab.launch.arguments import takes_address
from kernellab.widgets.lab import Lab

ROOT = Path(__file__).parents[1]
KERNEL_NAME = re.compile(
    r"(?:__global__ void (?:__launch_bounds__\(.*?\) )?|\.entry |^BUG\(|^KERNEL\()(\w+)", re.MULTILINE
)
ENDLESS = "endless_loop"
SHORT_TIMEOUT, LONG_TIMEOUT = 0.02, 20
HOPPER_SIZES = (("m", 128), ("n", 256), ("k", 64))
BOXES = {"a": "BM, BK", "b": "BN, BK"}
BRIEFLY = {"max_seconds": 0.002}


# The kernels.


@dataclass(frozen=True)
class Source:
    place: str
    names: tuple[str, ...]
    code: str
    """A %%cuda_kernel cell, or a Python expression for a module or a kernel."""
    header_cells: tuple[str, ...] = ()
    in_course: bool = True
    integer: int = 32
    """The value of each integer argument."""
    length: int = 32 * 32
    """Of each array. The course's kernels take n or n * n elements."""
    sizes: tuple[tuple[str, int], ...] = ()
    """The integer arguments that need another value."""


def course_sources(path):
    header_cells = ()
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type != "code":
            continue
        cell.source = re.sub(r"\A%%cuda\b.*", "%%cuda_kernel", cell.source)  # a program's kernels count too
        if not cell.source.startswith("%%cuda_kernel"):
            yield from compiled_in_python(path, cell.source, header_cells)
        elif "--header" in cell.source.partition("\n")[0]:
            header_cells += (cell.source,)
        else:
            names = tuple(KERNEL_NAME.findall(cell.source))
            if "hopper" in path.name:
                yield Source(path.stem, names, cell.source, header_cells, length=128 * 256, sizes=HOPPER_SIZES)
                continue
            n = 128 if names == ("vectorised",) else 32  # its tiles are that large
            yield Source(path.stem, names, cell.source, header_cells, integer=n, length=n * n)


def compiled_in_python(path, cell, header_cells):
    without_magics = re.sub(r"(?m)^%.*", "", cell)
    for node in ast.walk(ast.parse(without_magics)):
        if not isinstance(node, ast.Call):
            continue
        code = ast.unparse(node)
        if ast.unparse(node.func) == "kl.map_reduce":
            given = [keyword.value.value for keyword in node.keywords if keyword.arg == "name"]
            yield Source(path.stem, tuple(given or ["map_reduce"]), code, header_cells)
        elif ast.unparse(node.func) == "kl.compile":
            names = tuple(KERNEL_NAME.findall(code))
            assert names, f"{path.name}: the kernels of {code} cannot be told from its text"
            yield Source(path.stem, names, code, header_cells)


def data_source(path):
    text = re.sub(r"(?m)^#define.*", "", path.read_text())
    code = f"kl.compile(Path({str(path)!r}))"
    integer, length = (128, 128) if path.name == "bugs.cu" else (2, 1024)  # the planted bugs are made for these
    return Source(path.stem, tuple(KERNEL_NAME.findall(text)), code, in_course=False, integer=integer, length=length)


SOURCES = [source for path in sorted(ROOT.glob("notebooks/*.ipynb")) for source in course_sources(path)]
SOURCES += [data_source(path) for path in sorted(ROOT.glob("tests/data/*.cu"))]
KERNELS = [pytest.param(source, name, id=f"{source.place}-{name}") for source in SOURCES for name in source.names]


@pytest.fixture(scope="module")
def compiled():
    """The kernels of each source and device, by name."""
    return {}


@pytest.fixture
def kernel(source, name, device, compiled, request):
    if source.sizes and device.arch != "sm_90":
        pytest.skip("needs a Hopper")
    if (source, device.kind) not in compiled:
        shell = request.getfixturevalue("shell")
        compiled[source, device.kind] = compile_in(shell, source)
        kl.unload_ipython_extension(shell)  # the methods are called as a script calls them
    return compiled[source, device.kind][name]


def compile_in(shell, source):
    for cell in source.header_cells:
        shell.run_cell(cell).raise_error()
    if source.code.startswith("%%"):
        shell.run_cell(source.code).raise_error()
        kernels = {value.name: value for value in shell.user_ns.values() if isinstance(value, kl.Kernel)}
    else:
        made = eval(source.code, {"kl": kl, "np": np, "Path": Path})
        kernels = made.kernels if isinstance(made, kl.Module) else {made.name: made}
    assert set(kernels) == set(source.names)
    return kernels


def small_arguments(kernel, source, xp):
    """By name. Arrays hold ones, since the course has a kernel that waits while its first element is zero."""
    arguments = {}
    for parameter in kernel.parameters:
        layout = parameter.layout
        if source.sizes and parameter.name in BOXES and not isinstance(layout, Pointer):
            arguments[parameter.name] = kl.tensor_map(xp.ones((256, 64), "float16"), BOXES[parameter.name], swizzle=128)
        elif isinstance(layout, Pointer):
            arguments[parameter.name] = xp.ones(source.length, numpy_dtype(layout.target))
        elif takes_address(layout):
            arguments[parameter.name] = xp.ones(source.length, "float32")
        else:
            arguments[parameter.name] = (
                2.0 if layout.kind == "float" else dict(source.sizes).get(parameter.name, source.integer)
            )
    return arguments


# The ways of giving settings. Each has the kernel with none, its own settings, their launch and an array's name.


def as_its_own(bare, own, launch, array):
    return bare.configure(**own)


def as_numbers(bare, own, launch, array):
    return bare.configure(grid=launch.grid, block=launch.block, shared=launch.shared)


def as_expressions(bare, own, launch, array):
    def spelled(sides):
        return f"min({sides[0]}, {array}.size), {sides[1]}"

    return bare.configure(grid=spelled(launch.grid), block=spelled(launch.block), shared=launch.shared)


def as_a_subscript(bare, own, launch, array):
    def brief(sides):
        return sides[0] if sides[1] == 1 else sides[:2]

    return bare[brief(launch.grid), brief(launch.block), launch.shared]


def with_shared_as_an_expression(bare, own, launch, array):
    return bare.configure(**own).configure(shared=f"{launch.shared} + block.x * sizeof(float)")


def with_none(bare, own, launch, array):
    return bare


WAYS = [as_its_own, as_numbers, as_expressions, as_a_subscript, with_shared_as_an_expression, with_none]


def own_settings(kernel, array):
    """Its cell's flags, or else a size."""
    if kernel.settings:
        return kernel.settings
    shared = {"shared": 512} if ".extern .shared" in kernel.ptx else {}
    return {"size": f"{array}.size", "block": 64, **shared}


# The methods.


@dataclass(frozen=True)
class Case:
    kernel: kl.Kernel
    arguments: dict
    array: str
    """The name of its last array."""
    block: tuple[int, int, int]
    folder: Path
    is_on_gpu: bool

    @property
    def args(self):
        return tuple(self.arguments.values())

    @property
    def copied_args(self):
        return copy.deepcopy(self.args)

    @property
    def guarded(self):
        """A script's own launch on a GPU is bare, and a planted bug would end the context."""
        if not self.is_on_gpu:
            return self.kernel
        return self.kernel.configure(checked=True, timeout=self.kernel.settings.get("timeout", LONG_TIMEOUT))

    @property
    def space(self):
        return {"block.x": [self.block[0], 2 * self.block[0]]}


def start(case):
    started = case.guarded.start(*case.copied_args)
    assert started.wait(2 * LONG_TIMEOUT)
    return started


def tune_with_expect(case):
    unchanged = {case.array: case.arguments[case.array].copy()}  # wrong for most kernels, and that has to display too
    return case.kernel.tune(*case.args, space=case.space, expect=unchanged, **BRIEFLY)


def launch_once(kernel, *args, turns=1):
    kernel(*args)


def autotune(case):
    with warnings.catch_warnings():
        # These are right for a kernel with a race.
        warnings.filterwarnings("ignore", ".*(No other configuration gives|every configuration failed)")
        return case.kernel.autotune(case.space, f"{case.array}.size", **BRIEFLY).kernel_for(*case.args)


def tune_in_a_function(case):
    launch = partial(launch_once, case.guarded)
    return kl.tune(launch, *case.args, space={"turns": [1, 2]}, expect=lambda *args: None, **BRIEFLY)


def open_and_move_the_lab(case):
    errors = []  # a lab shows those of its background thread, and does not raise them
    with mock.patch.object(Lab, "_show_error", errors.append):
        lab = case.kernel.lab(*case.args, **BRIEFLY)
    assert lab.sliders
    for key, slider in lab.sliders.items():
        before = lab.code
        slider.index += 1 if slider.index + 1 < len(slider.options) else -1
        lab.wait()
        if errors:
            raise errors[0]
        assert lab.code != before, f"{key} did not move: {lab.message.value}"
    return lab


def export(case, lang):
    paths = case.kernel.configure(timeout=None).export(case.folder, lang)  # a launcher cannot have one
    assert paths
    assert all(path.read_text() for path in paths)
    return paths


def same_kernel(case, duplicate):
    assert duplicate is not case.kernel
    assert (duplicate.settings, repr(duplicate)) == (case.kernel.settings, repr(case.kernel))
    return duplicate


@dataclass(frozen=True)
class Method:
    run: Callable[[Case], object]
    needs_settings: bool = True
    runs_the_kernel: bool = True
    takes_ptx: bool = True
    is_the_same_every_way: bool = False

    def must_succeed(self, source, way):
        """The kernels that are not the course's have planted bugs, or are not made for these sizes."""
        if self.needs_settings and way is with_none:
            return False
        if not self.takes_ptx and ".entry" in source.code:
            return False
        return source.in_course or not self.runs_the_kernel


ALWAYS_WORKS = {"needs_settings": False, "runs_the_kernel": False}
METHODS = {
    "call": Method(lambda case: case.guarded(*case.copied_args)),
    "plan": Method(lambda case: case.kernel.plan(*case.args), runs_the_kernel=False),
    "start": Method(start),
    "time": Method(lambda case: case.kernel.time(*case.args, bytes=f"4 * {case.array}.size", **BRIEFLY)),
    "tune": Method(lambda case: case.kernel.tune(*case.args, space=case.space, **BRIEFLY)),
    "tune with expect": Method(tune_with_expect),
    "autotune": Method(autotune, is_the_same_every_way=True),
    "tune in a function": Method(tune_in_a_function, is_the_same_every_way=True),
    "lab": Method(open_and_move_the_lab),
    "check": Method(lambda case: case.kernel.check(*case.args)),
    "profile": Method(lambda case: case.kernel.profile(*case.args)),
    "explain": Method(lambda case: case.kernel.explain(*case.args, **BRIEFLY)),
    "listing": Method(lambda case: case.kernel.listing(*case.args), runs_the_kernel=False, is_the_same_every_way=True),
    "occupancy": Method(lambda case: case.kernel.occupancy(*case.args), runs_the_kernel=False),
    "export c": Method(lambda case: export(case, "c"), runs_the_kernel=False),
    "export cpp": Method(lambda case: export(case, "cpp"), runs_the_kernel=False, takes_ptx=False),
    "configure": Method(lambda case: case.kernel.configure(block=64, carveout=50), **ALWAYS_WORKS),
    "display": Method(lambda case: case.kernel, **ALWAYS_WORKS),
    "pickle": Method(lambda case: same_kernel(case, pickle.loads(pickle.dumps(case.kernel))), **ALWAYS_WORKS),
    "deepcopy": Method(lambda case: same_kernel(case, copy.deepcopy(case.kernel)), **ALWAYS_WORKS),
}


def assert_displays(result, *, plot=False, render=False):
    assert repr(result)
    has_a_picture = isinstance(result, kl.Sweep | kl.Explanation)
    if hasattr(result, "_repr_html_") and (render or not has_a_picture):
        assert isinstance(result._repr_html_(), str | None)
    if hasattr(result, "_repr_mimebundle_"):
        data, metadata = result._repr_mimebundle_()
        assert data["text/plain"] == repr(result)
        json.dumps(metadata, allow_nan=False)
    if hasattr(type(result), "table"):
        assert result.table.to_html()
    if hasattr(result, "to_json"):
        json.dumps(result.to_json(), allow_nan=False)
    if plot and hasattr(result, "plot"):
        figure = result.plot()
        assert figure.axes
        if render and not has_a_picture:
            figure.savefig(io.BytesIO(), format="raw", dpi=20)
    if isinstance(result, Lab):
        assert_displays(result.kernel)
        assert_displays(result.sweep)
    elif not isinstance(result, Started):  # those two are handles of something live, and not data
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_the_kernels_of_every_notebook_and_data_file_are_found():
    files = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("tests/data/*.cu")]
    assert {source.place for source in SOURCES if source.names} == {path.stem for path in files}
    assert any("map_reduce" in source.names for source in SOURCES)


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
@pytest.mark.parametrize(("source", "name"), KERNELS)
def test_each_method_gives_a_result_that_displays_or_a_kernellab_error(
    source, name, way, kernel, device, tmp_path, monkeypatch
):
    monkeypatch.setattr("kernellab.widgets.lab._FIRST_SURVEY_SECONDS", 0)
    arguments = small_arguments(kernel, source, device.xp)
    array = [key for key, value in arguments.items() if hasattr(value, "shape")][-1]
    own = own_settings(kernel, array)
    bare = kernel.configure(size=None, grid=None, block=None, shared=None)
    if name == ENDLESS:
        bare = bare.configure(timeout=SHORT_TIMEOUT)
    launch = bare.configure(**own).plan(**arguments)
    case = Case(way(bare, own, launch, array), arguments, array, launch.block, tmp_path, device.kind == "cuda")

    # Drawing is slow. Each kernel's figures are made once, and only the lessons' are also turned into pixels.
    plot = way is as_its_own
    for method in METHODS.values():
        if method.is_the_same_every_way and way is not as_its_own:
            continue
        try:
            result = method.run(case)
        except kl.KernelLabError as error:
            if method.must_succeed(source, way):
                raise
            assert str(error)
        else:
            assert_displays(result, plot=plot, render=plot and source.in_course and "exercises" not in source.place)
