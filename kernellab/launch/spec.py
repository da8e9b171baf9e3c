"""A Spec: which kernel, and how to launch it."""

from __future__ import annotations

import contextlib
import difflib
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from kernellab.compiler.request import Defines, kernel_options, spell_defines
from kernellab.errors import LaunchError
from kernellab.launch.expressions import Expression, parse
from kernellab.launch.libraries import stream_handle

Extent = tuple[int | Expression, ...]
"""As it was given: each expression may stand for several dimensions."""

GEOMETRY = ("size", "grid", "block", "shared")


@dataclass(frozen=True)
class Spec:
    name: str
    """As looked up: `saxpy`, `ns::reduce<float, 256>` or `scale(float*, int)`."""
    defines: Defines = ()
    size: Extent | None = None
    grid: Extent | None = None
    block: Extent | None = None
    shared: Extent | None = None
    stream: Any = None
    cluster: Extent | None = None
    cooperative: bool | None = None
    carveout: int | None = None
    checked: bool | None = None
    timeout: float | None = None
    options: tuple[str, ...] | None = None
    """The compiler's, on top of the module's."""
    dependent: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stream": None}  # which means nothing in another process

    def __deepcopy__(self, memo: object) -> Spec:
        return self

    @property
    def always_checked(self) -> bool:
        return bool(self.checked or self.timeout)

    @property
    def expressions(self) -> list[Expression]:
        given = (item for key in (*GEOMETRY, "cluster") for item in getattr(self, key) or ())
        return [item for item in given if isinstance(item, Expression)]

    def settings(self) -> dict[str, object]:
        """What is set, as `configure` takes it."""
        found = {key: value for key in _READERS if (value := getattr(self, key)) is not None}
        for key in found.keys() & GEOMETRY:
            items = tuple(item.text if isinstance(item, Expression) else item for item in found[key])
            found[key] = items[0] if len(items) == 1 else items
        if self.cluster is not None:
            found["cluster"] = tuple(dimensions(self.cluster))
        return found | ({"defines": dict(self.defines)} if self.defines else {})

    def configured(self, settings: Mapping[str, Any]) -> Spec:
        changes: dict[str, Any] = {}
        for key, value in settings.items():
            if key == "defines":
                changes[key] = tuple(sorted((dict(self.defines) | spell_defines(value)).items()))
            elif key not in _READERS:
                close = difflib.get_close_matches(key, [*_READERS, "defines"], 1)
                fix = f"Did you mean `{close[0]}`?" if close else f'For a constant, pass defines={{"{key}": ...}}.'
                raise LaunchError(f"`{key}` is not a setting; those are {', '.join(_READERS)} and defines. {fix}")
            else:
                changes[key] = None if value is None else _READERS[key](key, value)
                if key in ("size", "grid") and value is not None:
                    changes["grid" if key == "size" else "size"] = None
        return replace(self, **changes)


def dimensions(extent: Extent | None) -> list[int | str]:
    """One number or expression for each."""
    return [part for item in extent or () for part in (item.parts if isinstance(item, Expression) else [item])]


def plain_numbers(value: Any) -> tuple[int, ...]:
    """A setting's dimensions if it is a whole number or a tuple of them, and otherwise none."""
    sides = value if type(value) is tuple else (value,)
    for side in sides:
        if type(side) is not int:
            are_whole = all(type(side) is int or isinstance(side, np.integer) for side in sides)
            return tuple(map(int, sides)) if are_whole else ()
    return sides


def whole(key: str, value: Any) -> int:
    if not isinstance(value, bool | np.bool_):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    hint = " Divide with `//`." if isinstance(value, float) else ""
    raise LaunchError(f"`{key}` takes whole numbers, not {value!r:.80}.{hint}")


def as_extent(key: str, value: Any) -> Extent:
    items = value if isinstance(value, tuple | list) else (value,)
    return tuple(parse(item) if isinstance(item, str) else whole(key, item) for item in items)


def _extent(key: str, value: Any) -> Extent:
    extent = as_extent(key, value)
    count = len(dimensions(extent))
    if not 1 <= count <= (1 if key == "shared" else 3):
        wanted = "one number of bytes" if key == "shared" else "1 to 3 dimensions"
        raise LaunchError(f"`{key}` takes {wanted}, but {value!r:.80} has {count}.")
    return extent


def _cluster(key: str, value: Any) -> Extent:
    sizes = _extent(key, value)
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise LaunchError(f"`cluster` takes 1 to 3 positive numbers of blocks, not {value!r}.")
    return sizes


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise LaunchError(f"`{key}` takes True or False, not {value!r}.")
    return bool(value)


def _carveout(key: str, value: Any) -> int | None:
    percent = whole(key, value)
    if not -1 <= percent <= 100:
        raise LaunchError(f"`carveout` is a percentage from 0 to 100, or -1 for the default, not {percent}.")
    return None if percent == -1 else percent


def seconds(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise LaunchError(f"`{key}` is a positive number of seconds, not {value!r}.")
    return float(value)


def _stream(key: str, value: Any) -> Any:
    stream_handle(value)
    return value


_READERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(GEOMETRY, _extent),
    "stream": _stream,
    "cluster": _cluster,
    "cooperative": _flag,
    "dependent": _flag,
    "carveout": _carveout,
    "checked": _flag,
    "timeout": seconds,
    "options": lambda _key, value: kernel_options(value) or None,
}
