"""Export item vectors or query vectors for an inner-product index."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import numpy as np

from cofi_rs.cli import model_query
from cofi_rs.cli.list_options import add_horizon_argument
from cofi_rs.cli.model_query import ModelQuery


def add_arguments(parser: ArgumentParser) -> None:
    model_query.add_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user", action="append", metavar="ID", help="this user's query vector; repeatable")
    add("--all-users", action="store_true", help="every query vector instead of the item vectors")
    add_horizon_argument(parser)
    model_query.add_strict_argument(parser)


def run_command(options: Namespace) -> None:
    query = ModelQuery(options)
    model, users = query.model, options.user
    if users or options.all_users:
        ids = {"user": np.array(users, object) if users else model.user_ids_}
        vectors = model.get_query_vectors(users, horizon=options.horizon, unknown=options.unknown)
    else:
        ids = {"item": model.item_ids_}
        vectors = model.get_item_vectors(horizon=options.horizon)
    components = {f"v{index}": column for index, column in enumerate(vectors.T)}
    query.write_result(ids | components, keep_ids=True)
