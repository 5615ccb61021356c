"""Fit a synthetic example or your own file, and print recommendations and similar items."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from cofi_rs import datasets, simd_level
from cofi_rs.cli import input_options, output, titles, training
from cofi_rs.cli.paths import expand_path
from cofi_rs.data.columns import Array
from cofi_rs.models import Model
from cofi_rs.results.text import format_printable

_LIST_LENGTH = 5
_MIN_HISTORY_LENGTH = 10
_POPULAR_ITEM_COUNT = 20
_SCORE_HEADINGS = {"ratings": "predicted", "binary": "probability", "implicit": "score"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=expand_path, metavar="FILE", help="by default, the example"
    )
    titles.add_arguments(parser)
    training.add_arguments(parser)
    input_options.add_arguments(parser)


def run_command(options: Namespace) -> None:
    if not options.files:
        example = datasets.example_files()
        options.files, options.items = [example.ratings], options.items or example.items
        print("A synthetic example: the films, users and ratings are invented.", flush=True)
    data = input_options.read_interactions(options.files, options)
    item_titles = titles.read_titles(options, data.items)
    features = training.read_features(options)
    model = training.create_model_for_data(data, options)
    start_time = time.perf_counter()
    model.fit(data, **features).set_titles(item_titles)
    elapsed_seconds = time.perf_counter() - start_time
    print(f"Fitted the {model.kind} model in {elapsed_seconds:.3f} s. SIMD level: {simd_level()}.")
    _print_examples(model)
    print("\nWith your own file: cofi fit FILE -o my.cofi, then cofi recommend my.cofi --user ID")


def _print_examples(model: Model) -> None:
    resolver = titles.ItemResolver(model)

    def print_table(heading: str, items: Array, value_heading: str, values: Array) -> None:
        columns = resolver.add_titles({"item": items, value_heading: values}, replace_ids=True)
        print(f"\n{format_printable(heading)}", *output.format_columns(columns), sep="\n  ")

    user_index = _select_typical_user(model)
    user = model.user_ids_[user_index]
    item_indices, values = model.state_.get_history(user_index)
    top_rows = np.lexsort((model.item_counts_[item_indices], values))[::-1][:_LIST_LENGTH]
    top_items = model.item_ids_[item_indices[top_rows]]
    top_values = np.char.mod("%g", values[top_rows])
    print_table(f"The top of user {user}'s history", top_items, "value", top_values)

    ranking, score_heading = model.recommend(user, _LIST_LENGTH), _SCORE_HEADINGS[model.kind]
    print_table(f"Recommended for user {user}", ranking["item"], score_heading, ranking["score"])

    for item in _select_example_items(model):
        ranking = model.similar_items(item, _LIST_LENGTH)
        title = model.titles_.get(item, item)
        print_table(f"Related to {title}", ranking["neighbour"], "similarity", ranking["score"])


def _select_typical_user(model: Model) -> int:
    """Return the index of a user with a near-median history length and an unseen item, if any."""
    history_lengths = model.user_counts_.astype(np.int64)
    is_eligible = (history_lengths > 0) & (history_lengths < len(model.item_ids_))
    target_length = max(np.median(history_lengths), _MIN_HISTORY_LENGTH)
    return int(np.lexsort((np.abs(history_lengths - target_length), ~is_eligible))[0])


def _select_example_items(model: Model) -> list[Any]:
    """Return the most popular item, and the popular item that is least similar to it."""
    popularity_order = np.argsort(-model.item_counts_.astype(np.int64), kind="stable")
    popular_items = model.item_ids_[popularity_order[:_POPULAR_ITEM_COUNT]]
    ranking = model.similar_items(popular_items[0], len(popular_items), candidates=popular_items)
    return [*popular_items[:1].tolist(), *ranking["neighbour"][-1:].tolist()]
