"""One system's results on a test set, in enough detail to derive every figure."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cofi_rs.data import Ids, Interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.interactions import compute_pair_keys
from cofi_rs.evaluation.naming import Cutoffs, format_key, list_cutoffs
from cofi_rs.features.side_features import SIDES
from cofi_rs.metrics import HeldOutData, ListHits, UserTotals
from cofi_rs.metrics.pointwise import Metrics
from cofi_rs.results.table import ColumnTable, Table

_SEGMENT_STARTS = np.append(0, 4 ** np.arange(17))
"""The ranges of counts are 0, 1 to 3, 4 to 15, and so on."""


@dataclass(frozen=True, eq=False)
class TrainingCounts:
    """The history lengths in the training data; 0 for an unknown id."""

    test_users: Array
    test_items: Array
    catalog_items: Array


@dataclass(frozen=True, eq=False)
class TestSetSummary:
    """What a result retains of its test set and its training data."""

    users: Ids
    items: Ids
    pair_checksum: int
    training_counts: TrainingCounts | None = None

    @classmethod
    def from_test_data(cls, test: Interactions) -> TestSetSummary:
        return cls(test.users, test.items, _compute_pair_checksum(test))

    @classmethod
    def from_held_out(cls, held_out: HeldOutData) -> TestSetSummary:
        core, test = held_out.state.core, held_out.test
        user_counts, item_counts = map(core.get_history_lengths, SIDES)
        counts = TrainingCounts(
            np.append(user_counts, 0).take(held_out.user_indices, mode="clip"),
            np.append(item_counts, 0).take(held_out.item_indices, mode="clip"),
            item_counts,
        )
        return cls(test.users, test.items, _compute_pair_checksum(test), counts)

    def has_same_pairs(self, other: TestSetSummary) -> bool:
        return self.pair_checksum == other.pair_checksum and all(
            np.array_equal(ids.find_ids(other_ids), np.arange(len(ids)))
            for ids, other_ids in ((self.users, other.users), (self.items, other.items))
        )


def _compute_pair_checksum(test: Interactions) -> int:
    """Return a hash of the rows' (user, item) pairs that does not depend on their order."""
    hashes = compute_pair_keys(test) * np.uint64(0x9E3779B97F4A7C15)
    return int((hashes ^ hashes >> np.uint64(29)).sum())


@dataclass(frozen=True, eq=False)
class Measurement:
    test_set: TestSetSummary
    k: Cutoffs
    pointwise_metrics: Metrics
    hits: ListHits | None

    @cached_property
    def metrics(self) -> Metrics:
        metrics = dict(self.pointwise_metrics)
        if self.hits is not None:
            for cutoff in list_cutoffs(self.k):
                for name, metric in self.hits.compute_metrics(cutoff).items():
                    metrics[format_key(name, cutoff, self.k)] = metric
        return metrics

    @property
    def user_totals(self) -> dict[str, UserTotals]:
        return {key: value for key, value in self.metrics.items() if isinstance(value, UserTotals)}

    def _find_scored_users(self) -> Array:
        return np.flatnonzero(sum(totals.weights for totals in self.user_totals.values()))

    def tabulate_users(self) -> Table:
        users = self._find_scored_users()
        values = {
            key: totals.compute_user_values()[users] for key, totals in self.user_totals.items()
        }
        return ColumnTable({"user": self.test_set.users.take(users), **values})

    def tabulate_user_activity(self) -> Table:
        users = self._find_scored_users()
        segments = _find_segments(self._require_training_counts().test_users[users])
        used_segments, user_counts = np.unique(segments, return_counts=True)
        columns = {"history_length": _format_segments(used_segments), "users": user_counts}
        for key, totals in self.user_totals.items():
            groups = (users[segments == segment] for segment in used_segments)
            means = [totals.compute_mean(g) if totals.weights[g].any() else np.nan for g in groups]
            columns[key] = np.array(means)
        return ColumnTable(columns)

    def tabulate_item_popularity(self) -> Table:
        if (hits := self.hits) is None:
            raise ValueError("by_item_popularity requires ranking metrics, and the result has none")
        counts = self._require_training_counts()
        pair_segments = _find_segments(counts.test_items[hits.relevant.item_index])
        item_segments = _find_segments(counts.catalog_items)
        used_segments = np.union1d(pair_segments, item_segments)

        def sum_by_segment(segments: Array, values: Array | None = None) -> Array:
            return np.bincount(segments, values, len(_SEGMENT_STARTS)).take(used_segments)

        pair_counts = sum_by_segment(pair_segments)
        columns = {"user_count": _format_segments(used_segments), "relevant_pairs": pair_counts}
        for cutoff in list_cutoffs(self.k):
            hit_counts = sum_by_segment(pair_segments, hits.ranks <= cutoff)
            entry_counts = sum_by_segment(item_segments, hits.list_counts[cutoff])
            recalls = hit_counts / np.where(pair_counts > 0, pair_counts, np.nan)
            columns[format_key("recall", cutoff, self.k)] = recalls
            list_shares = entry_counts / max(entry_counts.sum(), 1)
            columns[format_key("list_share", cutoff, self.k)] = list_shares
        return ColumnTable(columns)

    def _require_training_counts(self) -> TrainingCounts:
        if self.test_set.training_counts is None:
            raise ValueError(
                "figures by activity and popularity require the training data: pass train= to "
                "evaluate_recommendations"
            )
        return self.test_set.training_counts


def _find_segments(counts: Array) -> Array:
    return np.asarray(_SEGMENT_STARTS.searchsorted(counts, "right") - 1)


def _format_segments(segments: Array) -> Array:
    labels = [
        f"{_SEGMENT_STARTS[segment]} to {_SEGMENT_STARTS[segment + 1] - 1}" if segment else "0"
        for segment in segments
    ]
    return np.array(labels, object)
