"""Choosing the encoders of a feature column from its name and its values."""

from __future__ import annotations

import numbers
import re

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.features.cells import LIST_TYPES, count_tags
from cofi_rs.features.column_encoders import (
    BinEncoder,
    ColumnEncoder,
    CommaTagEncoder,
    EmbeddingEncoder,
    QuantileEncoder,
    TagEncoder,
    TextEncoder,
)
from cofi_rs.features.table import Cells

_CODE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|code|key|category|class|type|zip|postcode)$)|[a-z](?:Id|ID|Code)$"
)
_MIN_INTEGER_EMBEDDING_LENGTH = 4
_MAX_TAG_LENGTH = 32
"""In characters. Where the mean part of a cell is longer, the cell is a text."""
_MIN_SHARED_TAG_FRACTION = 0.3


def fit_column_encoders(
    name: str, cells: Cells, label: str, first_word_index: int
) -> list[ColumnEncoder]:
    """Return the encoders of one column, or none if it has no value that relates rows.

    `first_word_index` is the number of words in the encoders of all earlier columns.
    """
    encoders: list[ColumnEncoder]
    if isinstance(cells, np.ndarray):
        encoders = _fit_number_encoders(name, cells, label)
    elif length := _find_embedding_length(cells):
        encoders = [EmbeddingEncoder.fit(cells, label, length)]
    elif not all(cell is None or isinstance(cell, str) for cell in cells):
        encoders = [TagEncoder.fit(cells, label)]
    elif _has_tag_vocabulary(cells, label):
        has_bars = any(cell and "|" in cell for cell in cells)
        encoders = [(TagEncoder if has_bars else CommaTagEncoder).fit(cells, label)]
    else:
        encoders = [TagEncoder.fit(cells, label), TextEncoder.fit(cells, first_word_index)]
    return [encoder for encoder in encoders if encoder.width]


def _fit_number_encoders(name: str, cells: Array, label: str) -> list[ColumnEncoder]:
    values = cells[~np.isnan(cells)]
    distinct_count, has_missing = len(np.unique(values)), len(values) < len(cells)
    if distinct_count <= 2:
        return [BinEncoder.fit(values)] if distinct_count + has_missing > 1 else []
    if _CODE_NAME.search(name) and (values % 1 == 0).all():
        return [TagEncoder.fit(cells, label)]
    return [QuantileEncoder.fit(values), BinEncoder.fit(values)]


def _find_embedding_length(cells: Cells) -> int:
    """Return the length of the cells if they are embeddings, and 0 if they may be lists of tags."""
    lists = [cell for cell in cells if isinstance(cell, LIST_TYPES) and len(cell)]
    sample = [list(cell) for cell in lists[:100]]
    if not sample or not all(isinstance(value, numbers.Real) for value in sample[0]):
        return 0
    values = [float(value) for cell in sample for value in cell if isinstance(value, numbers.Real)]
    if any(value % 1 > 0 for value in values):
        return len(sample[0])
    # Lists of tag ids vary in length, and hold no id that is negative or repeated. Quantized
    # embeddings and multi-hot vectors do.
    length = len(sample[0])
    is_vector = (
        length >= _MIN_INTEGER_EMBEDDING_LENGTH
        and all(len(cell) == length for cell in lists)
        and len(values) == length * len(sample)
        and (any(value < 0 for value in values) or any(len(set(cell)) < length for cell in sample))
    )
    return length if is_vector else 0


def _has_tag_vocabulary(cells: Cells, label: str) -> bool:
    """Whether the parts between bars and commas are short, and mostly shared between rows."""
    counts = count_tags(cells, label, splits_commas=True)
    total_length = sum(len(tag) * count for tag, count in counts.items())
    shared_count = sum(count for count in counts.values() if count > 1)
    return (
        total_length <= _MAX_TAG_LENGTH * counts.total()
        and shared_count >= _MIN_SHARED_TAG_FRACTION * counts.total()
    )
