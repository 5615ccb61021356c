"""The ids of the rows of each `user_factors_` and `item_factors_` array that is still alive.

An update appends ids, so these rows need not be in the sorted order that `init=(X, W)` assumes.
"""

from __future__ import annotations

import weakref

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array

_ids_by_address: dict[int, Ids] = {}


def register_row_ids(vectors: Array, ids: Ids) -> Array:
    _ids_by_address[id(vectors)] = ids
    weakref.finalize(vectors, _ids_by_address.pop, id(vectors), None)
    return vectors


def get_row_ids(vectors: object) -> Ids | None:
    return _ids_by_address.get(id(vectors))
