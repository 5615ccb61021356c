"""A JSON file as a `Table`."""

from __future__ import annotations

import json
import re
from typing import Any

from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.parsing.table import (
    build_layout_error,
)
from cofi_rs.data.reading.sql_table import SqlTable
from cofi_rs.data.reading.text_file import MAX_LINE_BYTES, TextFile, validate_line_lengths
from cofi_rs.data.sql import QueryError, quote_literal


class JsonTable(SqlTable):
    """JSON Lines or an array of objects. The keys of all records are the columns."""

    is_point_ambiguous = False
    row_name = "record"
    layout_hint = build_layout_error("; if a record holds several rows", "Nested JSON")

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        super().__init__(options)
        try:
            is_document = re.match(r"\s*\{\s*\n", file.head)
            structure = None if is_document else self._fetch_structure(file)
        except QueryError:
            file.replace_text(file.read_text())
            structure = self._fetch_structure(file)
        if not isinstance(structure, dict):
            raise build_layout_error(
                "expected a JSON object per line, or an array of them", "Nested JSON"
            )
        self.names, self.text_sql, self.notes = [], [], file.notes
        self._add_fields(structure, "", "")

    def _fetch_structure(self, file: TextFile) -> Any:
        layout = "array" if file.head.lstrip().startswith("[") else "newline_delimited"
        if layout != "array":
            validate_line_lengths(file.head)
        self.source = (
            f"read_json_objects({quote_literal(file.path)}, format = '{layout}', compression = "
            f"'uncompressed', maximum_object_size = {MAX_LINE_BYTES}, hive_partitioning = false)"
        )
        return json.loads(self.run_query("json_group_structure(json)::VARCHAR")[0].texts[0] or "0")

    def _add_fields(self, structure: dict[str, Any], prefix: str, parent_pointer: str) -> None:
        for key, field_type in structure.items():
            pointer = f"{parent_pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if isinstance(field_type, dict):
                self._add_fields(field_type, f"{prefix}{key}.", pointer)
                continue
            sql = f"(json ->> {quote_literal(pointer)})"
            if isinstance(field_type, list):
                self.list_columns |= {len(self.names)}
            elif field_type in ("DOUBLE", "JSON"):  # JSON does not distinguish 3.0 from 3.
                sql = rf"regexp_replace({sql}, '^(-?\d{{1,15}})\.0$', '\1')"
            if field_type == "DOUBLE" and self.options.decimal == ",":
                sql = f"replace({sql}, '.', ',')"
            self.names.append(prefix + key.strip())
            self.text_sql.append(sql)
