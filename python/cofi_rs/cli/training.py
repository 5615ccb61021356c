"""The model options shared by the commands that fit a model."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from cofi_rs.cli.input_options import get_provided_options, read_side_file, reject_options
from cofi_rs.cli.kind_detection import detect_kind
from cofi_rs.cli.messages import print_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import Interactions
from cofi_rs.models import Model
from cofi_rs.models.loading import MODEL_CLASSES
from cofi_rs.models.rank_by import RANK_BY_CHOICES
from cofi_rs.results.text import format_count

_MODEL_KEYWORDS = (
    "rank_by",
    "factors",
    "solver",
    "regularization",
    "iterations",
    "seed",
    "threads",
    "rating_scale",
    "on_duplicate",
    "allow_dislikes",
)
FIT_OPTIONS = ("kind", "item_features", "user_features", *_MODEL_KEYWORDS)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model", "Omitted options are set from the data.").add_argument
    add("--kind", choices=list(MODEL_CLASSES), help="ratings; 0/1 labels; or events and counts")
    for side in ("item", "user"):
        add(f"--{side}-features", type=expand_path, metavar="FILE", help=f"one row per {side}")
    add(
        "--rating-scale",
        type=float,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="reject ratings outside this range",
    )
    add(
        "--on-duplicate",
        choices=["latest", "count"],
        help="for a repeated pair of 0/1 labels: keep the latest, or count each as an impression",
    )
    add(
        "--allow-dislikes",
        action="store_true",
        default=None,
        help="implicit feedback in which a negative value is a dislike",
    )
    add("--rank-by", choices=RANK_BY_CHOICES, help="the order of lists from ratings or labels")
    add("--factors", type=int, metavar="N", help="the number of latent factors")
    add(
        "--solver",
        metavar="NAME",
        help="bayes, als, lbfgs, adam or gd; for implicit feedback, hybrid or als",
    )
    add(
        "--regularization",
        type=float,
        metavar="X",
        help="the L2 penalty; for ratings and labels, it selects als",
    )
    add("--iterations", type=int, metavar="N", help="the maximum number of solver iterations")
    add("--seed", type=int, metavar="N", help="0 by default")
    add("--threads", type=int, metavar="N", help="all cores by default")


def create_model(kind: str, options: Namespace, init: Model | None = None) -> Model:
    """The options override the keywords of `init`. Its thread count is not inherited."""
    if kind == "implicit":
        explicit_options = ["rank_by", "rating_scale", "on_duplicate"]
        reject_options(
            options, explicit_options, "implicit feedback, which has no ratings or labels"
        )
    else:
        reject_options(options, ["allow_dislikes"], f"--kind {kind}")
    keywords = init.get_params() | {"threads": None} if init and init.kind == kind else {}
    return MODEL_CLASSES[kind](**keywords | get_provided_options(options, _MODEL_KEYWORDS))


def get_implied_kind(options: Namespace, init: Model | None) -> str | None:
    """Return the kind of model, or None if it must be detected from the data."""
    init_kind = init.kind if init else None
    return options.kind or ("implicit" if options.allow_dislikes else init_kind)


def create_model_for_data(
    data: Interactions, options: Namespace, init: Model | None = None
) -> Model:
    """Return an unfitted model. Report the size of `data`, and its kind if that is detected."""
    print_message(f"read {format_data_size(len(data), len(data.users), len(data.items))}")
    if kind := get_implied_kind(options, init):
        return create_model(kind, options, init)
    detection = detect_kind(data)
    print_message(str(detection))
    return create_model(detection.kind, options)


def read_features(options: Namespace) -> dict[str, Any]:
    """Return the `item_features` and `user_features` keywords of `Model.fit`."""
    tables = {}
    if options.item_features is not None:
        tables["item_features"] = read_side_file(options.item_features, "item", options)
    if options.user_features is not None:
        tables["user_features"] = read_side_file(options.user_features, "user", options)
    return tables


def format_data_size(row_count: int, user_count: int, item_count: int) -> str:
    users, items = format_count(user_count, "user"), format_count(item_count, "item")
    return f"{format_count(row_count, 'row')} of {users} and {items}"
