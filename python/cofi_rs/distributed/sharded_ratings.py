"""Building the training data of a cluster fit, with no process holding all of its rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.table import ReadReport
from cofi_rs.distributed.history_shards import HistoryShards, ShardedMatrix, build_sharded_matrix
from cofi_rs.distributed.partitions import encode_partitions, summarize_partitions
from cofi_rs.distributed.shuffle import build_history_shards, compute_shard_bounds
from cofi_rs.distributed.statistics import RatingStatistics, compute_statistics
from cofi_rs.distributed.workers import WorkerPool
from cofi_rs.errors import warn_at_caller, wrap_error
from cofi_rs.features.side_features import Side
from cofi_rs.state import ValuePolicy
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.training_data import (
    EMPTY_DATA_MESSAGE,
    TrainingData,
    encode_side_features,
    report_fit_duplicates,
)
from cofi_rs.state.value_policy import validate_value_range


@dataclass(frozen=True)
class ShardedRatings:
    """The cluster's counterpart of `_core.Ratings`. Rust reads its fields by name."""

    histories: HistoryShards
    """Has no shards if the fit needs only `matrix`."""
    matrix: ShardedMatrix | None
    """The ratings or labels. An implicit fit derives its confidences from `histories` instead."""
    statistics: RatingStatistics
    """Statistics of the input values, after duplicates are merged."""
    fingerprints: Array
    """The fingerprint of each user's items, against which the model checks later histories."""

    def __len__(self) -> int:
        return self.statistics.summary.entry_count

    def compute_std(self, threads: int | None) -> float:
        return self.statistics.summary.std_dev


@contextmanager
def build_sharded_training_data(
    client: Any,
    data: Any,
    value_policy: ValuePolicy,
    feature_tables: dict[Side, Any],
    needs_histories: bool,
) -> Iterator[TrainingData]:
    """Run `build_training_data` on a cluster. The workers keep the shards until the block ends."""
    with WorkerPool(client) as pool:
        yield _shard_training_data(pool, data, value_policy, feature_tables, needs_histories)


def _shard_training_data(
    pool: WorkerPool,
    data: Any,
    value_policy: ValuePolicy,
    feature_tables: dict[Side, Any],
    needs_histories: bool,
) -> TrainingData:
    partitions, dropped_rows = encode_partitions(pool, data, value_policy)
    summary_future = summarize_partitions(pool, partitions)
    if (summary := summary_future.result()) is None:
        raise ValueError(EMPTY_DATA_MESSAGE)
    for line in ReadReport(dropped_rows=dropped_rows.result()).lines:
        warn_at_caller(UserWarning(str(line)))
    del dropped_rows
    try:
        # Partitions that are each valid may conflict, as labels {0, 1} do with {-1, 1}.
        value_range = validate_value_range(value_policy.convert_values(summary.extreme_values))
    except ValueError as error:
        raise wrap_error("among the partitions' minimum and maximum values: ", error) from None
    ids, features = encode_side_features(summary.users, summary.items, feature_tables)
    row_count, item_count = int(summary.rows_per_user.sum()), len(ids["item"])

    shard_count = pool.assign_shards(row_count)
    # Users who appear only in a feature table go into the last shard.
    user_bounds = [*compute_shard_bounds(summary.rows_per_user, shard_count)[:-1], len(ids["user"])]
    is_implicit = value_policy.kind == "implicit"
    time_scale = TimeScale.from_times(summary.sample_times) if is_implicit else None
    on_duplicate = value_policy.on_duplicate
    history_shards = build_history_shards(
        pool, partitions, summary_future, user_bounds, item_count, on_duplicate, time_scale
    )
    del partitions, summary_future  # Lets Dask free each partition once it is split.
    ratings = _describe_shards(pool, history_shards, item_count, is_implicit)
    duplicate_count = row_count - summary.ignored_row_count - len(ratings)
    if on_duplicate == "signed":
        ratings = _select_likes(ratings)
    if not needs_histories:
        ratings = replace(ratings, histories=HistoryShards(pool, []))
    if duplicate_count and on_duplicate == "latest":
        report_fit_duplicates(duplicate_count, row_count, value_policy.max_duplicate_fraction)
    users, items = ids["user"], ids["item"]
    return TrainingData(ratings, users, items, value_range, duplicate_count, features, time_scale)


def _describe_shards(
    pool: WorkerPool, history_shards: list[Any], item_count: int, is_implicit: bool
) -> ShardedRatings:
    user_shards = pool.map_shards(_extract_rating_shard, history_shards)
    statistics = compute_statistics(pool, user_shards, item_count)
    fingerprints = pool.client.gather(pool.map_shards(_compute_fingerprints, user_shards))
    matrix = None if is_implicit else build_sharded_matrix(pool, user_shards, statistics)
    histories = HistoryShards(pool, history_shards)
    return ShardedRatings(histories, matrix, statistics, np.concatenate(fingerprints))


def _select_likes(ratings: ShardedRatings) -> ShardedRatings:
    """Drop the dislikes, except from the users' counts and fingerprints, which check histories."""
    pool, counts = ratings.histories.pool, ratings.statistics.counts
    history_shards = pool.map_shards(_select_shard_likes, ratings.histories.shards)
    user_shards = pool.map_shards(_extract_rating_shard, history_shards)
    statistics = compute_statistics(pool, user_shards, len(counts["item"]))
    statistics = replace(statistics, counts=statistics.counts | {"user": counts["user"]})
    return replace(ratings, histories=HistoryShards(pool, history_shards), statistics=statistics)


def _extract_rating_shard(shard: _core.HistoryShard, _threads: int) -> _core.Shard:
    return shard.to_rating_shard()


def _compute_fingerprints(shard: _core.Shard, _threads: int) -> Array:
    return shard.compute_fingerprints()


def _select_shard_likes(shard: _core.HistoryShard, threads: int) -> _core.HistoryShard:
    return shard.select_likes(threads)
