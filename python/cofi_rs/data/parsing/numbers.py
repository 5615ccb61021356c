"""Numbers in any locale's notation. A column uses one decimal mark throughout."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.table import CellError

BOOLEAN_BY_TEXT = {"true": True, "false": False, "yes": True, "no": False}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，−\xa0\u2009\u202f’", "0123456789.,-   '")  # noqa: RUF001
_GROUP_MARKS = {".": ", '", ",": ". '"}
_TO_PLAIN = {mark: str.maketrans(mark, ".", group) for mark, group in _GROUP_MARKS.items()}
_PATTERNS = {
    mark: re.compile(
        rf"(?a)[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, group in _GROUP_MARKS.items()
}


def is_number(text: str) -> bool:
    text = text.translate(_TO_ASCII)
    return bool(_PATTERNS["."].fullmatch(text) or _PATTERNS[","].fullmatch(text))


def is_value(text: str) -> bool:
    return is_number(text) or text.lower() in BOOLEAN_BY_TEXT


def _parse_number(mark: str, text: str) -> float:
    """Return NaN unless `text` is a truth value, or a number with the decimal `mark`."""
    if _PATTERNS[mark].fullmatch(text := text.translate(_TO_ASCII)):
        return float(text.translate(_TO_PLAIN[mark]))
    return BOOLEAN_BY_TEXT.get(text.lower(), np.nan)


def parse_numbers(column: Column, decimal: str | None, is_point_ambiguous: bool | None) -> Array:
    """Return a number for each cell of `column`. Those that a row uses are finite.

    Without `decimal`, the mark is the one that fits every row. If both do, 1,234 is ambiguous, and
    1.234 is if `is_point_ambiguous`, or if that is None and some row is a bare integer.
    """

    def parse_with_mark(mark: str) -> tuple[Array, Array]:
        parse_cell = partial(_parse_number, mark)
        cells = column.convert_texts(parse_cell, float) if column.is_text else column.cells
        numbers = np.ma.getdata(cells)
        is_invalid = ~np.isfinite(numbers) | np.ma.getmask(cells) | (numbers.dtype.kind in "mM")
        return numbers, column.find_rows(is_invalid)

    numbers, invalid_rows = parse_with_mark(decimal or ".")
    if column.is_text and decimal is None:
        comma_numbers, comma_invalid_rows = parse_with_mark(",")
        if len(comma_invalid_rows) < len(invalid_rows):
            numbers, invalid_rows = comma_numbers, comma_invalid_rows
        elif not len(comma_invalid_rows):
            if is_point_ambiguous is None:
                is_point_ambiguous = len(column.find_rows(numbers == comma_numbers)) > 0
            is_smaller = abs(numbers) < abs(comma_numbers)
            is_ambiguous = (numbers != comma_numbers) & (~is_smaller | is_point_ambiguous)
            for row in column.find_rows(is_ambiguous)[:1]:
                cell = column.get_codes()[row]
                template = "could be {} or {}: pass `decimal='.'` or `decimal=','`"
                interpretations = f"{numbers[cell]:g}", f"{comma_numbers[cell]:g}"
                raise CellError(row, template, *interpretations, is_ambiguous=True)
    for row in invalid_rows[:1]:
        if is_number(text := column.get_text(row)) and re.search("[.,]", text):
            raise CellError(row, "has another decimal mark than the rest of its column")
        raise CellError(row, "is not a finite number")
    return numbers
