"""Accuracy, intervals and calibration of the default solver on synthetic data."""

from typing import NamedTuple

import numpy as np
import pytest

from cofi_rs import BinaryModel, Interactions, RatingModel

NOISE_STD_DEV = 0.5


class Dataset(NamedTuple):
    """Users-by-items matrices: the expected ratings, the training mask and the noisy ratings."""

    means: np.ndarray
    observed: np.ndarray
    ratings: np.ndarray

    def build_interactions(self, values=None):
        values = self.ratings if values is None else values
        return Interactions.from_arrays(*self.observed.nonzero(), values[self.observed])

    def compute_rmse(self, model):
        """The error against the expected ratings, on the unobserved pairs."""
        errors = model.predict(*(~self.observed).nonzero()) - self.means[~self.observed]
        return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def dataset():
    """Rank 3 with biases. The rating counts of users and items rise with their index."""
    generator = np.random.default_rng(0)
    means = 0.5 * generator.normal(size=(400, 3)) @ generator.normal(size=(3, 120))
    means += 3 + generator.normal(0, 0.4, (400, 1)) + generator.normal(0, 0.5, 120)
    densities = np.outer(*(np.geomspace(0.1, 0.9, count) for count in means.shape))
    observed = generator.random(means.shape) < densities
    return Dataset(means, observed, means + generator.normal(0, NOISE_STD_DEV, means.shape))


@pytest.fixture(scope="module")
def model(dataset):
    return RatingModel().fit(dataset.build_interactions())


def test_rmse_is_below_als_at_every_regularization(dataset, model):
    als_models = [
        RatingModel(regularization=regularization).fit(dataset.build_interactions())
        for regularization in (0.01, 0.03, 0.1, 0.3)
    ]
    assert model.settings_["solver"] == "bayes"
    assert dataset.compute_rmse(model) < 0.95 * min(map(dataset.compute_rmse, als_models))


@pytest.mark.parametrize(("scale", "shift"), [(20, -50), (1e-9, 0), (1e9, 0), (1, 100)])
def test_predictions_are_equivariant_to_rating_units(dataset, scale, shift):
    """The chain is short, because a long one amplifies float32 rounding differences."""
    model, rescaled = (
        RatingModel(iterations=20).fit(dataset.build_interactions(ratings))
        for ratings in (dataset.ratings, scale * dataset.ratings + shift)
    )
    pairs = (~dataset.observed).nonzero()
    expected_means, expected_std_devs = model.predict(*pairs, return_std=True)
    means, std_devs = rescaled.predict(*pairs, return_std=True)
    np.testing.assert_allclose((means - shift) / scale, expected_means, atol=0.01)
    np.testing.assert_allclose(std_devs / scale, expected_std_devs, atol=0.01)


def test_factors_and_biases_are_in_rating_units(model):
    dots = model.user_factors_ @ model.item_factors_.T
    scores = dots + model.user_biases_[:, None] + model.item_biases_
    unclipped = (scores > 1) & (scores < 5)
    predictions = model.predict_table().values
    np.testing.assert_allclose(predictions[unclipped], scores[unclipped], atol=1e-5)


def test_ids_without_ratings_do_not_change_samples():
    ratings = np.random.default_rng(0).integers(1, 6, (20, 15)).astype(float)
    ratings[::3, ::2] = np.nan
    padded_ratings = np.insert(np.insert(ratings, 0, np.nan, axis=0), 0, np.nan, axis=1)
    padded_ids = {"user_ids": range(-1, 20), "item_ids": range(-1, 15)}
    model, padded_model = (
        RatingModel(iterations=20).fit(Interactions.from_matrix(matrix, rows="users", **ids))
        for matrix, ids in ((ratings, {}), (padded_ratings, padded_ids))
    )
    actual = padded_model.predict_table(range(20), range(15)).values
    np.testing.assert_allclose(actual, model.predict_table().values, atol=5e-3)


