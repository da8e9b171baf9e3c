"""PTX text to tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kernellab.errors import CompileError

MAX_NESTING = 64

_TOKEN = re.compile(
    r"""[ \t\r\f\v]*(?:
      (?P<newline>\n)
    | (?P<word>[%$_A-Za-z][\w$]*(?:\.\w+(?:::\w+)*)*)
    | (?P<comment>//[^\n]*|/\*.*?\*/|\#[ \t]*(?:line[ \t]+)?\d[^\n]*)
    | (?P<unclosed>/\*.*)
    | (?P<section>\.section[ \t]+\.\w+\s*\{[^}]*\}?)
    | (?P<directive>\.[A-Za-z_]\w*(?:::\w+)*)
    | (?P<number>0[xXfFdDbB][0-9A-Fa-f]+U?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?)
    | (?P<string>"(?:[^"\\\n]|\\[^\n])*")
    | (?P<mark><<|>>|<=|>=|==|!=|&&|\|\||.)
    | \Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Tokens:
    """A cursor over the tokens. `kind`, `text` and `line` describe the next one; past the last, `kind` is "end"."""

    def __init__(self, source: str) -> None:
        self._rest = self._scan(source)
        self._depth = 0
        self.previous_line = 1
        self.kind, self.text, self.line = next(self._rest)

    @staticmethod
    def _scan(source: str) -> Iterator[tuple[str, str, int]]:
        line = last = 1
        for match in _TOKEN.finditer(source):
            kind = match.lastgroup
            if kind == "newline":
                line += 1
            elif kind == "unclosed":
                raise CompileError.saying("this comment is never closed", "ptx-syntax", line)
            elif kind is not None:
                text = match[kind]
                if kind != "comment":
                    last = line
                    yield kind, text, line
                if kind in ("comment", "section"):
                    line += text.count("\n")
        while True:
            yield "end", "", last

    def take(self) -> str:
        if self.kind == "end":
            raise self.error("the PTX ends too early: a `}` or `;` is missing")
        text, self.previous_line = self.text, self.line
        self.kind, self.text, self.line = next(self._rest)
        return text

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.take()
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            # What is missing belongs at the end of the previous token, which may be lines above.
            raise self.error(f"expected `{text}` before {self.described}", self.previous_line)

    def take_kind(self, kind: str, wanted: str) -> str:
        if self.kind != kind:
            raise self.error(f"expected {wanted}, found {self.described}")
        return self.take()

    def rest_of_line(self) -> list[str]:
        line, taken = self.previous_line, []
        while self.line == line and self.kind != "end":
            taken.append(self.take())
        return taken

    @property
    def described(self) -> str:
        return f"`{self.text[:40]}`" if self.text else "the end"

    def error(self, message: str, line: int | None = None) -> CompileError:
        return CompileError.saying(message, "ptx-syntax", line or self.line)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(f"brackets nest deeper than the limit of {MAX_NESTING}")
        yield
        self._depth -= 1
