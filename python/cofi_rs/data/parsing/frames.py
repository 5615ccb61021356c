"""pandas, polars and pyarrow tables as a `Table`."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cofi_rs.data.columns import MissingValueError, as_column, as_list, as_numbers, is_missing
from cofi_rs.data.ids import Ids
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import SAMPLE_ROW_COUNT, LoadMode, Table
from cofi_rs.errors import wrap_error


class FrameTable(Table):
    layout_hint = "; for a table of users by items, use Interactions.from_matrix"

    def __init__(self, frame: Any, options: ReadOptions, first_row: int = 0) -> None:
        import narwhals.stable.v2 as nw

        super().__init__(options)
        table = nw.from_native(frame, pass_through=True)
        if isinstance(table, nw.LazyFrame):
            table = table.collect()
        if not isinstance(table, nw.DataFrame):
            if not hasattr(frame, "__arrow_c_stream__"):
                raise TypeError(
                    f"df must be a pandas, polars or pyarrow table, got {type(frame).__name__}"
                )
            table = nw.from_arrow(frame, backend="pyarrow")
        self._series, self._first_row = list(_flatten_structs(table.iter_columns())), first_row
        self.names = [series.name for series in self._series]
        self._samples: dict[int, list[str]] = {}

    def get_sample(self, index: int) -> list[str]:
        if index not in self._samples:
            cells = self._series[index].head(SAMPLE_ROW_COUNT).to_list()
            if any(isinstance(cell, (list, tuple, set, dict, np.ndarray)) for cell in cells):
                self.list_columns |= {index}
            self._samples[index] = [str(cell) for cell in cells if not is_missing(cell)]
        return self._samples[index]

    def load_columns(self, modes: Mapping[int, LoadMode]) -> dict[int, Column]:
        def load_column(index: int) -> Column:
            try:
                return _load_series(self._series[index], modes[index])
            except (TypeError, ValueError) as error:
                raise wrap_error(f"column {self.names[index]!r}: ", error) from None

        if not modes or len(self._series[0]) < 2**16:
            return {index: load_column(index) for index in modes}
        from concurrent.futures import ThreadPoolExecutor

        # Rust hashes each column on one thread, without the GIL.
        with ThreadPoolExecutor(len(modes)) as executor:
            return dict(zip(modes, executor.map(load_column, modes), strict=True))

    def locate_row(self, row: int) -> str:
        return f"row {self._first_row + row}"


def _flatten_structs(columns: Any) -> Iterator[Any]:
    for series in columns:
        if fields := getattr(series.dtype, "fields", None):
            children = (
                series.struct.field(f.name).alias(f"{series.name}.{f.name}") for f in fields
            )
            yield from _flatten_structs(children)
        else:
            yield series


def _load_series(series: Any, mode: LoadMode) -> Column:
    # Looking for nulls first would double the time for a column of Python objects.
    with suppress(MissingValueError):
        return convert_column(series.to_native(), mode)
    is_null = series.is_null() | series.is_nan() if series.dtype.is_float() else series.is_null()
    is_present = ~is_null.to_numpy().astype(bool)
    column = convert_column(series[np.flatnonzero(is_present)].to_native(), mode)
    if not column.is_text:
        cells = np.ma.array(np.empty(len(series), column.cells.dtype), mask=True)
        cells[is_present] = column.cells
        return Column(cells)
    codes = np.full(len(series), len(column.cells))
    codes[is_present] = column.codes
    return replace(column, codes=codes).replace_texts([*column.texts, ""])


def convert_column(source: Any, mode: LoadMode, name: str = "cells") -> Column:
    """Convert a list, an array or a series. A null raises `MissingValueError`."""
    if mode == "id":
        ids, codes = Ids.encode(source, "the")
        return Column(ids, codes, ids.dtype == object)
    cells = as_column(source, name)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biufmM":
        if mode == "native":
            return Column(cells)
        distinct_cells, inverse = np.unique(cells, return_inverse=True)
        texts = [str(cell).removesuffix(".0") for cell in distinct_cells]
        return Column.from_texts(texts).take_rows(inverse)
    cells = as_list(cells)
    if mode == "native" and not (
        cells and isinstance(cells[0], (str, datetime.date, np.datetime64))
    ):
        return Column(as_numbers(cells, name))
    if (row := next((row for row, cell in enumerate(cells) if is_missing(cell)), None)) is not None:
        raise MissingValueError(f"{name}: row {row} is missing (null or NaN)")
    return Column.from_texts(list(map(str, cells)))
