"""What the notebook extension tells the rows below it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

VERSION = "0.1.0"


@dataclass(slots=True)
class Notebook:
    epoch: int = 0
    """Goes up with each cell run or compiled. A launch that was validated in an earlier epoch is looked at again."""
    cell: int | None = None
    """Counts the cells that were run. None in a script."""
    journal: Path | None = None
    latest_gpu: Callable[[], tuple[str, str, int] | None] = lambda: None
    """The name, architecture and SM count in the journal's last row."""
    headers: dict[str, str] = field(default_factory=dict)
    """The text of each `--header` cell, by its file name."""


def note_use(kind: str, value: str) -> None:
    """Tells `kernellab share`, if it is running the notebook, that a "file" or a journal "key" is needed."""
    if log := os.environ.get("KERNELLAB_USAGE"):
        with open(log, "a") as file:
            print(json.dumps([kind, value]), file=file)


notebook = Notebook()
