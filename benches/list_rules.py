"""List rules on a large catalog. The baseline is the same call without the rule.

A speedup of 0.5 or more means that a filtered list takes at most twice as long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from common import FIT_KEYWORDS, load_synthetic_split, print_result, run_jobs, time_call

import cofi_rs

BATCH_SIZE, SINGLE_CALL_COUNT, CANDIDATE_COUNT = 2_000, 200, 100
WORD_COUNT = 20_000


def rank_categories(categories: np.ndarray) -> np.ndarray:
    """Renumber `categories` by descending size."""
    return np.argsort(np.argsort(-np.bincount(categories)))[categories]


def create_metadata(model: cofi_rs.Model, rng: np.random.Generator) -> dict[str, Any]:
    """A category is a cluster of item vectors, so most users score most categories low."""
    item_ids, count, vectors = model.item_ids_, len(model.item_ids_), model.item_factors_
    centers = rng.standard_normal((vectors.shape[1], 20), np.float32)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (WORD_COUNT, 6))
    words = np.array(list(map("".join, letters)), object)
    return {
        "item": item_ids,
        "title": list(map(" ".join, rng.choice(words, (count, 3)))),
        "category": rank_categories((vectors @ centers).argmax(axis=1)),
        "in_stock": rng.random(count) < 0.7,
        "price": rng.uniform(0, 100, count).round(2),
    }


def time_rules(model: cofi_rs.Model, seed: int) -> None:
    rng = np.random.default_rng(seed)
    metadata = create_metadata(model, rng)
    model.update_item_metadata(metadata)
    users = rng.choice(model.user_ids_, BATCH_SIZE, replace=False)
    candidates = rng.choice(model.item_ids_, CANDIDATE_COUNT, replace=False)
    items_by_user = {user: rng.choice(model.item_ids_, CANDIDATE_COUNT) for user in users.tolist()}
    rules: dict[str, dict[str, Any]] = {
        "where, 70% pass": {"where": {"in_stock": True}},
        "where, 30% pass": {"where": {"price": {"lte": 30}}},
        "where, largest category": {"where": {"category": 0}},
        "where, all but that category": {"where": {"category": {"not_in": [0]}}},
        "where, a fifth of a category": {"where": {"category": 3, "price": {"lte": 20}}},
        "min_users_per_item=5": {"min_users_per_item": 5},
        "only_seen": {"only_seen": True},
        "100 candidates": {"candidates": candidates},
        "100 candidates for each user": {"candidates": items_by_user},
        "100 exclusions for each user": {"exclude": items_by_user},
        "2 for each category": {"max_items_per_group": {"category": 2}},
        "1 for each category": {"max_items_per_group": {"category": 1}},
        "diversity=0.3": {"diversity": 0.3},
    }

    def recommend_one_by_one(**keywords: Any) -> None:
        for user in users[:SINGLE_CALL_COUNT].tolist():
            user_keywords = {k: v[user] if v is items_by_user else v for k, v in keywords.items()}
            model.recommend(user, **user_keywords)

    calls: dict[str, Callable[..., Any]] = {
        f"{BATCH_SIZE:,} users": partial(model.recommend, users),
        f"{SINGLE_CALL_COUNT} single calls": recommend_one_by_one,
    }
    for call_name, recommend in calls.items():
        baseline_seconds, _ = time_call(recommend)
        for name, keywords in rules.items():
            seconds, _ = time_call(partial(recommend, **keywords))
            print_result(f"{model.kind}, {call_name}, {name}", seconds, baseline_seconds)

    seconds, _ = time_call(lambda: model.recommend(candidates=candidates))
    table_seconds, _ = time_call(lambda: model.predict_table(items=candidates))
    print_result(
        f"{model.kind}, 100 candidates, all users", seconds, table_seconds, "predict_table"
    )
    print_result(
        f"{model.kind}, recommend_users",
        time_call(partial(model.recommend_users, candidates[0]))[0],
    )
    mistyped_title = metadata["title"][0].replace(" ", "x ")
    for name in ("building the index", "with the index"):
        seconds, matches = time_call(partial(model.search_items, mistyped_title), 1)
        assert matches[0] == model.item_ids_[0]
        print_result(f"mistyped title among {len(model.item_ids_):,}, {name}", seconds)


def run_model(model_class: Any, seed: int) -> None:
    train, _ = load_synthetic_split("shop", seed)
    time_rules(model_class(**FIT_KEYWORDS).fit(train.to_interactions()), seed)


if __name__ == "__main__":
    model_classes = (cofi_rs.ImplicitModel, cofi_rs.RatingModel)
    run_jobs(__doc__, {cls.kind: partial(run_model, cls) for cls in model_classes})
