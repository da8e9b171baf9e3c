"""Decodes the DWARF that a debug build writes into its PTX as `.b8` lists. ELF readers cannot open that form."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUM = 0x04
    PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    SUBRANGE = 0x21
    BASE = 0x24
    CONST = 0x26
    FUNCTION = 0x2E
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37


class At(IntEnum):
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_OFFSET = 0x0C
    BIT_SIZE = 0x0D
    CONST_VALUE = 0x1C
    UPPER_BOUND = 0x2F
    ABSTRACT_ORIGIN = 0x31
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    DECLARATION = 0x3C
    ENCODING = 0x3E
    SPECIFICATION = 0x47
    TYPE = 0x49
    LINKAGE_NAME = 0x6E
    MIPS_LINKAGE_NAME = 0x2007


_FIXED_FORMS = {
    0x01: 8,
    0x05: 2,
    0x06: 4,
    0x07: 8,
    0x0B: 1,
    0x0C: 1,
    0x0E: 4,
    0x17: 4,
    0x20: 8,
    0x11: 1,
    0x12: 2,
    0x13: 4,
    0x14: 8,  # references within the unit
}
_BLOCK_FORMS = {0x03: 2, 0x04: 4, 0x0A: 1}
_DATA = re.compile(r"\.b(8|16|32|64)[ \t]+([^\n/]+)")


@dataclass
class Die:
    """A debugging information entry."""

    tag: int
    attributes: dict[int, Any]
    children: list[Die] = field(default_factory=list)


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, count: int) -> bytes:
        self.position += count
        return self.data[self.position - count : self.position]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def form(self, form: int) -> int | str | bytes:
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form == 0x08:
            return self.take(self.data.index(0, self.position) + 1 - self.position)[:-1].decode(errors="replace")
        if form in _BLOCK_FORMS:
            return self.take(self.fixed(_BLOCK_FORMS[form]))
        if form in (0x09, 0x18):
            return self.take(self.leb())
        if form in (0x0D, 0x0F, 0x15):
            return self.leb(signed=form == 0x0D)
        if form == 0x10:  # as wide as an address in DWARF 2
            return self.fixed(8 if self.data[4] == 2 else 4)
        if form == 0x19:
            return 1
        raise ValueError(f"unknown DWARF form {form:#x}")


def _section(ptx: str, name: str) -> bytes:
    match = re.search(rf"\.section\s+\.{name}\s*\{{([^}}]*)", ptx)
    data = bytearray()
    for bits, items in _DATA.findall(match[1] if match else ""):
        size = int(bits) // 8
        for item in items.split(","):
            # A label stands for an address, which nothing here needs.
            value = int(item) if item.strip().removeprefix("-").isdigit() else 0
            data += (value % (1 << 8 * size)).to_bytes(size, "little")
    return bytes(data)


def entries(ptx: str) -> dict[int, Die]:
    """Every entry, by the offset that others refer to it by."""
    shapes: dict[int, tuple[int, bool, list[tuple[int, int]]]] = {}
    reader = Reader(_section(ptx, "debug_abbrev"))
    while code := reader.leb():
        shapes[code] = (reader.leb(), bool(reader.fixed(1)), list(iter(lambda: (reader.leb(), reader.leb()), (0, 0))))

    info = Reader(_section(ptx, "debug_info"))
    end = min(info.fixed(4) + 4, len(info.data))
    info.take(7)  # version, abbreviation offset, address size
    found: dict[int, Die] = {}
    parents = [Die(0, {})]
    while info.position < end:
        offset, code = info.position, info.leb()
        if not code:
            parents = parents[:-1] or parents
            continue
        tag, has_children, forms = shapes[code]
        found[offset] = die = Die(tag, {attribute: info.form(form) for attribute, form in forms})
        parents[-1].children.append(die)
        if has_children:
            parents.append(die)
    return found
