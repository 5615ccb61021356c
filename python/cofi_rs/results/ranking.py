"""Ranked lists: recommendations and nearest neighbors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array
from cofi_rs.results.table import Table
from cofi_rs.results.text import format_unknown_ids


class Ranking(Table):
    """One list for each query, best first, as a table.

    The columns are user, item, score and rank for recommendations, and item (or user), neighbour,
    score and rank for neighbors. Ranks start at 1. Any `extra_columns` follow.

    Attributes
    ----------
    list_lengths : ndarray of uint32
        The number of rows of each query, in query order.
    unknown_users, unknown_items : list
        The ids in the call that the model has never seen.
    """

    def __init__(
        self,
        query_column: str,
        result_column: str,
        query_ids: Array | Callable[[], Array],
        lists: tuple[Array, Array, Array],
        result_ids: Ids,
        unknown_users: list[Any],
        unknown_items: list[Any],
        titles: Mapping[str, str] | None,
    ) -> None:
        # Indices are translated to ids lazily, when a column is read.
        self.columns: tuple[str, ...] = (query_column, result_column, "score", "rank")
        self._query_ids, self._result_ids = query_ids, result_ids
        self.list_lengths, self._result_indices, self._scores = lists
        self.unknown_users, self.unknown_items = unknown_users, unknown_items
        self.extra_columns: dict[str, Array] = {}
        self._titles = titles

    def add_column(self, name: str, values: Array) -> None:
        self.columns += (name,)
        self.extra_columns[name] = values

    def __len__(self) -> int:
        return len(self._result_indices)

    def _get_column(self, name: str, rows: slice) -> Array:
        if name in self.extra_columns:
            return self.extra_columns[name][rows]
        if name == "score":
            return self._scores[rows]
        if name == self.columns[1]:
            return self._result_ids.take(self._result_indices[rows])
        if name == "rank":
            starts = np.cumsum(self.list_lengths, dtype=np.int64) - self.list_lengths
            return (np.arange(1, len(self) + 1) - np.repeat(starts, self.list_lengths))[rows]
        query_ids = self._query_ids() if callable(self._query_ids) else self._query_ids
        return np.repeat(query_ids, self.list_lengths)[rows]

    def _format_notes(self) -> list[str]:
        return format_unknown_ids(self.unknown_users, self.unknown_items)
