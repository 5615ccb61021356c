"""Held-out interactions, indexed against one model state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cofi_rs import _core
from cofi_rs.data import UNKNOWN, Interactions, as_interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.interactions import compute_pair_keys
from cofi_rs.metrics.pointwise import POINTWISE_METRICS, Metrics, compute_means
from cofi_rs.metrics.ranking import DEFAULT_K, ListEntries, ListHits, RelevantPairs
from cofi_rs.query import RecommendOptions
from cofi_rs.query.top_n import recommend_for_users
from cofi_rs.state import ModelState
from cofi_rs.state.horizon import Horizon
from cofi_rs.state.value_policy import validate_value_range

Baseline: TypeAlias = Literal["popularity", "recent_popularity", "buy_again"]

_MAX_BATCH_ENTRIES = 1 << 21
"""The most list entries that are in memory at one time."""


class Counts(NamedTuple):
    """Row and id counts of a test set.

    Attributes
    ----------
    rows : int
    unknown_users, unknown_items : int
        Distinct ids that the model has never seen.
    unknown_rows : int
        Rows with such an id.
    rows_in_training : int
        Rows whose (user, item) pair is also in the training data.
    """

    rows: int
    unknown_users: int = 0
    unknown_items: int = 0
    unknown_rows: int = 0
    rows_in_training: int = 0


def read_test_data(test: Any) -> Interactions:
    interactions = as_interactions(test)
    if not len(interactions):
        raise ValueError("test holds no rows, so there is nothing to evaluate")
    return interactions


def mask_relevant_values(values: Array, threshold: float | None) -> Array:
    """A value is relevant if it is at least `threshold`, or by default above 0."""
    return values > 0 if threshold is None else values >= np.float64(threshold)


def _mask_disliked_pairs(data: Interactions) -> Array:
    """For each row, whether the latest non-zero value of its pair is negative."""
    rows = np.arange(len(data)) if data.times is None else np.argsort(data.times, kind="stable")
    newest_first, pair_keys = rows[data.values[rows] != 0][::-1], compute_pair_keys(data)
    distinct_keys, positions = np.unique(pair_keys[newest_first], return_index=True)
    return np.isin(pair_keys, distinct_keys[data.values[newest_first[positions]] < 0])


class HeldOutData:
    """Test rows in the indices of `state`, with the model's and the baselines' results on them.

    Attributes
    ----------
    test : Interactions
    actual : ndarray
        The value of each test row, converted by the model's value policy.
    user_indices, item_indices : ndarray
        The model's index of each distinct test id.
    """

    def __init__(self, state: ModelState, test: Any, threads: int | None) -> None:
        self.state, self._core, self._threads = state, state.core, threads
        self.test = read_test_data(test)
        self.actual = state.value_policy.get_training_values(self.test)
        validate_value_range(self.actual)
        self.user_indices = state.users.find_ids(self.test.users)
        self.item_indices = state.items.find_ids(self.test.items)
        self._row_users = self.user_indices[self.test.user_index]
        self._row_items = self.item_indices[self.test.item_index]

    @cached_property
    def is_seen(self) -> Array:
        """For each test row, whether its pair is in the training data."""
        return self._core.find_seen_pairs(self._row_users, self._row_items)

    @cached_property
    def _last_event_times(self) -> Array:
        """For each of the model's users and then for an unknown one; −∞ without events."""
        users = np.arange(len(self.state.users) + 1, dtype=np.uint32)
        return _core.get_last_event_times(self._core, users)

    def has_histories(self) -> bool:
        return self._core.find_missing_history(self.user_indices) is None

    def predict(self) -> Array:
        return self._core.predict(self._row_users, self._row_items, self._threads)

    def predict_baseline(self) -> Array:
        """Predict each row's item mean, or the global mean for an unknown item."""
        global_mean, item_means = self.compute_training_means()
        return np.append(item_means, global_mean).take(np.minimum(self._row_items, len(item_means)))

    def compute_training_means(self) -> tuple[float, Array]:
        """Return the global mean, and the item means smoothed by one pseudo-count of it."""
        counts = self._core.get_history_lengths("item").astype(np.float64)
        sums = counts * self._core.get_item_means()
        global_mean = float(sums.sum() / max(counts.sum(), 1))
        return global_mean, (sums + global_mean) / (counts + 1)

    def compute_pointwise_metrics(self, predicted: Array) -> Metrics:
        compute_metrics = POINTWISE_METRICS[self.state.value_policy.kind]
        return compute_metrics(predicted, self.actual, self.test.user_index)

    def compute_score(self) -> float:
        """Return minus the RMSE or log loss, or for implicit feedback the nDCG at `DEFAULT_K`."""
        if self.state.value_policy.kind in POINTWISE_METRICS:
            means = compute_means(self.compute_pointwise_metrics(self.predict()))
            return -means["rmse" if "rmse" in means else "log_loss"]
        hits = self.find_hits(self.find_relevant_pairs(), [DEFAULT_K], RecommendOptions())
        return compute_means(hits.compute_metrics(DEFAULT_K))["ndcg"]

    def resolve_horizon(self, horizon: Horizon | None) -> Horizon:
        """Return `horizon`, or by default the one that the test rows' times correspond to."""
        state = self.state
        if horizon is not None:
            return horizon
        times = state.time_scale.to_offsets(self.test.times) if state.time_scale else None
        if times is None or (end_time := self._core.reference_time) is None:
            return "all_time"
        if times.min() >= end_time:
            return "next_period"
        last_times = self._last_event_times.take(self._row_users, mode="clip")
        return "next_event" if (times >= last_times).all() else "all_time"

    def find_relevant_pairs(
        self, threshold: float | None = None, *, exclude_seen: bool = True
    ) -> RelevantPairs:
        """With `exclude_seen`, a pair of the training data is not relevant."""
        is_relevant = mask_relevant_values(self.actual, threshold)
        if self.state.value_policy.on_duplicate == "signed":
            is_relevant &= ~_mask_disliked_pairs(self.test)
        if exclude_seen:
            is_relevant &= ~self.is_seen
        return RelevantPairs.from_rows(self.test, is_relevant)

    def list_baselines(self, exclude_seen: bool) -> list[Baseline]:
        if not np.isfinite(self._last_event_times).any():
            return ["popularity"]
        baselines: list[Baseline] = ["popularity", "recent_popularity"]
        return baselines if exclude_seen else [*baselines, "buy_again"]

    def find_hits(
        self,
        relevant: RelevantPairs,
        cutoffs: Sequence[int],
        options: RecommendOptions,
        baseline: Baseline | None = None,
    ) -> ListHits:
        """Score the model's lists, or those of `baseline` under the filters of `options`."""
        state = self.state
        state.require_histories(self.user_indices, "to score lists", "test fewer users")
        if baseline is None:
            options = replace(options, horizon=self.resolve_horizon(options.horizon))
        else:
            state = replace(state, core=_core.create_baseline(self._core, baseline, self._threads))
            options = replace(options, novelty=0.0, diversity=0.0, horizon=None)
        batches = self._recommend_in_batches(state, relevant, replace(options, n=max(cutoffs)))
        return ListHits.from_entries(relevant, batches, cutoffs, state.items)

    def _recommend_in_batches(
        self, state: ModelState, relevant: RelevantPairs, options: RecommendOptions
    ) -> Iterator[ListEntries]:
        users = np.flatnonzero(relevant.user_pair_counts)
        batch_size = max(_MAX_BATCH_ENTRIES // max(min(options.n, len(state.items)), 1), 1)
        for start in range(0, len(users), batch_size):
            batch = users[start : start + batch_size]
            lists = recommend_for_users(state, self.test.users.take(batch), options, self._threads)
            yield ListEntries(batch.repeat(lists.list_lengths), lists["item"], lists["rank"])

    def count_rows(self) -> Counts:
        has_unknown_user, has_unknown_item = self._row_users == UNKNOWN, self._row_items == UNKNOWN
        return Counts(
            rows=len(self.test),
            unknown_users=len(np.unique(self.test.user_index[has_unknown_user])),
            unknown_items=len(np.unique(self.test.item_index[has_unknown_item])),
            unknown_rows=int((has_unknown_user | has_unknown_item).sum()),
            rows_in_training=int(self.is_seen.sum()),
        )
