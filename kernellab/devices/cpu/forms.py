"""Compiles forms of instructions, each once in a process, and the scheduler."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from kernellab.compiler.cache import key
from kernellab.devices import jit
from kernellab.devices.cpu import instructions, scheduler
from kernellab.devices.cpu.op import FAMILIES, SIGNATURE, Form, NotImplementedForm, Op

# What the instructions call, and what LLVM may call on a processor that lacks an instruction.
_LIBM = (
    *instructions.floats.LIBM.values(),
    *(name + width for name in ("fma", "roundeven", "trunc", "floor", "ceil") for width in ("", "f")),
    "fesetround",
)

_lock = threading.Lock()
_libraries: list[jit.Library] = []


@dataclass(frozen=True)
class Compiled:
    address: int
    constant_types: dict[int, str]


_compiled: dict[Form, Compiled] = {}


@cache
def translate(form: Form) -> tuple[str, dict[int, str]]:
    """The form's IR, with its name left open, and the types of its constants. Raises NotImplementedForm."""
    op = Op(form)
    semantics = next((found for covers, found in FAMILIES.get(form.opcode, ()) if covers(op)), None)
    if semantics is None:
        raise NotImplementedForm
    semantics(op)
    if op.unread:
        raise NotImplementedForm
    op.go_on()
    return op.code.text(f"void @NAME{SIGNATURE}"), op.constant_types


def _link(objects: list[bytes]) -> jit.Library:
    libm = ctypes.CDLL("libm.so.6")
    _libraries.append(
        jit.Library(objects, {name: ctypes.addressof(ctypes.c_char.in_dll(libm, name)) for name in _LIBM})
    )
    return _libraries[-1]


def compiled(forms: Iterable[Form]) -> dict[Form, Compiled]:
    with _lock:
        if new := {form: "op_" + key(translate(form)[0]) for form in forms if form not in _compiled}:
            texts = {name: translate(form)[0].replace("@NAME", f"@{name}") for form, name in new.items()}
            library = _link([jit.object_code(text, 2, optimise=True) for text in texts.values()])
            _compiled.update({form: Compiled(library.address(name), translate(form)[1]) for form, name in new.items()})
    return _compiled


@cache
def run_function() -> Callable[[int], None]:
    """It releases the GIL."""
    library = _link([jit.object_code(scheduler.source(), 2, optimise=True)])
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("run"))
