"""A kernel's parameter types, spelled in plain C."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from kernellab.compiler.datatypes import (
    NARROW_FLOATS,
    CType,
    FixedArray,
    Member,
    Parameter,
    Pointer,
    Scalar,
    Struct,
    scalar,
)
from kernellab.errors import UnsupportedError
from kernellab.export.names import unique

_STANDARD = re.compile(
    r"((const|unsigned|signed|void|bool|char|short|int|long|float|double|size_t|u?int\d+_t)\b[ *]*)+"
)


def is_standard(spelling: str) -> bool:
    """Whether a type means the same without the kernel's source."""
    return bool(_STANDARD.fullmatch(spelling))


@dataclass
class Types:
    prefix: str
    definitions: list[str] = field(default_factory=list)
    _names: dict[Struct, str] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)

    def of(self, parameter: Parameter) -> str:
        if is_standard(parameter.ctype):
            return parameter.ctype
        try:
            return self._spelled(parameter.layout)
        except _Unspellable as reason:
            raise UnsupportedError(f'`{parameter}` cannot be exported to C: {reason}. Use lang="cpp".') from None

    def _spelled(self, ctype: CType) -> str:
        if isinstance(ctype, Pointer):
            is_plain = isinstance(ctype.target, Scalar) and ctype.target.name not in NARROW_FLOATS
            target = self._spelled(ctype.target) if ctype.target and is_plain and ctype.target.size <= 8 else "void"
            return f"{'const ' * ctype.const}{target}*"
        if isinstance(ctype, FixedArray):  # how PTX declares a struct
            return self._struct(_wrapped(f"bytes{ctype.size}", "data", ctype))
        if isinstance(ctype, Struct):
            return self._struct(ctype)
        if ctype.size > 8:
            raise _Unspellable(f"C has no {ctype.name}")
        if ctype.name in NARROW_FLOATS:  # as a plain integer, it would take a float and round it
            return self._struct(_wrapped(ctype.name, "bits", scalar("bits", "uint", ctype.size)))
        if ctype.kind in ("bool", "float"):
            return {1: "bool", 4: "float", 8: "double"}.get(ctype.size, "uint16_t")
        is_signed = ctype.kind == "int" or (ctype.kind == "bits" and not ctype.is_ptx)  # the latter is an enum
        return f"{'u' * (not is_signed)}int{8 * ctype.size}_t"

    def _struct(self, ctype: Struct) -> str:
        if ctype not in self._names:
            lines, end, taken = list[str](), 0, set[str]()
            for member in sorted(ctype.members, key=lambda member: member.offset):
                if member.bits is not None:
                    raise _Unspellable(f"{ctype.name}.{member.name} is a bit field")
                element, lengths = member.type, ""
                while isinstance(element, FixedArray):
                    lengths, element = f"{lengths}[{element.length}]", element.element
                if (member.offset < end and not ctype.is_union) or member.offset % element.align:
                    raise _Unspellable(f"{ctype.name}.{member.name} is packed, or in an anonymous union")
                lines += [f"char kl_gap{len(lines)}[{member.offset - end}];"] * (member.offset > end)
                lines.append(f"{self._spelled(element)} {unique(member.name, taken)}{lengths};")
                end = max(end, member.offset + member.type.size)
            lines += [f"char kl_gap{len(lines)}[{ctype.size - end * (not ctype.is_union)}];"] * (ctype.size > end)
            if ctype.size % ctype.align:
                raise _Unspellable(f"{ctype.name} is packed")
            name = self._names[ctype] = unique(f"{self.prefix}_{ctype.name.strip('_')}", self._taken)
            body = "".join(f"    {line}\n" for line in lines)
            self.definitions.append(f"typedef {'union' if ctype.is_union else 'struct'} {{\n{body}}} {name};")
        return self._names[ctype]


class _Unspellable(Exception):
    pass


def _wrapped(name: str, member: str, ctype: CType) -> Struct:
    return Struct(name, ctype.size, ctype.align, (Member(member, 0, ctype),))
