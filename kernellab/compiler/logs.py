"""Reads the compilers' logs: diagnostics, and each kernel's resources."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from kernellab.compiler.headers import Files
from kernellab.compiler.symbols import readable
from kernellab.compiler.toolchain import toolchain
from kernellab.compiler.unit import ROOT
from kernellab.errors import Diagnostic

_FRONT_END = re.compile(
    r"^(?P<file>\S.*?)\((?P<line>\d+)\): (?:\w+ )?(?P<severity>error|warning)(?: #(?P<code>\d+)(?:-D)?)?: "
    r"(?P<message>.*)(?P<rest>(?:\n(?: .*|(?=\n +\S)))*)",
    re.MULTILINE,
)
_OTHER = re.compile(
    r"^(?:ptxas|nvrtc:|nvlink|error)(?:.*?, line (?P<line>\d+);)? *(?P<severity>error|fatal|warning)? *: "
    r"(?P<message>.*)",
    re.MULTILINE,
)
_CONSTANT_STORE = re.compile(r"([^/\s]+)\((\d+)\): Warning: Cannot store to pointer that points to constant")
STORE_TO_CONSTANT = "a kernel cannot write to __constant__ memory. Use __device__, or assign module.globals from Python"
_NOISE = ("Ptx assembly aborted", "Error in parsing name expression")
_TOTAL = re.compile(r"^.* errors? detected in the compilation of .*", re.MULTILINE)
_UNUSED = re.compile(r'(?:function|variable) "([^"<]+).*" was declared but never referenced')


@dataclass(frozen=True)
class Resources:
    registers: int
    """Per thread."""
    static_shared: int
    """Bytes per block."""
    local: int
    """Bytes per thread."""
    spills: int
    """Bytes of spill stores."""
    barriers: int = 0


def resources(log: str) -> dict[str, Resources]:
    """What ptxas reported for each kernel, by mangled name."""
    found = {}
    for part in log.split("Compiling entry function '")[1:]:

        def number(pattern: str, text: str = part) -> int:
            return int(match[1]) if (match := re.search(pattern, text)) else 0

        found[part.partition("'")[0]] = Resources(
            registers=number(r"Used (\d+) registers"),
            static_shared=number(r"(\d+) bytes smem"),
            local=max(number(r"(\d+) bytes stack frame"), number(r"(\d+) bytes cumulative stack")),
            spills=number(r"(\d+) bytes spill stores"),
            barriers=number(r"used (\d+) barriers"),
        )
    return found


def diagnostics(log: str, files: Files, source_line: Callable[[int], int | None]) -> list[Diagnostic]:
    """The log's errors and warnings. `source_line` maps a line of the PTX to the source's."""
    found = [item for match in _FRONT_END.finditer(_TOTAL.sub("", log)) if (item := _front_end(match, files))]
    for name, line in _CONSTANT_STORE.findall(log):  # NVRTC only warns, and compiles a trap
        source = files.sources.get(name, files.main)
        problem = source.diagnostic(
            int(line) if name in files.sources else None, "error", STORE_TO_CONSTANT, "store-to-constant"
        )
        found.append(problem if source is files.main else replace(problem, file=source.name))
    for match in _OTHER.finditer(log):
        line = source_line(int(match["line"])) if match["line"] else None
        severity = "warning" if match["severity"] == "warning" else "error"
        found.append(files.main.diagnostic(line, severity, _explain(match["message"]), "ptxas"))
    return [item for item in dict.fromkeys(found) if not item.message.startswith(_NOISE)]


def _front_end(match: re.Match[str], files: Files) -> Diagnostic | None:
    message, rest = match["message"], match["rest"].split("\n")[1:]
    kernels = {kernel.name for outline in files.outlines.values() for kernel in outline.kernels}
    if (unused := _UNUSED.match(message.replace("<unnamed>::", ""))) and unused[1] in kernels | files.constants:
        return None  # a static kernel is called from Python, and a constant may be for a launch expression
    caret = next((index for index, text in enumerate(rest) if text.strip() == "^"), None)
    notes = [text.strip() for index, text in enumerate(rest) if caret is None or index not in (caret - 1, caret)]
    name, line = match["file"].removeprefix(ROOT), int(match["line"])
    place: tuple[str, int] | None = (name, line)
    if name not in files.sources:
        if match["severity"] == "warning":
            return None
        callers = re.findall(rf"at line (\d+) of {ROOT}(\S+)", match["rest"])
        place = next(((file, int(number)) for number, file in callers if file in files.sources), None)
        place = place or _including(message, match["file"], files)
        if not match["file"].startswith((ROOT, "__nv")):
            message = _explain(message) + f" (in {match['file'].rpartition('/include/')[2]}, line {line})"
        caret = None
    message = _explain("\n  ".join([message, *filter(None, notes[:6])]).replace(ROOT, ""))
    if place is None:
        return Diagnostic(None, match["severity"], message, match["code"] or "nvrtc")
    source = files.sources[place[0]]
    excerpt, column = source.line(place[1]), None
    if caret and rest[caret - 1].strip() == excerpt.strip():
        column = max(
            0, rest[caret].index("^") - rest[caret - 1].index(excerpt.strip()) + excerpt.index(excerpt.strip())
        )
    file = None if source is files.main else source.name
    return Diagnostic(
        place[1], match["severity"], message, match["code"] or "nvrtc", file, column, excerpt, source.line_offset
    )


def _including(message: str, path: str, files: Files) -> tuple[str, int] | None:
    """The user's `#include` of the file that a message is in, or says is missing."""
    for name, outline in files.outlines.items():
        for include in outline.includes:
            if f'source file "{include.name}"' in message or path.endswith("/" + include.name):
                return name, files.sources[name].line_at(include.span[0])
    return None


def _explain(message: str) -> str:
    if "is considered a host function" in message:
        return "this is a host function. Mark it __global__ if it is a kernel, or __device__ if kernels call it"
    if match := re.search(r"'(\S+)' uses too much shared data \((0x\w+) bytes, (0x\w+) max\)", message):
        return (
            f"{readable(match[1])} has {int(match[2], 16)} bytes of static shared memory, and the limit is "
            f"{int(match[3], 16)}. For more, declare it `extern __shared__` and give the size with `shared`"
        )
    if "device-side kernel launch" in message:
        return "a kernel cannot launch another here: dynamic parallelism needs a link step. Launch both from Python"
    if "is considered a host variable" in message:
        return "this is a host variable. Pass its value as a parameter, or mark it __device__ or constexpr"
    if 'open source file "curand' in message:
        return message + f'. Run `pip install "cuda-toolkit[curand]=={toolchain().version[0]}.*"`'
    if "open source file" in message and toolchain().missing:
        message += ". Some of CUDA's headers are not installed: run `kernellab doctor`"
    return re.sub(r"'(_Z\w+)'", lambda found: f"'{readable(found[1])}'", message)
