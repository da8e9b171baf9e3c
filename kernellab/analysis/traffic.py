"""The bytes that pass through L2 and DRAM, from the sectors that some blocks touched.

L1 is taken to keep what a block has read, so a block reads each sector from L2 once. L2 is taken to keep what any
block has touched, so each sector moves to or from DRAM at most once. Only reads in no order can miss it again.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernellab.analysis.counts import Counts, Floats, Ints, Touched
from kernellab.analysis.requests import Requests
from kernellab.analysis.transactions import IDLE, LINE
from kernellab.results.profile import SECTOR
from kernellab.targets import ceil_div

_ENOUGH_BLOCKS = 64
DRAM_READ = 2 * SECTOR
_STAYS_IN_L1 = 64 << 10  # an array of this many bytes is read once by each SM, and not by each block


@dataclass(frozen=True)
class Traffic:
    """In bytes. The arrays have an item for each site, which is charged for what it is the first to touch."""

    l2_reads: Floats
    distinct: Floats
    """The sectors that the launch reads, and those that it writes."""
    fetched: Floats
    """The same, with the sectors that DRAM sends unasked: it is read two sectors at a time."""
    array_footprint: Floats
    """The cache lines that the launch touches in the site's array."""
    footprint: float
    """The cache lines that it touches in all arrays."""


def traffic_of(counts: Counts, sm_count: int) -> Traffic:
    touched, sites = counts.touched, len(counts.counting.sites)
    each = SECTOR * touched.weight * counts.recorded.weights[touched.place]
    region, sizes = _regions_of(counts)
    reads = ~touched.is_written
    most_reads = np.where(sizes <= _STAYS_IN_L1, sizes * sm_count, np.inf)
    l2_reads = _capped(each * reads, region, most_reads)

    distinct, fetched = np.zeros((2, len(each)))
    sizes = np.minimum(sizes, _spans(counts, region, len(sizes)))
    with_neighbours = np.where(reads, _rounding_up(touched.sector, DRAM_READ), 1)
    for chosen in (reads & ~_reads_its_own_writes(touched), touched.is_written):
        own = _distinct(counts, chosen, each)
        distinct[chosen] = _capped(own, region[chosen], sizes)
        fetched[chosen] = _capped(own * with_neighbours[chosen], region[chosen], sizes)
    in_lines = _capped(_distinct(counts, slice(None), each) * _rounding_up(touched.sector, LINE), region, sizes)
    array_footprint = np.zeros(sites)
    np.maximum.at(array_footprint, touched.site, np.bincount(region, in_lines)[region])

    def by_site(amounts: Floats) -> Floats:
        return np.bincount(touched.site, amounts, sites).astype(np.float64)

    return Traffic(by_site(l2_reads), by_site(distinct), by_site(fetched), array_footprint, float(in_lines.sum()))


def _rounding_up(sectors: Ints, unit_bytes: int) -> Floats:
    """For each sector, how many times larger its unit is than the touched part of that unit."""
    different, item_is = np.unique(sectors, return_inverse=True)
    _, unit_is, touched = np.unique(different * SECTOR // unit_bytes, return_inverse=True, return_counts=True)
    return unit_bytes / SECTOR / touched[unit_is][item_is]


def _regions_of(counts: Counts) -> tuple[Ints, Floats]:
    """Which array each touched sector is in, and the arrays' sizes. The last stands for all other memory."""
    regions = sorted(counts.regions, key=lambda region: region.size)  # so that of two that overlap, the larger counts
    found = np.full(len(counts.touched.sector), len(regions))
    sizes = []
    for number, region in enumerate(regions):
        first, end = region.start // SECTOR, ceil_div(region.start + region.size, SECTOR)
        found[(first <= counts.touched.sector) & (counts.touched.sector < end)] = number
        sizes.append(SECTOR * (end - first))
    return found, np.array([*sizes, np.inf])


def _spans(counts: Counts, region: Ints, regions: int) -> Floats:
    """For each array, the bytes from the lowest that the launch touches to the highest. The sample misses the ends."""
    blocks, spans = len(counts.recorded.numbers), np.full(regions, np.inf)
    if blocks >= _ENOUGH_BLOCKS:
        margin = 1 if blocks == counts.blocks else 1 + 2 / blocks
        unseen = 1 + (counts.touched.weight - 1) * LINE // SECTOR
        for number in np.unique(region):
            spans[number] = SECTOR * (np.ptp(counts.touched.sector[region == number]) + unseen) * margin
    return spans


def _reads_its_own_writes(touched: Touched) -> NDArray[np.bool_]:
    """Whether each item is a read of a sector that the block has written before, going by the order of the code."""
    found = np.zeros(len(touched.sector), bool)
    is_pair = (touched.sector[:-1] == touched.sector[1:]) & (touched.place[:-1] == touched.place[1:])
    found[:-1] = is_pair & (touched.site[1:] < touched.site[:-1])  # a block's read is listed just before its write
    return found


def _distinct(counts: Counts, chosen: NDArray[np.bool_] | slice, each: Floats) -> Floats:
    """Each item's part of the bytes that the whole grid touches.

    A sector that one recorded block touched stands for like ones of the blocks that were not recorded. One that
    several touched is taken to be common to them all.
    """
    touched = counts.touched
    sector, place = touched.sector[chosen], touched.place[chosen]
    _, first, group, items = np.unique(sector, return_index=True, return_inverse=True, return_counts=True)
    is_common = np.bincount(group, place != place[first][group]) > 0
    return np.where(is_common[group], SECTOR * touched.weight, each[chosen]) / items[group]


def _capped(amounts: Floats, region: Ints, limits: Floats) -> Floats:
    totals = np.bincount(region, amounts, len(limits))
    return amounts * np.minimum(1, limits / np.maximum(totals, 1))[region]


def busiest_address(atomics: list[tuple[Requests, Ints]], block_weights: Floats) -> dict[int, float]:
    """For each site, its updates of the address that gets the most. Each site comes with the addresses that it updates.

    An address that only one recorded block updates is taken to be that block's own.
    """
    columns = []
    for requests, addresses in atomics:
        rows, lanes = np.nonzero(addresses != IDLE)
        number = np.full(len(rows), requests.number)
        columns.append((addresses[rows, lanes], requests.places[rows], requests.weights[rows], number))
    if not columns:
        return {}
    address, place, weight, site = map(np.concatenate, zip(*columns, strict=True))
    _, first, group = np.unique(address, return_index=True, return_inverse=True)
    is_common = np.bincount(group, place != place[first][group]) > 0
    updates = np.where(is_common[group], weight, weight / block_weights[place])
    busiest = group == np.argmax(np.bincount(group, updates))
    return {number: float(updates[busiest & (site == number)].sum()) for number in np.unique(site[busiest]).tolist()}
