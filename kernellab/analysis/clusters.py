"""Finds accesses to the shared memory of a block that may not have started, or may have ended, in a detection."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis.detection import Detection
from kernellab.analysis.hazards import Hazard
from kernellab.devices.faults import VERBS


def absent_blocks(detection: Detection) -> Iterator[Hazard]:
    threads, size = detection.threads, detection.cluster_size
    if size == 1:
        return
    early, last = threads["early_visit"], threads["last_visit"]
    yield from _worded(detection, early, early["site"] != 0, "may not have started. Call cluster.sync() first.")
    owners = np.arange(len(threads))[:, None] // size * size + last["rank"]
    is_late = (last["site"] != 0) & (threads["cluster_waits"].max(axis=1)[owners] <= last["cluster_arrivals"])
    yield from _worded(detection, last, is_late, "may have ended. Call cluster.sync() before any block returns.")


def _worded(detection: Detection, visits: NDArray[Any], is_wrong: NDArray[np.bool_], problem: str) -> Iterator[Hazard]:
    """The first thread's, for each site."""
    assert detection.followed is not None
    places, threads = np.nonzero(is_wrong)
    for at in np.unique(visits["site"][is_wrong], return_index=True)[1]:
        visit = visits[places[at], threads[at]]
        access = detection.watched.accesses[int(visit["site"]) - 1]
        site = detection.site(access.instruction, detection.followed[places[at]], int(threads[at]))
        what = f"{VERBS[access.op]} the shared memory of its cluster's block of rank {visit['rank']}, which {problem}"
        yield Hazard(site.fault("race", what))
