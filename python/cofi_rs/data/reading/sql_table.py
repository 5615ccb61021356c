"""The base class of the tables that DuckDB scans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain, islice

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.column import Column, fetch_columns
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import (
    SAMPLE_ROW_COUNT,
    LoadMode,
    Table,
    build_message,
)
from cofi_rs.data.reading.casts import list_casts
from cofi_rs.data.sql import quote_literal
from cofi_rs.errors import MessagePart

_WHITESPACE_SQL = quote_literal(" \t\r\n\xa0\u2009\u202f\u3000\ufeff")


class SqlTable(Table):
    """Subclasses set `source`, a FROM clause, and for each column its `text_sql`."""

    source: str
    text_sql: list[str]
    native_sql: Mapping[int, str] = {}
    declared_text_columns: frozenset[int] = frozenset()
    layout_hint: MessagePart = build_message(
        "; for a wide table, pass `layout='items-by-users'` or `layout='users-by-items'`"
    )
    row_name = "row"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._samples: dict[int, list[str]] = {}
        self._kept_rows: Array | None = None

    @property
    def row_sql(self) -> str:
        """The list of a row's cells."""
        return f"[{', '.join(self.text_sql)}]"

    def run_query(self, select: str, limit: str = "") -> list[Column]:
        return fetch_columns(f"SELECT {select} FROM (FROM {self.source} {limit})")

    def clean_texts(self, texts: list[str]) -> list[str]:
        return list(map(str.strip, texts))

    def get_sample(self, index: int) -> list[str]:
        if index not in self._samples:
            indices = range(index, min(index + 64, len(self.names)))
            select = ", ".join(self.text_sql[i] for i in indices)
            columns = self.run_query(select, f"LIMIT {SAMPLE_ROW_COUNT}")
            for i, column in zip(indices, columns, strict=True):
                self._samples[i] = list(filter(None, column.expand_to_rows(column.cells.values)))
        return self._samples[index]

    def load_columns(self, modes: Mapping[int, LoadMode]) -> dict[int, Column]:
        if not modes:
            return {}
        native = [index for index, mode in modes.items() if mode == "native"]
        columns = self._scan_columns(
            {i: self._list_interpretations(i) if i in native else [self.text_sql[i]] for i in modes}
        )
        cleaned = {
            index: self._clean_column(column, index in self.declared_text_columns)
            for index, column in columns.items()
            if index not in native
        }
        rows = self.find_data_rows(cleaned)
        columns |= cleaned
        return {i: columns[i] if rows is None else columns[i].take_rows(rows) for i in modes}

    def _list_interpretations(self, index: int) -> list[str]:
        """Return the SQL for each way to read a column as numbers or dates, or else its text."""
        if index in self.native_sql:
            return [self.native_sql[index]]
        casts = list_casts("".join(self.get_sample(index)[-1:]), self.options)
        return [sql.replace("cell", self.text_sql[index]) for sql in casts or ["cell"]]

    def _scan_columns(self, interpretations: Mapping[int, list[str]]) -> dict[int, Column]:
        """Return each column's only reading that fits all rows. The others are scanned as text."""
        results = iter(self.run_query(", ".join(chain(*interpretations.values()))))
        columns = {}
        for index, expressions in interpretations.items():
            candidates = list(islice(results, len(expressions)))
            if index not in self.native_sql:
                candidates = [c for c in candidates if not np.ma.is_masked(c.cells)]
            if len(candidates) == 1:
                columns[index] = candidates[0]
        rest = {index: [self.text_sql[index]] for index in interpretations if index not in columns}
        return columns | (self._scan_columns(rest) if rest else {})

    def load_cells(self) -> Column:
        """Load all cells, row by row, as one dictionary column."""
        return self._clean_column(self.run_query(f"unnest({self.row_sql})")[0], False)

    def _clean_column(self, column: Column, is_declared_text: bool) -> Column:
        if is_declared_text:
            return replace(column, is_declared_text=True)
        cleaned = self.clean_texts(texts := column.texts)
        return column if cleaned == texts else column.replace_texts(cleaned)

    def find_data_rows(self, columns: Mapping[int, Column]) -> Array | None:
        """Return the rows that are neither blank nor a repeated header, or None if all are.

        The other columns are scanned only if the dictionary `columns` suggest such a row.
        """
        headings = [name if self.has_header else "" for name in self.names]
        candidates = [
            column.find_texts(["", headings[index], f"\ufeff{headings[index]}"])
            for index, column in columns.items()
        ]
        if self._kept_rows is None and (not columns or len(reduce(np.intersect1d, candidates))):
            trim = f"lambda c: trim(ifnull(c, ''), {_WHITESPACE_SQL})"
            row = f"array_to_string(list_transform({self.row_sql}, {trim}), chr(31))"
            header, blank = (
                quote_literal("\x1f".join(r)) for r in (headings, [""] * len(headings))
            )
            is_skipped = self.run_query(f"({row} IN ({header}, {blank}))::BIGINT")[0].cells
            if count := int(is_skipped.sum()):
                self._kept_rows = np.flatnonzero(is_skipped == 0)
                self.dropped_rows["blank rows and repeated headers"] = count
        return self._kept_rows

    def locate_row(self, row: int) -> str:
        return self.locate_source_row(row if self._kept_rows is None else self._kept_rows[row])

    def locate_source_row(self, row: int) -> str:
        return f"{self.row_name} {row + 1}"
