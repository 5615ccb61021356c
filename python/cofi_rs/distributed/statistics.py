"""Row counts, row means and a value summary of a sharded rating matrix."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.distributed.workers import WorkerPool
from cofi_rs.features.side_features import Side


class ValueSummary(NamedTuple):
    entry_count: int
    mean: float
    std_dev: float
    minimum: float
    maximum: float


@dataclass(frozen=True)
class RatingStatistics:
    """Rust reads these fields by name."""

    counts: dict[Side, Array]
    """The number of entries in each row."""
    means: dict[Side, Array]
    """The mean value of each row, or 0 for an empty row."""
    summary: ValueSummary
    user_bounds: list[int]
    """The `Sharding.bounds` of the user shards."""


class _ShardStatistics(NamedTuple):
    user_counts: Array
    user_means: Array
    item_indices: Array
    """The items that the shard references. `item_counts` and `item_sums` are in this order."""
    item_counts: Array
    item_sums: Array
    summary: ValueSummary


def compute_statistics(
    pool: WorkerPool, user_shards: list[Any], item_count: int
) -> RatingStatistics:
    user_counts, user_means = [], []
    summaries: list[tuple[int, float, float, float, float]] = []
    item_counts, item_sums = np.zeros(item_count, np.uint32), np.zeros(item_count)
    for future in pool.map_shards(_compute_shard_statistics, user_shards):
        statistics: _ShardStatistics = future.result()
        item_counts[statistics.item_indices] += statistics.item_counts
        item_sums[statistics.item_indices] += statistics.item_sums
        user_counts.append(statistics.user_counts)
        user_means.append(statistics.user_means)
        summaries.append(statistics.summary)
    return RatingStatistics(
        {"user": np.concatenate(user_counts), "item": item_counts},
        {"user": np.concatenate(user_means), "item": item_sums / np.maximum(item_counts, 1)},
        ValueSummary(*_core.Shard.merge_summaries(summaries)),
        [0, *accumulate(map(len, user_counts))],
    )


def _compute_shard_statistics(shard: _core.Shard, threads: int) -> _ShardStatistics:
    return _ShardStatistics(
        *shard.compute_row_statistics(),
        shard.get_global_columns(),
        *shard.compute_column_totals(),
        ValueSummary(*shard.summarize_values(threads)),
    )
