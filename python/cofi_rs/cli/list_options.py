"""The options that shape a ranked list, for `cofi recommend` and `cofi similar`.

An argument whose `dest` is a field of `RecommendOptions` reaches the model without further code.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from cofi_rs.cli.input_options import reject_options
from cofi_rs.cli.paths import expand_path
from cofi_rs.cli.rule_parsing import parse_conditions, parse_group_limits, read_items_by_user
from cofi_rs.cli.titles import ItemResolver
from cofi_rs.query import RecommendOptions
from cofi_rs.state.horizon import HORIZONS


def add_length_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--n", type=int, default=10, help="the length of each list; 10 by default"
    )


def add_list_arguments(parser: ArgumentParser) -> None:
    add_length_argument(parser)
    add = parser.add_argument
    add("--only", action="append", metavar="ITEM", help="restrict the candidates to these items")
    add("--exclude", action="append", metavar="ITEM", help="exclude these items")
    add(
        "--where",
        action="append",
        metavar="CONDITION",
        help="a condition on an item attribute, such as category=Garden or 'price<=20'",
    )


def add_recommend_arguments(parser: ArgumentParser) -> None:
    add_list_arguments(parser)
    add = parser.add_argument
    add(
        "--include-seen",
        dest="exclude_seen",
        action="store_false",
        default=None,
        help="keep the user's own items",
    )
    add("--only-seen", action="store_true", help="list only the user's own items")
    add("--only-file", type=expand_path, metavar="FILE", help="user-item pairs: the candidates")
    add("--exclude-file", type=expand_path, metavar="FILE", help="user-item pairs to exclude")
    add(
        "--min-users-per-item",
        type=int,
        default=0,
        metavar="N",
        help="exclude items with fewer users",
    )
    add(
        "--max-items-per-group",
        action="append",
        metavar="ATTRIBUTE=N",
        help="at most N items of a list share a value, as in category=2",
    )
    add("--diversity", type=float, default=0.0, metavar="X", help="similarity penalty, from 0 to 1")
    add_novelty_argument(parser)
    add_horizon_argument(parser)


def add_horizon_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--horizon",
        choices=HORIZONS,
        help="what to predict; next_period by default if the model was fitted to events with times",
    )


def add_novelty_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--novelty", type=float, default=0.0, metavar="X", help="popularity penalty, from 0 to 1"
    )


def get_list_keywords(options: Namespace, resolver: ItemResolver | None) -> dict[str, Any]:
    """Return the options of `add_list_arguments`. Without `resolver`, items must be ids."""
    return {
        "n": options.n,
        "candidates": resolver.resolve_items(options.only) if resolver else options.only,
        "exclude": resolver.resolve_items(options.exclude) if resolver else options.exclude,
        "where": parse_conditions(options.where),
    }


def get_recommend_values(options: Namespace, resolver: ItemResolver | None) -> dict[str, Any]:
    """Return all arguments, with those of `add_recommend_arguments` as the model takes them."""
    values = vars(options) | get_list_keywords(options, resolver)
    values["max_items_per_group"] = parse_group_limits(options.max_items_per_group)
    for option, name in (("only", "candidates"), ("exclude", "exclude")):
        if (path := values[f"{option}_file"]) is not None:
            reject_options(options, [option], f"--{option}-file")
            values[name] = read_items_by_user(path)
    return values


def create_recommend_options(options: Namespace, resolver: ItemResolver) -> RecommendOptions:
    return RecommendOptions.from_mapping(get_recommend_values(options, resolver))
