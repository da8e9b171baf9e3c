"""Generates a launcher for one signature, so that repeating a validated launch costs little more than the driver call.

It checks what can differ from call to call, and looks the geometry up by the values that the expressions read. At
any doubt it hands the call to the full path.
"""

from __future__ import annotations

import ctypes
import math
import operator
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from kernellab.compiler.datatypes import Scalar
from kernellab.context import Notebook, notebook
from kernellab.devices.cuda import driver, launcher
from kernellab.devices.cuda.cupy_fields import fields
from kernellab.devices.cuda.launcher import (
    FIRST_PARAMETER_WORD,
    STREAM_WORD,
    Peek,
    Reader,
    Step,
    Test,
    attribute,
    calling,
)
from kernellab.devices.cuda.loading import attributes
from kernellab.devices.protocol import Shortcuts
from kernellab.launch.arguments import ArrayArgument
from kernellab.launch.plan import Launch
from kernellab.launch.streams import stream_handle
from kernellab.launch.values import integer_range

_MOST_GEOMETRIES = 4096
_MOST_LAUNCHERS = 64
_FLOATS = {"float32": Test.FLOAT, "float64": Test.DOUBLE}


@dataclass(frozen=True)
class _Launcher:
    call: Callable[..., None]
    geometries: dict[bytes, bytes]


@dataclass(frozen=True)
class _Read:
    """One word of the key: a number, an array's "size" or "ndim", or one of its dimensions."""

    position: int
    what: str | int


def learn(function: int, launch: Launch, shortcuts: Shortcuts, *, watching: bool) -> Callable[..., None] | None:
    """While `watching`, a call with other sizes or integers is new too, and goes to the full path to be checked."""
    values, arrays = launch.arguments.values, {item.position: item for item in launch.arguments.arrays}
    if not _is_plain(launch, arrays):
        return None
    reads = tuple(_reads(launch, arrays, watching))
    identity = (function, reads, *((type(value), id(getattr(value, "dtype", None))) for value in values))
    if identity not in shortcuts.known:
        if len(shortcuts.known) >= _MOST_LAUNCHERS:
            return None  # none is ever dropped, since another thread may be inside it
        shortcuts.known[identity] = _generate(function, launch, arrays, reads, shortcuts.full_path)
    found: _Launcher = shortcuts.known[identity]
    if len(found.geometries) >= _MOST_GEOMETRIES:
        found.geometries.clear()
    key = struct.pack("q", notebook.epoch) + b"".join(_word(read, values[read.position], launch) for read in reads)
    found.geometries[key] = driver.GEOMETRY.pack(*launch.grid, *launch.block, launch.shared)
    return found.call


def _is_plain(launch: Launch, arrays: dict[int, ArrayArgument]) -> bool:
    """Whether the call needs nothing but a launch: no copies, no ordering between streams, no output."""
    if launch.spec.always_checked or launch.entry.prints or launch.scope.program.is_overloaded(launch.spec):
        return False
    for position, (parameter, value) in enumerate(zip(launch.entry.parameters, launch.arguments.values, strict=True)):
        layout = parameter.layout
        if position in arrays:
            if arrays[position].array.owner is not value or arrays[position].array.gpu is None:
                return False
        elif value is not None and (
            not isinstance(layout, Scalar)
            or hasattr(value, "__len__")
            or not (layout.dtype.name in _FLOATS or (layout.dtype.kind in "biu" and hasattr(value, "__index__")))
        ):
            return False
    libraries = {item.array.library for item in arrays.values()}
    return launch.spec.stream is not None or len(libraries) == 1 or (not libraries and "torch" not in sys.modules)


def _reads(launch: Launch, arrays: dict[int, ArrayArgument], watching: bool) -> Iterator[_Read]:
    """What the geometry depends on."""
    references = {(item.name, item.attribute) for each in launch.spec.expressions for item in each.references}
    for name, position in launch.scope.positions.items():
        if position not in arrays:
            value = launch.arguments.values[position]
            if ((name, None) in references and value is not None) or (watching and isinstance(value, int | np.integer)):
                yield _Read(position, "number")
        elif (name, "shape") in references:
            yield from (_Read(position, what) for what in ("ndim", *range(len(arrays[position].array.shape))))
        elif (name, "size") in references or watching:
            yield _Read(position, "size")


def _word(read: _Read, value: Any, launch: Launch) -> bytes:
    """What the launcher will have put in the key."""
    if read.what == "number":
        layout = launch.entry.parameters[read.position].layout
        assert isinstance(layout, Scalar)
        return struct.pack("d", value) if layout.kind == "float" else struct.pack("Q", int(value) % 2**64)
    if isinstance(read.what, int):
        return struct.pack("q", value.shape[read.what])
    return struct.pack("q", value.ndim if read.what == "ndim" else math.prod(value.shape))


