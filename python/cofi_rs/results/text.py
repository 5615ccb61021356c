"""Formatting results as plain text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias
from unicodedata import category

from cofi_rs.validation import format_list

DisplayColumn: TypeAlias = tuple[object, Sequence[Any]]
"""A heading and the values under it."""

MAX_DISPLAY_ROWS = 30
_MAX_CELL_LENGTH = 60
_ZERO_WIDTH_JOINERS = "\u200c\u200d"


def format_printable(value: object) -> str:
    """Return `value` as text for a terminal, with control characters escaped."""
    text = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e3 else str(value)
    return text if text.isprintable() else "".join(map(_escape_character, text))


def format_table(columns: Sequence[DisplayColumn]) -> list[str]:
    """Return the lines of a table of (heading, values) columns. Numbers are right-aligned."""
    formatted_columns = [_format_column(heading, values) for heading, values in columns]
    return list(map(str.rstrip, map("  ".join, zip(*formatted_columns, strict=True))))


def format_cells(values: Sequence[Any]) -> tuple[list[str], bool]:
    """Return the cells of one column, and whether it holds text rather than numbers."""
    if {list, type(None)} & (types := set(map(type, values))) or {str, float} <= types:
        values = list(map(_format_attribute, values))
    # Long lists repeat their ids and titles, so each distinct value is formatted once.
    distinct_values = list(dict.fromkeys(values))
    cells = map(_truncate_cell, _format_values(distinct_values))
    cell_by_value = dict(zip(distinct_values, cells, strict=True))
    return list(map(cell_by_value.__getitem__, values)), bool(values) and isinstance(values[0], str)


def format_unknown_ids(users: Sequence[Any], items: Sequence[Any]) -> list[str]:
    """Return one phrase for each side that has unknown ids."""
    sides = {"users": users, "items": items}
    return [f"unknown {name}: {format_list(ids, 5)}" for name, ids in sides.items() if ids]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escape_character(character: str) -> str:
    is_safe = (
        character.isprintable() or category(character) == "Zs" or character in _ZERO_WIDTH_JOINERS
    )
    return character if is_safe else repr(character)[1:-1]


def _format_column(heading: object, values: Sequence[Any]) -> list[str]:
    """Return the heading and the cells, padded to one display width."""
    cells, is_text = format_cells(values)
    cells.insert(0, _truncate_cell(format_printable(heading)))
    distinct_cells = list(dict.fromkeys(cells))
    widths = _measure_widths(distinct_cells)
    pad, column_width = str.ljust if is_text else str.rjust, max(widths)
    padded_cells = {
        cell: pad(cell, column_width + len(cell) - width)
        for cell, width in zip(distinct_cells, widths, strict=True)
    }
    return list(map(padded_cells.__getitem__, cells))


def _format_attribute(value: Any) -> str:
    """Format a cell of a column that has missing values, lists of tags or several types."""
    return "|".join(map(str, value)) if type(value) is list else str(value)


def _measure_widths(cells: list[str]) -> list[int]:
    """Return the number of terminal columns of each cell."""
    if all(map(str.isascii, cells)):
        return list(map(len, cells))
    from wcwidth import wcswidth

    return list(map(wcswidth, cells))


def _format_values(values: Sequence[Any]) -> list[str]:
    if values and isinstance(values[0], float) and 0.01 <= max(map(abs, values)) < 1e9:
        return [f"{value:.3f}" for value in values]
    return list(map(format_printable, values))


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 1] + "…"
