"""Parquet files as a Dask dataframe, with the parts and partition values that `read` finds."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import fsspec
import pandas
import pyarrow
import pyarrow.parquet
from dask.dataframe import from_map
from fsspec.core import has_magic

from cofi_rs.data.column_detection import detect_column_role
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.identifiers import parse_ids
from cofi_rs.data.reading.sources import is_data_part, parse_partitions
from cofi_rs.validation import format_list

_PARTITION_ROW_COUNT = 2_000_000


class Part(NamedTuple):
    """Consecutive rows of one file."""

    filesystem: Any
    path: str
    partition: dict[str, Any]
    names: list[str]
    """The top-level columns, including those of `partition`."""
    row_groups: list[int]
    first_row: int
    rows: range | None = None
    """Only these rows, counted from the start of `row_groups`."""


def list_parts(sources: list[str]) -> list[Part]:
    """Return the non-empty parts of the files, directories and glob patterns in `sources`."""
    files = []
    for source, partition in zip(sources, parse_partitions(sources, None), strict=True):
        filesystem, root = fsspec.core.url_to_fs(source)
        if filesystem.isdir(root):
            paths = [
                p for p in filesystem.find(root) if is_data_part(PurePosixPath(p[len(root) :]))
            ]
            paths = sorted(filter(filesystem.size, paths), key=PurePosixPath)
            partitions = parse_partitions(paths, root)
        elif has_magic(root) and not filesystem.exists(root):
            paths = sorted(filesystem.glob(root))
            partitions = parse_partitions(paths, None) if paths else []
        else:
            paths, partitions = [root], [partition]
        files += [(filesystem, *pair) for pair in zip(paths, partitions, strict=True)]
    _convert_integer_partitions([partition for _, _, partition in files])
    with ThreadPoolExecutor() as executor:
        parts = list(chain.from_iterable(executor.map(lambda file: _split_file(*file), files)))
    return _halve_part(parts[0]) if len(parts) == 1 else parts


def _halve_part(part: Part) -> list[Part]:
    """Split the only part of the data, so that no worker reads all rows."""
    row_count = pyarrow.parquet.read_metadata(part.path, filesystem=part.filesystem).num_rows
    halves = range((row_count + 1) // 2), range((row_count + 1) // 2, row_count)
    return [part._replace(first_row=rows.start, rows=rows) for rows in halves if rows]


def _convert_integer_partitions(partitions: list[dict[str, Any]]) -> None:
    for key in {key for partition in partitions for key in partition}:
        members = [partition for partition in partitions if partition.get(key)]
        ids, codes = parse_ids(Column.from_texts([partition[key] for partition in members]), key)
        for partition, value in zip(members, ids.take(codes).tolist(), strict=True):
            partition[key] = value


def _split_file(filesystem: Any, path: str, partition: dict[str, Any]) -> list[Part]:
    try:
        metadata = pyarrow.parquet.read_metadata(path, filesystem=filesystem)
    except pyarrow.ArrowInvalid:
        raise ValueError(f"{path} is not Parquet") from None
    names = metadata.schema.to_arrow_schema().names
    partition = {key: value for key, value in partition.items() if key not in names}
    parts: list[Part] = []
    row_count = 0
    for index in range(metadata.num_row_groups if metadata.num_rows else 0):
        if not parts or row_count - parts[-1].first_row >= _PARTITION_ROW_COUNT:
            parts.append(Part(filesystem, path, partition, [*names, *partition], [], row_count))
        parts[-1].row_groups.append(index)
        row_count += metadata.row_group(index).num_rows
    return parts


def load_part(part: Part, names: list[str] | None = None, *, is_sample: bool = False) -> Any:
    """Read the columns `names` (by default all) as a pandas frame, or only their first rows."""
    with part.filesystem.open(part.path) as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        stored_names = names and [name for name in names if name not in part.partition]
        if is_sample:
            table = pyarrow.table(next(file.iter_batches(500, part.row_groups, stored_names)))
        elif part.rows is not None:
            batches = file.iter_batches(row_groups=part.row_groups, columns=stored_names)
            table = pyarrow.Table.from_batches(list(_slice_batches(batches, part.rows)))
        else:
            table = file.read_row_groups(part.row_groups, stored_names)
    for key, value in part.partition.items():
        if names is None or key in names:
            table = table.append_column(key, pyarrow.repeat(value, len(table)))
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype, ignore_metadata=True)
    frame = frame if names is None else frame[names]
    frame.attrs = {"path": part.path, "first_row": part.first_row + 1}
    return frame


def _slice_batches(batches: Iterator[Any], rows: range) -> Iterator[Any]:
    start = 0
    for batch in batches:
        if start + len(batch) > rows.start:
            yield batch[max(rows.start - start, 0) : rows.stop - start]
        start += len(batch)
        if start >= rows.stop:
            break


def create_frame(parts: list[Part], sample: Any, names: list[str]) -> Any:
    """Return the columns `names` of `parts`, all of which must have the same role columns."""

    def get_role_columns(part: Part) -> list[str]:
        return sorted(n for n in part.names if n in names or detect_column_role(n))

    expected = get_role_columns(parts[0])
    for part in parts:
        if (actual := get_role_columns(part)) != expected:
            raise ValueError(
                f"{parts[0].path} has the columns {format_list(expected)}, "
                f"but {part.path} has {format_list(actual)}"
            )
    create: Any = from_map
    meta = sample[names].iloc[:0]
    return create(load_part, parts, names=names, meta=meta, enforce_metadata=False)
