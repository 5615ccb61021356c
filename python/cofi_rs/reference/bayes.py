"""The default solver in NumPy. docs/method.md has its equations.

The variational iterations match those of the Rust core step by step. The Gibbs samples are exact
and use NumPy's generator, so they match the core's in distribution only.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cofi_rs.reference.course import sigmoid
from cofi_rs.reference.priors import FeatureRegression, Prior, compute_implicit_features
from cofi_rs.reference.row_solver import (
    build_normal_equations,
    estimate_weighted_sum,
    solve_conjugate_gradient,
)
from cofi_rs.reference.types import Array


@dataclass
class SideState:
    """The state of the users or of the items. A row holds the factors, then the bias."""

    ratings: Array
    """Standardized ratings or labels, one row per user or item, with NaN where unobserved."""
    trial_counts: Array
    """The number of labels behind each entry of `ratings`."""
    weights: Array
    """ω of each row."""
    rows: Array
    variances: Array
    noise_multipliers: Array
    """τ of each row."""
    prior: Prior
    multiplier_pseudo_count: float
    """The weight of the prior mean τ = 1, as a number of ratings."""
    prior_scale_exponent: float
    """A row's prior precision is λ times this power of its τ."""


class Bayes:
    """A fit to `Y` (items by users, NaN where unobserved, no empty row or column).

    Parameters
    ----------
    plan : mapping
        The `settings_` of a fitted model. It must have no more factors than implicit features.
    features : mapping, optional
        For "user" or "item": a dense matrix of encoded side features, and each column's group.
    weights : mapping, optional
        For "user" or "item": the weight ω of each row of ratings, 1 by default. The core derives
        these from duplicates and constant raters.
    trial_counts : array, optional
        The number of labels in each entry of `Y`, which then holds their mean.
    """

    def __init__(
        self,
        Y: Array,
        loss: str,
        plan: Mapping[str, Any],
        features: Mapping[str, tuple[Array, Array]] | None = None,
        weights: Mapping[str, Array] | None = None,
        trial_counts: Array | None = None,
    ) -> None:
        self.has_labels, self.plan = loss == "logistic", plan
        features, observed = features or {}, ~np.isnan(Y)
        weights = {"item": np.ones(Y.shape[0]), "user": np.ones(Y.shape[1]), **(weights or {})}
        trial_counts = observed * 1.0 if trial_counts is None else trial_counts
        entry_weights = (trial_counts * np.outer(weights["item"], weights["user"]))[observed]
        self.rating_count, mean = entry_weights.sum(), np.average(Y[observed], None, entry_weights)
        self.offset, self.scale, self.noise_precision = 0.0, 1.0, 1.0
        self.huber_threshold = np.inf
        if not self.has_labels:
            variance = np.average((Y[observed] - mean) ** 2, None, entry_weights)
            self.offset, self.scale, self.noise_precision = mean, np.sqrt(variance), 1.5
            Y = (Y - self.offset) / self.scale
            if (max_z_score := np.nanmax(np.abs(Y))) > 8:
                self.huber_threshold = max(30 / max_z_score, 0.25)
        self.users = self._create_side("user", Y.T, trial_counts.T, weights, features)
        self.items = self._create_side("item", Y, trial_counts, weights, features)
        implicit_features = self.items.prior.implicit_features
        initial_vectors = implicit_features[:, 3 : 3 + plan["factors"]]
        std_devs = np.sqrt((initial_vectors**2).sum(axis=0) / weights["item"].sum())
        self.items.rows[:, :-1] = 0.2 * initial_vectors / std_devs / implicit_features[:, :1]
        if self.has_labels:
            smoothing = 0.5 / self.rating_count
            log_odds = np.log((mean + smoothing) / (1 - mean + smoothing))
            self.items.rows[:, -1] = self.items.prior.mean[:, -1] = log_odds
        self.costs: list[float] = []

    def _create_side(
        self,
        name: str,
        ratings: Array,
        trial_counts: Array,
        weights: Mapping[str, Array],
        features: Mapping[str, tuple[Array, Array]],
    ) -> SideState:
        is_user, row_weights = name == "user", weights[name]
        row_count, column_count = shape = len(ratings), self.plan["factors"] + 1
        first_precision, bias_precision, pseudo_count = (
            (1.2, 1, 2) if self.has_labels else (4.5, 5, 30)
        )
        observed, column_weights = 1.0 - np.isnan(ratings), weights["item" if is_user else "user"]
        side_regression = None
        if name in features:
            matrix, groups = features[name]
            weighted_matrix = np.sqrt(row_weights)[:, None] * matrix
            side_regression = FeatureRegression(weighted_matrix, groups, column_count)
        prior = Prior(
            compute_implicit_features(observed, self.plan["patterns"], row_weights, column_weights),
            side_regression,
            mean=np.zeros(shape),
            precision=np.append(first_precision * np.sqrt(np.arange(1, shape[1])), bias_precision),
            pseudo_count=min(pseudo_count, row_weights.sum() / 4),
        )
        return SideState(
            ratings,
            trial_counts,
            row_weights,
            rows=np.zeros(shape),
            variances=np.zeros(shape),
            noise_multipliers=np.ones(row_count),
            prior=prior,
            multiplier_pseudo_count=25 if is_user else 60,
            prior_scale_exponent=0.25 if is_user else 0,
        )

    def compute_scores(self) -> Array:
        """Items by users, in the units of `Y` and unclipped; for labels, uncalibrated logits."""
        items, users = self.items.rows, self.users.rows
        scores = items[:, :-1] @ users[:, :-1].T + items[:, -1:] + users[:, -1]
        return np.asarray(self.offset + self.scale * scores)

    def compute_std_devs(self) -> Array:
        """The predictive standard deviation of a new rating, items by users."""
        users, items = self.users, self.items
        x, y = users.rows[:, :-1] ** 2, items.rows[:, :-1] ** 2
        v, w = users.variances, items.variances
        dot_variance = w[:, :-1] @ (x + v[:, :-1]).T + y @ v[:, :-1].T
        precision = self.noise_precision * np.outer(
            items.noise_multipliers, users.noise_multipliers
        )
        return np.asarray(self.scale * np.sqrt(1 / precision + dot_variance + w[:, -1:] + v[:, -1]))

    def fit_variational(self) -> Bayes:
        """Run every iteration as variational Bayes, then fold in each user."""
        for iteration in range(self.plan["iterations"]):
            self.run_iteration(iteration, None)
        for user in range(len(self.users.rows)):
            self.fold_in_user(user)
        return self

    def sample_posterior_mean(self, generator: np.random.Generator) -> Array:
        """The mean rating or probability over the samples, which the core's factors approximate."""
        samples = []
        for iteration in range(self.plan["iterations"]):
            is_sampling = iteration >= self.plan["variational"]
            self.run_iteration(iteration, generator if is_sampling else None)
            if iteration >= self.plan["first_averaged"]:
                scores = self.compute_scores()
                samples.append(sigmoid(scores) if self.has_labels else scores)
        return np.asarray(np.mean(samples, axis=0))

    def run_iteration(self, iteration: int, generator: np.random.Generator | None) -> None:
        """Update the users, their prior, the items and their prior; sample with a `generator`."""
        for side, fixed in ((self.users, self.items), (self.items, self.users)):
            loss = 0.0
            for row in range(len(side.rows)):
                row_loss, multiplier = self.update_row(
                    side, fixed, row, 2, generator, 1.3 if iteration else 1.1
                )
                if iteration:
                    side.noise_multipliers[row] = multiplier
                loss += side.weights[row] * side.noise_multipliers[row] * row_loss
            if not self.has_labels and (iteration or side is self.items):
                self.noise_precision = (self.rating_count + 2) / (loss + 1)
            prior_scales = side.noise_multipliers**side.prior_scale_exponent
            side.prior.update(side.rows, side.variances, prior_scales, iteration > 0, generator)
        self.costs.append(loss if self.has_labels else loss / 2)

    def fold_in_user(self, user: int) -> None:
        """Alternate between the user's row and its τ, Huber weights or Pólya–Gamma weights."""
        users, is_reweighted = self.users, self.has_labels or np.isfinite(self.huber_threshold)
        for _ in range(100):
            solver_steps = 3 if self.has_labels else 2
            previous_row = users.rows[user].copy()
            _, multiplier = self.update_row(users, self.items, user, solver_steps, None, None)
            has_moved = is_reweighted and np.abs(users.rows[user] - previous_row).max() >= 0.003
            if (
                not has_moved
                and abs(multiplier - users.noise_multipliers[user]) <= 0.02 * multiplier
            ):
                return
            users.noise_multipliers[user] = multiplier

    def update_row(
        self,
        side: SideState,
        fixed: SideState,
        row: int,
        solver_steps: int,
        generator: np.random.Generator | None,
        relaxation: float | None,
    ) -> tuple[float, float]:
        """Solve or sample one row of `side`. Returns its loss and its next τ.

        With a `relaxation`, the row moves that multiple of its step, and the sums of squares and
        of variances are estimated from a sample.
        """
        observed = ~np.isnan(side.ratings[row])
        values, biases, z = side.ratings[row, observed], fixed.rows[observed, -1], side.rows[row]
        vectors = np.column_stack([fixed.rows[observed, :-1], np.ones(len(values))])
        noise_precision = self.noise_precision * side.noise_multipliers[row]
        prior_scale = side.noise_multipliers[row] ** side.prior_scale_exponent
        prior_precision, scores = prior_scale * side.prior.precision, vectors @ z + biases
        if self.has_labels:
            loss = (np.logaddexp(0, scores) - values * scores).sum()
            trial_counts = side.trial_counts[row, observed]
            weights = _compute_polya_gamma_weights(scores, trial_counts, generator)
            targets = trial_counts * (values - 0.5) / weights - biases
        else:
            weights = noise_precision * (fixed.weights * fixed.noise_multipliers)[observed]
            weights /= (np.abs(scores - values) / self.huber_threshold).clip(1)
            targets = values - biases

        A, r = build_normal_equations(
            vectors, weights, targets, prior_precision, side.prior.mean[row]
        )
        sum_weighted = estimate_weighted_sum if relaxation else np.matmul
        diagonal = sum_weighted(weights, vectors**2) + prior_precision
        if generator:
            z[:] = np.linalg.solve(A, r + np.linalg.cholesky(A) @ generator.normal(size=len(z)))
        else:
            variance_term = sum_weighted(weights, fixed.variances[observed])
            A += np.diag(np.append(variance_term[:-1], 0))
            diagonal[:-1] += variance_term[:-1]
            z += (relaxation or 1) * (solve_conjugate_gradient(A, r, z, solver_steps, diagonal) - z)
        side.variances[row] = 1 / diagonal
        if self.has_labels:
            return loss, 1.0

        squared_error = weights @ (vectors @ z - targets) ** 2
        if not generator:
            squared_error += variance_term[:-1] @ z[:-1] ** 2 + variance_term[-1]
            squared_error += (1 - prior_precision / diagonal).sum()
        squared_error /= noise_precision
        pseudo_count = side.multiplier_pseudo_count
        count = pseudo_count + fixed.weights[observed].sum()
        multiplier = max(count / (pseudo_count + self.noise_precision * squared_error), 0.25)
        return squared_error, multiplier * (generator.chisquare(count) / count if generator else 1)


def _compute_polya_gamma_weights(
    logits: Array, trial_counts: Array, generator: np.random.Generator | None
) -> Array:
    """The mean of PG(n, logit), or a sample: 16 terms of its series plus the remainder's mean."""
    magnitudes = np.maximum(np.abs(logits), 1e-6)
    weights = trial_counts * np.tanh(magnitudes / 2) / (2 * magnitudes)
    if generator:
        terms = 1 / (2 * np.pi**2 * (np.arange(16) + 0.5) ** 2 + magnitudes[:, None] ** 2 / 2)
        shapes = trial_counts[:, None]
        weights += (terms * (generator.gamma(shapes, size=terms.shape) - shapes)).sum(axis=1)
    return np.asarray(weights)
