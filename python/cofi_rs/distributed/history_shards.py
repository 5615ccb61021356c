"""The histories of all users, sharded by user. `RemoteHistories` in Rust calls these methods.

Every input of a task is part of the task graph, so Dask recomputes what a lost worker held.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import dask.config

from cofi_rs import _core
from cofi_rs.distributed.blocks import Sharding
from cofi_rs.distributed.coordinator import ShardCoordinator
from cofi_rs.distributed.shuffle import build_item_shards, compute_shard_bounds
from cofi_rs.distributed.statistics import RatingStatistics, compute_statistics
from cofi_rs.distributed.workers import TaskBatch, WorkerPool
from cofi_rs.features.side_features import Side
from cofi_rs.state.arrays import NamedArrays

_Archive = tuple[str, NamedArrays]
"""JSON fields and named arrays, which only Rust interprets."""


class ShardedMatrix(NamedTuple):
    """A matrix that is sharded by user and by item, for a solver. Rust reads the fields by name."""

    coordinator: ShardCoordinator
    statistics: RatingStatistics


@dataclass(frozen=True)
class HistoryShards:
    pool: WorkerPool
    shards: list[Any]
    """Futures of `_core.HistoryShard`."""

    def broadcast(self, archive: _Archive) -> Any:
        """Send `archive` to one worker, from which the others fetch it, and return its future."""
        batch = TaskBatch(self.pool, is_pinned=False)
        # Dask would warn and suggest scattering, but it cannot recompute scattered data.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return batch.submit([batch.add_task(0, _store_archive, archive)])[0]

    def stream_results(self, task_json: str, inputs: list[Any]) -> Iterator[_Archive]:
        """Run a task on all shards at once, and fetch the results one at a time, in order."""
        futures = self._submit_task(task_json, inputs)
        while futures:
            yield self.pool.run_with_recovery(partial(self.pool.gather, [futures.pop(0)]))[0]

    def derive_histories(self, task_json: str, inputs: list[Any]) -> HistoryShards:
        """Run a task whose result is a `_core.HistoryShard`, which stays on its worker."""
        return replace(self, shards=self._submit_task(task_json, inputs))

    def derive_matrix(self, task_json: str, inputs: list[Any], item_count: int) -> ShardedMatrix:
        """Run a task whose result is a `_core.Shard` of users, and shard the rows by item too."""
        user_shards = self._submit_task(task_json, inputs)
        statistics = compute_statistics(self.pool, user_shards, item_count)
        return build_sharded_matrix(self.pool, user_shards, statistics)

    def _submit_task(self, task_json: str, inputs: list[Any]) -> list[Any]:
        return self.pool.map_shards(_run_task, self.shards, task_json, *inputs)


def build_sharded_matrix(
    pool: WorkerPool, user_shards: list[Any], statistics: RatingStatistics
) -> ShardedMatrix:
    user_sharding = Sharding(user_shards, statistics.user_bounds)
    item_bounds = compute_shard_bounds(statistics.counts["item"], len(user_shards))
    item_sharding = Sharding(build_item_shards(pool, user_sharding, item_bounds), item_bounds)
    shardings: dict[Side, Sharding] = {"user": user_sharding, "item": item_sharding}
    return ShardedMatrix(ShardCoordinator(pool, shardings), statistics)


def _store_archive(archive: _Archive) -> _Archive:
    return archive


def _run_task(shard: _core.HistoryShard, threads: int, task_json: str, *inputs: _Archive) -> Any:
    return shard.run_task(task_json, list(inputs), threads)
