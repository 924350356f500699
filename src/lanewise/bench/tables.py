"""Lays figures out as text."""

from __future__ import annotations

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned text that is also Markdown."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |"
        for name, *cells in (rows[0], rule, *rows[1:])
    )


def microseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1e6 * seconds:,.{int(seconds < 1e-4)}f}"


def milliseconds(seconds: float | None) -> str:
    """Three significant digits, or all of the whole ones."""
    if seconds is None:
        return ""
    decimals = sum(seconds < limit for limit in (1e-1, 1e-2, 1e-3))
    return f"{1e3 * seconds:,.{decimals}f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"
