"""`read_table`: files that describe items or users."""

from __future__ import annotations

import json
import re
from typing import Any, Literal

import numpy as np

from cofi_rs.data.column_detection import (
    find_column_by_role,
    normalize_column_name,
    resolve_column_index,
)
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.dates import is_date, parse_times
from cofi_rs.data.parsing.identifiers import LIST_PROBLEM, parse_ids, validate_ids
from cofi_rs.data.parsing.numbers import is_value, parse_numbers
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import CellError, LoadMode, Table, build_message
from cofi_rs.data.reading.sources import open_table
from cofi_rs.errors import ParameterWarning, warn_at_caller
from cofi_rs.files import PathLike
from cofi_rs.validation import validate_choice

_MISSING = frozenset(["", "?", "-", "\\n", "na", "n/a", "#n/a", "nan", "null"])
_UNIT = re.compile(r"^[$€£¥]|[$€£¥%]$")


def read_table(
    path: PathLike,
    key: Literal["item", "user"] | None = None,
    *,
    id_column: str | int | None = None,
    as_text: bool = False,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    sheet: str | None = None,
) -> dict[str, Array]:
    """Read a file of titles or features, in any format that `read` takes, as NumPy columns.

    Parameters
    ----------
    path : str or path
    key : {"item", "user"}, optional
        Puts the id column first, under this name.
    id_column : str or int, optional
        The id column, if it is not called ``id`` or by a usual name, and is not the first.
    as_text : bool
        Leave every column but the ids as it is written.
    header, sep, encoding, decimal, dayfirst, date_format, timezone, sheet : optional
        As for `read`.

    Returns
    -------
    dict of str to ndarray
        Integers, floats, dates, strings or lists of numbers, with NaN, NaT or None for blanks.
        Without a header the columns are named "0", "1" and so on.

    Warns
    -----
    UserWarning
        If a few cells keep a column from being numbers or dates.
    """
    options = ReadOptions.from_arguments(locals())
    validate_choice("key", key, ("item", "user", None))
    with open_table(path, options, "side") as table:
        if key is not None and len(table.names) < 2:
            raise build_message("found one column: pass `sep=` if there are more")
        id_index = None if key is None else _find_id_column(table, key, id_column)
        modes: dict[int, LoadMode] = dict.fromkeys(range(len(table.names)), "text")
        modes |= {} if as_text or timezone else dict.fromkeys(table.native_sql, "native")
        modes |= {} if id_index is None else {id_index: "id"}
        columns = table.load_columns(modes)
        result: dict[str, Array] = {}
        if key is not None and id_index is not None:
            result[key] = _parse_key_column(table, id_index, columns.pop(id_index), key)
        for index, column in columns.items():
            heading = table.names[index] if table.has_header else ""
            if not heading and column.is_text and not any(column.texts):
                continue
            name = f"{heading}_name" if heading == key else heading or str(index)
            if name in result:
                raise ValueError(f"two columns are named {name!r}")
            with table.catch_cell_error(index, column):
                if index in table.list_columns:
                    result[name] = _convert_lists(column, as_text)
                elif as_text or column.is_declared_text:
                    result[name] = _convert_text(column)
                else:
                    result[name] = _convert_column(table, index, column, path)
        table.raise_ambiguities()
    table.issue_warnings(f"{path}: ")
    return result


def _find_id_column(table: Table, key: str, choice: str | int | None) -> int:
    if choice is not None:
        return resolve_column_index(choice, table.names, "id_column")
    names = list(map(normalize_column_name, table.names))
    index = find_column_by_role(key, table.names, "id_column")
    if index is not None and (names[index] == key or names[index].endswith("id")):
        return index
    if "id" in names:
        return names.index("id")
    is_used = ((table.has_header and name) or table.get_sample(i) for i, name in enumerate(names))
    first = next((i for i, flag in enumerate(is_used) if flag), 0)
    return first if index is None or names[index] == "title" else index


def _parse_key_column(table: Table, index: int, column: Column, key: str) -> Array:
    with table.catch_cell_error(index, column):
        for row in column.find_texts([""])[:1]:
            raise CellError(row, "is no id")
        if index in table.list_columns:
            raise CellError(0, "{}", LIST_PROBLEM)
        validate_ids(column)
    ids, codes = parse_ids(column, key)
    other_ids = [text for text in column.texts if not text.isdecimal()]
    if len(other_ids) == 1 < len(ids) - 1 and not column.is_declared_text and ids.dtype == object:
        for row in column.find_texts(other_ids)[:1]:
            problem = "is the only id that is not an integer, so the ids are read as text"
            cell = table.describe_cell(row, index, other_ids[0], problem)
            table.notes.append(ParameterWarning(cell))
    if len(ids) < len(codes):
        table.reject_property_rows()
    return ids.take(codes)


def _convert_text(column: Column) -> Array:
    return column.expand_to_rows(np.array([text or None for text in column.texts], object))


def _convert_lists(column: Column, as_text: bool) -> Array:
    """Lists of numbers stay lists, as embeddings do in a frame. Others become "a|b"."""

    def convert_cell(text: str) -> Any:
        elements = json.loads(text or "null") or []
        is_numeric = all(isinstance(element, (int, float)) for element in elements)
        return (elements if is_numeric and not as_text else "|".join(map(str, elements))) or None

    return column.expand_to_rows(np.fromiter(map(convert_cell, column.texts), object))


def _convert_column(table: Table, index: int, column: Column, path: PathLike) -> Array:
    """Return numbers or dates if every cell is one. Codes such as 00501 stay text."""
    options, texts = table.options, column.texts if column.is_text else []
    if not column.is_text:
        rows = np.flatnonzero(~np.ma.getmaskarray(column.cells))
        present = column.cells.data[rows]
        is_complete = len(rows) == len(column.cells) and np.isfinite(present).all()
        if is_complete or present.dtype.kind == "M":
            present = parse_times(Column(present), options)  # Narrows whole floats to integers.
    else:
        rows = column.find_rows(np.array([text.lower() not in _MISSING for text in texts], bool))
        sample = column.cells.take(column.get_codes()[rows[:: len(rows) // 300 + 1]]).tolist()
        is_dates = 3 * sum(map(is_date, sample)) > 2 * len(sample)
        cells = column.take_rows(rows)
        if not is_dates:
            if len({unit for text in texts for unit in _UNIT.findall(text)}) == 1:
                cells = cells.replace_texts([_UNIT.sub("", text).strip() for text in texts])
                sample = [_UNIT.sub("", text).strip() for text in sample]
            has_codes = any(re.match(r"0\d", text) for text in texts)
            if has_codes or 3 * sum(map(is_value, sample)) <= 2 * len(sample):
                return _convert_text(column)
            ids, codes = parse_ids(column, "cell")
            if ids.dtype != object:
                return ids.take(codes)
        try:
            if is_dates:
                present = parse_times(cells, options)
            else:
                numbers = parse_numbers(cells, options.decimal, table.is_point_ambiguous or False)
                present = cells.expand_to_rows(numbers)
        except CellError as error:
            error.row = rows[error.row]
            if error.is_ambiguous:
                raise
            cell = table.describe_cell(error.row, index, column.get_text(error.row), error.problem)
            warn_at_caller(ParameterWarning(f"{path}: ", cell, ", so the column is read as text"))
            return _convert_text(column)
    row_count = len(column.cells if column.codes is None else column.codes)
    if len(rows) == row_count:
        return np.asarray(present)
    result = np.full(row_count, None, present.dtype if present.dtype.kind == "M" else float)
    result[rows] = present
    return result
