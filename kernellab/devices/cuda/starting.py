"""What a launch that is not waited for needs: a stream that nothing else waits on, and a way to see its end."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import nullcontext

import cupy
from cuda.bindings import driver as cu

from kernellab.devices.cuda.driver import call, is_done
from kernellab.devices.cuda.ordering import streams_for, wait_for
from kernellab.devices.cuda.printing import device_output
from kernellab.errors import ArgumentError, UnsupportedError
from kernellab.launch.plan import Launch


class Lane:
    """The launch's own stream, unless it was given one. It comes after the work that the arrays' streams hold now."""

    def __init__(self, launch: Launch) -> None:
        streams = streams_for(launch)
        if streams.capturing:
            raise UnsupportedError("A kernel cannot be started while a CUDA graph is being captured. Call it instead.")
        if copied := [item.name for item in launch.arguments.arrays if item.needs_copy]:
            raise ArgumentError(
                f"{launch.entry.signature}\n  {copied[0]} is a host array that the GPU would get a copy of, and a "
                "started kernel cannot share that. Pass a device array, or a contiguous one from kl.mapped."
            )
        self._prints = launch.entry.prints
        self._own = cupy.cuda.Stream(non_blocking=True) if launch.spec.stream is None else None
        self.stream: int = self._own.ptr if self._own else streams.main
        for other in {streams.main, *streams.others} - {self.stream}:
            wait_for([self.stream], other)

    def watch(self) -> Callable[[], bool]:
        """A call that tells whether what is queued now has ended."""
        event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        weakref.finalize(self, cu.cuEventDestroy, event).atexit = False
        call(cu.cuEventRecord, event, self.stream)

        def has_ended() -> bool:
            with device_output(show=True) if self._prints else nullcontext():
                if ended := is_done(cu.cuEventQuery(event)[0]):
                    call(cu.cuEventSynchronize, event)  # which lets printf's output out
                return ended

        return has_ended
