"""The query methods of a fitted model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data import UNKNOWN, Ids, is_single
from cofi_rs.data.columns import Array
from cofi_rs.errors import Parameter, ParameterTypeError
from cofi_rs.models.estimator import Estimator
from cofi_rs.query.history import fold_in_history
from cofi_rs.query.lookup import (
    OnUnknown,
    get_query_ids,
    look_up_ids,
    look_up_pairs,
    report_unknown_ids,
    report_unknown_pair_ids,
)
from cofi_rs.query.neighbors import NeighborOptions, find_neighbors
from cofi_rs.query.options import RecommendOptions, SimilarityMetric, validate_list_length
from cofi_rs.query.top_n import recommend_for_history, recommend_for_items, recommend_for_users
from cofi_rs.query.vectors import export_history_vectors, export_vectors
from cofi_rs.results import Explanation, PredictionTable, Ranking
from cofi_rs.state.horizon import Horizon


class QueryMixin(Estimator):
    def knows_users(self, users: Any) -> Any:
        """Whether the model knows a user id; a boolean array for a sequence of ids."""
        return _contains_ids(self.state_.users, users)

    def knows_items(self, items: Any) -> Any:
        """Whether the model knows an item id; a boolean array for a sequence of ids."""
        return _contains_ids(self.state_.items, items)

    def predict(
        self,
        users: Any,
        items: Any,
        *,
        horizon: Horizon | None = None,
        unknown: OnUnknown = "allow",
    ) -> Any:
        """Predict ratings (clipped to the training range), probabilities or scores, pairwise.

        Parameters
        ----------
        users, items : id or sequence of ids
            A single id is broadcast; two single ids give a float.
        horizon : {"next_period", "next_event", "all_time"}, optional
            As for `recommend`.
        unknown : {"allow", "warn", "error"}
            An unknown id is predicted with the unknown-id row of its side.
        """
        state = self.state_.with_horizon(horizon)
        user_indices, item_indices = look_up_pairs(state, users, items, unknown)
        if not state.core.has_relevance:
            state.warn_if_histories_are_missing(user_indices)
        values = state.core.predict(user_indices, item_indices, self.thread_count)
        return float(values[0]) if is_single(users) and is_single(items) else values

    def predict_table(
        self,
        users: Any = None,
        items: Any = None,
        *,
        horizon: Horizon | None = None,
        unknown: OnUnknown = "allow",
    ) -> PredictionTable:
        """`predict` for every pair of these users (rows) and items (columns); by default all."""
        state = self.state_.with_horizon(horizon)
        rows, columns = look_up_ids(state.users, users), look_up_ids(state.items, items)
        report_unknown_pair_ids(state, rows, columns, unknown)
        if not state.core.has_relevance:
            state.warn_if_histories_are_missing(rows.indices)
        values = state.core.predict_table(rows.indices, columns.indices, self.thread_count)
        user_ids, item_ids = get_query_ids(state.users, rows), get_query_ids(state.items, columns)
        return PredictionTable(values, user_ids, item_ids)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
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
    ) -> Ranking:
        """Return the top `n` items for one user, several users, or by default all.

        Items are ranked before clipping; ties keep the order of `item_ids_`. Under
        rank_by="relevance", `rank` gives the order and `score` is still the prediction.

        Parameters
        ----------
        users : id or sequence of ids, optional
            An unknown user gets the non-personalized fallback list.
        n : int
            A list is shorter if fewer items pass the filters.
        exclude_seen : bool, optional
            Exclude the items in the user's history. True by default, except with `only_seen`.
        only_seen : bool
            Consider only the items in the user's history, for a "buy again" list.
        candidates, exclude : ids, or mapping from user to ids, optional
            The only items to consider, and items to exclude. A mapping of candidates must have
            every user of the call.
        where : mapping from attribute to condition, optional
            A condition on `update_item_metadata`'s columns is a value, a list of values, or a dict
            of "gt", "gte", "lt", "lte" and "not_in". An item without the attribute fails it.
        min_users_per_item : int
            Exclude items that fewer users have in their history.
        max_items_per_group : mapping from attribute to int, optional
            The most items in a list that may share a value of the attribute.
        novelty : float
            From 0 (the most accurate list) to 1 (the strongest popularity penalty).
        diversity : float
            From 0 (no change) to 1: the weight of dissimilarity to the items earlier in the list,
            by maximal marginal relevance among the best max(5 n, 50) items.
        extra_columns : sequence of str, optional
            Item attributes to add to the result, or "relevance_score", the score that ranks.
        horizon : {"next_period", "next_event", "all_time"}, optional
            What to predict: the period after the data ends, the event after each user's last one,
            or preferences regardless of time. The default is "next_period" for an `ImplicitModel`
            that was fitted with times; every other model has only "all_time".
        unknown : {"allow", "warn", "error"}
            Unknown ids are always listed in the result.
        """
        options = RecommendOptions.from_mapping(locals())
        return recommend_for_users(self.state_, users, options, self.thread_count, unknown)

    def recommend_for(
        self,
        history: Any,
        n: int = 10,
        *,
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
        unknown: OnUnknown = "warn",
    ) -> Ranking:
        """`recommend` for a new user, who is folded in from `history`. The model is unchanged.

        Parameters
        ----------
        history : mapping from item to value, sequence of items, or table
            Items without values count as 1, which `RatingModel` rejects. Unknown items are skipped,
            and an empty history gives the non-personalized fallback list. A sequence is oldest
            first and may repeat items. A table has the column item, and may have value and time.
        """
        options = RecommendOptions.from_mapping(locals())
        return recommend_for_history(self.state_, history, options, self.thread_count, unknown)

    def recommend_users(
        self,
        items: Any = None,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        horizon: Horizon | None = None,
        unknown: OnUnknown = "warn",
    ) -> Ranking:
        """Return the top `n` users for one item, several items, or by default all.

        The columns are item, user, score and rank. The time follows users × items.

        Parameters
        ----------
        items : id or sequence of ids, optional
            An unknown item is scored with the unknown-id row.
        exclude_seen : bool
            Exclude the users who have the item in their history.
        candidates, exclude : user ids, optional
            The only users to consider, and users to exclude.
        n, horizon, unknown
            As for `recommend`.
        """
        state = self.state_.with_horizon(horizon)
        id_filters = {"candidates": candidates, "exclude": exclude}
        return recommend_for_items(
            state, items, n, exclude_seen, id_filters, self.thread_count, unknown
        )

    def search_items(self, text: str, n: int = 10) -> list[Any]:
        """Return the ids of up to `n` items whose titles match `text`, best first.

        An id or a whole title comes first, then titles with every word, by popularity. Case,
        accents and punctuation are ignored. If nothing matches, the closest spellings are returned.
        """
        if not isinstance(text, str):
            raise ParameterTypeError(
                Parameter("text", is_subject=True), f" must be a string, got {text!r:.80}"
            )
        state, n = self.state_, validate_list_length(n)
        indices = state.get_title_index().find_matches(text, n)
        return list(state.items.take(indices).tolist())

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        *,
        metric: SimilarityMetric = "weighted",
        candidates: Any = None,
        exclude: Any = None,
        where: Mapping[str, Any] | None = None,
        exclude_seen_by: Any = None,
    ) -> Ranking:
        """Return the `n` nearest neighbors of one item, several items, or by default all.

        Parameters
        ----------
        items : id or sequence of ids, optional
            An unknown item raises ValueError.
        n : int
        metric : {"weighted", "cosine", "euclidean"}
            The score is the cosine, largest first, or the squared distance, smallest first.
            "weighted" is the cosine times (c + 1) / (c + 5) for a neighbor with c ratings, so that
            rarely rated items, whose vectors are noisy, do not dominate the list.
        candidates, exclude : ids, optional
            The only items to consider, and items to exclude.
        where : mapping from attribute to condition, optional
            As for `recommend`.
        exclude_seen_by : user id or ids, optional
            Exclude the items in their histories. An unknown user has none.
        """
        options = NeighborOptions(n, metric, candidates, exclude, where, exclude_seen_by)
        return find_neighbors(self.state_, "item", items, options, self.thread_count)

    def similar_users(
        self,
        users: Any = None,
        n: int = 10,
        *,
        metric: SimilarityMetric = "weighted",
        candidates: Any = None,
        exclude: Any = None,
    ) -> Ranking:
        """`similar_items` for users."""
        options = NeighborOptions(n, metric, candidates, exclude)
        return find_neighbors(self.state_, "user", users, options, self.thread_count)

    def explain(
        self, user: Any, item: Any, *, horizon: Horizon | None = None, unknown: OnUnknown = "allow"
    ) -> Explanation:
        """Split a score into a baseline and a contribution from each item in the user's history.

        Parameters
        ----------
        user : id, or a history as for `recommend_for`
        item : id
        horizon : {"next_period", "next_event", "all_time"}, optional
            As for `recommend`.
        unknown : {"allow", "warn", "error"}
        """
        state = self.state_
        item_index = state.items.find_one(item)
        unknown_items = [item] if item_index == UNKNOWN else []
        if is_single(user):
            core, user_index = state.with_horizon(horizon).core, state.users.find_one(user)
            report_unknown_ids(unknown, [user] if user_index == UNKNOWN else [], unknown_items)
            user_indices = np.array([user_index], np.uint32)
            state.require_histories(user_indices, "to explain a score", "pass it as the user")
        else:
            core, user_index, unknown_history_items = fold_in_history(state, user, horizon)
            report_unknown_ids(unknown, items=unknown_items + unknown_history_items)
            user = None
        history_indices, history_values = core.get_history(user_index)
        history_items = state.items.take(history_indices)

        def explain_score(view: _core.Model) -> Explanation:
            score, baseline, terms, contributions = view.explain(user_index, item_index)
            columns = history_items, history_values, contributions
            titles = state.item_metadata.titles
            return Explanation(user, item, score, baseline, *columns, dict(terms), titles)

        explanation = explain_score(core)
        if core.has_relevance:
            explanation.relevance_explanation = explain_score(core.with_relevance_scores())
        return explanation

    def get_item_vectors(
        self, items: Any = None, *, horizon: Horizon | None = None, unknown: OnUnknown = "warn"
    ) -> Array:
        """Return a float32 row for each item, for an inner-product index.

        Its inner product with a row of `get_query_vectors` for the same `horizon` is the dense part
        of the score that orders lists, biases included. `fit` and `update` change the vectors.

        Parameters
        ----------
        items : id or sequence of ids, optional
            By default all, in the order of `item_ids_`. An unknown item gets the unknown-id row.
        horizon, unknown
            As for `recommend`.
        """
        state = self.state_.with_horizon(horizon)
        return export_vectors(state, "item", items, self.thread_count, unknown)

    def get_query_vectors(
        self,
        users: Any = None,
        *,
        histories: Any = None,
        horizon: Horizon | None = None,
        unknown: OnUnknown = "warn",
    ) -> Array:
        """Return a float32 row for each user or history, to search `get_item_vectors` with.

        Parameters
        ----------
        users : id or sequence of ids, optional
            By default all, in the order of `user_ids_`. An unknown user gets the fallback's vector.
        histories : sequence of histories, optional
            Instead of `users`: new users, each as for `recommend_for`.
        horizon, unknown
            As for `recommend`.
        """
        if histories is None:
            state = self.state_.with_horizon(horizon)
            return export_vectors(state, "user", users, self.thread_count, unknown)
        if users is not None:
            raise ParameterTypeError(
                "pass either ", Parameter("users"), " or ", Parameter("histories"), ", not both"
            )
        return export_history_vectors(self.state_, histories, horizon, unknown)


def _contains_ids(ids: Ids, query: Any) -> Any:
    return ids.find_one(query) != UNKNOWN if is_single(query) else ids.find(query) != UNKNOWN
