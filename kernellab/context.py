"""What the notebook extension tells the rows below it."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class Notebook:
    epoch: int = 0
    """Goes up with each cell run or compiled. A launch that was validated in an earlier epoch is looked at again."""
    cell: int | None = None
    """Counts the cells that were run. None in a script."""
    headers: dict[str, str] = field(default_factory=dict)
    """The text of each `--header` cell, by its file name."""


notebook = Notebook()
