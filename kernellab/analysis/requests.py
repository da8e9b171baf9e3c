"""What each access of a kernel costs over the whole launch, from the sample of its requests."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis import transactions
from kernellab.analysis.counts import Counts, Floats, Ints
from kernellab.analysis.issuing import Issued
from kernellab.analysis.transactions import IDLE
from kernellab.ptx.counting import AccessSite
from kernellab.results.profile import BANK, SECTOR, WarpRequest
from kernellab.targets import WARP

_MATRIX_ROW = 16  # bytes that one request takes from each line of a matrix of narrow elements
_PLAIN_ACCESSES = ("LDS", "STS", "LDG", "STG")


@dataclass(frozen=True)
class Requests:
    """Those of one site in one space. Each row of the arrays is a recorded request."""

    site: AccessSite
    number: int
    """The site's."""
    space: str
    size: int
    addresses: Ints
    places: Ints
    weights: Floats
    """How many requests of the whole launch each stands for."""
    taken: Ints
    ideal: Ints
    """Sectors in global memory, and wavefronts in shared memory."""
    remote_lanes: Ints
    """How many go to the shared memory of another block."""

    @property
    def count(self) -> float:
        return float(self.weights.sum())

    def total(self, values: Ints | NDArray[np.bool_]) -> float:
        return float(self.weights @ values)

    def worst(self) -> WarpRequest:
        at = int(np.argmax(self.taken - self.ideal))
        lanes = [None if address == IDLE else address for address in self.addresses[at].tolist()]
        return WarpRequest(lanes, self.size, int(self.taken[at]), int(self.ideal[at]))


def requests_of(counts: Counts, code: list[Issued]) -> list[Requests]:
    """A site that the assembler merged into another has none."""
    log = counts.requests[np.lexsort((counts.requests["place"], counts.requests["site"]))]
    sites = counts.counting.sites
    bounds, result = np.searchsorted(log["site"], np.arange(len(sites) + 1)), []
    for number, (site, forms) in enumerate(zip(sites, _forms(counts, code), strict=True)):
        own = log[bounds[number] : bounds[number + 1]]
        for size, count in forms.items() if len(own) else ():
            weights = own["weight"] * counts.recorded.weights[own["place"]]
            weights *= count / weights.sum()
            for space in ("global", "shared"):
                active = (own[f"{space}_lanes"][:, None] >> np.arange(WARP) & 1).astype(bool)
                if (used := active.any(axis=1)).any():
                    addresses = own["addresses"] & -size if size > site.size else own["addresses"]
                    addresses = np.where(active, addresses, IDLE)[used]
                    result.append(_costed(site, number, space, size, addresses, own[used], weights[used]))
    return result


def unrecorded(counts: Counts) -> list[AccessSite]:
    """Those that were executed, but in none of the recorded blocks."""
    seen = set(np.unique(counts.requests["site"]).tolist())
    return [site for at, site in enumerate(counts.counting.sites) if counts.warps[site.stretch] and at not in seen]


def _forms(counts: Counts, code: list[Issued]) -> list[dict[int, float]]:
    """For each site, how many requests the machine code makes of each size.

    The assembler merges neighbouring accesses into wide ones, also from several turns of a loop that it unrolls.
    """
    issued: dict[int | None, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for item in code:
        if item.sass.opcode in _PLAIN_ACCESSES and item.warps:
            issued[item.sass.ptx_line][item.sass.access_bytes] += item.warps
    sites = counts.counting.sites
    plain = [site for site in sites if site.instruction.opcode in ("ld", "st") and site.instruction.space]
    merging = {site.instruction.mnemonic for site in plain if max(issued[site.instruction.line], default=0) > site.size}
    forms = []
    for site in sites:
        own, executed = issued[site.instruction.line], float(counts.warps[site.stretch])
        if site.instruction.mnemonic not in merging:
            forms.append({site.size: executed})
        elif own and site.instruction.space != "shared":  # the traffic of a site in global memory is counted once
            forms.append({max(own): min(sum(own.values()), executed)})
        else:
            forms.append({size: min(count, executed) for size, count in own.items()})
    return forms


def _costed(
    site: AccessSite, number: int, space: str, size: int, addresses: Ints, log: NDArray[Any], weights: Floats
) -> Requests:
    if site.matrix is not None:
        piece = _MATRIX_ROW if site.matrix.element_bytes < BANK else SECTOR
        parts = transactions.matrix_requests(addresses, size, piece)
        each = len(parts) // len(addresses)
        log, weights = np.repeat(log, each), np.repeat(weights, each)
        addresses, size = parts, BANK
    if space == "global":
        taken, ideal = transactions.sectors(addresses, size)
    else:
        taken, ideal = transactions.wavefronts(addresses, size, site.op)
    remote_lanes = (log["remote_lanes"][:, None] >> np.arange(WARP) & 1).sum(axis=1)
    return Requests(site, number, space, size, addresses, log["place"], weights, taken, ideal, remote_lanes)
