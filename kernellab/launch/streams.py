"""Recognises the streams of other libraries."""

from __future__ import annotations

from typing import Any

from kernellab.errors import LaunchError


def stream_handle(stream: Any) -> int:
    """The `CUstream` of a CuPy, PyTorch or `__cuda_stream__` stream."""
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return int((protocol() if callable(protocol) else protocol)[1])
    libraries = {kind.__module__.partition(".")[0] for kind in type(stream).__mro__}
    if "torch" in libraries and hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    if "cupy" in libraries and hasattr(stream, "wait_event"):
        return int(stream.ptr)
    hint = " An int is refused, because it is often a size in the wrong place." if isinstance(stream, int) else ""
    raise LaunchError(f"`stream` takes a CuPy, PyTorch or __cuda_stream__ stream, not {stream!r:.80}.{hint}")
