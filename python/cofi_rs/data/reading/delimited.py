"""CSV and other delimited text as a `Table`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import islice

from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import SAMPLE_ROW_COUNT, LoadMode, build_message
from cofi_rs.data.reading.dialect import SEPARATORS, Dialect, score_separator, unescape_formula
from cofi_rs.data.reading.header import TableKind, find_header
from cofi_rs.data.reading.sql_table import SqlTable
from cofi_rs.data.reading.text_file import MAX_LINE_BYTES, TextFile, validate_line_lengths
from cofi_rs.data.sql import QueryError, quote_literal

_MAX_CSV_COLUMNS = 1000
"""DuckDB's time is quadratic in the column count, so wider files are split by an expression."""
_NUMBERED_TITLE = re.compile(r" *\d+ +[^\s,;|:][^\t]*$")


class DelimitedTable(SqlTable):
    row_name = "line"

    def __init__(
        self, file: TextFile, options: ReadOptions, kind: TableKind, sep: str | None
    ) -> None:
        super().__init__(options)
        self._file, self._is_normalized, self.notes = file, False, file.notes
        head = file.head + "\n"
        validate_line_lengths(head)
        self._dialect = dialect = Dialect(
            sep or max(SEPARATORS, key=partial(score_separator, head))
        )
        if kind == "side" and sep in (None, " ") and _is_numbered_list(head, dialect.separator):
            file.replace_text(re.sub(r"(?m)^ *(\d+) +", r"\1\t", file.read_text()))
            self._dialect = Dialect("\t", is_quoted=False)
        elif dialect.find_stray_quote(head) is not None or dialect.remove_padding(head) != head:
            self._normalize_file()
        if self._dialect.separator == ";":
            self.is_point_ambiguous = True
        records = enumerate(self._dialect.split_rows(file.head + "\n"))
        rows = list(islice((record for record in records if any(record[1])), SAMPLE_ROW_COUNT))
        self.names, self._skip_count, self.has_header = find_header(rows, options, kind)
        body = [cells for number, cells in rows if number >= self._skip_count]
        self._sample_rows = [cells for cells in body if cells != self.names]
        if title_count := len(rows) - len(body) - self.has_header:
            self.dropped_rows["title rows above the table"] = title_count
        if not body and kind != "side":
            raise ValueError("the file holds a header but no rows")
        width = len(self.names)
        self._is_split = width > _MAX_CSV_COLUMNS or len(self._dialect.separator.encode()) > 4
        self.text_sql = [f"cells[{i + 1}]" if self._is_split else f"c{i}" for i in range(width)]

    def _normalize_file(self) -> None:
        """Rewrite irregular text (encoding, line ends, padding, quotes) for DuckDB."""
        validate_line_lengths(text := self._file.read_text())
        self._dialect, text = self._dialect.normalize_text(text)
        self._file.replace_text(text)
        self._is_normalized = True

    @property
    def row_sql(self) -> str:
        return "cells" if self._is_split else super().row_sql

    @property
    def source(self) -> str:  # type: ignore[override]
        sep, is_quoted = quote_literal(self._dialect.separator), self._dialect.is_quoted
        # The parallel scanner rejects quoted line breaks together with null_padding.
        scan = f"""read_csv({quote_literal(self._file.path)}, auto_detect = false, header = false,
            skip = {self._skip_count}, null_padding = true, parallel = {not self._is_normalized},
            max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES},
            compression = 'none', hive_partitioning = false"""
        if not self._is_split:
            quote, columns = repr('"' * is_quoted), dict.fromkeys(self.text_sql, "VARCHAR")
            return f"{scan}, delim = {sep}, quote = {quote}, escape = {quote}, columns = {columns})"
        pattern, width = re.escape(self._dialect.separator), len(self.names)
        cell = quote_literal(rf'{pattern}( *"(?:[^"]|"")*" *|[^{re.escape(sep[1])}]*)')
        return rf"""(
            SELECT CASE WHEN {is_quoted} AND contains(line, '"')
                THEN list_transform(regexp_extract_all({sep} || line, {cell}, 1),
                    lambda c: regexp_replace(trim(c), '^"|"$|(")"', '\1', 'g'))
                ELSE string_split(line, {sep}) END AS split,
            CASE WHEN array_to_string(split[{width + 1}:], '') > ''
                THEN error('a line has more cells than the header')
                ELSE list_resize(split, {width}) END AS cells
            FROM {scan}, delim = '', quote = '', columns = {{line: 'VARCHAR'}})
            WHERE line NOT NULL)"""

    def get_sample(self, index: int) -> list[str]:
        return [row[index] for row in self._sample_rows if row[index:] and row[index]]

    def clean_texts(self, texts: list[str]) -> list[str]:
        texts = super().clean_texts(texts)
        has_formulas = re.search("\n['=]", "\n".join(["", *texts]))
        return list(map(unescape_formula, texts)) if has_formulas else texts

    def run_query(self, select: str, limit: str = "") -> list[Column]:
        try:
            columns = super().run_query(select, limit)
            # After two spaces, DuckDB silently takes an opening quote for text.
            texts = (c.cells.to_arrays()["text"].tobytes() for c in columns if c.is_text)
            if self._is_normalized or not any(b'  "' in text for text in texts):
                return columns
        except QueryError as error:
            if self._is_normalized:
                if not (match := re.search(r"CSV Error on Line: (\d+)", str(error))):
                    raise
                location = self._locate_record(int(match[1]) - 1, skip_empty=False)
                raise build_message(
                    f"{location} has more than the table's {len(self.names)} cells: put quotes "
                    "around text that holds the separator, or pass `sep=`"
                ) from None
        self._normalize_file()
        return self.run_query(select, limit)

    def load_columns(self, modes: Mapping[int, LoadMode]) -> dict[int, Column]:
        columns = super().load_columns(modes)
        for index in (i for i, mode in modes.items() if mode == "id" and self._is_normalized):
            column, problem = (
                columns[index],
                "holds a line break, which no id may: is a quote stray?",
            )
            for row in column.find_texts([text for text in column.texts if "\n" in text])[:1]:
                raise self.describe_cell(row, index, column.get_text(row), problem)
        return columns

    def locate_source_row(self, row: int) -> str:
        return self._locate_record(row, skip_empty=True)

    def _locate_record(self, position: int, *, skip_empty: bool) -> str:
        """DuckDB's errors count every record; its rows omit the header and empty lines."""
        text = self._file.path.read_text("utf-8-sig", "replace") + "\n"
        records = enumerate(self._dialect.find_records(text))
        if skip_empty:
            records = (r for r in islice(records, self._skip_count, None) if r[1][0] != "\n")  # type: ignore[assignment]
        number, match = next(islice(records, position, None))
        number = text.count("\n", 0, match.start()) if self.row_name == "line" else number
        return f"{self.row_name} {number + 1}"


def _is_numbered_list(head: str, separator: str) -> bool:
    """Return whether the lines are like ``1 Toy Story (1995)``: a number, then unquoted words."""
    lines = list(filter(str.strip, head.splitlines()))[:50]
    widths = Counter(len(line.split(separator.strip() or None)) for line in lines)
    is_irregular = 1 in widths or 5 * max(widths.values(), default=0) < 4 * len(lines)
    return is_irregular and all(map(_NUMBERED_TITLE.match, lines))
