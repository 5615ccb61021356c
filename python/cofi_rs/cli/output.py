"""Writing results as a text table, CSV, JSON or Parquet."""

from __future__ import annotations

import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cofi_rs.cli.paths import expand_path, validate_result_path
from cofi_rs.data import sql
from cofi_rs.data.columns import Array
from cofi_rs.data.reading.dialect import escape_formula
from cofi_rs.files import create_temporary_directory, write_atomically
from cofi_rs.results.text import format_printable, format_table

_FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "json", ".parquet": "parquet", ".txt": "table"}
_DUCKDB_FORMATS = {"csv": "csv, HEADER", "json": "json, ARRAY", "parquet": "parquet"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    formats = list(_FORMAT_BY_SUFFIX.values())
    add("--format", choices=formats, help="by default a table, or inferred from -o's suffix")
    add("-o", "--output", type=expand_path, metavar="FILE", help="a .csv, .json or .parquet file")


class ResultWriter:
    """The destination and format of a command's result. The constructor validates both."""

    def __init__(self, options: Namespace) -> None:
        self._path: str | None = options.output
        if self._path is not None:
            validate_result_path(self._path, options)
        self.format = _select_format(self._path, options.format)

    def write(self, columns: dict[str, Array], table_lines: list[str] | None = None) -> None:
        """Write `columns`. In the table format, `table_lines` replaces their default layout."""
        if self.format == "table":
            self._write_text("\n".join([*(table_lines or format_columns(columns)), ""]))
        elif self._path is None:
            _export_to_stdout(columns, self.format)
        else:
            with write_atomically(self._path) as temporary_path:
                _export_columns(columns, temporary_path, self.format)

    def _write_text(self, text: str) -> None:
        if self._path is None:
            sys.stdout.write(text)
        else:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_text(text, "utf-8")


def _select_format(path: str | None, requested_format: str | None) -> str:
    if path is None:
        if requested_format == "parquet":
            raise ValueError("--format parquet requires -o FILE")
        return requested_format or "table"
    suffix_format = _FORMAT_BY_SUFFIX.get(Path(path).suffix.lower())
    output_format = requested_format or suffix_format
    if output_format is None:
        raise ValueError(
            f"cannot infer the format of {path}: use one of the suffixes "
            f"{', '.join(_FORMAT_BY_SUFFIX)}, or pass --format"
        )
    if suffix_format not in (None, "table", output_format):
        raise ValueError(f"--format {output_format} does not match the suffix of {path}")
    return output_format


def format_columns(columns: dict[str, Array]) -> list[str]:
    """Return the lines of a text table, in which a missing title or attribute is blank."""
    return format_table(
        [
            (name, ["" if cell is None else cell for cell in column.tolist()])
            for name, column in _map_text_cells(columns, str).items()
        ]
    )


def _map_text_cells(columns: dict[str, Array], transform: Callable[[str], str]) -> dict[str, Array]:
    """Replace each non-null cell of the object columns by ``transform(str(cell))``."""

    def transform_column(column: Array) -> Array:
        # Ids and titles repeat across lists, so each distinct cell is transformed once.
        cells = column.tolist()
        texts = {cell: None if cell is None else transform(str(cell)) for cell in set(cells)}
        if all(cell is text for cell, text in texts.items()):
            return column
        return np.array(list(map(texts.__getitem__, cells)), object)

    return {
        name: transform_column(column) if column.dtype == object else column
        for name, column in columns.items()
    }


def _export_to_stdout(columns: dict[str, Array], output_format: str) -> None:
    if sys.stdout.isatty():
        columns = _map_text_cells(columns, format_printable)
    # DuckDB writes only to a path.
    with create_temporary_directory(Path(tempfile.gettempdir())) as temporary_directory:
        temporary_path = temporary_directory / "result"
        _export_columns(columns, temporary_path, output_format)
        with temporary_path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def _export_columns(columns: dict[str, Array], path: Path, output_format: str) -> None:
    import duckdb

    columns = _map_text_cells(columns, escape_formula if output_format == "csv" else str)
    copy_options = f"FORMAT {_DUCKDB_FORMATS[output_format]}, USE_TMP_FILE false"
    with sql.connect() as connection, sql.translate_errors():
        # A raw C stream, because DuckDB may import PyArrow for other Arrow inputs.
        connection.register("result", _build_arrow_table(columns).__arrow_c_stream__())
        try:
            connection.execute(f"COPY result TO {sql.quote_literal(path)} ({copy_options})")
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


def _build_arrow_table(columns: dict[str, Array]) -> Any:
    import nanoarrow as na

    def convert_column(column: Array) -> Any:
        if column.dtype == object:
            return na.c_array(column.tolist(), na.large_string())
        if column.dtype == bool:
            return na.c_array(column.tolist(), na.bool_())
        arrow_type = getattr(na, column.dtype.name)()
        # NaN marks a missing value, and JSON has no spelling for it.
        validity = np.packbits(~np.isnan(column), bitorder="little")
        buffers = [validity, np.ascontiguousarray(column)]
        return na.c_array_from_buffers(arrow_type, len(column), buffers)

    arrays = [convert_column(column) for column in columns.values()]
    schema = na.struct({name: array.schema for name, array in zip(columns, arrays, strict=True)})
    return na.Array(na.c_array_from_buffers(schema, len(arrays[0]), [None], children=arrays))
