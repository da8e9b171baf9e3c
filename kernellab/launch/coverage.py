"""Where a launch may get pointers to memory that is none of its arguments."""

from __future__ import annotations

from kernellab.compiler.datatypes import DType, Pointer, leaves, numpy_dtype
from kernellab.launch.plan import Launch

_SMALLEST_ADDRESS = 1 << 32


def _may_hold_addresses(dtype: DType) -> bool:
    return any(kind.kind in "iuV" and kind.itemsize >= 8 for _, kind, _ in leaves(dtype))


def unknown_pointers(launch: Launch) -> list[str]:
    """Each source, in words. If there is one, a pointer that cannot be traced may rightly point anywhere."""
    entry, arguments = launch.entry, launch.arguments
    raw = {position for (position, _), address in arguments.addresses.items() if address}
    found = [f"the raw pointer in {entry.parameters[position].name}" for position in sorted(raw)]
    found += ["memory from malloc"] * entry.allocates
    found += ["the grid's barrier"] * entry.syncs_grid
    if not entry.has_untraced_accesses:
        return found
    found += [f"pointers stored in {item.name}" for item in arguments.arrays if _may_hold_addresses(item.array.dtype)]
    reached = {variable.name for variable in entry.mutable_variables}
    for variable in launch.build.variables.values():
        if variable.symbol in reached and _may_hold_addresses(numpy_dtype(variable.type)):
            found.append(f"pointers stored in {variable.name}")
    passed = raw | {item.position for item in arguments.arrays}
    for position, (parameter, data) in enumerate(zip(entry.parameters, arguments.packed, strict=True)):
        words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data) - 7, 8))
        is_integer = not isinstance(parameter.layout, Pointer) and getattr(parameter.layout, "kind", "") != "float"
        if position not in passed and is_integer and any(_SMALLEST_ADDRESS <= word < 2**57 for word in words):
            found.append(f"{parameter.name}, if it holds an address")
    return found
