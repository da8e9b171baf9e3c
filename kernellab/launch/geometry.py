"""Decides a launch's block, shared memory and grid, and holds them against the kernel's and the GPU's limits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernellab.compiler.build import Entry
from kernellab.compiler.datatypes import Pointer, Scalar
from kernellab.errors import LaunchError, UnsupportedError
from kernellab.launch.expressions import Expression
from kernellab.launch.scope import Scope
from kernellab.launch.spec import Spec, dimensions
from kernellab.targets import MAX_BLOCK, MAX_GRID, MAX_THREADS, PORTABLE_CLUSTER, WARP, Target, capability, ceil_div

Dim3 = tuple[int, int, int]

_DEFAULT_BLOCKS: dict[int, Dim3] = {1: (256, 1, 1), 2: (32, 8, 1), 3: (32, 4, 2)}
_MAX_CLUSTER = 16
_LARGE_CLUSTER_ARCHITECTURES = range(90, 110)


def dim3(values: tuple[int, ...]) -> Dim3:
    x, y, z = (*values, 1, 1)[:3]
    return x, y, z


def rank(dims: Sequence[object]) -> int:
    """How many dimensions are in use: trailing ones of 1 are not."""
    return max(axis + 1 for axis, length in enumerate(dims) if length != 1 or not axis)


def show(dims: tuple[int, ...]) -> str:
    dims = dims[: rank(dims)]
    return str(dims[0]) if len(dims) == 1 else str(dims)


def show_index(index: Dim3, dims: Dim3) -> str:
    """A thread's or a block's coordinates, less the dimensions that are not used."""
    return str(index[0]) if rank(dims) == 1 else str(index[: rank(dims)])


def _numbers(scope: Scope, key: str, block: Dim3 | None) -> tuple[int, ...]:
    values: list[int] = []
    least = 1 if key in ("block", "cluster") else 0
    for item in getattr(scope.spec, key):
        for value in scope.evaluate(key, item, block) if isinstance(item, Expression) else (item,):
            if not isinstance(value, int) or value < least:
                given = f'{key}="{item.text}" gives' if isinstance(item, Expression) else f"`{key}` has"
                raise LaunchError(f"{scope.variant.entry.name}: {given} {value}, but needs whole numbers from {least}.")
            values.append(int(value))
    return tuple(values)


def largest_block(entry: Entry, target: Target) -> tuple[int, str]:
    """The most threads that a block of this kernel can have, and why."""
    registers = entry.resources.registers
    limits = [
        (MAX_THREADS, "a block has at most 1024"),
        (target.max_threads(registers), f"each needs {registers} registers, of the 65536 that a block can have"),
    ]
    if bound := entry.tuning.get("maxntid"):
        limits.append((math.prod(bound), f"the kernel has __launch_bounds__({math.prod(bound)})"))
    return min(limits, key=lambda limit: limit[0])


def require_shared(spec: Spec, entry: Entry) -> None:
    if spec.shared is None and entry.dynamic_shared:
        raise LaunchError(
            f"{entry.name} uses `extern __shared__` memory, whose size is not set. Give it in bytes, as in "
            'configure(shared="block.x * sizeof(float)"), --shared on the cell, or kernel[grid, block, shared].'
        )


def block_and_shared(scope: Scope) -> tuple[Dim3, int]:
    spec, entry = scope.spec, scope.variant.entry
    require_shared(spec, entry)
    for block in _blocks(scope):
        shared = _numbers(scope, "shared", block)[0] if spec.shared else 0
        if entry.resources.static_shared + shared <= scope.target.shared_per_block:
            break
    _check_block(entry, scope.target, block)
    static, limit = entry.resources.static_shared, scope.target.shared_per_block
    if static + shared > limit:
        raise LaunchError(
            f"{entry.name} needs {static + shared} bytes of shared memory ({static} static + {shared} dynamic), but "
            f"the limit for a block on {scope.target.name} is {limit}. Ask for at most {limit - static} dynamic bytes."
        )
    return block, shared


def wanted_block(scope: Scope) -> Dim3:
    """Whether it is valid or not."""
    return next(_blocks(scope))


def _blocks(scope: Scope) -> Iterator[Dim3]:
    """The block that was asked for, or else those to try, best first."""
    spec, entry = scope.spec, scope.variant.entry
    if spec.block is not None:
        yield dim3(_numbers(scope, "block", None))
    elif required := entry.tuning.get("reqntid"):
        yield dim3(required)
    else:
        axes = len(dimensions(spec.size or (1,)))
        block, most = list(_DEFAULT_BLOCKS[axes]), largest_block(entry, scope.target)[0]
        if axes == 1 and most < block[0]:
            block[0] = most
        while True:
            if (threads := math.prod(block)) <= most:
                yield dim3(tuple(block))
                if threads <= WARP:
                    return
            block[max(axis for axis in range(3) if block[axis] > 1)] //= 2


def _check_block(entry: Entry, target: Target, block: Dim3) -> None:
    if (required := entry.tuning.get("reqntid")) and block != dim3(required):
        raise LaunchError(f"{entry.name} requires a block of {show(required)}, not {show(block)}.")
    most, reason = largest_block(entry, target)
    if (threads := math.prod(block)) > most:
        raise LaunchError(
            f"{entry.name}: a block of {show(block)} has {threads} threads, but {reason}. "
            f"The largest block that fits has {most} threads."
        )
    if block[2] > MAX_BLOCK[2]:
        raise LaunchError(f"{entry.name}: block.z is {block[2]}, and the limit is {MAX_BLOCK[2]}.")


def require_geometry(scope: Scope) -> None:
    spec, entry = scope.spec, scope.variant.entry
    if spec.size is not None or (spec.grid is not None and (spec.block is not None or "reqntid" in entry.tuning)):
        return
    threads = min(_DEFAULT_BLOCKS[1][0], largest_block(entry, scope.target)[0])
    if spec.grid is not None:
        raise LaunchError(f"{entry.name} has a grid but no block. Try {entry.name}.configure(block={threads}).")
    counts = [p.name for p in entry.parameters if isinstance(p.layout, Scalar) and p.layout.kind in ("int", "uint")]
    arrays = [f"{p.name}.size" for p in entry.parameters if isinstance(p.layout, Pointer)]
    size = next(iter([name for name in counts if name.lower() in ("n", "size", "count")] + arrays + counts), "1024")
    raise LaunchError(
        f"{entry.name} has no grid. Say how many threads you want, with `--size {size}` on the cell or "
        f'{entry.name}.configure(size="{size}"), or launch it as {entry.name}[grid, {threads}](...).'
    )


def blocks_per_sm(entry: Entry, target: Target, threads: int, shared: int, carveout: int | None = None) -> int:
    used = entry.resources
    limits = target.block_limits(threads, used.registers, used.static_shared + shared, used.barriers, carveout)
    return min(limits.values())


def with_occupancy(scope: Scope, block: Dim3, shared: int) -> Scope:
    """In which expressions can use `occupancy.blocks_per_sm`."""
    blocks = blocks_per_sm(scope.variant.entry, scope.target, math.prod(block), shared, scope.spec.carveout)
    return replace(scope, names=replace(scope.names, blocks_per_sm=blocks))


def grid_for(scope: Scope, block: Dim3, shared: int) -> Dim3:
    scope = with_occupancy(scope, block, shared)
    if scope.spec.size is not None:
        size = dim3(_numbers(scope, "size", block))
        grid = dim3(tuple(ceil_div(wanted, threads) for wanted, threads in zip(size, block, strict=True)))
    else:
        grid = dim3(_numbers(scope, "grid", block))
    for axis, blocks, limit in zip("xyz", grid, MAX_GRID, strict=True):
        if blocks > limit:
            raise LaunchError(
                f"{scope.variant.entry.name}: grid.{axis} is {blocks}, and the limit is {limit}. "
                "Use a larger block, or loop inside the kernel."
            )
    return grid


def require_hopper(what_needs: str, target: Target) -> None:
    if capability(target.arch) < 90:
        raise UnsupportedError(f"{what_needs} sm_90 or later, and {target.name} is {target.arch}.")


def cluster_for(scope: Scope, grid: Dim3, block: Dim3 | None) -> Dim3 | None:
    entry, target = scope.variant.entry, scope.target
    asked = _numbers(scope, "cluster", block) if scope.spec.cluster else None
    required = entry.tuning.get("reqnctapercluster")
    _refuse_grid_of_clusters(entry, is_ptx=scope.variant.build.request.source.is_ptx)
    if asked and required and dim3(asked) != dim3(required):
        raise LaunchError(
            f"{entry.name} has __cluster_dims__ of {show(required)}, so `cluster` cannot be {show(asked)}."
        )
    if not (chosen := asked or required):
        if "explicitcluster" in entry.tuning:
            raise LaunchError(f"{entry.name} must run in clusters. Give their size with configure(cluster=...).")
        return None
    cluster = dim3(chosen)
    require_hopper("Clusters need", target)
    most = _MAX_CLUSTER if capability(target.arch) in _LARGE_CLUSTER_ARCHITECTURES else PORTABLE_CLUSTER
    most = min([most, *entry.tuning.get("maxclusterrank", ())])
    if math.prod(cluster) > most:
        raise LaunchError(f"{entry.name}: a cluster has {math.prod(cluster)} blocks, and the limit is {most}.")
    if any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise LaunchError(f"{entry.name}: the grid {show(grid)} must be a multiple of the cluster {show(cluster)}.")
    return cluster


def _refuse_grid_of_clusters(entry: Entry, *, is_ptx: bool) -> None:
    """With `.blocksareclusters` the driver reads the grid as a number of clusters, where a Launch counts blocks."""
    cluster = dim3(entry.tuning.get("reqnctapercluster", (1,)))
    if "blocksareclusters" not in entry.tuning or math.prod(cluster) == 1:
        return
    block = dim3(entry.tuning["reqntid"])
    if is_ptx:
        cause, fix = "`.blocksareclusters`", "Remove that directive"
    else:
        cause = "__block_size__"
        fix = (
            f"Declare it with only `__cluster_dims__{cluster} __launch_bounds__({math.prod(block)})`, "
            f"launch it with block={show(block)}"
        )
    raise UnsupportedError(
        f"{entry.name} has {cause} and clusters of {show(cluster)} blocks, so CUDA would count its grid in clusters, "
        f"but kernellab counts a grid in blocks. {fix}, and multiply a grid that counts clusters by {show(cluster)}."
    )


def require_cooperative(spec: Spec, entry: Entry) -> None:
    if entry.syncs_grid and spec.cooperative is None:
        raise LaunchError(f"{entry.name} synchronises its grid, which needs configure(cooperative=True).")


def check_cooperative(scope: Scope, grid: Dim3, block: Dim3, shared: int) -> None:
    spec, entry, target = scope.spec, scope.variant.entry, scope.target
    require_cooperative(spec, entry)
    if not spec.cooperative:
        return

    def most_blocks(carveout: int | None) -> int:
        return blocks_per_sm(scope.variant.entry, scope.target, math.prod(block), shared, carveout) * target.sm_count

    blocks, most = math.prod(grid), most_blocks(spec.carveout)
    if blocks <= most:
        return
    holds, fix = f"{target.name} holds {most}", "Use a smaller grid, and loop inside the kernel."
    if most < most_blocks(None):
        holds += f" with carveout={spec.carveout}"
    if blocks <= most_blocks(None):
        fix = "Use carveout=100, or else a smaller grid and a loop inside the kernel."
    raise LaunchError(
        f"{entry.name}: a cooperative launch needs all of its {blocks} blocks on the GPU at once, but {holds}. {fix}"
    )
