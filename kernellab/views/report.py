"""How the report of `kernel.check` is shown."""

from __future__ import annotations

from kernellab.views.display import counted, render


def _verdict(findings: list[tuple[str, str]]) -> str:
    return counted(len(findings), "finding") if findings else "no findings"


def text(title: str, device: str, findings: list[tuple[str, str]], warnings: list[str], uncovered: list[str]) -> str:
    lines = [f"{title}: {_verdict(findings)} on {device}", *(f"{kind}, {message}" for kind, message in findings)]
    return "\n".join(
        [*lines, *(f"warning: {item}" for item in warnings), *(f"not covered: {item}" for item in uncovered)]
    )


def html(title: str, device: str, findings: list[tuple[str, str]], warnings: list[str], uncovered: list[str]) -> str:
    values = {"findings": findings, "warnings": warnings, "uncovered": uncovered}
    return render("report.html", title=title, verdict=_verdict(findings), device=device, **values)
