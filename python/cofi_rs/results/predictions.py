"""The dense table of predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cofi_rs.data.columns import Array, to_polars
from cofi_rs.results.display import Displayable, DisplayTable
from cofi_rs.results.text import MAX_DISPLAY_ROWS

if TYPE_CHECKING:
    import pandas
    import polars

_MAX_DISPLAY_COLUMNS = 8


@dataclass(frozen=True, eq=False, repr=False)
class PredictionTable(Displayable):
    """A prediction for every user (rows) and item (columns); ``table[user, item]`` is one.

    Attributes
    ----------
    values : ndarray of float32
    users, items : ndarray
        The ids of the rows and of the columns.
    """

    values: Array
    users: Array
    items: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, pair: tuple[Any, Any]) -> float:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"the table takes [user, item], got [{pair!r}]")
        row, column = (
            _find_index(self.users, pair[0], "user"),
            _find_index(self.items, pair[1], "item"),
        )
        return float(self.values[row, column])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # NumPy 1 passes no `copy`, and does not accept None for it.
        if copy is None:
            return np.asarray(self.values, dtype)
        return np.array(self.values, dtype=dtype, copy=copy)

    def to_pandas(self) -> pandas.DataFrame:
        """Return a dataframe with the users as its index and the items as its columns."""
        import pandas

        index, columns = (
            pandas.Index(self.users, name="user"),
            pandas.Index(self.items, name="item"),
        )
        return pandas.DataFrame(self.values, index=index, columns=columns)

    def to_polars(self) -> polars.DataFrame:
        """Return a column "user" ("user_" if an item has that name) and one for each item."""
        import polars

        names, user_column = list(map(str, self.items)), "user"
        while user_column in names:
            user_column += "_"
        cells = polars.DataFrame(self.values, schema=names, orient="row")
        return to_polars({user_column: self.users}).hstack(cells)

    def _build_display_table(self) -> DisplayTable:
        visible_values = self.values[:MAX_DISPLAY_ROWS, :_MAX_DISPLAY_COLUMNS]
        columns = zip(
            self.items[:_MAX_DISPLAY_COLUMNS].tolist(), visible_values.T.tolist(), strict=True
        )
        size_note = f"... {len(self.users):,} users × {len(self.items):,} items"
        return DisplayTable(
            [("user", self.users[:MAX_DISPLAY_ROWS].tolist()), *columns],
            [size_note] if visible_values.shape != self.shape else [],
        )


def _find_index(ids: Array, id: Any, side: str) -> int:
    indices = np.flatnonzero(ids == id)
    if not len(indices):
        raise KeyError(f"the table has no {side} {id!r} (of type {type(id).__name__})")
    return int(indices[0])
