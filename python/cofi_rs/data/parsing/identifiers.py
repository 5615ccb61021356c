"""Id columns: placeholders for a missing id, and the conversion of text to `Ids`."""

from __future__ import annotations

import re

import numpy as np

from cofi_rs._core import TextEncoder
from cofi_rs.data.columns import Array
from cofi_rs.data.encoding import normalize_unicode
from cofi_rs.data.ids import UNKNOWN, Ids, compact_ids
from cofi_rs.data.parsing.column import Column
from cofi_rs.data.parsing.table import CellError, build_layout_error

MAX_PLACEHOLDER_SHARE = 0.02
"""Among text ids, a placeholder in a smaller share of the rows may be a real name or title."""
LIST_PROBLEM = build_layout_error("holds a list or a record instead of an id", "Lists in cells")

_WORDS = r"""- -- ? \N NA N/A #N/A NaN <NA> null (null) none (none) nil undefined unknown (unknown)
    missing anonymous anon guest [deleted] #REF! #VALUE! #DIV/0! #NAME? (blank) total
    00000000-0000-0000-0000-000000000000"""
_CASES = (str, str.lower, str.upper, str.title)
_PLACEHOLDERS = sorted({case(word) for word in [*_WORDS.split(), "(not set)"] for case in _CASES})
_INTEGER = re.compile(r"-?\d+(\.0)?")
# Up to 15 digits, a float64 holds every integer.
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})\.0")
_INVALID_ID = re.compile(
    r"""(?P<rounded>-?\d([.,]\d+[eE]\+?|[eE]\+)\d+$|-?\d{16,}\.0$)
    |(?P<list>[\[(]\s*(['"].*['"],?|\d+([,\s]+\d+)+)\s*[\])]$|\{\s*['"].*:.*\}$)""",
    re.VERBOSE,
)


def find_placeholders(column: Column, policy: str) -> list[str]:
    """Return the non-empty cells that mean "no id" under the `on_missing_id` policy."""
    ids = column.cells

    def select_present(candidates: list[str]) -> list[str]:
        return list(np.compress(ids.find(candidates) != UNKNOWN, candidates).tolist())

    placeholders = select_present(_PLACEHOLDERS)
    # -1 and 0 are ordinary ids if their neighbors are ids too.
    for code, neighbors in ((-1, range(-99, -1)), (0, range(1, 100))):
        variants = select_present([f"{code}", f"{code}.0"]) if code or len(ids) > 20 else []
        if variants and not select_present([f"{n}{end}" for n in neighbors for end in ("", ".0")]):
            placeholders += variants
    is_ambiguous = policy == "error" and placeholders and _may_be_missing_ids(column, placeholders)
    return placeholders if is_ambiguous or policy == "drop" else []


def _may_be_missing_ids(column: Column, placeholders: list[str]) -> bool:
    """Return whether `placeholders` are frequent, or are the only non-numbers of `column`."""
    row_count = len(column.find_texts(placeholders))
    # -1 may be a deliberate id for one user. It does harm only by merging the rows of several.
    if all(map(_INTEGER.fullmatch, placeholders)) and min(row_count, len(column.cells)) < 3:
        return False
    if row_count > MAX_PLACEHOLDER_SHARE * len(column.get_codes()):
        return True
    other_ids = set(column.texts) - {"", *placeholders}
    return bool(set(placeholders) - {"0", "0.0"}) and all(map(_INTEGER.fullmatch, other_ids))


def validate_ids(column: Column) -> None:
    """Raise `CellError` for a rounded float or a serialized list in a dictionary column."""
    if column.cells.dtype != object or column.is_declared_text:
        return
    for match in filter(None, map(_INVALID_ID.match, column.texts)):
        rounded = "is a rounded number, so distinct ids may have merged: export them as text"
        for row in column.find_texts([match.string])[:1]:
            raise CellError(row, "{}", rounded if match["rounded"] else LIST_PROBLEM)


def parse_ids(column: Column, role: str) -> tuple[Ids, Array]:
    """Return the sorted ids of a dictionary column, and each row's index into them.

    Undeclared text becomes integers if every cell is a canonical integer, or every one ends in .0.
    """
    ids, codes = column.cells, column.get_codes()
    if column.has_unused_cells:
        ids, codes = compact_ids(ids, codes.copy())
    id_map = ids.id_map
    if ids.dtype == object and not column.is_declared_text:
        texts = ids.values.tolist()
        if all(map(_WHOLE_FLOAT.fullmatch, texts)):
            texts = [text.removesuffix(".0") for text in texts]
        if all(map(_INTEGER.fullmatch, texts)):
            encoder = TextEncoder()
            encoder.push_list(texts)
            id_map, new_codes = encoder.finish(True, prefer_integers=True)
            codes = new_codes.take(codes)
    id_map, codes = normalize_unicode(id_map, codes, sort=True)
    return Ids.from_map(id_map, role), codes
