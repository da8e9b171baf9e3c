"""What it costs the memory to serve a warp's request. A request is a row of 32 addresses."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis.counts import Ints
from kernellab.results.profile import BANK, SECTOR
from kernellab.targets import WARP, ceil_div

IDLE = np.iinfo(np.int64).max
"""In place of the address of a lane that takes no part."""

LINE = 128  # bytes in a line of L1 or L2
_LINES_PER_WAVEFRONT = 4
_MOST_KINDS_OF_STEP = 4  # from one lane's address to the next, in a tile of a matrix or a volume


def distinct(values: Ints, active: NDArray[np.bool_]) -> tuple[Ints, NDArray[np.bool_]]:
    """Each row sorted, and where it has an active value for the first time."""
    ordered = np.sort(np.where(active, values, IDLE), axis=-1)
    first = ordered != IDLE
    first[..., 1:] &= ordered[..., 1:] != ordered[..., :-1]
    return ordered, first


def sectors(addresses: Ints, size: int) -> tuple[Ints, Ints]:
    """For each request: the sectors that it touches, and the fewest that would hold its bytes."""
    active = addresses != IDLE
    return distinct(addresses // SECTOR, active)[1].sum(1), -(-distinct(addresses, active)[1].sum(1) * size // SECTOR)


def wavefronts(addresses: Ints, size: int, op: str) -> tuple[Ints, Ints]:
    """For each request: its wavefronts, and how many it would take with no bank conflict.

    Wide accesses are served half or a quarter of a warp at a time. For loads, two such parts are served together if
    the lanes read in pairs. Atomics on one word follow each other, where loads and stores share it.
    """
    active, unit = addresses != IDLE, max(size, BANK)

    def served_in(parts: int) -> tuple[Ints, Ints]:
        words, present = (
            (addresses // unit).reshape(len(addresses), parts, -1),
            active.reshape(len(addresses), parts, -1),
        )
        words, counted = (words, present) if op == "atomic" else distinct(words, present)
        banks = WARP * BANK // unit
        slots = np.arange(len(addresses) * parts).reshape(-1, parts, 1) * banks + words % banks
        depth = np.bincount(slots[counted], minlength=len(addresses) * parts * banks).reshape(-1, parts, banks).max(2)
        return depth.sum(1), (depth > 0).sum(1)

    apart = served_in(ceil_div(unit, BANK))
    if unit == BANK or op != "load":
        return apart
    partners = [np.arange(WARP) ^ distance for distance in (1, 2)]
    paired = np.any(
        [((addresses == addresses[:, other]) | ~active | ~active[:, other]).all(1) for other in partners], axis=0
    )
    together = served_in(unit // BANK // 2)
    return np.where(paired, together[0], apart[0]), np.where(paired, together[1], apart[1])


def lines(addresses: Ints) -> Ints:
    """For each request, the cache lines that it touches."""
    return distinct(addresses // LINE, addresses != IDLE)[1].sum(1)


def l1_wavefronts(addresses: Ints, size: int) -> Ints:
    """For each request to global memory. L1 is the same memory as shared memory, and has to look up its lines too."""
    return np.maximum(wavefronts(addresses, size, "load")[0], -(-lines(addresses) // _LINES_PER_WAVEFRONT))


def are_scattered(addresses: Ints) -> NDArray[np.bool_]:
    """For each request, whether its addresses follow no pattern, as when indices come from unsorted data."""
    steps = np.diff(addresses, axis=1)
    is_step = (addresses[:, :-1] != IDLE) & (addresses[:, 1:] != IDLE)
    kinds = distinct(steps, is_step)[1].sum(1)
    return (kinds > _MOST_KINDS_OF_STEP) & (((steps < 0) & is_step).sum(1) > is_step.sum(1) / 4)


def are_packed(addresses: Ints) -> NDArray[np.bool_]:
    """For each request, whether the lanes that take part are the warp's first."""
    active = addresses != IDLE
    return ~(active[:, 1:] & ~active[:, :-1]).any(axis=1)


def matrix_requests(line_starts: Ints, line_bytes: int, piece: int) -> Ints:
    """The requests, of one word for each lane, in which `wmma` moves matrices whose lines start at these addresses.

    Each request takes a `piece` of that many bytes from several lines.
    """
    piece = min(piece, line_bytes)
    starts = line_starts[:, line_starts[0] != IDLE]
    pieces = starts[:, None, :] + np.arange(0, line_bytes, piece)[:, None]
    return (pieces[..., None] + np.arange(0, piece, BANK)).reshape(-1, WARP)
