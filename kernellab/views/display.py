"""What all views share: IPython's display protocol, HTML templates, and the spelling of quantities."""

from __future__ import annotations

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PROVENANCE_VERSION = 1
_DPI = 96
_SHARPNESS = 2  # pixels drawn for each one shown, for dense screens


class Displayed:
    """Something that prints as text in a terminal, and shows as HTML or a picture in a notebook."""

    __slots__ = ()

    def _text(self) -> str:
        raise NotImplementedError

    def _html(self) -> str | None:
        return None

    def _figure(self) -> Figure | None:
        return None

    def _results(self) -> list[dict[str, Any]]:
        """The timings in it, with their provenance."""
        return []

    def _stamped(self, figure: Figure) -> Figure:
        """A figure that carries the results, and says in brief where they are from."""
        figure.saved_metadata = saved_metadata(self._results())  # type: ignore[attr-defined]
        for first in self._results()[:1]:
            text = "{date:.10}, driver {driver}, {compiler}, kernellab {kernellab}".format(**first)
            figure.set_layout_engine("constrained", rect=(0, strip := 0.13 / figure.get_figheight(), 1, 1 - strip))
            figure.text(0.995, 0.01, text, ha="right", fontsize=6.5, color="#6b7280", parse_math=False)
        return figure

    def _repr_mimebundle_(self, **options: object) -> tuple[dict[str, str], dict[str, Any]]:
        return {"text/plain": self._text()}, saved_metadata(self._results())

    def __repr__(self) -> str:
        return self._text()

    def _repr_html_(self) -> str | None:
        return self._html()

    def _repr_png_(self) -> tuple[str, dict[str, int]] | None:
        if (figure := self._figure()) is None:
            return None
        return base64.b64encode(png(figure)).decode(), {"width": round(figure.get_figwidth() * _DPI)}


def saved_metadata(results: list[dict[str, Any]]) -> dict[str, Any]:
    return {"kernellab": {"version": PROVENANCE_VERSION, "results": results}} if results else {}


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI * _SHARPNESS, metadata={"Software": None})
    return buffer.getvalue()


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:#.3g}".removesuffix(".") + f" {unit}"
        value /= 1000
    return f"{value:#.3g}".removesuffix(".") + f" {units[-1]}" if value < 999.5 else f"{value:,.0f} {units[-1]}"


def duration(microseconds: float) -> str:
    return _scaled(microseconds, ("µs", "ms", "s"))


def bandwidth(gb_per_s: float) -> str:
    return _scaled(gb_per_s, ("GB/s",))


def flop_rate(flop_per_s: float) -> str:
    return _scaled(flop_per_s, tuple(f"{prefix}FLOP/s" for prefix in ("", "k", "M", "G", "T", "P")))


def byte_size(count: int) -> str:
    return f"{count // 1024} KiB" if count and not count % 1024 else f"{count:,} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
