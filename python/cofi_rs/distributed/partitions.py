"""Validation and id encoding of each dataframe partition, and the merging of their ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from dask.delayed import delayed
from dask.sizeof import sizeof

from cofi_rs.data import Ids, Interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.distributed.frames import open_source, parse_partitions
from cofi_rs.distributed.workers import TaskBatch, WorkerPool
from cofi_rs.errors import wrap_error
from cofi_rs.state import ValuePolicy
from cofi_rs.state.training_data import count_ignored_rows
from cofi_rs.state.value_policy import validate_value_range

_REDUCTION_FAN_IN = 8
_TIMES_PER_PARTITION = 100


@dataclass(frozen=True)
class Partition:
    data: Interactions
    """Its values are in the solver's encoding, and its indices are local to the partition."""
    value_range: tuple[float, ...]
    """The minimum and maximum of the input values."""
    ignored_row_count: int


@dataclass(frozen=True)
class PartitionSummary:
    """The ids and counts of one or more partitions."""

    users: Ids
    items: Ids
    rows_per_user: Array
    extreme_values: Array
    """The distinct minima and maxima of the partitions' input values."""
    ignored_row_count: int
    sample_times: Array | None
    """A few times of each partition, which determine the `TimeScale`."""


def _estimate_partition_bytes(partition: Partition) -> int:
    data = partition.data
    columns = (data.user_index, data.item_index, data.values, data.times)
    id_bytes = 16 * (len(data.users) + len(data.items))
    return id_bytes + sum(column.nbytes for column in columns if column is not None)


_register_sizeof: Callable[..., Any] = sizeof.register
_register_sizeof(Partition, _estimate_partition_bytes)


def encode_partitions(
    pool: WorkerPool, data: Any, value_policy: ValuePolicy
) -> tuple[list[Any], Any]:
    """Return futures of each `Partition` (None if empty), and of the dropped rows by reason."""
    options = ReadOptions(time=False if value_policy.on_duplicate == "count" else None)
    parsed = parse_partitions(open_source(data, options))
    create_task = delayed(_encode_partition, pure=False)
    tasks = [create_task(partition, index, value_policy) for index, partition in enumerate(parsed)]
    total = delayed(_add_counters)(*map(delayed(_get_dropped_rows), parsed))
    *partitions, dropped_rows = pool.track_futures(pool.client.compute([*tasks, total]))
    return partitions, dropped_rows


def _get_dropped_rows(data: Interactions | None) -> Counter[str]:
    return Counter() if data is None else data.report.dropped_rows


def _add_counters(*counters: Counter[str]) -> Counter[str]:
    return sum(counters, Counter())


def _encode_partition(
    data: Interactions | None, partition_index: int, value_policy: ValuePolicy
) -> Partition | None:
    if not data:
        return None
    try:
        values = value_policy.get_training_values(data)
        value_range = validate_value_range(data.values)
        value_policy.check_fit_values(values)
    except (ValueError, TypeError) as error:
        raise wrap_error(f"partition {partition_index}: ", error) from None
    ignored_row_count = count_ignored_rows(values, value_policy.on_duplicate)
    return Partition(replace(data, values=values), value_range, ignored_row_count)


def summarize_partitions(pool: WorkerPool, partitions: list[Any]) -> Any:
    """Return a future of the `PartitionSummary` of all partitions, or of None if all are empty."""
    batch = TaskBatch(pool, is_pinned=False)
    tasks = [batch.add_task(None, _summarize_partition, partition) for partition in partitions]
    while len(tasks) > 1:
        tasks = [
            batch.add_task(None, _merge_summaries, *tasks[start : start + _REDUCTION_FAN_IN])
            for start in range(0, len(tasks), _REDUCTION_FAN_IN)
        ]
    return batch.submit(tasks)[0]


def _summarize_partition(partition: Partition | None) -> PartitionSummary | None:
    if partition is None:
        return None
    data = partition.data
    rows_per_user, extreme_values = np.bincount(data.user_index), np.array(partition.value_range)
    times = None if data.times is None else data.times[:: len(data) // _TIMES_PER_PARTITION + 1]
    return PartitionSummary(
        data.users, data.items, rows_per_user, extreme_values, partition.ignored_row_count, times
    )


def _merge_summaries(*optional_summaries: PartitionSummary | None) -> PartitionSummary | None:
    if not (summaries := [summary for summary in optional_summaries if summary is not None]):
        return None
    users = _merge_ids([summary.users for summary in summaries])
    items = _merge_ids([summary.items for summary in summaries])
    rows_per_user = np.zeros(len(users), np.int64)
    for summary in summaries:
        rows_per_user[users.find_ids(summary.users)] += summary.rows_per_user
    extreme_values = np.unique(np.concatenate([summary.extreme_values for summary in summaries]))
    ignored_row_count = sum(summary.ignored_row_count for summary in summaries)
    time_arrays = [s.sample_times for s in summaries if s.sample_times is not None]
    times = np.concatenate(time_arrays) if time_arrays else None
    return PartitionSummary(users, items, rows_per_user, extreme_values, ignored_row_count, times)


def _merge_ids(id_sets: list[Ids]) -> Ids:
    """Return the union, sorted as in a local fit so that each id gets the same random draws."""
    return Ids.encode(reduce(Ids.append_new, id_sets).values, id_sets[0].name)[0]
