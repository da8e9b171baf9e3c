"""The files that repo2docker needs. kernellab is on no index, so they hold a wheel of the copy that is running."""

from __future__ import annotations

import base64
import hashlib
import io
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from kernellab.errors import KernelLabError

_PACKAGE = Path(__file__).parents[1]
_EXTENSION = "share/jupyter/labextensions/kernellab"


def files() -> dict[str, bytes]:
    try:
        own = metadata.distribution("kernellab")
    except metadata.PackageNotFoundError:
        raise KernelLabError("kernellab has to be installed, with pip, to share a notebook.") from None
    pins = []
    for requirement in own.requires or ():
        if "extra" not in requirement and (match := re.match(r"([\w.-]+)(\[.*\])?", requirement)):
            version = next((found.version for found in metadata.distributions(name=match[1])), None)
            pins.append(f"{match[0]}=={version.partition('+')[0]}" if version else requirement)
    wheel = f"kernellab-{own.version}-py3-none-any.whl"
    return {
        wheel: _wheel(own),
        "requirements.txt": "\n".join([*pins, f"./binder/{wheel}", ""]).encode(),
        "runtime.txt": f"python-{sys.version_info.major}.{sys.version_info.minor}\n".encode(),
    }


def _wheel(own: metadata.Distribution) -> bytes:
    stem, contents = f"kernellab-{own.version}", {}
    places = (_PACKAGE.with_name("labextension"), Path(sys.prefix, _EXTENSION))
    extension = next((place for place in places if place.is_dir()), places[0])
    for folder, prefix in ((_PACKAGE, "kernellab"), (extension, f"{stem}.data/data/{_EXTENSION}")):
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                contents[f"{prefix}/{path.relative_to(folder)}"] = path.read_bytes()
    info = f"{stem}.dist-info"
    contents |= {f"{info}/{name}": (own.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: kernellab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    digests = {
        name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        for name, data in contents.items()
    }
    record = [f"{name},sha256={digests[name]},{len(data)}" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in contents.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
