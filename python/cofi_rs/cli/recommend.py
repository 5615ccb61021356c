"""List the top items for selected users, for all users, or for a new user's ratings."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from cofi_rs.cli import input_options, list_options, model_query
from cofi_rs.cli.model_query import ModelQuery
from cofi_rs.data.columns import Array
from cofi_rs.query.history import EventSequence
from cofi_rs.state.attribute_index import TAG_SEPARATOR
from cofi_rs.state.value_policy import validate_value_range


def add_arguments(parser: ArgumentParser) -> None:
    model_query.add_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user", action="append", metavar="ID", help="repeat it for several users")
    add("--all", action="store_true", help="every user, which is the default")
    add(
        "--rate",
        action="append",
        metavar="ITEM=VALUE",
        help="one of a new user's ratings; for likes and counts, ITEM alone has the value 1",
    )
    list_options.add_recommend_arguments(parser)
    parser.add_argument(
        "--extra-columns",
        action="extend",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help="item attributes to show, or relevance_score",
    )
    input_options.add_histories_argument(parser)
    model_query.add_strict_argument(parser)


def run_command(options: Namespace) -> None:
    if options.rate:
        input_options.reject_options(options, ["only_file", "exclude_file"], "--rate")
    query = ModelQuery(options)
    if options.histories:
        query.model.set_histories(options.histories)
    keywords = list_options.create_recommend_options(options, query.resolver).to_keywords()
    if options.rate:
        ratings = [_parse_rating(text, query) for text in options.rate]
        items, values = zip(*ratings, strict=True)
        validate_value_range(value_array := np.array(values))
        is_session = options.horizon == "next_event"
        history = EventSequence(list(items), value_array) if is_session else dict(ratings)
        columns = query.model.recommend_for(history, **keywords).to_dict()
        del columns["user"]
    else:
        users = options.user
        if options.only_file and not (users or options.all):
            users = list(keywords["candidates"])
        columns = query.model.recommend(users, unknown=options.unknown, **keywords).to_dict()
    for name in keywords["extra_columns"] or ():
        columns[name] = _join_tags(columns[name])
    query.write_result(columns)


def _join_tags(column: Array) -> Array:
    """Return `column` with each list of tags as text, which every output format can hold."""
    if column.dtype != object:
        return column
    cells = (TAG_SEPARATOR.join(map(str, c)) if isinstance(c, list) else c for c in column)
    return np.fromiter(cells, object, len(column))


def _parse_rating(text: str, query: ModelQuery) -> tuple[Any, float]:
    """Return the item id and the value of one --rate argument."""
    resolver, is_value_optional = query.resolver, query.model.kind != "ratings"
    if is_value_optional and ("=" not in text or resolver.has_exact_match(text)):
        return resolver.resolve_item(text), 1.0
    item_text, _, value_text = text.rpartition("=")
    try:
        value = float(value_text)
    except ValueError:
        value = math.nan
    if not (item_text and math.isfinite(value)):
        raise ValueError(f"--rate takes an item and a number, as in 'Heat=5', got {text!r}")
    return resolver.resolve_item(item_text.strip()), value
