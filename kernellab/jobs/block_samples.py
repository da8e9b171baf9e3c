"""Which of a grid's blocks are looked at, when that cannot be all."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernellab.analysis.counts import Blocks, Floats
from kernellab.launch.geometry import Dim3
from kernellab.targets import ceil_div


@dataclass(frozen=True)
class BlockSample:
    """Every `stride`-th block, and the block `last`. It can be a sample of clusters too."""

    blocks: int
    stride: int
    last: int

    @classmethod
    def of(cls, blocks: int, count: int) -> BlockSample:
        """At most `count`, spread over the grid. The last block is among them, since it is often only partly used."""
        if count == 1:
            return cls(blocks, blocks, 0)
        return cls(blocks, 1 if count >= blocks else ceil_div(blocks - 1, count - 1), blocks - 1)

    @property
    def numbers(self) -> list[int]:
        return sorted({*range(0, self.blocks, self.stride), self.last})


def blocks_of(clusters: list[int], grid: Dim3, cluster: Dim3) -> list[int]:
    """The numbers of these clusters' blocks, in the order of their ranks."""
    sides = np.array(cluster[::-1])  # NumPy has x last
    corners = np.stack(np.unravel_index(clusters, tuple(grid[::-1] // sides))) * sides[:, None]
    places = corners[:, :, None] + np.indices(cluster[::-1]).reshape(3, 1, -1)
    return list(np.ravel(np.ravel_multi_index(tuple(places), grid[::-1])).tolist())


def spread_over(grid: Dim3, count: int, step: int) -> Blocks:
    """Of every `step`-th block: the first and the last, which are often special, and then one of each even share.

    It is chosen at random within its share, since a fixed stride could stay in one column of the grid.
    """
    blocks = math.prod(grid)
    choices = ceil_div(blocks, step)
    if count >= choices:
        return Blocks(np.arange(choices) * step, np.full(choices, blocks / choices))
    edges = np.linspace(1, choices - 1, count - 1).astype(np.int64)
    inner = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    weights = np.concatenate([[1, 1], np.full(count - 2, (blocks - 2) / (count - 2))])
    return Blocks(np.concatenate([[0, choices - 1], inner]) * step, weights)


def by_work(blocks: Blocks, work: Floats, count: int, certain: list[int]) -> Blocks:
    """About `count` of the blocks, each as likely as its share of the work, and those at the `certain` places."""
    if count + len(certain) >= len(work):
        return blocks
    shares = blocks.weights * np.maximum(work, 1)
    shares[certain] = 0
    points = (np.arange(count) + np.random.default_rng(0).random(count)) * shares.sum() / count
    places, picks = np.unique(np.searchsorted(np.cumsum(shares), points), return_counts=True)
    weights = blocks.weights[places] * picks * shares.sum() / (count * shares[places])
    chosen = np.concatenate([certain, places]).astype(np.int64)
    return Blocks(blocks.numbers[chosen], np.concatenate([blocks.weights[certain], weights]))
