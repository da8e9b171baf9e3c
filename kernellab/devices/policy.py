"""Which launches are checked."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernellab.context import notebook
from kernellab.launch.plan import Launch

CHECKED_PER_CELL = 8


def fingerprint(launch: Launch) -> tuple[object, ...]:
    """What makes a launch distinct: its geometry, its arrays' sizes and its integer arguments."""
    arguments = launch.arguments
    integers = (value for value in arguments.values if isinstance(value, int | np.integer))
    return launch.grid, launch.block, launch.shared, *(item.array.size for item in arguments.arrays), *integers


@dataclass
class History:
    """One kernel's checked launches."""

    cell: int | None = None
    in_this_cell: set[tuple[object, ...]] = field(default_factory=set)
    rehearsed: set[tuple[object, ...]] = field(default_factory=set)

    @property
    def is_watching(self) -> bool:
        """Whether a launch that is new would be checked."""
        if self.cell != notebook.cell:
            self.cell, self.in_this_cell = notebook.cell, set()
        return self.cell is not None and len(self.in_this_cell) < CHECKED_PER_CELL

    def wants_check(self, launch: Launch) -> bool:
        if launch.spec.always_checked or launch.spec.checked is False:
            return launch.spec.always_checked
        return self.is_watching and fingerprint(launch) not in self.in_this_cell
