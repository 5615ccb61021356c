"""Runs every kernel at each SIMD level, under `make valgrind`.

The sizes are not multiples of any SIMD width, and the last row of each matrix is accessed.
"""

import tempfile
from pathlib import Path

import numpy as np

import cofi_rs
from cofi_rs import BinaryModel, ImplicitModel, Interactions, Model, RatingModel

ITEM_COUNT, USER_COUNT = 67, 37
rng = np.random.default_rng(0)
# History lengths range from one item to all items.
is_observed = rng.random((ITEM_COUNT, USER_COUNT)) < np.linspace(0, 1, USER_COUNT)
is_observed[0] = True
rating_matrix = np.where(is_observed, rng.integers(1, 6, is_observed.shape), np.nan)
label_matrix = np.where(is_observed, rating_matrix > 3, np.nan)
ratings, likes = (
    Interactions.from_matrix(matrix, rows="items") for matrix in (rating_matrix, label_matrix)
)
features = {"item": range(ITEM_COUNT + 1), "price": rng.random(ITEM_COUNT + 1)}


def run_course_functions(factors: int) -> None:
    for precision in (np.float32, np.float64):
        X, W = (
            rng.normal(size=(row_count, factors)).astype(precision)
            for row_count in is_observed.shape
        )
        cofi_rs.cost_and_gradient(
            X, W, rating_matrix.astype(precision), is_observed, np.ones(USER_COUNT)
        )
        cofi_rs.cost_and_gradient(
            X, W, cofi_rs.prepare_ratings(label_matrix, is_observed), loss="logistic"
        )


def fit_all_solvers(factors: int) -> list[Model]:
    common_keywords = {"factors": factors, "iterations": 2, "threads": 2}
    implicit_keywords = {"regularization": 0.01, "alpha0": 0.1, "link_weight": 1, **common_keywords}
    models: list[Model] = [ImplicitModel(**implicit_keywords).fit(ratings, item_features=features)]
    models.append(ImplicitModel(**implicit_keywords, exact=True).fit(ratings))
    for model_class, data in ((RatingModel, ratings), (BinaryModel, likes)):
        # The default solver runs its sampler only with iterations >= 16.
        models.append(
            model_class(**common_keywords | {"iterations": 16}).fit(data, item_features=features)
        )
        models.append(model_class(**common_keywords, solver="als", exact=True).fit(data))
        models += [
            model_class(**common_keywords, solver=name).fit(data)
            for name in ("als", "lbfgs", "adam", "gd")
        ]
    return models


def run_queries(model: Model, path: Path) -> None:
    model.predict_table()
    model.recommend(n=3, novelty=0.5)
    model.recommend(n=3, diversity=0.5, min_users_per_item=18)
    model.recommend_users(ITEM_COUNT - 1)
    model.recommend(n=ITEM_COUNT, exclude=[1])
    model.recommend_for({0: 1, ITEM_COUNT - 1: 1})
    model.similar_items(n=3)
    model.similar_users(metric="euclidean")
    model.explain(USER_COUNT - 1, ITEM_COUNT - 1)
    model.update(Interactions.from_arrays([0, 99, 99], [99, 0, ITEM_COUNT - 1], [1, 1, 1])).forget(
        1
    )
    model.save(path)
    cofi_rs.load(path).predict(np.arange(USER_COUNT), ITEM_COUNT - 1)


def fit_timed_model(factors: int) -> Model:
    columns = ratings.to_dict()
    times = rng.permutation(len(ratings))
    events = Interactions.from_arrays(columns["user"], columns["item"], times=times)
    return ImplicitModel(factors, regularization=0.01, alpha0=0.1, link_weight=1).fit(events)


def run_packed_gathers() -> None:
    """Fit a matrix of over 2 MiB, which the solver gathers from a 16-bit copy."""
    user_count = 4001
    users = np.arange(user_count).repeat(18)
    items = (users + np.tile(np.arange(18), user_count)) % ITEM_COUNT
    data = Interactions.from_arrays(users, items, rng.integers(1, 6, len(users)))
    RatingModel(131, solver="als", iterations=2, threads=2).fit(data)


def run_parallel_indexing() -> None:
    users, items = rng.integers(999, size=(2, 40_000))
    item_ids = [f"item {item}" * (1 + item % 3) for item in items]
    model = ImplicitModel(3, solver="als", regularization=0.1, iterations=1, threads=2)
    model.fit(Interactions.from_arrays(users, item_ids))
    cofi_rs.evaluate(model, Interactions.from_arrays(range(50), item_ids[:50]))


with tempfile.TemporaryDirectory() as directory:
    run_parallel_indexing()
    for level in cofi_rs.simd_levels():
        cofi_rs.set_simd_level(level)
        run_packed_gathers()
        for factors in (1, 17, 45, 131):
            run_course_functions(factors)
            for model in [*fit_all_solvers(factors), fit_timed_model(factors)]:
                run_queries(model, Path(directory, "model.cofi"))
            print(f"{level}, {factors} factors: done", flush=True)
