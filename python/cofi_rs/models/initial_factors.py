"""`fit(data, init=(X, W))`: initial item vectors and user vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array
from cofi_rs.data.ids import UNKNOWN
from cofi_rs.errors import Parameter, ParameterError, ParameterTypeError
from cofi_rs.features.side_features import Side
from cofi_rs.models.hyperparameters import MAX_FACTORS
from cofi_rs.state.training_data import TrainingData
from cofi_rs.state.vector_ids import get_row_ids
from cofi_rs.validation import as_real_array, cast_to_precision, validate_finite

_INIT = Parameter("init", is_subject=True)
_SIDES: tuple[Side, Side] = ("item", "user")


@dataclass(frozen=True)
class InitialFactors:
    """Each field has the items' value, and then the users'."""

    vectors: list[Array]
    row_ids: list[Ids | None]
    """None for rows in the order of the sorted ids of the data."""

    @classmethod
    def from_pair(cls, init: Any) -> InitialFactors:
        if not isinstance(init, (tuple, list)) or len(init) != 2:
            raise ParameterTypeError(
                _INIT,
                f" must be a fitted model or a pair (X, W) of arrays, got {type(init).__name__}",
            )
        factors = cls([], [])
        for index, (side, table) in enumerate(zip(_SIDES, init, strict=True)):
            factors.row_ids.append(_read_row_ids(table, side))
            vectors = cast_to_precision(as_real_array(f"init[{index}]", table, 2), np.float32)
            validate_finite(f"init[{index}]", vectors)
            factors.vectors.append(vectors)
        if not 1 <= factors.factor_count <= MAX_FACTORS:
            raise ParameterError(
                "the number of columns of ",
                _INIT,
                f" must be from 1 to {MAX_FACTORS:,}, got {factors.factor_count}",
            )
        return factors

    @property
    def factor_count(self) -> int:
        return int(self.vectors[0].shape[1])

    def align_rows(self, data: TrainingData, factor_count: int) -> tuple[Array, Array]:
        """Return X and W in the order of the ids of `data`."""
        items, users = map(_select_rows, self.vectors, self.row_ids, (data.items, data.users))
        expected = (len(data.items), factor_count), (len(data.users), factor_count)
        if (items.shape, users.shape) != expected:
            raise ParameterError(
                _INIT,
                f" must be (X, W) with the shapes {expected[0]} and {expected[1]}, a row for each "
                "item and each user in the order of their sorted ids; "
                f"got {items.shape} and {users.shape}",
            )
        return items, users


def _read_row_ids(table: Any, side: Side) -> Ids | None:
    """Return the ids of a model's own array, or the index of a frame unless that is the default."""
    if side in list(getattr(table, "columns", ())):
        raise ParameterError(
            _INIT, f" has a column {side!r} among its factors: make it the index of a pandas frame"
        )
    if hasattr(table, "iloc") and not np.array_equal(table.index, np.arange(len(table))):
        return Ids(table.index.to_numpy(), side)
    return get_row_ids(table)


def _select_rows(vectors: Array, row_ids: Ids | None, ids: Ids) -> Array:
    if row_ids is None:
        return vectors
    indices = row_ids.find_ids(ids)
    if len(missing := np.flatnonzero(indices == UNKNOWN)):
        raise ParameterError(
            _INIT,
            f" has no row for {ids.name} {ids.take(missing[:1]).item()!r}, and its rows are "
            "matched by id; a model as ",
            _INIT,
            " takes new ids",
        )
    return vectors[indices]