def _generate(
    function: int,
    launch: Launch,
    arrays: dict[int, ArrayArgument],
    reads: tuple[_Read, ...],
    full_path: Callable[..., None],
) -> _Launcher:
    values, torch = launch.arguments.values, sys.modules.get("torch")
    key_start = FIRST_PARAMETER_WORD + len(values)
    tensors = [item for item in arrays.values() if item.array.library == "torch"]
    steps: list[Peek | Step] = [Peek.has_type(position, type(value)) for position, value in enumerate(values)]
    for position, (parameter, value) in enumerate(zip(launch.entry.parameters, values, strict=True)):
        word, layout = FIRST_PARAMETER_WORD + position, parameter.layout
        if position in arrays:
            steps += _array_steps(arrays[position], word)
        elif value is None:
            steps.append(Step(Test.INTEGER, subject=0, word=word))
        elif isinstance(layout, Scalar) and layout.kind == "float":
            steps.append(Step(_FLOATS[layout.dtype.name], position, word=word))
        elif isinstance(layout, Scalar):
            steps.append(Step(Test.INTEGER, position, allowed=integer_range(layout.kind, 8 * layout.size), word=word))
    steps.append(Step(Test.INTEGER, subject=notebook, readers=(attribute(Notebook, "epoch"),), word=key_start))
    for word, read in enumerate(reads, key_start + 1):
        if read.what == "size" and arrays[read.position].array.library == "cupy" and (found := fields()):
            steps.append(Peek(read.position, found.size, word=word))
            continue
        layout = launch.entry.parameters[read.position].layout
        is_float = isinstance(layout, Scalar) and layout.kind == "float"
        readers = _readers(type(values[read.position]), read.what)
        steps.append(Step(Test.DOUBLE if is_float else Test.INTEGER, read.position, readers=readers, word=word))
    steps.append(_stream_step(launch, tensors[0].array.gpu if tensors else None))

    written = [item.position for item in tensors if item.written]

    def mark_written(*args: Any) -> None:
        for position in written:
            torch.autograd.graph.increment_version(args[position])  # type: ignore[union-attr]

    geometries: dict[bytes, bytes] = {}
    call = launcher.make(
        steps,
        arguments=len(values),
        key_words=1 + len(reads),
        geometries=geometries,
        launch=ctypes.cast(driver.launch_function(), ctypes.c_void_p).value or 0,  # type: ignore[arg-type]
        function=function,
        last_launched=ctypes.addressof(driver.last_launched),
        attributes=attributes(launch),
        fall_back=full_path,
        after=mark_written if written else None,
    )
    return _Launcher(call, geometries)


def _readers(kind: Any, what: str | int) -> tuple[Reader, ...]:
    if what == "number":
        return ()
    if isinstance(what, int):
        return attribute(kind, "shape"), calling(operator.itemgetter(what))
    return (calling(kind.numel) if what == "size" and hasattr(kind, "numel") else attribute(kind, what),)


def _array_steps(item: ArrayArgument, word: int) -> list[Peek | Step]:
    at, kind, gpu = item.position, type(item.array.owner), item.array.gpu or 0
    if item.array.library == "cupy" and (found := fields()):
        return [
            Peek.holds(at, found.dtype, item.array.owner.dtype),
            Peek.has_int32(at, found.c_contiguous, 1),
            Peek.has_int32(at, found.device_id, gpu, through=found.data),
            Peek(at, found.ptr, through=found.data, mask=item.align - 1, word=word),
        ]
    flags: dict[Reader, object] = {attribute(kind, "dtype"): item.array.owner.dtype}
    if item.array.library == "cupy":
        flags[attribute(kind, "_c_contiguous")] = True
        data, memory = attribute(kind, "data"), cupy.cuda.MemoryPointer
        address: tuple[Reader, ...] = (data, attribute(memory, "ptr"))
        ordinal: tuple[Reader, ...] = (data, attribute(memory, "device_id"))
    else:
        flags |= {
            attribute(kind, "is_cuda"): True,
            attribute(kind, "is_nested"): False,
            calling(kind.is_contiguous): True,
        }
        flags |= {calling(method): False for method in (kind.is_neg, kind.is_conj, kind.is_inference)}
        address, ordinal = (calling(kind.data_ptr),), (calling(kind.get_device),)
    return [
        *(Step(Test.IS, at, readers=(reader,), expected=expected) for reader, expected in flags.items()),
        Step(Test.INTEGER, at, readers=ordinal, allowed=range(gpu, gpu + 1)),
        Step(Test.INTEGER, at, readers=address, align=item.align, word=word),
    ]


def _stream_step(launch: Launch, torch_gpu: int | None) -> Step:
    if launch.spec.stream is not None:
        return Step(Test.INTEGER, subject=stream_handle(launch.spec.stream), word=STREAM_WORD)
    if torch_gpu is None:
        current = cupy.cuda.get_current_stream
        readers: tuple[Reader, ...] = (launcher.result_of(current), calling(operator.attrgetter("ptr")))
    elif raw := getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", None):  # microseconds faster
        readers = (calling(raw),)
    else:
        readers = (calling(sys.modules["torch"].cuda.current_stream), calling(operator.attrgetter("cuda_stream")))
    return Step(Test.INTEGER, subject=torch_gpu, readers=readers, word=STREAM_WORD)
