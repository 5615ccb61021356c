"""The default solver against the NumPy reference."""

import numpy as np
import pytest

from cofi_rs import BinaryModel, Interactions, RatingModel, reference
from cofi_rs.features import FeatureEncoder
from cofi_rs.reference.priors import predict_cold_start_rows

MODEL_CLASSES = {"squared": RatingModel, "logistic": BinaryModel}
parametrize_loss = pytest.mark.parametrize("loss", list(MODEL_CLASSES))


def generate_matrix(loss, item_count=12, user_count=22, seed=1):
    """Items by users. With so few items, the core's subspace iteration is exact."""
    generator = np.random.default_rng(seed)
    scores = generator.normal(size=(item_count, 2)) @ generator.normal(size=(2, user_count))
    scores += generator.normal(size=(item_count, 1)) + generator.normal(0, 0.7, scores.shape)
    values = 3 + scores if loss == "squared" else scores > 0
    return np.where(generator.random(scores.shape) < 0.55, values, np.nan)


def fit_model(Y, loss, features=None, **keywords):
    data = Interactions.from_matrix(Y, rows="items")
    return MODEL_CLASSES[loss](**keywords).fit(data, **features or {})


def compute_scores(model):
    dots = model.item_factors_ @ model.user_factors_.T
    return dots + model.item_biases_[:, None] + model.user_biases_


@parametrize_loss
@pytest.mark.parametrize(("factors", "iterations"), [(1, 1), (3, 2), (5, 8)])
def test_variational_iterations_match_reference(simd_level, loss, factors, iterations):
    Y = generate_matrix(loss)
    model = fit_model(Y, loss, factors=factors, iterations=iterations)
    expected = reference.Bayes(Y, loss, model.settings_).fit_variational()
    np.testing.assert_allclose(model.cost_history_, expected.costs, rtol=2e-4)
    np.testing.assert_allclose(compute_scores(model), expected.compute_scores(), atol=2e-3)


@parametrize_loss
def test_variational_iterations_match_reference_on_long_rows(loss):
    Y = generate_matrix(loss, user_count=560)
    model = fit_model(Y, loss, factors=3, iterations=2)
    assert_matches_reference(model, reference.Bayes(Y, loss, model.settings_).fit_variational())


def assert_matches_reference(model, expected):
    np.testing.assert_allclose(model.cost_history_, expected.costs, rtol=2e-4)
    np.testing.assert_allclose(compute_scores(model), expected.compute_scores(), atol=3e-3)


def test_weighted_duplicate_items_match_reference():
    Y = generate_matrix("squared", user_count=28)
    Y = np.vstack([Y, Y[0], Y[0] + 0.1, Y[5]])
    weights = np.ones(len(Y))
    weights[[0, 12, 13]], weights[[5, 14]] = 1 / 3, 1 / 2
    model = fit_model(Y, "squared", factors=3, iterations=6)
    expected = reference.Bayes(Y, "squared", model.settings_, weights={"item": weights})
    assert_matches_reference(model, expected.fit_variational())


def test_counted_labels_match_reference():
    Y = generate_matrix("logistic")
    items, users = np.nonzero(~np.isnan(Y))
    extra_counts = np.random.default_rng(0).integers(4, size=len(items))
    columns = (np.append(ids, ids.repeat(extra_counts)) for ids in (users, items))
    data = Interactions.from_arrays(
        *columns, np.append(Y[items, users], np.zeros(extra_counts.sum()))
    )
    model = BinaryModel(3, on_duplicate="count", iterations=6).fit(data)
    trial_counts = np.ones_like(Y)
    trial_counts[items, users] += extra_counts
    expected = reference.Bayes(
        Y / trial_counts, "logistic", model.settings_, trial_counts=trial_counts
    )
    assert_matches_reference(model, expected.fit_variational())


def test_huber_weights_match_reference():
    Y = generate_matrix("squared")
    Y[3, 4] = 30
    model = fit_model(Y, "squared", factors=3, iterations=6)
    expected = reference.Bayes(Y, "squared", model.settings_)
    assert np.isfinite(expected.huber_threshold)
    assert_matches_reference(model, expected.fit_variational())


def test_predictive_std_devs_match_reference():
    Y = generate_matrix("squared")
    model = fit_model(Y, "squared", factors=3, iterations=6)
    expected = reference.Bayes(Y, "squared", model.settings_).fit_variational()
    items, users = np.indices(Y.shape).reshape(2, -1)
    std_devs = model.predict(users, items, return_std=True)[1]
    np.testing.assert_allclose(std_devs, expected.compute_std_devs().ravel(), rtol=1e-3)


@parametrize_loss
def test_side_features_and_cold_start_rows_match_reference(loss):
    Y, generator = generate_matrix(loss), np.random.default_rng(0)
    rated_count, quality = len(Y), np.append(np.nanmean(Y, axis=1), [0.2, 0.9, 3.0])
    items = {"item": range(15), "quality": quality, "kind": generator.choice(list("abc"), 15)}
    encoder, rows = FeatureEncoder.fit(items, "item")
    encoded = np.zeros((15, len(encoder.groups)))
    encoded[np.repeat(np.arange(15), np.diff(rows.offsets)), rows.columns] = rows.values

    model = fit_model(Y, loss, {"item_features": items}, factors=3, iterations=5)
    features = encoded[:rated_count], encoder.groups
    expected = reference.Bayes(Y, loss, model.settings_, {"item": features}).fit_variational()
    rated_rows, weights = expected.items.rows, np.sqrt(model.item_counts_[:rated_count])
    unrated_rows = predict_cold_start_rows(rated_rows, weights, *features, encoded[rated_count:])
    expected.items.rows = np.vstack([rated_rows, unrated_rows])
    np.testing.assert_allclose(compute_scores(model), expected.compute_scores(), atol=3e-3)


@pytest.mark.parametrize(("loss", "tolerance"), [("squared", 0.1), ("logistic", 0.05)])
def test_fitted_model_approximates_mean_of_exact_samples(loss, tolerance):
    Y = generate_matrix(loss, item_count=25, user_count=28)
    model = fit_model(Y, loss, factors=3, iterations=400)
    sampler = reference.Bayes(Y, loss, model.settings_)
    expected = sampler.sample_posterior_mean(np.random.default_rng(0))
    actual = compute_scores(model) if loss == "squared" else model.predict_table().values.T
    assert np.sqrt(np.mean((actual - expected) ** 2)) < tolerance
