"""Query latency of a fitted model with 64 factors, against implicit."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    FIT_KEYWORDS,
    load_synthetic_split,
    print_result,
    run_jobs,
    time_call,
    time_per_argument,
    time_with_best_blas_threads,
)
from event_data import generate_events
from implicit_model import fit_implicit, get_als_settings

import cofi_rs

MODEL_KEYWORDS = {"factors": 64, **FIT_KEYWORDS}
MODEL_FACTORIES = {
    "ratings": partial(cofi_rs.RatingModel, **MODEL_KEYWORDS),
    "ratings, ALS": partial(cofi_rs.RatingModel, solver="als", iterations=10, **MODEL_KEYWORDS),
    "implicit": partial(cofi_rs.ImplicitModel, **MODEL_KEYWORDS),
    "implicit, ALS": partial(cofi_rs.ImplicitModel, solver="als", **MODEL_KEYWORDS),
}


@cache
def get_fitted_model(
    model_name: str, shape: str, seed: int, has_text_ids: bool = False
) -> cofi_rs.Model:
    train, _ = load_synthetic_split(shape, seed)
    keywords = (
        {"regularization": get_als_settings(shape)["regularization"]}
        if model_name == "implicit, ALS"
        else {}
    )
    return MODEL_FACTORIES[model_name](**keywords).fit(
        (train.with_text_ids() if has_text_ids else train).to_interactions()
    )


@cache
def get_fitted_baseline(shape: str, seed: int) -> tuple[Any, Any]:
    """Return implicit's model and matrix. Its query time does not depend on `iterations`."""
    matrix = load_synthetic_split(shape, seed)[0].to_csr_matrix()
    return fit_implicit(matrix, iterations=3), matrix


def sample_users(shape: str, seed: int, user_count: int) -> list[int]:
    users = np.unique(load_synthetic_split(shape, seed)[0].user)
    return np.random.default_rng(seed).choice(users, user_count, replace=False).tolist()


def compare_with_baseline(
    job: str,
    shape: str,
    seed: int,
    time_model: Callable[[cofi_rs.Model], float],
    time_baseline: Callable[[], float],
) -> None:
    baseline_seconds = time_with_best_blas_threads(time_baseline)
    for model_name in MODEL_FACTORIES:
        print_result(
            f"{job}, {shape}",
            time_model(get_fitted_model(model_name, shape, seed)),
            baseline_seconds,
            model_name,
        )


def benchmark_many_users(
    seed: int, shape: str = "ml10m", user_count: int | None = None, n: int = 10
) -> None:
    baseline, matrix = get_fitted_baseline(shape, seed)
    users = np.array(
        sample_users(shape, seed, user_count) if user_count else range(matrix.shape[0])
    )
    compare_with_baseline(
        f"top {n:,} for {len(users):,} users",
        shape,
        seed,
        lambda model: time_call(lambda: model.recommend(users, n)["item"])[0],
        lambda: time_call(partial(baseline.recommend, users, matrix[users], n), 1)[0],
    )


def benchmark_default_models(seed: int) -> None:
    """Top 10 for all users, as the median of three rounds that alternate with the baseline."""
    baseline, matrix = get_fitted_baseline("ml10m", seed)
    recommend_all = partial(baseline.recommend, np.arange(matrix.shape[0]), matrix, 10)
    train = load_synthetic_split("ml10m", seed)[0].to_interactions()
    timed_model = cofi_rs.ImplicitModel(**FIT_KEYWORDS).fit(generate_events("ml10m", seed))
    calls = {
        "RatingModel()": cofi_rs.RatingModel(**FIT_KEYWORDS).fit(train).recommend,
        "ImplicitModel()": cofi_rs.ImplicitModel(**FIT_KEYWORDS).fit(train).recommend,
        "next_period": partial(timed_model.recommend, horizon="next_period"),
        "next_event": partial(timed_model.recommend, horizon="next_event"),
    }
    rounds = [
        [time_with_best_blas_threads(lambda: time_call(recommend_all, 1)[0])]
        + [time_call(call, 1)[0] for call in calls.values()]
        for _ in range(3)
    ]
    baseline_seconds, *model_seconds = np.median(rounds, axis=0)
    for name, seconds in zip(calls, model_seconds, strict=True):
        print_result("top 10 for all users, ml10m", seconds, baseline_seconds, name)


def benchmark_one_user(seed: int, shape: str = "ml10m") -> None:
    (baseline, matrix), users = get_fitted_baseline(shape, seed), sample_users(shape, seed, 500)
    rows = [(user, matrix[user]) for user in users]
    compare_with_baseline(
        "top 10 for one user",
        shape,
        seed,
        lambda model: time_per_argument(lambda user: model.recommend(user)["item"], users),
        lambda: time_per_argument(lambda row: baseline.recommend(*row), rows),
    )


def benchmark_neighbors(seed: int) -> None:
    baseline, matrix = get_fitted_baseline("ml10m", seed)
    compare_with_baseline(
        "10 neighbours of every item",
        "ml10m",
        seed,
        lambda model: time_call(lambda: model.similar_items(metric="cosine")["neighbour"])[0],
        lambda: time_call(partial(baseline.similar_items, np.arange(matrix.shape[1]), 11))[0],
    )


def benchmark_fold_in(seed: int) -> None:
    baseline, matrix = get_fitted_baseline("ml10m", seed)
    rows = [matrix[user] for user in np.flatnonzero(np.diff(matrix.indptr) == 100)]
    histories = [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in rows]
    compare_with_baseline(
        "top 10 for a fold-in user with 100 items",
        "ml10m",
        seed,
        lambda model: time_per_argument(
            lambda history: model.recommend_for(history)["item"], histories
        ),
        lambda: time_per_argument(
            lambda row: baseline.recommend(0, row, recalculate_user=True), rows
        ),
    )


def benchmark_long_lists(seed: int) -> None:
    benchmark_many_users(seed, user_count=10_000, n=1000)


def benchmark_shop(seed: int) -> None:
    benchmark_many_users(seed, "shop", 5000)
    benchmark_one_user(seed, "shop")


def benchmark_persistence_and_updates(seed: int) -> None:
    """Time prediction, persistence and updates, without a baseline."""
    test = load_synthetic_split("ml10m", seed)[1]
    for id_kind, has_text_ids in (("integer ids", False), ("text ids", True)):
        model = get_fitted_model("ratings", "ml10m", seed, has_text_ids)
        rows = test.with_text_ids() if has_text_ids else test
        print_result(
            f"predict {len(rows.user):,} pairs",
            time_call(partial(model.predict, *rows[:2]))[0],
            note=id_kind,
        )
        print_result(
            "top 10 for all users",
            time_call(lambda model=model: model.recommend()["item"])[0],
            note=id_kind,
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.cofi"
            print_result("save", time_call(partial(model.save, path))[0], note=id_kind)
            print_result("load", time_call(partial(cofi_rs.load, path))[0], note=id_kind)
        for row_count in (1, 100, 10_000):
            new_data = rows.select_rows(slice(row_count)).to_interactions()
            print_result(
                f"update with {row_count:,} ratings",
                time_call(partial(model.update, new_data))[0],
                note=id_kind,
            )


if __name__ == "__main__":
    run_jobs(
        __doc__,
        {
            "default_models": benchmark_default_models,
            "many_users": benchmark_many_users,
            "one_user": benchmark_one_user,
            "neighbors": benchmark_neighbors,
            "fold_in": benchmark_fold_in,
            "long_lists": benchmark_long_lists,
            "shop": benchmark_shop,
            "persistence_and_updates": benchmark_persistence_and_updates,
        },
    )
