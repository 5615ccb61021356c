"""The nearest neighbors of items or users."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cofi_rs.errors import Parameter
from cofi_rs.features.side_features import Side
from cofi_rs.query.conditions import select_items, validate_where
from cofi_rs.query.filters import IndexFilter, resolve_id_filters, validate_id_filter
from cofi_rs.query.lookup import get_known_indices, look_up_ids, report_unknown_ids
from cofi_rs.query.options import SIMILARITY_METRICS, SimilarityMetric, validate_list_length
from cofi_rs.results import Ranking
from cofi_rs.state import ModelState
from cofi_rs.validation import validate_choice


@dataclass
class NeighborOptions:
    """`Model.similar_items` documents them. The last two apply only to items."""

    n: int
    metric: SimilarityMetric
    candidates: Any = None
    exclude: Any = None
    where: Any = None
    exclude_seen_by: Any = None

    def __post_init__(self) -> None:
        self.n = validate_list_length(self.n)
        validate_choice("metric", self.metric, SIMILARITY_METRICS)
        self.candidates = validate_id_filter("candidates", self.candidates)
        self.exclude = validate_id_filter("exclude", self.exclude)
        self.where = validate_where(self.where)


def find_neighbors(
    state: ModelState, side: Side, query: Any, options: NeighborOptions, threads: int | None
) -> Ranking:
    """Rank the other users or items of `side` by their similarity to each id in `query`."""
    ids = state.get_ids(side)
    query_lookup = look_up_ids(ids, query)
    if query_lookup.unknown:
        report_unknown_ids("error", **{f"{side}s": query_lookup.unknown})
    id_filters = {"candidates": options.candidates, "exclude": options.exclude}
    fields, unknown_ids = resolve_id_filters(ids, id_filters)
    unknown_users, unknown_items = (unknown_ids, []) if side == "user" else ([], unknown_ids)
    if options.exclude_seen_by is not None:
        user_lookup = look_up_ids(state.users, options.exclude_seen_by)
        user_indices, unknown_users = get_known_indices(user_lookup), user_lookup.unknown
        remedy = "pass the items as ", Parameter("exclude")
        state.require_histories(user_indices, "to exclude seen items", *remedy)
        histories = (state.get_history(user)[0] for user in user_indices.tolist())
        fields["exclude"] = np.concatenate([fields.get("exclude", user_indices[:0]), *histories])
    index_filter = IndexFilter(
        item_set=options.where and select_items(state, options.where), **fields
    )
    lists = state.core.find_similar(
        side, query_lookup.indices, options.n, options.metric, index_filter, threads
    )
    query_ids = partial(ids.take, query_lookup.indices)
    titles = state.item_metadata.titles if side == "item" else None
    return Ranking(side, "neighbour", query_ids, lists, ids, unknown_users, unknown_items, titles)
