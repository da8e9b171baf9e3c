"""`kl.run_main`, and the Run that it gives."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from kernellab import session
from kernellab.compiler.build import Entry
from kernellab.compiler.host.headers import SYSTEM_MACROS
from kernellab.compiler.request import Request, check_defines, prepare, spell_defines
from kernellab.compiler.source import Source
from kernellab.devices.protocol import Device
from kernellab.errors import ArgumentError, CompileError, Diagnostic, UnsupportedError
from kernellab.launch import spec
from kernellab.module import as_source
from kernellab.programs import building, findings, process, toolkit
from kernellab.programs.capturing import Capture, Capturer, Key
from kernellab.programs.launches import Origin, ProgramLaunch
from kernellab.programs.log import MOST_LAUNCHES
from kernellab.programs.options import sort_options
from kernellab.programs.process import Ended, Invocation
from kernellab.programs.saved_files import SavedFiles
from kernellab.results.plain import Json
from kernellab.results.report import Finding
from kernellab.shown.displayed import Displayed
from kernellab.views import run as view

if TYPE_CHECKING:
    from kernellab.programs.stand_in.server import StandIn

_MACROS_OF_NVCC = dict.fromkeys(("__NVCC__", *SYSTEM_MACROS), "1")  # which NVRTC does not define
SPARE_LAUNCHES = 8
"""How many of the first launches a second run keeps."""


@dataclass(frozen=True, repr=False, eq=False)
class Run(Displayed):
    """What came of running a program."""

    stdout: str
    stderr: str
    returncode: int
    """Negative for the signal that ended it."""
    launches: list[ProgramLaunch]
    """One for each kernel and geometry, in the order in which each was first launched."""
    findings: list[Finding]
    """What went wrong, such as a launch that failed or a crash."""
    warnings: list[Diagnostic]
    """The compiler's."""
    device: str
    notes: list[str]

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.findings

    def to_json(self) -> Json:
        shown = ("name", "grid", "block", "shared", "count", "error")
        return {
            **{name: getattr(self, name) for name in ("stdout", "stderr", "returncode", "ok", "device", "notes")},
            "launches": [{name: getattr(launch, name) for name in shown} for launch in self.launches],
            "findings": [{"kind": item.kind, "line": item.line, "message": item.message} for item in self.findings],
            "warnings": list(map(str, self.warnings)),
        }

    def _card(self) -> view.RunCard:
        rows = [
            view.LaunchRow(item.name, item.grid, item.block, item.shared, item.count, bool(item.error))
            for item in self.launches
        ]
        return view.RunCard(
            self.returncode, self.device, self.findings, list(map(str, self.warnings)), rows, self.notes
        )

    def _text(self) -> str:
        return view.text(self._card())

    def _html(self) -> str:
        return view.html(self._card())


@dataclass(frozen=True)
class BuildSettings:
    """As `kl.compile` takes them, but the options are nvcc's."""

    defines: Mapping[str, object] | None = None
    options: Iterable[str] = ()
    include: Iterable[str | os.PathLike[str]] = ()
    arch: str | None = None
    remove_redundant_barriers: bool = False


def run_main(
    source: str | os.PathLike[str],
    *argv: object,
    stdin: str | bytes | None = None,
    timeout: float | None = None,
    quiet: bool = False,
    defines: Mapping[str, object] | None = None,
    options: Iterable[str] = (),
    include: Iterable[str | os.PathLike[str]] = (),
    arch: str | None = None,
    remove_redundant_barriers: bool = False,
) -> Run:
    """Build a whole program with nvcc, and run its `main`. A `str` is source text, and a `Path` is a file.

    argv: its arguments
    stdin: its input; by default it has none
    timeout: seconds after which it is stopped
    quiet: print nothing. Otherwise its output is printed as it comes, and then what went wrong

    The rest are as for `kl.compile`, but `options` go to nvcc.
    """
    if not isinstance(stdin, str | bytes | None):
        raise ArgumentError(f"stdin is text or bytes, not {type(stdin).__name__}. For a file, pass its read_bytes().")
    settings = BuildSettings(defines, options, include, arch, remove_redundant_barriers)
    given = stdin.encode() if isinstance(stdin, str) else stdin or b""
    done = run(as_source(source), settings, argv, given, timeout, echo=not quiet)
    if not quiet:
        for finding in done.findings:
            print(finding.message, file=sys.stderr)
    return done


