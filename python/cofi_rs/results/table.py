"""The base class of tabular results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from cofi_rs.data.columns import Array, to_polars
from cofi_rs.results.display import Displayable, DisplayTable
from cofi_rs.results.text import MAX_DISPLAY_ROWS, DisplayColumn

if TYPE_CHECKING:
    import pandas
    import polars

_ITEM_COLUMNS = ("item", "neighbour")


class Table(Displayable):
    """Named columns. ``table["score"]`` is an array, and iterating gives a tuple for each row."""

    columns: tuple[str, ...]
    _titles: Mapping[str, str] | None = None
    """The title of each item by its id as text. Titles are displayed, but are not a column."""

    def __len__(self) -> int:
        raise NotImplementedError

    def _get_column(self, name: str, rows: slice) -> Array:
        raise NotImplementedError

    def _format_notes(self) -> list[str]:
        return []

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise KeyError(f"the columns are {', '.join(self.columns)}; got {name!r}")
        return self._get_column(name, slice(None))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        rows = zip(*(self[name].tolist() for name in self.columns), strict=True)
        return map(_create_row_type(self.columns), rows)

    def to_dict(self) -> dict[str, Array]:
        return {name: self[name] for name in self.columns}

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self.to_dict())

    def to_polars(self) -> polars.DataFrame:
        import polars

        columns, typed_columns = self.to_dict(), []
        for name, column in columns.items():
            # Tags, and numbers with missing values, are objects that must not become text.
            if column.dtype == object and not set(map(type, column)) & {str}:
                typed_columns.append(polars.Series(name, column.tolist(), strict=False))
                columns[name] = np.full(len(column), None)
        frame = to_polars(columns)
        return frame.with_columns(series for series in typed_columns if series.dtype != polars.Null)

    def _build_display_table(self) -> DisplayTable:
        columns: list[DisplayColumn] = []
        for name in self.columns:
            values = self._get_column(name, slice(MAX_DISPLAY_ROWS)).tolist()
            columns.append((name, values))
            if self._titles and name in _ITEM_COLUMNS and "title" not in self.columns:
                titles = [self._titles.get(str(item), "") for item in values]
                if any(titles):
                    columns.append(("title", titles))
        hidden_row_count = len(self) - MAX_DISPLAY_ROWS
        ellipsis = [f"... {hidden_row_count:,} more rows"] if hidden_row_count > 0 else []
        return DisplayTable(columns, [*ellipsis, *self._format_notes()])


@lru_cache(maxsize=64)
def _create_row_type(columns: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """Return a tuple type with `_fields`, from which `pandas.DataFrame` takes its column names.

    `namedtuple` would reject a column name that is not an identifier.
    """

    class Row(tuple[Any, ...]):
        __slots__ = ()
        _fields = columns

        def __reduce__(self) -> tuple[Any, ...]:
            return tuple, (tuple(self),)

    return Row


class ColumnTable(Table):
    """A table of arrays that are already in memory."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.columns, self._arrays = tuple(arrays), arrays

    def __len__(self) -> int:
        return len(self._arrays[self.columns[0]])

    def _get_column(self, name: str, rows: slice) -> Array:
        return self._arrays[name][rows]
