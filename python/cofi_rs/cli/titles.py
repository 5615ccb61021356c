"""Item titles: reading --items, resolving title arguments to ids, and adding titles to results."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from functools import cached_property
from typing import Any

import numpy as np

from cofi_rs.cli import input_options
from cofi_rs.cli.item_metadata import apply_metadata_tables, read_metadata_tables
from cofi_rs.cli.messages import print_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import UNKNOWN, Ids
from cofi_rs.data.column_detection import normalize_column_name, resolve_column_index
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing import is_number
from cofi_rs.data.titles import TitleIndex
from cofi_rs.models import Model
from cofi_rs.validation import format_list

_MAX_SUGGESTIONS = 3
_MAX_LISTED_ITEMS = 10
# In order of precedence.
_TITLE_COLUMN_SUFFIXES = (("title",), ("name",), ("label", "description"))
_TITLE_COLUMN_BY_ID_COLUMN = {"item": "title", "neighbour": "neighbour_title"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("titles and attributes").add_argument
    add("--items", type=expand_path, metavar="FILE", help="item ids, titles and any attributes")
    add("--title-column", metavar="COLUMN", help="the column of titles, if that is ambiguous")
    add("--item-metadata", type=expand_path, metavar="FILE", help="item ids and attributes")
    input_options.add_side_file_arguments(parser)


def get_title_keyword(options: Namespace) -> str | bool:
    """Return `title` for `read`. The input has the titles unless --items names another file."""
    input_paths = list(map(os.path.realpath, options.files))
    if options.no_titles or (options.items and os.path.realpath(options.items) not in input_paths):
        return False
    return options.title_column or True


def read_titles(options: Namespace, item_ids: Ids | None) -> dict[Any, str]:
    """Return the titles in the --items file by id. At least one id must be in `item_ids`."""
    path = options.items
    if path is None:
        if options.title_column is not None:
            raise ValueError("--title-column requires --items")
        return {}
    table = input_options.read_side_file(path, "item", options, as_text=True)
    if options.title_column is None:
        column_name = _detect_title_column(table, path)
    else:
        names = list(table)
        column_name = names[resolve_column_index(options.title_column, names, "--title-column")]
    rows = zip(table["item"].tolist(), table[column_name].tolist(), strict=True)
    pairs = [(item, title) for item, title in rows if title is not None]
    titles: dict[Any, str] = dict(pairs)
    if renamed := {item for item, title in pairs if titles[item] != title}:
        print_message(
            f"{path}: items with several titles, of which the last is used: {len(renamed):,}"
        )
    if not titles:
        raise ValueError(f"{path} contains no titles")
    if item_ids is not None and (item_ids.find(list(titles)) == UNKNOWN).all():
        raise ValueError(
            f"{path} has a title for none of the items: its ids are {format_list(list(titles), 3)}"
            f", but the item ids are {format_list(item_ids.values.tolist(), 3)}"
        )
    return titles


def override_titles(model: Model, options: Namespace) -> None:
    """Replace the titles of a fitted model by those of --items, and merge any attributes."""
    if titles := read_titles(options, model.state_.items):
        model.set_titles(titles)
    apply_metadata_tables(model, read_metadata_tables(options))


def _detect_title_column(table: dict[str, Array], path: str) -> str:
    # The first column holds the ids.
    names = {name: normalize_column_name(name) for name in list(table)[1:]}
    for suffixes in _TITLE_COLUMN_SUFFIXES:
        suffix_matches = [name for name in names if names[name].endswith(suffixes)]
        exact_matches = [name for name in names if names[name].removeprefix("item") in suffixes]
        if len(matches := exact_matches or suffix_matches) == 1:
            return matches[0]
    text_columns = [name for name in names if not all(map(is_number, filter(None, table[name])))]
    # In a file without a header, the column names are indices.
    if len(text_columns) == 1 or (text_columns and text_columns[0].isdecimal()):
        name = text_columns[0]
        print_message(f"titles: column {name!r} of {path} (--title-column overrides this)")
        return name
    raise ValueError(f"{path}: pass --title-column with one of {format_list(list(table))}")


class ItemResolver:
    """Maps between the item ids and the titles of a fitted model."""

    def __init__(self, model: Model) -> None:
        self._ids = model.state_.items
        self._titles = model.titles_
        self._state = model.state_

    @cached_property
    def _title_index(self) -> TitleIndex:
        return self._state.get_title_index()

    def resolve_items(self, texts: list[str] | None) -> list[Any] | None:
        return [self.resolve_item(text) for text in texts] if texts else None

    def resolve_item(self, text: str) -> Any:
        """Return the id that `text` matches: as an id, an exact title or a normalized title."""
        matches = [item for item, title in self._titles.items() if title == text]
        if (index := self._ids.find_one(text)) != UNKNOWN:
            item = self._ids.take([index]).item()
            if matches and item not in matches:
                print_message(
                    f"{text!r} is taken as an id; the item with that title has the id "
                    f"{matches[0]!r}"
                )
            return item
        if not matches:
            # The index also holds the ids of untitled items. An id must match exactly, because
            # "A-1" and "a1" can be distinct items.
            items = self._ids.take(self._title_index.find_by_title(text)).tolist()
            matches = [item for item in items if item in self._titles]
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = self._format_items(matches)
            raise ValueError(f"{text!r} matches several items; pass an id: {choices}")
        suggestions = self._format_items(self._find_close_matches(text))
        hint = f"; close matches: {suggestions}" if suggestions else ""
        raise ValueError(f"unknown item {text!r}{hint}")

    def has_exact_match(self, text: str) -> bool:
        return self._ids.find_one(text) != UNKNOWN or text in self._titles.values()

    def _find_close_matches(self, text: str) -> list[Any]:
        has_text_labels = bool(self._titles) or self._ids.dtype == object
        if not (text.strip() and has_text_labels):
            return []
        indices = self._title_index.find_matches(text, _MAX_SUGGESTIONS)
        return list(self._ids.take(indices).tolist())

    def _format_items(self, items: list[Any]) -> str:
        return ", ".join(
            f"{self._titles[item]!r} (id {item!r})" if item in self._titles else repr(item)
            for item in items[:_MAX_LISTED_ITEMS]
        )

    def add_titles(self, columns: dict[str, Array], *, replace_ids: bool) -> dict[str, Array]:
        """Return `columns` with a title column after each item column, or replacing its ids."""
        if not self._titles:
            return columns
        # Unknown ids are clamped to the index of the trailing None.
        titles_by_index = np.array(
            [*map(self._titles.get, self._ids.values.tolist()), None], object
        )
        result = {}
        for name, column in columns.items():
            result[name] = column
            if name in _TITLE_COLUMN_BY_ID_COLUMN:
                titles = titles_by_index[np.minimum(self._ids.find(column), len(self._ids))]
                if replace_ids:
                    result[name] = np.where(titles.astype(bool), titles, column)
                else:
                    result[_TITLE_COLUMN_BY_ID_COLUMN[name]] = titles
        return result
