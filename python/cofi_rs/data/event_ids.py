"""The event ids of an export, with which it is matched to an event log."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from cofi_rs.data.column_detection import normalize_column_name, resolve_column_index
from cofi_rs.data.ids import Ids
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.data.reading.sources import list_data_parts, open_table
from cofi_rs.files import PathLike


def read_event_ids(
    paths: Iterable[PathLike], column: str | None, **dialect: Any
) -> list[Ids] | None:
    """Return each file's distinct cells in `column`, which by default is named like event_id.

    The result is None unless every file has that column.
    """
    id_sets = []
    groups = (list_data_parts(path) if path.is_dir() else [path] for path in map(Path, paths))
    for path in chain.from_iterable(groups):
        with open_table(path, ReadOptions(**dialect), "long") as table:
            names = list(map(normalize_column_name, table.names))
            if column is None and "eventid" not in names:
                return None
            index = resolve_column_index(column or names.index("eventid"), table.names, "event_id")
            id_sets.append(table.load_columns({index: "id"})[index].cells)
    return id_sets