def test_intervals_have_nominal_coverage_and_widen_with_fewer_ratings(dataset, model):
    observed = dataset.observed
    users, items = np.indices(observed.shape).reshape(2, -1)
    means, std_devs = model.predict(users, items, return_std=True)
    # Weight the pairs as held-out ratings are distributed: by user count times item count.
    weights = observed.sum(axis=1)[users] * observed.sum(axis=0)[items] * ~observed.ravel()
    is_covered = np.abs(means - dataset.ratings.ravel()) < 1.645 * std_devs
    assert 0.85 < np.average(is_covered, weights=weights) < 0.93
    # Compare the low-count rows of each side against the high-count rows of the other.
    std_devs = std_devs.reshape(observed.shape)
    high_count_std_dev = std_devs[-80:, -24:].mean()
    assert std_devs[:80, -24:].mean() > 1.1 * high_count_std_dev
    assert std_devs[-80:, :24].mean() > 1.05 * high_count_std_dev
    known_pair, unknown_user, unknown_pair = (
        model.predict(*pair, return_std=True)[1] for pair in ((399, 119), (-1, 119), (-1, -1))
    )
    assert NOISE_STD_DEV * 0.8 < known_pair < unknown_user
    assert known_pair < unknown_pair


def test_noisy_user_has_wider_intervals(dataset):
    ratings = dataset.ratings.copy()
    ratings[399] += np.random.default_rng(1).normal(0, 1, 120)
    model = RatingModel().fit(dataset.build_interactions(ratings))
    std_dev, noisy_user_std_dev = model.predict([398, 399], 119, return_std=True)[1]
    assert noisy_user_std_dev > 1.3 * std_dev


@pytest.mark.parametrize("density", [0.15, 0.5])
def test_item_with_one_maximum_rating_is_not_ranked_first(dataset, density):
    """Item 999 is the only low-count item, so the prior has no similar rows to learn from."""
    observed = np.random.default_rng(0).random(dataset.ratings.shape) < density
    users, items = observed.nonzero()
    values = dataset.ratings[observed].round().clip(1, 5)
    columns = np.append(users, 399), np.append(items, 999), np.append(values, 5)
    model = RatingModel(rank_by="prediction").fit(Interactions.from_arrays(*columns))
    assert np.mean(model.recommend(n=1)["item"] == 999) < 0.02


@pytest.mark.parametrize("intercept", [0, -3])
def test_probabilities_are_calibrated(dataset, intercept):
    probabilities = 1 / (1 + np.exp(-intercept - 1.5 * (dataset.means - 3)))
    labels = np.random.default_rng(2).random(probabilities.shape) < probabilities
    model = BinaryModel().fit(dataset.build_interactions(labels))
    predicted, expected = model.predict(*(~dataset.observed).nonzero()), probabilities
    assert predicted.std() > 0.3 * expected.std()
    for quintile in np.array_split(np.argsort(predicted), 5):
        expected_mean = expected[~dataset.observed][quintile].mean()
        assert predicted[quintile].mean() == pytest.approx(expected_mean, abs=0.05)


@pytest.mark.parametrize("label", [0, 1])
def test_constant_labels_are_predicted(dataset, label):
    model = BinaryModel().fit(dataset.build_interactions(np.full(dataset.means.shape, label)))
    assert np.abs(model.predict_table().values - label).max() < 0.02
    assert np.isfinite(model.cost_history_).all()


@pytest.mark.parametrize("iterations", [1, 15, 16, 40])
def test_iterations_include_variational_and_sampling_phases(dataset, iterations):
    model = RatingModel(7, iterations=iterations).fit(dataset.build_interactions())
    assert len(model.cost_history_) == iterations
    assert model.item_factors_.shape[1] == 7


@pytest.mark.parametrize("keyword", [{"regularization": 0.1}, {"normalize": None}, {"tol": 0}])
def test_classic_keyword_selects_als_or_raises(dataset, keyword):
    assert RatingModel(**keyword).fit(dataset.build_interactions()).settings_["solver"] == "als"
    with pytest.raises(ValueError, match=f"{next(iter(keyword))}=.* classic solver"):
        RatingModel(solver="bayes", **keyword).fit(dataset.build_interactions())


def test_return_std_raises_for_classic_solver(dataset):
    model = RatingModel(solver="als").fit(dataset.build_interactions())
    with pytest.raises(ValueError, match=r"return_std.* solver='bayes'"):
        model.predict(0, 0, return_std=True)
