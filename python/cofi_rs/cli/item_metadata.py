"""Reading item attributes from the files of --items and --item-metadata."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from functools import reduce
from typing import Any

from cofi_rs.cli import input_options
from cofi_rs.cli.messages import print_message
from cofi_rs.data import Ids
from cofi_rs.data.parsing.numbers import BOOLEAN_BY_TEXT
from cofi_rs.models import Model
from cofi_rs.results import Table
from cofi_rs.state.item_metadata import ItemMetadata
from cofi_rs.state.metadata_table import TITLE_COLUMN, parse_metadata_table
from cofi_rs.state.tombstones import find_forgotten_ids


def read_metadata_tables(options: Namespace) -> list[dict[str, Any]]:
    """Return the tables for `update_item_metadata`, in the order in which they apply."""
    tables = []
    input_paths = list(map(os.path.realpath, getattr(options, "files", ())))
    if options.items is not None and os.path.realpath(options.items) not in input_paths:
        try:
            table = _read_attributes(options.items, options)
        except ValueError as error:
            print_message(f"only the titles of {options.items} are used: {error}")
        else:
            # In a file without a header, the column names are indices.
            names = [name for name in table if name != TITLE_COLUMN and not name.isdecimal()]
            tables.append({name: table[name] for name in names})
    if options.item_metadata is not None:
        tables.append(_read_attributes(options.item_metadata, options))
    return tables


def apply_metadata_tables(model: Model, tables: list[dict[str, Any]]) -> None:
    for table in tables:
        model.update_item_metadata(table)


def merge_metadata_tables(tables: list[dict[str, Any]], items: Ids) -> Table:
    """Return one table with the effect of applying `tables` in order."""
    changes = map(parse_metadata_table, tables)
    return reduce(ItemMetadata.merge_changes, changes, ItemMetadata()).to_table(items)


def drop_forgotten_metadata(model: Model) -> None:
    """Remove the metadata of the forgotten items, which a refit's input files can still have."""
    state = model.state_
    if len(tombstones := state.refit_record.tombstones["item"]):
        items = Ids(state.item_metadata.list_item_keys(), "item")
        model.forget(items=items.take(find_forgotten_ids(tombstones, items)), unknown="allow")


def _read_attributes(path: str, options: Namespace) -> dict[str, Any]:
    table: dict[str, Any] = input_options.read_side_file(path, "item", options)
    # This also keeps the customers of an order export from being stored as attributes.
    for item, row_count in Counter(table["item"].tolist()).most_common(1):
        if row_count > 1:
            raise ValueError(f"{path} has {row_count} rows for item {item!r}; attributes need one")
    # `read_table` gives numbers for a title such as 1984, and for true and false.
    for name, column in input_options.read_side_file(path, "item", options, as_text=True).items():
        if name == TITLE_COLUMN:
            table[name] = column
        elif name != "item":
            cells = [cell and cell.lower() for cell in column.tolist()]
            if set(cells) <= {*BOOLEAN_BY_TEXT, None}:
                table[name] = list(map(BOOLEAN_BY_TEXT.get, cells))
    return table
