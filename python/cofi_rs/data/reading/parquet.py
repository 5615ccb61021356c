"""A Parquet file as a `Table`. Nested fields and partition keys are columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.reading.sql_table import SqlTable
from cofi_rs.data.sql import connect, quote_literal, translate_errors

_LIST_TYPES = ("list", "array", "map")
_NATIVE_TYPES = {
    "boolean|u?(tinyint|smallint|integer)|bigint": "BIGINT",
    "float|double|decimal": "DOUBLE",
    "timestamp.*ns": "TIMESTAMP_NS",
    "date|timestamp(?!.*ns$).*": "TIMESTAMP",
}


class ParquetTable(SqlTable):
    is_point_ambiguous = False

    def __init__(self, path: Path, options: ReadOptions, partition: Mapping[str, str]) -> None:
        super().__init__(options)
        self.source = f"read_parquet({quote_literal(path)}, hive_partitioning = false)"
        with connect() as session, translate_errors():
            relation = session.sql(f"FROM {self.source}")
            fields = list(_flatten_fields(zip(relation.columns, relation.types, strict=True)))
        self.names = [name.strip() for name, _, _ in fields]
        self.text_sql = [_build_text_sql(sql, type_id) for _, sql, type_id in fields]
        self.native_sql = {
            index: f"{sql}::{native_type}"
            for index, (_, sql, type_id) in enumerate(fields)
            for pattern, native_type in _NATIVE_TYPES.items()
            if re.fullmatch(pattern, type_id)
        }
        type_ids = list(enumerate(type_id for _, _, type_id in fields))
        self.declared_text_columns = frozenset(i for i, t in type_ids if t == "varchar")
        self.list_columns = frozenset(i for i, t in type_ids if t in _LIST_TYPES)
        partition = {key: text for key, text in partition.items() if key not in self.names}
        self.names += partition
        self.text_sql += map(quote_literal, partition.values())
        self.partition_columns = frozenset(range(len(fields), len(self.names)))


def _flatten_fields(fields: Any, name: str = "", sql: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the dotted name, the SQL expression and the type id of each non-struct field."""
    for key, field_type in fields:
        field_sql = sql + '"' + key.replace('"', '""') + '"'
        if field_type.id == "struct":
            yield from _flatten_fields(field_type.children, f"{name}{key}.", f"({field_sql}).")
        else:
            yield name + key, field_sql, field_type.id


def _build_text_sql(sql: str, type_id: str) -> str:
    if type_id in ("float", "double"):
        # A whole float too large to be exact gets an exponent, which marks it as rounded.
        limit = 2 ** (24 if type_id == "float" else 53)
        return (
            f"CASE WHEN isnan({sql}) THEN NULL "
            f"WHEN {sql} != floor({sql}) THEN {sql}::DOUBLE::VARCHAR WHEN abs({sql}) < {limit} "
            f"THEN {sql}::BIGINT::VARCHAR ELSE printf('%.16e', {sql}) END"
        )
    return {
        "decimal": rf"regexp_replace({sql}::VARCHAR, '\.0+$', '')",
        "blob": f"coalesce(try(decode({sql})), {sql}::VARCHAR)",
        **dict.fromkeys(_LIST_TYPES, f"to_json({sql})::VARCHAR"),
    }.get(type_id, f"{sql}::VARCHAR")
