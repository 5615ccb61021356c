"""Interactions and side features, indexed for a solver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cofi_rs import _core
from cofi_rs.data import Ids, Interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.interactions import compute_pair_keys
from cofi_rs.errors import Parameter, ParameterError, warn_at_caller
from cofi_rs.features.side_features import EncodedFeatures, Side
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.value_policy import OnDuplicate, validate_value_range

Columns: TypeAlias = tuple[Array, Array, Array]
"""User indices, item indices and float32 values."""

EMPTY_DATA_MESSAGE = "data holds no rows, so there is nothing to fit"


class RepeatedPairsWarning(UserWarning):
    """Some rows were superseded by a later row for the same user and item."""


@dataclass(frozen=True)
class TrainingData:
    """The rating matrix, with the ids and features that the fitted state needs beside it."""

    ratings: _core.Ratings | _core.ShardedRatings
    users: Ids
    items: Ids
    value_range: tuple[float, float]
    duplicate_count: int
    features: dict[Side, EncodedFeatures]
    time_scale: TimeScale | None = None

    def compute_keys(self) -> tuple[Array, Array]:
        """Return the hashes of the user ids and of the item ids, which key every random draw."""
        return self.users.id_map.compute_keys(), self.items.id_map.compute_keys()

    @property
    def feature_matrices(self) -> tuple[_core.Features | None, _core.Features | None]:
        """The encoded user features and item features."""
        matrices = {side: features.matrix for side, features in self.features.items()}
        return matrices.get("user"), matrices.get("item")


def build_training_data(
    data: Interactions,
    values: Array,
    on_duplicate: OnDuplicate,
    threads: int | None,
    feature_tables: dict[Side, Any] | None = None,
    max_duplicate_fraction: float = 1.0,
) -> TrainingData:
    """Index `data`, with `values` replacing `data.values`, and encode `feature_tables`."""
    if not len(data):
        raise ValueError(EMPTY_DATA_MESSAGE)
    ids, features = encode_side_features(data.users, data.items, feature_tables or {})
    shape, value_range = (len(ids["user"]), len(ids["item"])), validate_value_range(values)
    columns = data.user_index, data.item_index, values.astype(np.float32, copy=False)
    time_scale = TimeScale.from_times(data.times)
    time_offsets = time_scale.to_offsets(data.times) if time_scale else None
    ratings = _core.Ratings(columns, shape, on_duplicate, threads, time_offsets)
    duplicate_count = len(data) - count_ignored_rows(values, on_duplicate) - len(ratings)
    if duplicate_count and on_duplicate in ("latest", "signed"):
        # Row order matters only among duplicates, so data without any is never sorted.
        if data.times is not None:
            del ratings
            columns, time_offsets = sort_events(columns, data.times, time_scale)
            ratings = _core.Ratings(columns, shape, on_duplicate, threads, time_offsets)
        if on_duplicate == "latest":
            report_fit_duplicates(duplicate_count, len(data), max_duplicate_fraction)
    users, items = ids["user"], ids["item"]
    return TrainingData(ratings, users, items, value_range, duplicate_count, features, time_scale)


def encode_side_features(
    users: Ids, items: Ids, feature_tables: dict[Side, Any]
) -> tuple[dict[Side, Ids], dict[Side, EncodedFeatures]]:
    """Return each side's ids, extended by those only in its feature table, and the features."""
    ids: dict[Side, Ids] = {"user": users, "item": items}
    features = {
        side: EncodedFeatures.from_table(table, ids[side]) for side, table in feature_tables.items()
    }
    return ids | {side: encoded.ids for side, encoded in features.items()}, features


def report_fit_duplicates(duplicate_count: int, row_count: int, max_fraction: float) -> None:
    """Warn about superseded rows, or raise ValueError above `max_fraction` of all rows."""
    if duplicate_count > max_fraction * row_count:
        raise ParameterError(
            f"{duplicate_count:,} of {row_count:,} rows repeat a user and item: pass ",
            Parameter("on_duplicate", "count"),
            " if each row is an impression, or ",
            Parameter("on_duplicate", "latest"),
            " if a later label replaces an earlier one",
        )
    warn_about_duplicates(duplicate_count, row_count)


def warn_about_duplicates(duplicate_count: int, row_count: int) -> None:
    message = f"{duplicate_count:,} of {row_count:,} rows repeat a user and item; the latest counts"
    warn_at_caller(RepeatedPairsWarning(message))


def count_ignored_rows(values: Array, on_duplicate: OnDuplicate) -> int:
    """Count the implicit rows with value 0, which are neither matrix entries nor duplicates."""
    is_implicit = on_duplicate in ("sum", "signed")
    return len(values) - int(np.count_nonzero(values)) if is_implicit else 0


def count_duplicates(data: Interactions, on_duplicate: OnDuplicate) -> int:
    pair_keys = compute_pair_keys(data)
    if count_ignored_rows(data.values, on_duplicate):
        pair_keys = pair_keys[data.values != 0]
    pair_keys.sort()
    return int(np.count_nonzero(pair_keys[1:] == pair_keys[:-1]))


def sort_events(
    columns: Columns, times: Array | None, time_scale: TimeScale | None = None
) -> tuple[Columns, Array | None]:
    """Stably sort `columns` by `times`, and return them with the times' offsets on `time_scale`."""
    if times is None or not len(times):
        return columns, None
    users, items, values = columns
    order = np.argsort(times, kind="stable")
    time_offsets = time_scale.to_offsets(times[order]) if time_scale else None
    return (users[order], items[order], values[order]), time_offsets
