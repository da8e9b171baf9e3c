"""Generates a launcher for one signature, so that repeating a validated launch costs little more than the driver call.

It checks what can differ from call to call, and looks the geometry up by the values that the expressions read. At
any doubt it declines, and the call takes the full path.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import cupy
import jinja2

from kernellab.compiler.datatypes import Scalar
from kernellab.context import notebook
from kernellab.devices.cuda import driver
from kernellab.devices.cuda.loading import attributes
from kernellab.devices.protocol import Shortcut
from kernellab.launch.plan import Launch
from kernellab.launch.streams import stream_handle

_MOST_GEOMETRIES = 4096
_CODES = {"int8": "b", "int16": "h", "int32": "i", "int64": "q", "float16": "e", "float32": "f", "float64": "d"}


@dataclass(frozen=True)
class _Slot:
    kind: str
    code: str
    """For `struct`, which refuses a number that does not fit."""
    align: int = 1
    written: bool = False


@dataclass(frozen=True)
class _Launcher:
    shortcut: Shortcut
    geometries: dict[object, tuple[int, bytes]]
    attributes: driver.Attributes


def learn(function: int, launch: Launch, known: dict[object, Any]) -> Shortcut | None:
    slots, values = _slots(launch), launch.arguments.values
    if slots is None or launch.entry.prints or launch.scope.program.is_overloaded(launch.spec):
        return None
    libraries = {slot.kind for slot in slots} & {"cupy", "torch"}
    if launch.spec.stream is None and (len(libraries) > 1 or (not libraries and "torch" in sys.modules)):
        return None  # streams have to be ordered
    types, dtypes = tuple(map(type, values)), tuple(getattr(value, "dtype", None) for value in values)
    reads = _reads(launch)
    if (launcher := known.get((function, types, dtypes))) is None:
        launcher = known[function, types, dtypes] = _generate(function, launch, slots, reads, types, dtypes)
    if len(launcher.geometries) >= _MOST_GEOMETRIES:
        launcher.geometries.clear()
    key = tuple(values[at] if slots[at].kind == "number" else values[at].shape for at in reads)
    launcher.geometries[key] = (notebook.epoch, driver.GEOMETRY.pack(*launch.grid, *launch.block, launch.shared))
    return launcher.shortcut


def _slots(launch: Launch) -> tuple[_Slot, ...] | None:
    """None if an argument is of a kind that only the full path handles."""
    arrays = {item.name: item for item in launch.arguments.arrays}
    slots = []
    for parameter, value in zip(launch.entry.parameters, launch.arguments.values, strict=True):
        layout, item = parameter.layout, arrays.get(parameter.name)
        if item is not None and item.array.owner is value and item.array.gpu is not None:
            slots.append(_Slot(item.array.library, "Q", item.align, item.written))
        elif value is None:
            slots.append(_Slot("none", "Q"))
        elif item is None and isinstance(layout, Scalar) and not hasattr(value, "__len__"):
            code = _CODES.get(layout.dtype.name.removeprefix("u"))
            if layout.kind == "bool" and isinstance(value, bool):
                code = "?"
            if code is None:
                return None
            slots.append(_Slot("number", code.upper() if layout.dtype.kind == "u" else code))
        else:
            return None
    return tuple(slots)


def _reads(launch: Launch) -> tuple[int, ...]:
    """The positions of the arguments that the geometry depends on."""
    positions = launch.scope.positions
    names = {reference.name for item in launch.spec.expressions for reference in item.references}
    found = sorted(positions[name] for name in names & positions.keys())
    return tuple(at for at in found if launch.arguments.values[at] is not None)


@cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("shortcut.py.jinja").read_text()
    return jinja2.Template(text, trim_blocks=True, lstrip_blocks=True)


@lru_cache(maxsize=256)
def _maker(slots: tuple[_Slot, ...], reads: tuple[int, ...], handle: str) -> Callable[..., Shortcut]:
    key = "(" + "".join(f"a{at}, " if slots[at].kind == "number" else f"a{at}.shape, " for at in reads) + ")"
    names: dict[str, Any] = {}
    exec(_template().render(parameters=slots, key=key, handle=handle), names)
    return names["make"]


def _generate(
    function: int,
    launch: Launch,
    slots: tuple[_Slot, ...],
    reads: tuple[int, ...],
    types: tuple[type, ...],
    dtypes: tuple[object, ...],
) -> _Launcher:
    gpu, torch = cupy.cuda.runtime.getDevice(), sys.modules.get("torch")
    current_stream: Callable[[], object] = cupy.cuda.get_current_stream
    handle = ".ptr"
    if launch.spec.stream is not None:
        current_stream, handle = partial(int, stream_handle(launch.spec.stream)), ""
    elif torch and any(slot.kind == "torch" for slot in slots):
        current_stream, handle = partial(torch.cuda.current_stream, gpu), ".cuda_stream"
        if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):  # microseconds faster
            current_stream, handle = partial(raw, gpu), ""
    codes = "".join(slot.code for slot in slots)
    geometries: dict[object, tuple[int, bytes]] = {}
    kept = attributes(launch)
    shortcut = _maker(slots, reads, handle)(
        launch=driver.launch_function(),
        function=ctypes.c_void_p(function),
        attributes=kept.packed,
        geometries=geometries,
        buffers=[],
        new_buffer=partial(driver.argument_buffer, [struct.calcsize(f"<{code}") for code in codes]),
        pack=struct.Struct(f"<{driver.GEOMETRY.size}sQ{driver.ATTRIBUTES.size}s{codes}").pack_into,
        notebook=notebook,
        current_stream=current_stream,
        gpu=gpu,
        mark_written=torch and torch.autograd.graph.increment_version,
        types=types,
        dtypes=dtypes,
    )
    return _Launcher(shortcut, geometries, kept)
