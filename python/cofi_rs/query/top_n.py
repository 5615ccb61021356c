"""Top-N queries: items for users, and users for items."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.errors import Parameter
from cofi_rs.query.filters import resolve_id_filters, validate_id_filter
from cofi_rs.query.history import fold_in_history
from cofi_rs.query.lookup import OnUnknown, get_query_ids, look_up_ids, report_unknown_ids
from cofi_rs.query.options import RELEVANCE_COLUMN, RecommendOptions, validate_list_length
from cofi_rs.results import Ranking
from cofi_rs.state import ModelState
from cofi_rs.validation import validate_boolean

_FOLD_IN_USER_IDS = np.array([None])
_INCLUDE_SEEN_REMEDY = "pass ", Parameter("exclude_seen", False)


def recommend_for_users(
    state: ModelState,
    users: Any,
    options: RecommendOptions,
    threads: int | None,
    unknown: OnUnknown = "allow",
) -> Ranking:
    """Rank items for one user id, a sequence of ids, or all users if `users` is None."""
    state = state.with_horizon(options.horizon)
    user_lookup = look_up_ids(state.users, users)
    resolved = options.resolve(state, user_lookup)
    report_unknown_ids(unknown, user_lookup.unknown, resolved.unknown_items)
    if options.exclude_seen and not state.core.has_histories:
        state.require_histories(user_lookup.indices, "to exclude seen items", *_INCLUDE_SEEN_REMEDY)
    if options.only_seen:
        remedy = "pass the items as ", Parameter("candidates")
        state.require_histories(user_lookup.indices, "to list seen items", *remedy)
    state.warn_if_histories_are_missing(user_lookup.indices)
    lists = state.core.recommend(user_lookup.indices, resolved, threads)
    user_ids = (
        get_query_ids(state.users, user_lookup)
        if user_lookup.unknown
        else partial(state.users.take, user_lookup.indices)
    )
    unknown_ids, titles = (user_lookup.unknown, resolved.unknown_items), state.item_metadata.titles
    ranking = Ranking("user", "item", user_ids, lists, state.items, *unknown_ids, titles)
    for name in options.extra_columns or ():
        column = _compute_column(name, state, state.core, user_lookup.indices, lists, threads)
        ranking.add_column(name, column)
    return ranking


def recommend_for_history(
    state: ModelState,
    history: Any,
    options: RecommendOptions,
    threads: int | None,
    unknown: OnUnknown = "warn",
) -> Ranking:
    """Rank items for a user who is folded in from `history`."""
    core, user_index, unknown_items = fold_in_history(state, history, options.horizon)
    resolved, user_indices = options.resolve(state), np.array([user_index], np.uint32)
    unknown_items = unknown_items + resolved.unknown_items
    report_unknown_ids(unknown, items=unknown_items)
    lists = core.recommend(user_indices, resolved, threads)
    ranking = Ranking(
        "user",
        "item",
        _FOLD_IN_USER_IDS,
        lists,
        state.items,
        [],
        unknown_items,
        state.item_metadata.titles,
    )
    for name in options.extra_columns or ():
        ranking.add_column(name, _compute_column(name, state, core, user_indices, lists, threads))
    return ranking


def recommend_for_items(
    state: ModelState,
    items: Any,
    n: int,
    exclude_seen: bool,
    id_filters: dict[str, Any],
    threads: int | None,
    unknown: OnUnknown,
) -> Ranking:
    """Rank users for items. `id_filters` has the user ids of `candidates` and `exclude`."""
    n, exclude_seen = validate_list_length(n), validate_boolean("exclude_seen", exclude_seen)
    id_filters = {name: validate_id_filter(name, ids) for name, ids in id_filters.items()}
    user_filter, unknown_users = resolve_id_filters(state.users, id_filters)
    item_lookup = look_up_ids(state.items, items)
    report_unknown_ids(unknown, unknown_users, item_lookup.unknown)
    is_allowed = np.full(len(state.users), "candidates" not in user_filter)
    is_allowed[user_filter.get("candidates", [])] = True
    is_allowed[user_filter.get("exclude", [])] = False
    user_indices = np.flatnonzero(is_allowed).astype(np.uint32)
    if exclude_seen:
        state.require_histories(user_indices, "to exclude seen items", *_INCLUDE_SEEN_REMEDY)
    state.warn_if_histories_are_missing(user_indices)
    lists = state.core.recommend_users(item_lookup.indices, user_indices, n, exclude_seen, threads)
    item_ids = get_query_ids(state.items, item_lookup)
    unknown_ids, titles = (unknown_users, item_lookup.unknown), state.item_metadata.titles
    return Ranking("item", "user", item_ids, lists, state.users, *unknown_ids, titles)


def _compute_column(
    name: str,
    state: ModelState,
    core: _core.Model,
    user_indices: Array,
    lists: tuple[Array, Array, Array],
    threads: int | None,
) -> Array:
    """Return the values of one of `extra_columns` for each entry of `lists`."""
    list_lengths, item_indices, _ = lists
    if name == RELEVANCE_COLUMN:
        entry_users = user_indices.repeat(list_lengths)
        return core.with_relevance_scores().predict(entry_users, item_indices, threads)
    distinct_indices, positions = np.unique(item_indices, return_inverse=True)
    item_ids = state.items.take(distinct_indices).tolist()
    return state.item_metadata.take_values(name, item_ids)[positions]
