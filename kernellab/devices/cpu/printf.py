"""Device `printf`'s formatting."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable

_SPECIFIER = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diouxXcpsfFeEgGaA%])")
_WIDEST = 1 << 16


def formatted(
    template: bytes, read: Callable[[int, int], bytes], read_string: Callable[[int], bytes]
) -> tuple[bytes, int]:
    """The text, and how many arguments it took. `read(offset, size)` gives bytes of the packed arguments."""
    offset = count = 0

    def take(code: str) -> int:
        nonlocal offset, count
        size = struct.calcsize(code)
        offset, count = offset + -offset % size + size, count + 1
        return struct.unpack(code, read(offset - size, size))[0]

    def one(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, letter = match.groups()
        if letter == b"%":
            return b"%"
        sizes = [take("i") if width == b"*" else int(width[:9] or 0)]
        sizes.append(take("i") if precision == b"*" else -1 if precision is None else int(precision[:9] or 0))
        value: object
        if letter in b"fFeEgGaA":
            value, length = ctypes.c_double(take("d")), b""
        elif letter == b"s":
            value, length = read_string(address) if (address := take("Q")) else b"(null)", b""
        elif letter == b"p" or (length and length[:1] != b"h" and letter != b"c"):
            value, length = ctypes.c_uint64(take("Q")), b"" if letter == b"p" else b"ll"
        else:
            value, length = ctypes.c_int(take("i")), b"" if letter == b"c" else length or b""
        # C formats one value at a time, from a specifier that is rebuilt here, so its quirks are C's own.
        limited = [max(-_WIDEST, min(size, _WIDEST)) for size in sizes]
        arguments = (b"%" + flags + b"*.*" + length + letter, *limited, value)
        buffer = ctypes.create_string_buffer(_snprintf(None, ctypes.c_size_t(0), *arguments) + 1)
        _snprintf(buffer, ctypes.c_size_t(len(buffer)), *arguments)
        return buffer.raw[:-1]

    return _SPECIFIER.sub(one, template), count


_snprintf = ctypes.CDLL(None).snprintf
