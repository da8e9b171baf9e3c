"""Calls NVRTC and nvJitLink, through the disk cache."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from kernellab.compiler import cache, workers
from kernellab.compiler.toolchain import STANDARD_HEADERS, toolchain
from kernellab.errors import UnsupportedError

_FORMAT = 1


@dataclass(frozen=True)
class Output:
    ok: bool
    log: str
    ptx: str = ""
    cubin: bytes = b""
    symbol: str = ""
    """The mangled name of the template instance that was asked for."""


def run_nvrtc(texts: dict[str, str], options: Sequence[str], instance: str | None, *, cacheable: bool = True) -> Output:
    """Compile the first of `texts`; the others are headers."""
    tools = toolchain()
    options = [*options, *(f"-I{folder}" for folder in (STANDARD_HEADERS, *tools.include))]
    if tools.version >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache starts the driver
    if not cacheable:
        return _nvrtc(texts, options, instance)
    return _cached(
        ("nvrtc", list(texts.items()), options, instance), lambda: workers.maybe(_nvrtc, texts, options, instance)
    )


def run_ptxas(ptx: str, arch: str, options: Sequence[str] = (), *, isolated: bool = False) -> Output:
    """Assemble PTX for one architecture. Some hand-written PTX crashes the assembler, so that is `isolated`."""
    options = [f"-arch={arch}", "-Xptxas=-v", "-no-cache", *options]
    return _cached(
        ("ptxas", ptx, options), lambda: workers.call(_ptxas, ptx, options) if isolated else _ptxas(ptx, options)
    )


def _cached(inputs: tuple[object, ...], run: Callable[[], Output]) -> Output:
    key = cache.key(_FORMAT, toolchain().fingerprint, *inputs)
    if (stored := cache.get(key)) is not None:
        fields = json.loads(stored)
        return Output(**fields | {"cubin": base64.b64decode(fields["cubin"])})
    output = run()
    # A pasted file fails as written each time. A header that is missing may be installed later.
    if output.ok or ("detected in the compilation" in output.log and "open source file" not in output.log):
        cache.put(key, json.dumps(asdict(output) | {"cubin": base64.b64encode(output.cubin).decode()}).encode())
    return output


def _read(handle: object, size: int, get: Callable[[object, bytearray], Any]) -> bytes:
    buffer = bytearray(size)
    if size:
        get(handle, buffer)
    return bytes(buffer)


def _text(data: bytes) -> str:
    return data.replace(b"\0", b"").decode(errors="replace")


def _nvrtc(texts: dict[str, str], options: list[str], instance: str | None) -> Output:
    from cuda.bindings import nvrtc

    (name, *names), (text, *headers) = [key.encode() for key in texts], [value.encode() for value in texts.values()]
    _, program = nvrtc.nvrtcCreateProgram(text, name, len(headers), headers, names)
    try:
        if instance is not None:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = _text(_read(program, nvrtc.nvrtcGetProgramLogSize(program)[1], nvrtc.nvrtcGetProgramLog))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Output(False, log.strip() or status.name)
        ptx = _text(_read(program, nvrtc.nvrtcGetPTXSize(program)[1], nvrtc.nvrtcGetPTX))
        cubin = _read(program, nvrtc.nvrtcGetCUBINSize(program)[1], nvrtc.nvrtcGetCUBIN)
        symbol = b"" if instance is None else nvrtc.nvrtcGetLoweredName(program, instance.encode())[1]
        return Output(True, log, ptx, cubin, _text(symbol or b""))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _ptxas(ptx: str, options: list[str]) -> Output:
    from cuda.bindings import nvjitlink

    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        return Output(False, f"ptxas error   : the assembler does not take the options {' '.join(options)}")
    except RuntimeError as error:
        raise UnsupportedError(f"nvJitLink could not be loaded ({error}). Run `kernellab doctor`.") from None
    try:
        cubin, data = b"", ptx.encode() + b"\0"
        with contextlib.suppress(nvjitlink.nvJitLinkError):  # the log says why
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "cell.ptx")
            nvjitlink.complete(linker)
            cubin = _read(linker, nvjitlink.get_linked_cubin_size(linker), nvjitlink.get_linked_cubin)
        info = _read(linker, nvjitlink.get_info_log_size(linker), nvjitlink.get_info_log)
        errors = _read(linker, nvjitlink.get_error_log_size(linker), nvjitlink.get_error_log)
        return Output(bool(cubin), _text(errors + b"\n" + info), ptx, cubin)
    finally:
        nvjitlink.destroy(linker)
