"""Titles and other item attributes, keyed by id."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from cofi_rs.data import UNKNOWN, Ids
from cofi_rs.data.columns import Array
from cofi_rs.results.table import ColumnTable
from cofi_rs.state.arrays import decode_json, encode_json
from cofi_rs.state.metadata_index import MetadataIndex
from cofi_rs.state.metadata_table import TITLE_COLUMN as TITLE_COLUMN
from cofi_rs.state.metadata_table import (
    MetadataChanges,
    convert_cell,
    format_id,
)


@dataclass(eq=False)
class ItemMetadata:
    """An immutable table that is independent of the model's item indices.

    It therefore survives `fit`, and can describe items that the model does not know yet.
    """

    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each column, the JSON value of each item that has one, by its id as text. A column that
    a change does not affect keeps its identity."""
    _index: MetadataIndex | None = field(default=None, repr=False)

    def get_index(self, items: Ids) -> MetadataIndex:
        """Return the cache of encoded attributes for the indices of `items`."""
        index = self._index
        if index is None or index.items is not items:
            index = index.rebind_items(items) if index else MetadataIndex(self.columns, items)
            self._index = index
        return index

    def replace_column(self, name: str, values: Mapping[Any, Any]) -> ItemMetadata:
        """Return a copy whose column `name` holds only `values`, a mapping from item id."""
        column = dict(zip(map(format_id, values), values.values(), strict=True))
        return ItemMetadata({**self.columns, name: column})

    def merge_changes(self, changes: MetadataChanges) -> ItemMetadata:
        columns, effective_changes = dict(self.columns), {}
        for name, values in changes.items():
            old_column = columns.get(name, {})
            if all(old_column.get(key) == value for key, value in values.items()):
                continue
            effective_changes[name] = values
            column = columns[name] = {**old_column, **values}
            for key in (key for key, value in values.items() if value is None):
                del column[key]
        if not effective_changes:
            return self
        index = self._index and self._index.apply_changes(columns, effective_changes)
        return ItemMetadata(columns, index)

    def drop_items(self, item_ids: Iterable[Any]) -> ItemMetadata:
        deletions: dict[str, Any] = dict.fromkeys(map(format_id, item_ids))
        # The index is left behind, because it would retain the ids and values.
        return ItemMetadata(self.columns).merge_changes(dict.fromkeys(self.columns, deletions))

    def list_item_keys(self) -> list[str]:
        """Return the id, as text, of each item that has an attribute."""
        return list(dict.fromkeys(chain.from_iterable(self.columns.values())))

    @property
    def names(self) -> list[str]:
        """The attributes that at least one item has."""
        return [name for name, column in self.columns.items() if column]

    @property
    def titles(self) -> Mapping[str, str] | None:
        """The title of each item by its id as text."""
        return self.columns.get(TITLE_COLUMN)

    def get_column(self, name: str, items: Ids) -> dict[Any, Any]:
        """Return the value of each of `items` that has one, by id, in the order of `items`."""
        if not (column := self.columns.get(name)):
            return {}
        item_ids = items.values.tolist()
        pairs = zip(item_ids, map(column.get, map(str, item_ids)), strict=True)
        return {item: value for item, value in pairs if value is not None}

    def take_values(self, name: str, item_ids: Iterable[Any]) -> Array:
        """Return each item's value: numbers or booleans if all are, or else objects with None."""
        cells = list(map(self.columns[name].get, map(str, item_ids)))
        if (cell_types := set(map(type, cells))) in ({bool}, {int}, {float}, {int, float}):
            return np.array(cells)
        if list in cell_types:
            cells = [cell[:] if type(cell) is list else cell for cell in cells]
        return np.fromiter(cells, object, len(cells))

    def to_table(self, items: Ids) -> ColumnTable:
        """Return a row for each item with an attribute: those of `items` in order, then others."""
        keys = self.list_item_keys()
        indices = items.find(keys)
        unknown_keys = [keys[position] for position in np.flatnonzero(indices == UNKNOWN)]
        item_ids = items.take(np.sort(indices[indices != UNKNOWN]))
        if unknown_keys:
            item_ids = np.concatenate([item_ids, _convert_keys(unknown_keys, items)])
        columns = {name: self.take_values(name, item_ids.tolist()) for name in self.names}
        return ColumnTable({"item": item_ids, **columns})

    def serialize(self) -> Array:
        return encode_json(self.columns)

    @classmethod
    def deserialize(cls, array: Array) -> ItemMetadata:
        columns = decode_json(array)
        if not (isinstance(columns, dict) and all(isinstance(c, dict) for c in columns.values())):
            raise ValueError("item_metadata must map each column name to an object")
        if not all(isinstance(title, str) for title in columns.get(TITLE_COLUMN, {}).values()):
            raise ValueError("item_metadata holds a title that is not a string")
        for name, column in columns.items():
            cells = (cell for cell in column.values() if not _is_json_scalar(cell))
            if any(cell is None or convert_cell(cell) != cell for cell in cells):
                raise ValueError(f"item_metadata[{name!r}] holds a null or an empty list")
        return cls(columns)


def _is_json_scalar(cell: Any) -> bool:
    return isinstance(cell, (str, int)) or (isinstance(cell, float) and math.isfinite(cell))


def _convert_keys(keys: list[str], items: Ids) -> Array:
    """Return unknown ids in the type of `items`, or as text if one has no such form."""
    try:
        return items.append_new(Ids(keys, "item")).values[len(items) :]
    except ValueError:
        return np.array(keys, object)
