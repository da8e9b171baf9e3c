"""Fills the `{{NAME}}` slots of a PTX source, and traces each line of the result to where it was written."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from kernellab.compiler.source import SLOT, Source
from kernellab.errors import CompileError, Diagnostic

_SLOT_OR_INERT = re.compile(rf'//[^\n]*|/\*.*?\*/|"[^"\n]*"|{SLOT}', re.DOTALL)
_FLOAT32 = re.compile(r"(-?\d+(?:\.\d*|(?:\.\d*)?e[-+]?\d+))f")


@dataclass(frozen=True)
class _Origin:
    line: int
    """In the source."""
    slots: tuple[str, ...] = ()
    """Those that put text on this line."""
    inner: int | None = None
    """The line of a slot's text, where that is a block or is all that the line has."""


@dataclass(frozen=True)
class Filled:
    written: Source
    source: Source
    values: dict[str, str]
    origins: tuple[_Origin, ...]

    def source_line(self, line: int) -> int:
        return self._origin(line).line

    def _origin(self, line: int) -> _Origin:
        return self.origins[min(max(line, 1), len(self.origins)) - 1]

    def traced(self, diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
        return tuple(item if item.line is None else self._traced(item, self._origin(item.line)) for item in diagnostics)

    def _traced(self, item: Diagnostic, origin: _Origin) -> Diagnostic:
        if origin.inner is not None:
            message = f"{item.message} (the slot is at line {origin.line + self.written.line_offset})"
            return replace(item, line=origin.inner, file=f"{{{{{origin.slots[-1]}}}}}", message=message, line_offset=0)
        given = ", ".join(f"{{{{{name}}}}} is `{self.values[name]}`" for name in origin.slots)
        return replace(item, line=origin.line, message=item.message + f" (where {given})" * bool(given))


def names(source: Source) -> list[str]:
    return [match[1] for match in _SLOT_OR_INERT.finditer(source.text) if match[1]]


@lru_cache(maxsize=64)
def fill(source: Source, defines: tuple[tuple[str, str], ...]) -> Filled:
    values = {name: _as_ptx(Source.from_text(value, name).text) for name, value in defines}
    slots = [match for match in _SLOT_OR_INERT.finditer(source.text) if match[1]]
    if unfilled := {match[1]: source.line_at(match.start()) for match in slots[::-1] if match[1] not in values}:
        advice = 'the slot {{{{{0}}}}} is not filled. Give it with -D {0}=TEXT, or defines={{"{0}": ...}}'
        found = [source.diagnostic(line, "error", advice.format(name), "slot") for name, line in unfilled.items()]
        raise CompileError(found[::-1])
    pieces, origins, done = [], [_Origin(1)], 0

    def copy(end: int) -> None:
        pieces.append(source.text[done:end])
        origins.extend(_Origin(line + 1) for line in range(source.line_at(done), source.line_at(end)))

    for match in slots:
        copy(match.start())
        name, line, done = match[1], source.line_at(match.start()), match.end()
        text = values[name]
        if "\n" in text or "//" in text or source.line(line).strip() == match[0]:  # it gets lines of its own
            pieces.append(f"\n{text}\n")
            origins += [*(_Origin(line, (name,), inner + 1) for inner in range(text.count("\n") + 1)), _Origin(line)]
        else:
            pieces.append(text)
            origins[-1] = _Origin(line, (*origins[-1].slots, name))
    copy(len(source.text))
    return Filled(source, replace(source, text="".join(pieces)), values, tuple(origins))


def _as_ptx(value: str) -> str:
    """PTX has no `1.5f`."""
    match = _FLOAT32.fullmatch(value)
    return (
        f"0f{struct.pack('>f', float(match[1])).hex().upper()}" if match and abs(float(match[1])) < 3.41e38 else value
    )
