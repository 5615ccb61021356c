"""Parsing the cells of a feature column as numbers, texts, tags or vectors."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from cofi_rs.data.columns import Array, is_missing
from cofi_rs.features.table import Cells

LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)


def parse_numbers(cells: Cells, label: str) -> Array:
    try:
        return np.array(cells, dtype=np.float64).reshape(len(cells))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{label} held numbers in the fit, but now does not: {error}") from None


def parse_texts(cells: Cells) -> list[str]:
    return ["" if is_missing(cell) else str(cell) for cell in cells]


def count_tags(cells: Cells, label: str, splits_commas: bool) -> Counter[str]:
    """Return the number of rows that have each tag."""
    return Counter(chain.from_iterable(parse_tags(cells, label, splits_commas)))


def parse_tags(cells: Cells, label: str, splits_commas: bool) -> list[set[str]]:
    def split_cell(cell: Any) -> Any:
        if isinstance(cell, str):
            return (cell.replace(",", "|") if splits_commas else cell).split("|")
        return cell if isinstance(cell, LIST_TYPES) else [cell]

    def normalize_tag(tag: Any, row: int) -> str:
        if isinstance(tag, (dict, *LIST_TYPES)):
            raise TypeError(f"{label}: row {row} holds the nested value {cells[row]!r}")
        if isinstance(tag, (float, np.floating)) and tag.is_integer():
            tag = int(tag)  # Dataframes convert integers to floats if a value is missing.
        return "" if is_missing(tag) else str(tag).strip().casefold()

    return [
        {normalize_tag(tag, row) for tag in split_cell(cell)} - {""}
        for row, cell in enumerate(cells)
    ]


def parse_vectors(cells: Cells, label: str, length: int) -> tuple[Array, Array]:
    """Return the rows that are not missing, and their vectors."""
    rows = [row for row, cell in enumerate(cells) if not is_missing(cell)]
    vectors = np.empty((len(rows), length))
    for vector, row in zip(vectors, rows, strict=True):
        if has_length := isinstance(cells[row], LIST_TYPES) and len(cells[row]) == length:
            vector[:] = parse_numbers(list(cells[row]), label)
        if not (has_length and np.isfinite(vector).all()):
            raise ValueError(f"{label}: row {row} must be missing or hold {length} finite numbers")
    return np.array(rows, dtype=np.int64), vectors
