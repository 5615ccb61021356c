"""Compares `ImplicitModel` with the NumPy reference."""

import numpy as np
import pytest

from cofi_rs import ImplicitModel, Interactions
from cofi_rs.reference.implicit import (
    ImplicitObjective,
    compute_confidences,
    compute_item_item_scores,
    fit_item_item_weights,
)

REGULARIZATION_KEYWORDS = {"alpha0": 0.25, "regularization": 0.01}


def generate_counts(item_count, user_count, density):
    """Return heavy-tailed counts, items by users, with rank-3 preferences."""
    rng = np.random.default_rng(0)
    preferences = rng.normal(size=(item_count, 3)) @ rng.normal(size=(3, user_count))
    is_observed = rng.random(preferences.shape) < density * (1 + np.tanh(preferences))
    return is_observed * np.ceil(rng.lognormal(2, 2, preferences.shape))


def to_interactions(counts, first_user=0):
    item, user = counts.nonzero()
    return Interactions.from_arrays(first_user + user, item, counts[item, user])


def generate_init(counts, factors):
    return tuple(np.random.default_rng(n).normal(0, 0.2, (n, factors)) for n in counts.shape)


def predict_scores(model):
    return model.predict_table().values.T


@pytest.mark.parametrize("solver", ["als", "hybrid"])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("factors", "user_count"), [(3, 60), (20, 60), (20, 1000)])
def test_als_iterates_and_costs_match_reference(simd_level, solver, exact, factors, user_count):
    counts = generate_counts(45, user_count, 0.3)
    # Five users and five items have a single observed entry, and are solved in closed form.
    counts[:5], counts[:, :5] = 0, 0
    counts[:5, 5:10] = counts[5:10, :5] = 7 * np.eye(5)
    X, W = generate_init(counts, factors)
    model = ImplicitModel(
        solver=solver, link_weight=0, iterations=3, exact=exact, **REGULARIZATION_KEYWORDS
    )
    model.fit(to_interactions(counts), init=(X, W))

    objective = ImplicitObjective(
        compute_confidences(counts, solver == "hybrid"), **REGULARIZATION_KEYWORDS
    )
    steps, final_steps = (None, None) if exact else ("inexact", 4)
    costs = []
    for _ in range(3):
        W = objective.solve_users(X, W, steps)
        X = objective.solve_items(X, W, steps)
        costs.append(objective.compute_cost(X, W))
    W = objective.solve_users(X, W, final_steps)
    np.testing.assert_allclose(predict_scores(model), X @ W.T, atol=1e-3)
    np.testing.assert_allclose(model.cost_history_, costs, rtol=1e-4)
    assert costs[0] > costs[1] > costs[2]


@pytest.mark.parametrize("shape", [(30, 50, 0.3), (300, 400, 0.15)])
@pytest.mark.parametrize("link_weight", [1, 1.2])
def test_item_item_scores_match_reference(shape, link_weight):
    counts = generate_counts(*shape)
    model = ImplicitModel(4, link_weight=link_weight, **REGULARIZATION_KEYWORDS)
    model.fit(to_interactions(counts))
    actual = predict_scores(model) - model.item_factors_ @ model.user_factors_.T
    expected = compute_item_item_scores(counts, fit_item_item_weights(counts, link_weight))
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), atol=2e-3)


@pytest.mark.parametrize("link_weight", [0.25, 1, 50])
def test_recommend_with_item_item_weights_matches_brute_force(simd_level, link_weight):
    counts = generate_counts(900, 150, 0.08)
    model = ImplicitModel(4, link_weight=link_weight, **REGULARIZATION_KEYWORDS).fit(
        to_interactions(counts)
    )
    scores = predict_scores(model)
    pair_scores = model.predict(np.arange(900) % 150, np.arange(900))
    np.testing.assert_allclose(pair_scores, scores[np.arange(900), np.arange(900) % 150], atol=1e-4)
    scores[(counts > 0) | (np.arange(900) % 7 == 0)[:, None]] = -np.inf
    # n=300 exceeds the number of items that are scored before the scan.
    ranking = model.recommend(n=300, exclude=np.arange(0, 900, 7))
    expected_scores = -np.sort(-scores.T)[:, :300].ravel()
    np.testing.assert_allclose(ranking["score"], expected_scores, atol=1e-4)
    np.testing.assert_allclose(scores[ranking["item"], ranking["user"]], expected_scores, atol=1e-4)


def test_fold_in_is_exact_before_and_after_update():
    counts = generate_counts(45, 90, 0.3)
    model = ImplicitModel(6, solver="als", **REGULARIZATION_KEYWORDS).fit(
        to_interactions(counts[:40, :50])
    )
    history = {int(item): counts[item, 0] for item in counts[:40, 0].nonzero()[0]}

    def assert_fold_in_is_exact(counts):
        X, objective = (
            model.item_factors_,
            ImplicitObjective(compute_confidences(counts, False), **REGULARIZATION_KEYWORDS),
        )
        W = objective.solve_users(X, np.zeros((counts.shape[1], 6)))
        actual = model.recommend_for(history, n=45, exclude_seen=False)
        np.testing.assert_allclose(actual["score"], (X @ W[0])[actual["item"]], atol=1e-4)

    assert_fold_in_is_exact(counts[:40, :50])
    model.update(to_interactions(counts[:, 50:], first_user=50))
    counts[40:, :50] = 0
    assert_fold_in_is_exact(counts)


def test_update_solves_new_item_without_forgotten_users():
    counts = generate_counts(45, 90, 0.3)
    counts[44, 60:] = 0
    # With equal values, the update does not change any user's geometric mean.
    counts = np.sign(counts)
    model = ImplicitModel(6, solver="als", **REGULARIZATION_KEYWORDS).fit(
        to_interactions(counts[:44])
    )
    W = model.forget(np.arange(60, 90)).user_factors_
    users = counts[44].nonzero()[0]
    model.update(Interactions.from_arrays(users, np.full(len(users), 44)))
    X = ImplicitObjective(counts[:, :60], **REGULARIZATION_KEYWORDS).solve_items(
        np.zeros((45, 6)), W
    )
    np.testing.assert_allclose(model.item_factors_[44], X[44], atol=1e-4)
