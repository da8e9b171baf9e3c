"""Worker processes for compiling. They use all cores, and a compiler that crashes takes only a worker with it.

They are plain subprocesses, so a script needs no `__main__` guard.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kernellab.compiler.toolchain import toolchain
from kernellab.errors import CompileError

Result = TypeVar("Result")

_START = "import sys; sys.path[:] = sys.argv[2:]; from kernellab.compiler.workers import serve; serve(sys.argv[1])"
_idle: list[subprocess.Popen[bytes]] = []
_local = threading.local()
_is_worker = False


@contextmanager
def in_parallel(wanted: bool = True) -> Iterator[None]:
    """Inside, this thread hands what is slow to a worker."""
    _local.parallel = wanted
    try:
        yield
    finally:
        _local.parallel = False


def maybe(function: Callable[..., Result], *args: Any) -> Result:
    return call(function, *args) if getattr(_local, "parallel", False) else function(*args)


def call(function: Callable[..., Result], *args: Any) -> Result:
    if _is_worker:
        return function(*args)
    try:
        worker = _idle.pop()
    except IndexError:
        command = [sys.executable, "-c", _START, str(toolchain().library), *sys.path]
        # Its own session keeps Ctrl-C from it. It ends when its input does.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        worker = subprocess.Popen(command, stdin=-1, stdout=-1, env=environment, start_new_session=True)
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((os.environ.get("KERNELLAB_CACHE", ""), function, args), worker.stdin)
        worker.stdin.flush()
        succeeded, result = pickle.load(worker.stdout)
    except BaseException as error:
        _end(worker)
        if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise
        raise CompileError.saying("NVIDIA's compiler crashed on this source", "crash") from None
    _idle.append(worker)
    if not succeeded:
        raise result
    return result


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()


@atexit.register
def release(keep: int = 0) -> None:
    """Ends idle workers, which hold about 100 MB each."""
    while len(_idle) > keep:
        _end(_idle.pop())


def serve(nvrtc: str) -> None:
    global _is_worker
    _is_worker = True
    ctypes.CDLL(nvrtc, ctypes.RTLD_GLOBAL)  # the one that the parent has, which need not be the first to be found
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        try:
            os.environ["KERNELLAB_CACHE"], function, args = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = (True, function(*args))
        except Exception as error:
            reply = (False, error)
        pickle.dump(reply, replies)
        replies.flush()


os.register_at_fork(after_in_child=_idle.clear)
