"""Parsing a table of item attributes into JSON values."""

from __future__ import annotations

import datetime
import math
import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from cofi_rs.data import Ids, is_single
from cofi_rs.data.columns import is_missing
from cofi_rs.errors import Parameter, ParameterError, ParameterTypeError, wrap_error
from cofi_rs.features.table import convert_to_list, split_id_column
from cofi_rs.results.table import Table
from cofi_rs.validation import format_list

TITLE_COLUMN = "title"

Scalar: TypeAlias = str | bool | int | float
Cell: TypeAlias = Scalar | list[Scalar]
MetadataChanges: TypeAlias = dict[str, dict[str, Cell | None]]
"""For each attribute, the new value by item id as text. None deletes the stored value."""

_PARAMETER = Parameter("metadata", is_subject=True)


def parse_metadata_table(table: Any) -> MetadataChanges:
    """Parse a dataframe, a mapping of columns, or a list of rows that may have different keys."""
    if isinstance(table, list):
        return _parse_rows(table)
    ids, columns = split_id_column(
        table.to_dict() if isinstance(table, Table) else table, "item", _PARAMETER
    )
    keys = list(map(str, ids.values.tolist()))
    return {name: _parse_column(name, keys, column) for name, column in columns.items()}


def parse_titles(titles: Any) -> Mapping[Any, str]:
    """Parse a mapping or a series from item to title, or a table with an id and a title column."""
    parameter = Parameter("titles", is_subject=True)
    if hasattr(titles, "columns") or _is_column_mapping(titles):
        table = titles.to_dict() if isinstance(titles, Table) else titles
        ids, columns = split_id_column(table, "item", parameter)
        names = [name for name in columns if name.lower() == TITLE_COLUMN] or list(columns)
        if len(names) != 1:
            raise ParameterError(
                parameter,
                f" needs a column named {TITLE_COLUMN!r}, or exactly one beside the ids; it has "
                f"{format_list(list(columns)) or 'none'}",
            )
        pairs = zip(ids.values.tolist(), convert_to_list(columns[names[0]]), strict=True)
        titles = {item: title for item, title in pairs if not is_missing(title)}
    elif hasattr(titles, "iloc"):
        titles = titles.dropna().to_dict()
    if not isinstance(titles, Mapping):
        raise ParameterTypeError(
            parameter, f" must map items to text or be a table, got {type(titles).__name__}"
        )
    for item, title in titles.items():
        if not isinstance(title, str):
            raise ParameterTypeError(parameter, f" must be text, but that of {item!r} is {title!r}")
    return titles


def _is_column_mapping(table: Any) -> bool:
    return isinstance(table, Mapping) and len(table) > 1 and not any(map(is_single, table.values()))


def convert_scalar(value: Any) -> Scalar | None:
    """Return `value` as a JSON scalar, or None if it is missing. A date becomes ISO 8601 text."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        if abs(value) > sys.float_info.max:
            raise ValueError("expected a number within the range of float64")
        return value
    if is_missing(value):
        return None
    if isinstance(value, datetime.datetime):
        if value.tzinfo:
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
        return str(value.isoformat()).removesuffix("T00:00:00")
    if isinstance(value, datetime.date):
        return value.isoformat()
    if not isinstance(value, (numbers.Real, Decimal)):
        raise TypeError(f"expected text, a number, a boolean or a date, got {value!r:.80}")
    if not math.isfinite(value):
        raise ValueError(f"expected a finite number, got {value}")
    return float(value)


def convert_cell(value: Any) -> Cell | None:
    """Return a scalar or a list of tags, or None if `value` is missing or has no tags."""
    if is_single(value) or isinstance(value, Mapping):
        return convert_scalar(value)
    return [tag for tag in map(convert_scalar, value) if tag is not None] or None


def _parse_rows(rows: list[Any]) -> MetadataChanges:
    rows_by_names: dict[tuple[str, ...], list[Any]] = {}
    for position, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ParameterTypeError(_PARAMETER, f": row {position} is no dict: {row!r:.80}")
        rows_by_names.setdefault(tuple(row), []).append(row)
    changes: MetadataChanges = {}
    for names, group in rows_by_names.items():
        table = {name: [row[name] for row in group] for name in names}
        for name, values in parse_metadata_table(table).items():
            if duplicates := changes.setdefault(name, {}).keys() & values.keys():
                raise ParameterError(_PARAMETER, f" sets {name!r} twice for {min(duplicates)!r}")
            changes[name].update(values)
    return changes


def _parse_column(name: str, keys: list[str], column: Any) -> dict[str, Cell | None]:
    if is_single(column):
        raise ParameterTypeError(_PARAMETER, f"[{name!r}] must be a column, got {column!r:.80}")
    if len(values := convert_to_list(column)) != len(keys):
        raise ParameterError(_PARAMETER, f"[{name!r}] has {len(values)} rows for {len(keys)} ids")
    cells = {}
    for key, value in zip(keys, values, strict=True):
        try:
            cell = cells[key] = convert_cell(value)
            if name == TITLE_COLUMN and not isinstance(cell, (str, type(None))):
                raise TypeError(f"expected text, got {cell!r:.80}")
        except (TypeError, ValueError) as error:
            raise wrap_error(_PARAMETER, f"[{name!r}] of item {key!r}: ", error) from None
    return cells


def format_id(id: Any, side: str = "item") -> str:
    """Return an id as text, because 196 and "196" are the same id."""
    if isinstance(id, (str, int, numbers.Integral)) and not isinstance(id, bool):
        return str(id)
    # `Ids` converts or rejects every other type, as it does in a query.
    return str(Ids([id], side).values[0])
