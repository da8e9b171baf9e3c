"""Catches what device `printf` writes. The driver writes it to file descriptor 1, at the next synchronisation."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def device_output(*, show: bool) -> Iterator[None]:
    """Send it to `sys.stdout`, which in a notebook is the running cell, or nowhere. Synchronise before leaving."""
    flush = ctypes.CDLL(None).fflush
    with _lock, tempfile.TemporaryFile() if show else open(os.devnull, "wb") as sink:
        sys.stdout.flush()
        flush(None)
        original = os.dup(1)
        try:
            os.dup2(sink.fileno(), 1)
            yield
        finally:
            flush(None)
            os.dup2(original, 1)
            os.close(original)
            if show:
                sink.seek(0)
                print(sink.read().decode(errors="replace"), end="", flush=True)
