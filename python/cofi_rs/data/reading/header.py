"""Where the table starts in delimited text, and whether its first row is a header."""

from __future__ import annotations

import re
from collections import Counter
from typing import Literal, TypeAlias

from cofi_rs.data.column_detection import ROLES, detect_column_role, normalize_column_name
from cofi_rs.data.parsing.dates import is_date
from cofi_rs.data.parsing.numbers import is_number, is_value
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import build_layout_error, build_message
from cofi_rs.validation import format_list

MAX_TITLE_ROWS = 30
TableKind: TypeAlias = Literal["long", "wide", "side"]


def find_header(
    records: list[tuple[int, list[str]]], options: ReadOptions, kind: TableKind
) -> tuple[list[str], int, bool]:
    """Return the column names, the number of records above the data, and whether it has a header.

    `records` are the first non-blank records, each with its index in the file.
    """
    if not records:
        raise ValueError("the file holds no rows")
    numbers, rows = zip(*records, strict=True)
    top_rows = rows[:MAX_TITLE_ROWS]
    if kind == "long":
        for index, cells in enumerate(top_rows if options.header is not False else ()):
            is_header = _has_role_headings(cells, options)
            if is_header and not any(_is_record(row, cells) for row in rows[:index]):
                return cells, numbers[index] + 1, True
        _reject_other_layouts(rows)
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    first = next((index for index, cells in enumerate(top_rows) if not _is_title(cells, width)), 0)
    used_count = len({i for cells in rows[first:] for i, cell in enumerate(cells[:width]) if cell})
    # A header fills every column but perhaps the corner. Notes such as "Exported, 2024" do not.
    is_full = (_count_filled(cells) + (not cells[0]) >= used_count for cells in top_rows)
    index = max(first, next((i for i, flag in enumerate(is_full) if flag), first))
    if any(map(_is_data, rows[index])) or any(_count_filled(r) > 2 for r in rows[first:index]):
        index = first
    has_header = options.header
    if has_header is None:
        has_header = _is_header(rows[index], rows[index + 1 :], kind)
    if has_header is None:
        template = "cannot tell whether the first row ({}) is a header: pass `header=True` or "
        raise build_message(template + "`header=False`", format_list(rows[index]))
    if has_header:
        return rows[index], numbers[index] + 1, True
    # The rows of a bare matrix are numbered, so its leading blank rows count.
    skip_count = 0 if kind == "wide" and not first else numbers[first]
    return list(map(str, range(width))), skip_count, False


def _reject_other_layouts(rows: tuple[list[str], ...]) -> None:
    if any(re.fullmatch(r"\d+:", row[0]) and not any(row[1:]) for row in rows[:MAX_TITLE_ROWS]):
        problem = "lines such as '71:' start a block of rows for one item"
        raise build_layout_error(problem, "Item blocks")
    widths = Counter(max(i for i, cell in enumerate(cells) if cell) for cells in rows)
    is_ragged = len(set(map(len, rows))) > 2 and 3 * max(widths.values()) < 2 * len(rows)
    if is_ragged and len(widths) > 2 and max(widths) > 3:
        problem = "the lines differ in length, like lists of items"
        raise build_layout_error(problem, "Adjacency lists")


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_data(cell: str) -> bool:
    return is_value(cell) or is_date(cell)


def _is_title(cells: list[str], width: int) -> bool:
    is_comment = cells[0] in ("#", "%") and len(cells) != width
    return is_comment or (width > 1 and not any(cells[1:]) and not is_number(cells[0]))


def _is_record(cells: list[str], header: list[str]) -> bool:
    return _count_filled(cells) >= _count_filled(header) and any(map(is_number, cells))


def _has_role_headings(cells: list[str], options: ReadOptions) -> bool:
    """Return whether `cells` has conventional or chosen headings for at least two roles."""
    choices = (getattr(options, role) for role in ROLES)
    keys = {normalize_column_name(c) for c in choices if isinstance(c, str) and not c.isdecimal()}
    roles = {detect_column_role(c) or normalize_column_name(c) for c in cells[:100]}
    return len(roles & {*ROLES, *keys}) > 1 and not any(map(is_number, cells[2:3]))


def _is_header(cells: list[str], body: tuple[list[str], ...], kind: TableKind) -> bool | None:
    """Return None if nothing distinguishes `cells` from a row of data."""
    if kind == "wide":
        labels = list(filter(None, cells[1:]))
        has_repeated_numbers = all(map(is_number, labels)) and len(set(labels)) < len(labels)
        return None if is_number(cells[0]) or has_repeated_numbers else True
    columns = [
        [r[i] for r in body if r[i:] and r[i] and r != cells] for i in range(len(cells[:100]))
    ]
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell]
    roles = {detect_column_role(cell) for cell, column in pairs if cell not in column} - {None}
    if kind == "side" and (
        (roles and detect_column_role(cells[0])) or cells[0].lower() in ("", "id")
    ):
        return True
    if cells != list(map(str, range(len(cells)))):
        if any(map(_is_data, cells)):  # Only a wide table has numbers for headings.
            return detect_column_role(cells[0]) in roles & {"user", "item"}
        if roles & {"user", "item"} or any(c and all(map(_is_data, c)) for _, c in pairs):
            return True
        if any(
            cell in c or all(re.search(r"\d", text) for text in [cell, *c]) for cell, c in pairs
        ):
            return False
    return True if roles or kind == "side" else None if len(cells) > 1 else False
