"""Top-N lists for all users, computed on the workers that hold their histories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import dask.dataframe
import numpy as np

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array
from cofi_rs.distributed.partitions import encode_partitions
from cofi_rs.distributed.shuffle import (
    Chunk,
    compute_shard_bounds,
    concatenate_chunks,
    split_by_shard,
)
from cofi_rs.distributed.workers import TaskBatch, WorkerPool
from cofi_rs.errors import Parameter, ParameterError
from cofi_rs.models import Model
from cofi_rs.models.base import validate_model
from cofi_rs.query import RecommendOptions, recommend_for_users
from cofi_rs.query.lookup import OnUnknown, look_up_ids, report_unknown_ids
from cofi_rs.state import ModelState
from cofi_rs.state.horizon import Horizon
from cofi_rs.state.updates import attach_histories

_COST_PER_USER = 1000
"""The cost of ranking items for one user, in units of the cost of shuffling one rating."""


class _ModelIds(NamedTuple):
    users: Ids
    items: Ids


def recommend(
    model: Model,
    data: Any,
    n: int = 10,
    *,
    client: Any,
    exclude_seen: bool | None = None,
    only_seen: bool = False,
    candidates: Any = None,
    exclude: Any = None,
    where: Mapping[str, Any] | None = None,
    min_users_per_item: int = 0,
    max_items_per_group: Mapping[str, int] | None = None,
    novelty: float = 0.0,
    diversity: float = 0.0,
    extra_columns: Sequence[str] | None = None,
    horizon: Horizon | None = None,
    unknown: OnUnknown = "allow",
) -> Any:
    """Recommend to every user of a model that was fitted on a cluster.

    The lists are those of ``model.set_histories(data).recommend()``, and the keywords that are not
    described here are those of `Model.recommend`.

    Parameters
    ----------
    model : RatingModel, BinaryModel or ImplicitModel
    data : Dask dataframe or directory of Parquet files
        The histories: the training data, plus any rows added since. Rows with an unknown user or
        item are skipped. Data that lacks a user's training rows raises ValueError.
    client : distributed.Client

    Returns
    -------
    Dask dataframe
        The columns user, item, score, rank and any `extra_columns`. The partitions are computed and
        stay on the workers, so ``to_parquet(directory)`` writes them from there.
    """
    options = RecommendOptions.from_mapping(locals())
    validate_model(model)
    state, threads = model.state_, model.thread_count
    if state.core.has_histories:
        raise ValueError("this model holds its histories, so model.recommend() needs no cluster")
    # Invalid options are reported before any task runs.
    resolved = options.resolve(state, look_up_ids(state.users, None))
    report_unknown_ids(unknown, items=resolved.unknown_items)
    empty_frame = recommend_for_users(state, state.users.values[:0], options, threads).to_pandas()
    with WorkerPool(client) as pool:
        frame_futures = _recommend_on_workers(pool, state, data, options, threads)
        dataframe_module: Any = dask.dataframe  # Its constructors have no type annotations.
        if not frame_futures:
            return dataframe_module.from_pandas(empty_frame, 1)
        meta = client.submit(_drop_rows, frame_futures[0]).result()
    return dataframe_module.from_delayed(frame_futures, meta, verify_meta=False)


def _recommend_on_workers(
    pool: WorkerPool, state: ModelState, data: Any, options: RecommendOptions, threads: int | None
) -> list[Any]:
    """Return a finished future of a pandas dataframe for each user shard that has any results."""
    partitions, _ = encode_partitions(pool, data, state.value_policy)
    history_lengths = state.core.get_history_lengths("user")
    shard_count = pool.assign_shards(int(history_lengths.sum()))
    bounds = compute_shard_bounds(history_lengths, shard_count, _COST_PER_USER)
    # The novelty penalty is scaled by the scores of these users, whichever shards they are in.
    sample_users = state.core.get_calibration_users()[: None if options.novelty else 0]

    def submit_and_wait() -> list[Any]:
        (ids_future,) = pool.scatter([_ModelIds(state.users, state.items)])
        (options_future,) = pool.scatter([options])
        shard_states = pool.scatter(
            [state.select_user_range(start, end, threads) for start, end in pairwise(bounds)]
        )
        batch, range_tasks = TaskBatch(pool, is_pinned=False), []
        for index, chunks in enumerate(split_by_shard(batch, partitions, ids_future, bounds)):
            arguments = shard_states[index], pool.get_thread_count(index), *chunks
            shard_states[index] = batch.add_task(index, _attach_chunks, *arguments)
            start, end = bounds[index : index + 2]
            users = sample_users[(sample_users >= start) & (sample_users < end)] - np.uint32(start)
            if len(users):
                arguments = shard_states[index], options.horizon, users
                range_tasks.append(batch.add_task(index, _compute_score_ranges, *arguments))
        frame_tasks, length_tasks = [], []
        for index, shard_state in enumerate(shard_states):
            arguments = shard_state, options_future, pool.get_thread_count(index), *range_tasks
            frame_tasks.append(batch.add_task(index, _recommend_for_shard, *arguments))
            length_tasks.append(batch.add_task(index, len, frame_tasks[index]))
        futures = batch.submit(frame_tasks + length_tasks)
        frame_futures, row_counts = futures[:shard_count], pool.gather(futures[shard_count:])
        return [future for future, count in zip(frame_futures, row_counts, strict=True) if count]

    return pool.run_with_recovery(submit_and_wait)


def _attach_chunks(state: ModelState, threads: int, *chunks: Chunk | None) -> ModelState:
    """Return `state` with the histories of all its users, which are in `chunks`."""
    if any(chunks):
        columns, times = concatenate_chunks(chunks)
        state = attach_histories(state, columns, times, threads, is_shard=True)
    user_index = state.core.find_missing_history(np.arange(len(state.users), dtype=np.uint32))
    if user_index is not None:
        raise ParameterError(
            Parameter("data", is_subject=True),
            f" has fewer items for user {state.users.take([user_index]).item()!r} than the fit "
            "had, so seen items could be recommended: pass all the training data",
        )
    return state


def _compute_score_ranges(state: ModelState, horizon: Horizon | None, users: Array) -> list[float]:
    return state.with_horizon(horizon).core.compute_score_ranges(users.tolist())


def _recommend_for_shard(
    state: ModelState, options: RecommendOptions, threads: int, *score_ranges: list[float]
) -> Any:
    if score_ranges:
        all_ranges = [value for shard_ranges in score_ranges for value in shard_ranges]
        state = replace(state, core=state.core.with_score_ranges(all_ranges))
    return recommend_for_users(state, None, options, threads).to_pandas()


def _drop_rows(frame: Any) -> Any:
    return frame.iloc[:0]
