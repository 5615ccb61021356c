"""The client-side coordinator of a fit, which `RemoteStore` in Rust calls.

Factors stay on the worker of their shard and are transferred directly between workers, so the
client receives only what it fetches. It keeps a checkpoint of both sides' factors and a log of the
half-steps since, which it replays with bit-identical results when a worker is lost.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.distributed.blocks import (
    Block,
    FactorArrays,
    Sharding,
    StepStatistics,
    count_referenced_rows,
    find_referenced_rows,
    multiply_shard_pattern,
    slice_block,
    solve_block,
)
from cofi_rs.distributed.workers import TaskBatch, WorkerPool
from cofi_rs.features.side_features import Side

CHECKPOINT_INTERVAL = 40
"""The maximum number of half-steps between checkpoints, which bounds the replay after a loss."""
_OTHER_SIDE: dict[Side, Side] = {"user": "item", "item": "user"}
_FULL_BLOCK_THRESHOLD = 0.75
"""A shard that references this fraction of a block receives all of it: selecting costs more."""


class HalfStep(NamedTuple):
    side: Side
    """The side that is solved. The other is the fixed side."""
    request_json: str
    """A serialized `StepRequest`, which only Rust interprets."""
    state_columns: slice | None
    """The columns of the fixed side's state that the step reads, or None for all."""
    prior_means: Array | None


class SubmittedStep(NamedTuple):
    step: HalfStep
    block_futures: list[Any]
    statistics_futures: list[Any]