def run(
    source: Source,
    settings: BuildSettings,
    argv: Sequence[object],
    stdin: bytes | None,
    timeout: float | None,
    *,
    echo: bool,
) -> Run:
    """With `stdin` None, it has this process's."""
    _check_call(source, argv, timeout)
    device, options = session.current.local_device(), sort_options(settings.options)
    include = [settings.include] if isinstance(settings.include, str | os.PathLike) else settings.include
    folders = [*include, *options.folders]
    files, _, arch = prepare(source, (), folders, options.arch or settings.arch, session.current.header_cells)
    defines = spell_defines(settings.defines)
    check_defines(defines, files)
    request = Request(files, arch or device.arch, options.for_nvcc, tuple(sorted(defines.items())))
    executable = building.build(request, stands_in=device.kind == "cpu")

    invocation = Invocation(executable, tuple(map(str, argv)), stdin, timeout, Path.cwd())
    with ExitStack() as stack:
        stand_in = _stand_in(stack, invocation, device)
        ended = process.run(invocation, [stand_in] if stand_in else [], echo=echo)
    noted = ended.log.launches
    names = toolkit.demangled([item.symbol for item in noted])

    for_kernels = replace(
        request, options=options.for_kernels, defines=(), remove_redundant_barriers=settings.remove_redundant_barriers
    )
    used = {name: value for name, value in (_MACROS_OF_NVCC | defines).items() if name in files.names}
    second_runs = _SecondRuns(invocation, device, [(item.symbol, item.geometry) for item in noted[:SPARE_LAUNCHES]])
    origin = Origin(executable, for_kernels, used, arch is None, second_runs.capture)
    launches = [ProgramLaunch(origin, name, item) for name, item in zip(names, noted, strict=True)]

    found = [*findings.of_launches(executable, device.target, noted, names), *(stand_in.findings if stand_in else ())]
    found += findings.of_the_end(executable, ended, timeout, stand_in)
    if not found and stand_in is None:
        found += findings.of_the_last_error(ended)
    notes = _notes(executable, ended, stand_in, device)
    return Run(ended.stdout, ended.stderr, ended.returncode, launches, found, executable.warnings, device.name, notes)


def _check_call(source: Source, argv: Sequence[object], timeout: float | None) -> None:
    if source.is_ptx:
        raise CompileError.saying("PTX has no main(). Use %%cuda_kernel or kl.compile for it", "bad-text")
    for value in argv:
        if not isinstance(value, str | Real | os.PathLike) or "\0" in str(value):
            raise ArgumentError(f"A program's arguments are text, numbers or paths, one by one, not {value!r:.60}.")
    if timeout is not None:
        spec.seconds("timeout", timeout)


def _stand_in(stack: ExitStack, invocation: Invocation, device: Device) -> StandIn | None:
    if not invocation.executable.stands_in:
        return None
    from kernellab.programs.stand_in.server import StandIn  # which loads LLVM

    stand_in = StandIn(invocation.executable, device.target, device.name)
    stack.callback(stand_in.memory.close)
    return stand_in


def _notes(executable: building.Executable, ended: Ended, stand_in: StandIn | None, device: Device) -> list[str]:
    notes = []
    if stand_in is not None and stand_in.has_lost_output and ended.returncode >= 0:
        notes.append("A kernel's printf was lost, as on a GPU. Call cudaDeviceSynchronize() before the program ends.")
    if stand_in is not None:
        notes.append("Any times that it printed are not a GPU's.")
    if stand_in is not None and any(_approximates(executable.kernel(item.symbol)[1]) for item in ended.log.launches):
        notes.append(
            "Its kernels use approximate instructions, as in expf, so the last digits can differ from a GPU's."
        )
    if stand_in is not None and stand_in.was_described:
        notes.append(
            f"The properties that it read are those of a typical {device.target.name}, with this machine's memory."
        )
    if ended.log.unlisted:
        notes.append(f"Only {MOST_LAUNCHES:,} distinct launches are listed. It made {ended.log.unlisted:,} more.")
    if ended.is_cut_short:
        notes.append(f"Only the first {process.MOST_KEPT_BYTES >> 20} MiB of its output are kept.")
    return notes


def _approximates(entry: Entry) -> bool:
    instructions = (item for function in entry.reachable.functions for item in function.instructions)
    return any("approx" in item.modifiers for item in instructions)


class _SecondRuns:
    def __init__(self, invocation: Invocation, device: Device, first: list[Key]) -> None:
        self._invocation, self._device, self._spare = invocation, device, first
        self._captures: dict[Key, Capture] = {}

    def capture(self, key: Key) -> Capture:
        if key not in self._captures:
            self._run(key)
        return self._captures.pop(key)

    def _run(self, key: Key) -> None:
        with ExitStack() as stack:
            files = stack.enter_context(SavedFiles())
            capturer = Capturer(self._invocation.executable, key, self._spare, files)
            stand_in = _stand_in(stack, self._invocation, self._device)
            ended = process.run(self._invocation, [capturer, stand_in] if stand_in else [capturer], echo=False)
        self._captures |= capturer.captures
        self._spare = []
        if key not in self._captures and ended.timed_out:
            raise UnsupportedError(
                "The program was run again to read the launch's arguments, but its timeout came before that launch. "
                "Give it a longer one."
            )
        if key not in self._captures:
            raise UnsupportedError(
                "The program was run again to read the launch's arguments, but this time it did not make that launch. "
                "Does it depend on the time, or on a file that it changes?"
            )
