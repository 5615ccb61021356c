"""`read`: one or several files as `Interactions`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cofi_rs.data.column_detection import ColumnChoice
from cofi_rs.data.columns import Array, is_single
from cofi_rs.data.epoch import detect_epoch_unit
from cofi_rs.data.ids import Ids
from cofi_rs.data.interactions import Interactions, create_interactions
from cofi_rs.data.parsing.long import ParsedTable, parse_long_table
from cofi_rs.data.parsing.options import LAYOUTS, ReadOptions
from cofi_rs.data.parsing.table import ReadReport, build_message
from cofi_rs.data.reading.sources import list_data_parts, open_table, parse_partitions
from cofi_rs.data.reading.wide import parse_wide_table
from cofi_rs.data.sql import connect
from cofi_rs.errors import Parameter
from cofi_rs.files import PathLike, expand_home

_UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}


def read(
    path: PathLike | Iterable[PathLike],
    *,
    user: ColumnChoice = None,
    item: ColumnChoice = None,
    value: ColumnChoice = None,
    time: ColumnChoice | Sequence[str | int] = None,
    title: str | int | bool = False,
    layout: Literal["long", "items-by-users", "users-by-items"] | None = None,
    ignore: str | Iterable[str] | None = None,
    missing_values: float | str | Sequence[float | str] | None = None,
    on_missing_id: Literal["error", "drop", "keep"] = "error",
    on_negative_value: Literal["keep", "drop", "subtract"] = "keep",
    event_weights: Mapping[Any, float] | None = None,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    sheet: str | None = None,
) -> Interactions:
    """Read interactions from delimited text, JSON, Parquet or a spreadsheet, gzipped or not.

    Whatever is None is detected. Where that is ambiguous, one ValueError names every option that
    is needed. ``repr`` of the result shows what was chosen, left unread and dropped.

    Parameters
    ----------
    path : str, path, or list of them
        Local files, or directories of Parquet parts. No pattern is expanded and no URL fetched.
    user, item, value, time : str or int, optional
        Columns by name, or by position from 0. ``value=False`` counts every row as 1, and
        ``time=False`` ignores times. ``time=["Date", "Time"]`` combines two columns.
    title : str, int or bool
        A column of item titles, for `Interactions.titles`. True detects it.
    layout : {"long", "items-by-users", "users-by-items"}, optional
        "long", the default, has one interaction in each row. The others are wide tables.
    ignore : str or list of str, optional
        Labels of a wide table's rows and columns that hold no ratings, such as "Total".
    missing_values : number, str or list of them, optional
        Codes for "not rated", which are dropped. "" is an empty cell, and [] says there are none.
    on_missing_id : {"error", "drop", "keep"}
        For rows whose id is empty or a placeholder such as NULL. "keep" reads placeholders as ids.
    on_negative_value : {"keep", "drop", "subtract"}
        "subtract" takes each return off that user's purchases of the item.
    event_weights : dict, optional
        The value of each name in the `value` column, such as ``{"view": 1, "purchase": 5}``.
    header : bool, optional
        Whether the table's first row names the columns.
    sep, encoding, decimal, sheet : str, optional
        The text between cells, the character encoding, the decimal mark and the workbook's sheet.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February.
    date_format : str, optional
        The `strptime` format of dates in another notation, such as "%y-%m-%d".
    timezone : str, optional
        The region, such as "Europe/London", of dates with no zone or with an ambiguous one.
    """
    options = ReadOptions.from_arguments(locals())
    source: Any = path
    paths = [source] if is_single(path) or hasattr(path, "columns") else list(source)
    if not paths:
        raise ValueError("path is an empty list: there is no file to read")
    for entry in paths:
        if not isinstance(entry, (str, os.PathLike)):
            raise TypeError(f"path must be a path or a list of paths, got {type(entry).__name__}")
    parts: list[tuple[PathLike, ParsedTable]] = []
    with connect():
        for entry, partition in zip(paths, parse_partitions(paths, None), strict=True):
            if (directory := expand_home(entry)).is_dir():
                parts += _read_directory(directory, options)
                continue
            is_wide = layout in LAYOUTS
            with open_table(entry, options, "wide" if is_wide else "long", partition) as table:
                parts.append((entry, (parse_wide_table if is_wide else parse_long_table)(table)))
            table.issue_warnings(f"{entry}: ")
    parts = [part for part in parts if len(part[1].users[0])] or parts[:1]
    return create_interactions(parts[0][1] if len(parts) == 1 else _merge_parts(parts), copy=False)


def _read_directory(directory: Path, options: ReadOptions) -> list[tuple[PathLike, ParsedTable]]:
    paths = list_data_parts(directory)
    parts: list[tuple[PathLike, ParsedTable]] = []
    for path, partition in zip(paths, parse_partitions(paths, directory), strict=True):
        with path.open("rb") as file:
            if file.read(4) != b"PAR1":
                raise ValueError(
                    f"{path} is not Parquet: pass other files by name, not by directory"
                )
        with open_table(path, options, "long", partition) as table:
            if table.run_query("count(*)")[0].cells[0]:
                parts.append((path, parse_long_table(table)))
    if not parts:
        raise ValueError(f"{directory} holds no Parquet file with rows")
    names = [(p, f"values in {t.value_name!r}" if t.value_name else "no values") for p, t in parts]
    _validate_same_columns(names, "value")
    return parts


def _validate_same_columns(descriptions: list[tuple[Any, str]], role: str) -> None:
    """Raise an error unless every file has the same description of its `role` column."""
    for path, description in descriptions:
        if description != descriptions[0][1]:
            problem = "{} has {}, but {} has {}".format(*descriptions[0], path, description)
            raise build_message("{}: pass {} to do without", problem, Parameter(role, False))


def _describe_times(times: Array | None) -> str:
    if times is None or times.dtype.kind == "M":
        return "no times" if times is None else "dates for times"
    unit = detect_epoch_unit(float(np.median(times[:: len(times) // 99 + 1].astype(float))))
    return f"times in epoch {_UNIT_NAMES[unit]}" if unit else "numbers for times"


def _merge_parts(parts: list[tuple[PathLike, ParsedTable]]) -> ParsedTable:
    _validate_same_columns(
        [(p, "no values" if t.values is None else "values") for p, t in parts], "value"
    )
    _validate_same_columns([(p, _describe_times(t.times)) for p, t in parts], "time")
    tables = (table for _, table in parts)
    users, items, value_arrays, time_arrays, value_names, reports = zip(*tables, strict=True)
    report = ReadReport(
        tuple({str(note): note for report in reports for note in report.notes}.values()),
        sum((report.dropped_rows for report in reports), Counter()),
        {item: title for report in reports for item, title in report.titles.items()},
        all(report.may_hold_missing_codes for report in reports),
        all(report.is_full_matrix for report in reports),
    )
    values, times = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in (value_arrays, time_arrays)
    )
    return ParsedTable(_merge_ids(users), _merge_ids(items), values, times, value_names[0], report)


def _merge_ids(columns: Sequence[tuple[Ids, Array]]) -> tuple[Ids, Array]:
    """Text in any file makes the ids of all files text."""
    is_text = any(ids.dtype == object for ids, _ in columns)
    arrays = [ids.values for ids, _ in columns]
    if len({array.dtype for array in arrays}) > 1:
        arrays = [np.array([str(x) if is_text else x for x in a.tolist()], object) for a in arrays]
    merged, indices = Ids.encode(np.concatenate(arrays), columns[0][0].name)
    offsets = np.cumsum([0, *map(len, arrays)])
    return merged, np.concatenate(
        [indices[o:][codes] for o, (_, codes) in zip(offsets, columns, strict=False)]
    )
