"""The shuffles from partitions to user shards, and from user shards to item shards.

Every task here can be recomputed from the source, so Dask recovers from a lost worker on its own.
"""

from __future__ import annotations

from itertools import pairwise
from operator import getitem
from typing import Any, Protocol, TypeAlias

import numpy as np

from cofi_rs import _core
from cofi_rs.data import UNKNOWN, Ids
from cofi_rs.data.columns import Array
from cofi_rs.distributed.blocks import Sharding
from cofi_rs.distributed.partitions import Partition
from cofi_rs.distributed.workers import TaskBatch, WorkerPool
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.training_data import Columns, sort_events
from cofi_rs.state.value_policy import OnDuplicate

Chunk: TypeAlias = tuple[Array, ...]
"""Entries for one shard: local row indices, global column indices, values and optional times."""


class GlobalIds(Protocol):
    """The id-to-index mapping that all shards share."""

    @property
    def users(self) -> Ids: ...
    @property
    def items(self) -> Ids: ...


def compute_shard_bounds(entry_counts: Array, shard_count: int, row_cost: int = 32) -> list[int]:
    """Return `shard_count` + 1 row bounds that balance the sum of `entry_counts` + `row_cost`."""
    cumulative_cost = np.cumsum(entry_counts.astype(np.int64) + row_cost)
    target_costs = cumulative_cost[-1] * np.arange(1, shard_count) // shard_count
    inner_bounds = np.searchsorted(cumulative_cost, target_costs, "right")
    return [0, *inner_bounds.tolist(), len(entry_counts)]


def split_by_shard(
    batch: TaskBatch, partitions: list[Any], ids_future: Any, user_bounds: list[int]
) -> list[list[Any]]:
    """Add tasks to `batch` that give each user shard its `Chunk` of each partition.

    `ids_future` is a future of `GlobalIds`.
    """
    splits = [
        batch.add_task(None, _split_partition, partition, ids_future, user_bounds)
        for partition in partitions
    ]
    return [
        [batch.add_task(None, getitem, split, shard_index) for split in splits]
        for shard_index in range(len(user_bounds) - 1)
    ]


def _split_partition(
    partition: Partition | None, ids: GlobalIds, user_bounds: list[int]
) -> list[Chunk | None]:
    """Return one chunk per shard, in row order. Rows with an id that `ids` lacks are dropped."""
    shard_count = len(user_bounds) - 1
    if partition is None:
        return [None] * shard_count
    data = partition.data
    users, items = ids.users.find_ids(data.users), ids.items.find_ids(data.items)
    # Dropped rows get the shard index `shard_count`, as UNKNOWN is greater than every bound.
    user_shard_indices = (np.searchsorted(user_bounds, users, "right") - 1).astype(np.uint16)
    shard_indices = user_shard_indices[data.user_index]
    if (is_unknown_item := items == UNKNOWN).any():
        shard_indices[is_unknown_item[data.item_index]] = shard_count
    row_order = np.argsort(shard_indices, kind="stable")
    chunk_ends = np.cumsum(np.bincount(shard_indices, minlength=shard_count))[:shard_count]
    values_and_times = [data.values.astype(np.float32, copy=False), data.times]
    return [
        (
            users[data.user_index[rows]] - np.uint32(start),
            items[data.item_index[rows]],
            *(column[rows] for column in values_and_times if column is not None),
        )
        for start, rows in zip(user_bounds[:-1], np.split(row_order, chunk_ends), strict=False)
    ]


def concatenate_chunks(chunks: tuple[Chunk | None, ...]) -> tuple[Columns, Array | None]:
    """Return the row indices, column indices and values of all `chunks`, and any times."""
    fields = zip(*(chunk for chunk in chunks if chunk is not None), strict=True)
    rows, columns, values, *times = map(np.concatenate, fields)
    return (rows, columns, values), times[0] if times else None


def build_history_shards(
    pool: WorkerPool,
    partitions: list[Any],
    ids_future: Any,
    user_bounds: list[int],
    item_count: int,
    on_duplicate: OnDuplicate,
    time_scale: TimeScale | None,
) -> list[Any]:
    """Return a future of each `_core.HistoryShard`. With a `time_scale` they retain the events."""
    batch, tasks = TaskBatch(pool, is_pinned=False), []
    chunks = split_by_shard(batch, partitions, ids_future, user_bounds)
    shape = user_bounds[-1], item_count
    for index, user_range in enumerate(pairwise(user_bounds)):
        arguments = user_range, shape, on_duplicate, time_scale, pool.get_thread_count(index)
        tasks.append(batch.add_task(index, _build_history_shard, *arguments, *chunks[index]))
    return batch.submit(tasks)


def _build_history_shard(
    user_range: tuple[int, int],
    shape: tuple[int, int],
    on_duplicate: OnDuplicate,
    time_scale: TimeScale | None,
    threads: int,
    *chunks: Chunk | None,
) -> _core.HistoryShard:
    columns, times = concatenate_chunks(chunks)
    np.add(columns[0], np.uint32(user_range[0]), out=columns[0])
    time_offsets = time_scale.to_offsets(times) if time_scale else None
    ratings = _core.Ratings(columns, shape, on_duplicate, threads, time_offsets)
    # Only superseded rows make the order matter, so the sort is skipped without them.
    if on_duplicate in ("latest", "signed") and times is not None and len(ratings) != len(times):
        del ratings
        columns, time_offsets = sort_events(columns, times, time_scale)
        ratings = _core.Ratings(columns, shape, on_duplicate, threads, time_offsets)
    return _core.HistoryShard(ratings, user_range)


def build_item_shards(
    pool: WorkerPool, user_sharding: Sharding, item_bounds: list[int]
) -> list[Any]:
    """Return a future of each item shard, by transposing the user shards."""
    batch, tasks = TaskBatch(pool, is_pinned=False), []
    for index, (start, end) in enumerate(pairwise(item_bounds)):
        chunks = [
            batch.add_task(
                source_index,
                _extract_item_chunk,
                user_shard,
                user_sharding.bounds[source_index],
                start,
                end,
            )
            for source_index, user_shard in enumerate(user_sharding.shards)
        ]
        shape, threads = (end - start, user_sharding.bounds[-1]), pool.get_thread_count(index)
        tasks.append(batch.add_task(index, _build_item_shard, shape, threads, *chunks))
    return batch.submit(tasks)


def _extract_item_chunk(user_shard: _core.Shard, first_user: int, start: int, end: int) -> Chunk:
    items, users, values = user_shard.extract_entries(start, end)
    items -= np.uint32(start)
    users += np.uint32(first_user)
    return items, users, values


def _build_item_shard(shape: tuple[int, int], threads: int, *chunks: Chunk) -> _core.Shard:
    return _core.Shard(concatenate_chunks(chunks)[0], shape, threads)
