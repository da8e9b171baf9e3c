"""Builds the tables that launcher.ll runs, and makes a Python function of them.

The driver takes some 70% of the time that CuPy's RawKernel needs for a call, and the same checks written in Python
take more than the rest.
"""

from __future__ import annotations

import ctypes
import inspect
import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from kernellab.devices import jit

STREAM_WORD, _UNUSED_WORD, FIRST_PARAMETER_WORD = 4, 7, 8
_INT64 = range(-(2**63), 2**63)
_FASTCALL_WITH_KEYWORDS = 0x82
_TP_DESCR_GET = 54
_TYPE_OFFSET = object.__basicsize__ - 8  # an object's header ends with its type

Reader = tuple[int, object]
"""A C function, and the first argument to call it with. The second is the object to read."""


class Test(IntEnum):
    IS = 0
    INTEGER = 1
    DOUBLE = 2
    FLOAT = 3


@dataclass(frozen=True)
class Peek:
    """All peeks run before the steps, in order. Only an earlier one that checks the type makes a later one safe."""

    argument: int
    offset: int
    through: int = 0
    mask: int = 0
    expected: int = 0
    word: int = _UNUSED_WORD
    keep_alive: object = None

    @classmethod
    def holds(cls, argument: int, offset: int, value: object) -> Peek:
        return cls(argument, offset, mask=-1, expected=id(value), keep_alive=value)

    @classmethod
    def has_type(cls, argument: int, kind: type) -> Peek:
        return cls.holds(argument, _TYPE_OFFSET, kind)

    @classmethod
    def has_int32(cls, argument: int, offset: int, value: int, through: int = 0) -> Peek:
        shift = 8 * (offset % 8)
        return cls(argument, offset - offset % 8, through, 0xFFFFFFFF << shift, value << shift)

    def packed(self) -> bytes:
        return struct.pack("6Q", self.argument, self.through, self.offset, self.mask % 2**64, self.expected, self.word)


@dataclass(frozen=True)
class Step:
    test: Test
    argument: int = -1
    subject: object = None
    """What is read when `argument` is -1."""
    readers: tuple[Reader, ...] = ()
    expected: object = None
    allowed: range = _INT64
    align: int = 1
    word: int = _UNUSED_WORD

    def packed(self) -> bytes:
        readers = [word for function, bound in self.readers for word in (function, id(bound))] + [0] * 4
        low = id(self.expected) if self.test == Test.IS else max(self.allowed[0], _INT64[0])
        high = min(self.allowed[-1], _INT64[-1])
        limits = (low, high, self.align - 1)
        return struct.pack("11q", self.argument, id(self.subject), *readers[:4], self.test, *limits, self.word)


@cache
def _api(name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def calling(function: Callable[[Any], object]) -> Reader:
    return _api("PyObject_CallOneArg"), function


def result_of(function: Callable[[], object]) -> Reader:
    """A reader that ignores its object."""
    return _api("PyObject_CallNoArgs"), function


def attribute(kind: type, name: str) -> Reader:
    """Where the type has a descriptor, it is called without being looked up again."""
    descriptor = inspect.getattr_static(kind, name, None)
    if not inspect.isdatadescriptor(descriptor):
        return calling(operator.attrgetter(name))
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(_api("PyType_GetSlot"))
    return get_slot(type(descriptor), _TP_DESCR_GET), descriptor


@cache
def _method_definition() -> int:
    """The address of the launcher's PyMethodDef."""
    ir = Path(__file__).with_suffix(".ll").read_text()
    library = jit.Library(
        [jit.object_code(ir, 2, optimise=True)], {name: _api(name) for name in re.findall(r"@(_?Py\w+)", ir)}
    )
    name = ctypes.create_string_buffer(b"launch")
    definition = (ctypes.c_uint64 * 4)(ctypes.addressof(name), library.address("launcher"), _FASTCALL_WITH_KEYWORDS, 0)
    for kept in (definition, name, library):  # functions made from them may be freed last of all, at exit
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    return ctypes.addressof(definition)


def make(
    checks: list[Peek | Step],
    *,
    arguments: int,
    key_words: int,
    geometries: dict[bytes, bytes],
    launch: int,
    function: int,
    last_launched: int,
    attributes: Any,
    fall_back: Callable[..., None],
    after: Callable[..., None] | None,
) -> Callable[..., None]:
    """`geometries` maps the key's words to the packed geometry, and may be added to later."""
    steps, peeks = ([check.packed() for check in checks if isinstance(check, kind)] for kind in (Step, Peek))
    buffers = [ctypes.create_string_buffer(b"".join(packed)) for packed in (steps, peeks)]
    table = struct.pack(
        "8Q16s4Q",
        *(ctypes.addressof(buffers[0]), len(steps), arguments, key_words, id(fall_back), id(geometries)),
        *(launch, function, attributes.packed, id(after) if after else 0, ctypes.addressof(buffers[1]), len(peeks)),
        last_launched,
    )
    state = (table, buffers, tuple(checks), geometries, attributes, fall_back, after)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(_api("PyCFunction_NewEx"))(_method_definition(), state, None)
