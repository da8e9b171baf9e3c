"""The exact text that NVRTC reads: the user's files with their constants set. Every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kernellab.compiler.datatypes import NARROW_FLOATS
from kernellab.compiler.request import Request

ROOT = "/kernellab/"
"""The folder that the files appear to be in. NVRTC would otherwise write the working directory into the PTX."""

Edit = tuple[str, int, int, str]
"""A file's name, the start and end of a stretch of its text, and what replaces that."""


def texts(request: Request, edits: Iterable[Edit] = ()) -> dict[str, str]:
    """Each file's text by its path, the source first."""
    files, defines, changes = request.files, dict(request.defines), list(edits)
    macros = dict(defines)
    for name, outline in files.outlines.items():
        for constant in outline.constants:
            if constant.name in defines:
                changes.append((name, *constant.value, f" {defines[constant.name]} "))
                if not constant.conditional:  # a #define in a dead branch would leave the name unset
                    macros.pop(constant.name, None)
    definitions = "".join(f"#define {name} {value}\n" for name, value in macros.items())

    generated: dict[str, str] = {}

    def shield(header: str) -> str:
        """A file that includes a system header with the new macros hidden from it."""
        path = f"{ROOT}system/{len(generated)}.h"
        generated[path] = "".join(f"#undef {name}\n" for name in macros) + f"#include {header}\n{definitions}"
        return f'"{path}"'

    for name, outline in files.outlines.items():
        for include in outline.includes:
            if linked := files.links.get((name, include)):
                changes.append((name, *include.span, f'"{ROOT}{linked}"'))
            elif macros:
                changes.append((name, *include.span, shield(f"<{include.name}>")))

    spelled = set(re.findall(r"\w+", " ".join([request.instance or "", *defines.values()])))
    needed = sorted({header for name, (_, header) in NARROW_FLOATS.items() if name in spelled})
    prelude = "".join(f"#include <{header}>\n" for header in needed) + definitions

    result = {
        ROOT + name: _apply(source.text, [change[1:] for change in changes if change[0] == name])
        for name, source in files.sources.items()
    }
    if prelude:
        main = next(iter(result))
        generated[f"{ROOT}system/prelude.h"] = prelude
        result[main] = f'#include "{ROOT}system/prelude.h"\n#line 1\n{result[main]}'
    return result | generated


def _apply(text: str, changes: list[tuple[int, int, str]]) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(changes):
        pieces += [text[done:start], replacement, "\\\n" * text.count("\n", start, end)]
        done = end
    return "".join(pieces) + text[done:] + "\n"