class ShardCoordinator:
    def __init__(self, pool: WorkerPool, shardings: dict[Side, Sharding]) -> None:
        self._pool, self._shardings = pool, shardings
        self._row_selections = {side: self._plan_row_selections(side) for side in shardings}
        self._checkpoint: dict[Side, list[Block]] = {}
        self._replay_log: list[HalfStep] = []
        # The client's copy of each side that has not changed since it was sent or fetched.
        self._fetched_blocks: dict[Side, list[Block]] = {}
        # The current blocks on the workers. Empty until they are restored from the checkpoint.
        self._block_futures: dict[Side, list[Any]] = {}
        self._state_column_counts: dict[Side, int] = {}
        self._announced_step: HalfStep | None = None
        self._speculative_step: SubmittedStep | None = None

    def send_factors(self, user_factors: FactorArrays, item_factors: FactorArrays) -> None:
        """Replace the factors of both sides. They are transferred when a step next needs them."""
        factors: dict[Side, FactorArrays] = {"user": user_factors, "item": item_factors}
        self._checkpoint = {
            side: self._shardings[side].split_factors(arrays) for side, arrays in factors.items()
        }
        self._state_column_counts = {side: state.shape[1] for side, (*_, state) in factors.items()}
        self._replay_log, self._fetched_blocks, self._block_futures = [], dict(self._checkpoint), {}

    def fetch_factors(self, side: Side) -> list[FactorArrays]:
        """Return the current factors of each shard of `side`."""
        if side not in self._fetched_blocks:
            blocks = self._run_with_recovery(
                lambda: self._pool.gather(self._ensure_blocks_on_workers()[side])
            )
            self._store_fetched_blocks(side, blocks)
        return [factors for factors, _ in self._fetched_blocks[side]]

    def announce_next_step(self, side: Side, request_json: str) -> None:
        """Have the next `run_half_step` also submit this step, so that the workers never idle."""
        self._announced_step = HalfStep(side, request_json, None, None)

    def run_half_step(
        self,
        side: Side,
        request_json: str,
        state_range: tuple[int, int],
        prior_means: Array | None,
        prefetch: bool,
    ) -> StepStatistics:
        """Solve all rows of `side`, and return the statistics summed over its shards.

        With `prefetch`, the solved rows are fetched in the same round trip.
        """
        reads_all_columns = state_range == (0, self._state_column_counts[_OTHER_SIDE[side]])
        state_columns = None if reads_all_columns else slice(*state_range)
        step = HalfStep(side, request_json, state_columns, prior_means)
        next_step, self._announced_step = self._announced_step, None

        def submit_and_gather() -> list[Any]:
            futures, submitted = self._ensure_blocks_on_workers(), self._speculative_step
            if submitted is None or prior_means is not None or submitted.step != step:
                submitted = self._submit_step(step, futures)
            futures[side] = submitted.block_futures
            self._speculative_step = (
                None if next_step is None else self._submit_step(next_step, futures)
            )
            return self._pool.gather(
                submitted.block_futures if prefetch else submitted.statistics_futures
            )

        results = self._run_with_recovery(submit_and_gather)
        self._replay_log.append(step)
        self._fetched_blocks.pop(side, None)
        if prefetch:
            self._store_fetched_blocks(side, results)
            results = [statistics for _, statistics in results]
        if len(self._replay_log) >= CHECKPOINT_INTERVAL:
            self.fetch_factors("user")
            self.fetch_factors("item")
        sums, gram_matrices = zip(*results, strict=True)
        gram_matrix = None if gram_matrices[0] is None else np.sum(gram_matrices, 0)
        return np.sum(sums, 0).tolist(), gram_matrix

    def multiply_pattern(self, side: Side, vectors: Array, scales: Array) -> Array:
        """Return diag(`scales`) P `vectors`, for the sparsity pattern P of the rows of `side`."""
        factors = vectors, np.zeros((len(vectors), 1), np.float32), vectors[:, :0]

        def submit_and_gather() -> list[Array]:
            blocks = self._pool.scatter(self._shardings[_OTHER_SIDE[side]].split_factors(factors))
            shard_scales = self._pool.scatter(self._shardings[side].split_array(scales))
            batch = TaskBatch(self._pool, is_pinned=True)
            tasks = [
                batch.add_task(index, multiply_shard_pattern, shard_scales[index], *arguments)
                for index, arguments in enumerate(self._build_arguments(batch, side, blocks, None))
            ]
            return self._pool.gather(batch.submit(tasks))

        return np.concatenate(self._run_with_recovery(submit_and_gather))

    def _plan_row_selections(self, side: Side) -> dict[tuple[int, int], Any]:
        """Map (shard index, fixed block index) to a future of the rows that the shard needs.

        A pair is absent if the shard receives the whole block.
        """
        shards, bounds = self._shardings[side].shards, self._shardings[_OTHER_SIDE[side]].bounds
        batch = TaskBatch(self._pool, is_pinned=False)
        count_tasks = [
            batch.add_task(shard_index, count_referenced_rows, shard, bounds)
            for shard_index, shard in enumerate(shards)
        ]
        row_counts = self._pool.client.gather(batch.submit(count_tasks))
        batch = TaskBatch(self._pool, is_pinned=False)
        tasks = {
            (shard_index, block_index): batch.add_task(
                shard_index, find_referenced_rows, shard, start, end
            )
            for shard_index, shard in enumerate(shards)
            for block_index, (start, end) in enumerate(pairwise(bounds))
            if row_counts[shard_index][block_index] < _FULL_BLOCK_THRESHOLD * (end - start)
        }
        return dict(zip(tasks, batch.submit(list(tasks.values())), strict=True)) if tasks else {}

    def _store_fetched_blocks(self, side: Side, blocks: list[Block]) -> None:
        """Cache `blocks`, and take a checkpoint if both sides are now current on the client."""
        self._fetched_blocks[side] = blocks
        if _OTHER_SIDE[side] in self._fetched_blocks:
            self._checkpoint, self._replay_log = dict(self._fetched_blocks), []

    def _run_with_recovery(self, operation: Callable[[], list[Any]]) -> list[Any]:
        return self._pool.run_with_recovery(operation, lambda: self._block_futures.clear())

    def _ensure_blocks_on_workers(self) -> dict[Side, list[Any]]:
        """Return futures of the current blocks, restoring the checkpoint and the log if needed."""
        if not self._block_futures:
            self._speculative_step = None
            futures = {
                side: self._pool.scatter(blocks) for side, blocks in self._checkpoint.items()
            }
            for step in self._replay_log:
                submitted = self._submit_step(step, futures)
                futures[step.side] = submitted.block_futures
                self._pool.gather(submitted.statistics_futures)
            self._block_futures = futures
        return self._block_futures

    def _submit_step(self, step: HalfStep, futures: dict[Side, list[Any]]) -> SubmittedStep:
        side, shard_count = step.side, len(self._pool.shard_addresses)
        prior_means = [None] * shard_count
        if step.prior_means is not None:
            prior_means = self._pool.scatter(self._shardings[side].split_array(step.prior_means))
        batch = TaskBatch(self._pool, is_pinned=True)
        fixed_blocks = futures[_OTHER_SIDE[side]]
        shard_arguments = self._build_arguments(batch, side, fixed_blocks, step.state_columns)
        block_tasks = [
            batch.add_task(
                shard_index,
                solve_block,
                step.request_json,
                futures[side][shard_index],
                prior_means[shard_index],
                *arguments,
            )
            for shard_index, arguments in enumerate(shard_arguments)
        ]
        statistics_tasks = [
            batch.add_task(shard_index, getitem, task, 1)
            for shard_index, task in enumerate(block_tasks)
        ]
        outputs = batch.submit(block_tasks + statistics_tasks)
        return SubmittedStep(step, outputs[:shard_count], outputs[shard_count:])

    def _build_arguments(
        self, batch: TaskBatch, side: Side, fixed_blocks: list[Any], state_columns: slice | None
    ) -> list[tuple[Any, ...]]:
        """Return ``(shard, threads, fixed_bounds, *fixed_blocks)`` for each shard of `side`.

        Each block is sliced to the rows and columns that the shard reads before it is transferred.
        """
        selections, bounds = self._row_selections[side], self._shardings[_OTHER_SIDE[side]].bounds
        full_blocks = fixed_blocks
        if state_columns is not None:
            full_blocks = [
                batch.add_task(block_index, slice_block, block, state_columns, None)
                for block_index, block in enumerate(fixed_blocks)
            ]

        def select_block(shard_index: int, block_index: int) -> Any:
            if (shard_index, block_index) not in selections:
                return full_blocks[block_index]
            block, row_indices = fixed_blocks[block_index], selections[shard_index, block_index]
            return batch.add_task(block_index, slice_block, block, state_columns, row_indices)

        return [
            (
                shard,
                self._pool.get_thread_count(shard_index),
                bounds,
                *(select_block(shard_index, index) for index in range(len(fixed_blocks))),
            )
            for shard_index, shard in enumerate(self._shardings[side].shards)
        ]
