"""List the nearest neighbors of selected items, or of every item."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from cofi_rs.cli import list_options, model_query
from cofi_rs.query.lookup import report_unknown_ids
from cofi_rs.query.options import SIMILARITY_METRICS


def add_arguments(parser: ArgumentParser) -> None:
    model_query.add_arguments(parser)
    add = parser.add_argument
    add("query_items", nargs="*", default=[], metavar="ITEM", help="ids or titles; all by default")
    add("--item", action="append", default=[], metavar="ITEM", help="the same as ITEM")
    add(
        "--metric",
        choices=SIMILARITY_METRICS,
        default="weighted",
        help="weighted by default: the cosine, shrunk for items with few users",
    )
    list_options.add_list_arguments(parser)
    add("--exclude-seen-by", action="append", metavar="USER", help="exclude this user's items")


def run_command(options: Namespace) -> None:
    query = model_query.ModelQuery(options)
    items = query.resolver.resolve_items(options.query_items + options.item)
    keywords = list_options.get_list_keywords(options, query.resolver)
    ranking = query.model.similar_items(
        items, metric=options.metric, exclude_seen_by=options.exclude_seen_by, **keywords
    )
    report_unknown_ids("warn", ranking.unknown_users)
    query.write_result(ranking.to_dict())
