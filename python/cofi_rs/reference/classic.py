"""The objective of the classic solvers, and its minimization by alternating least squares.

    J = Σ_observed loss(x_i·w_u + b_i + b_u, y) + ½ Σ_rows (λ_row ‖vector‖² + μ (bias − m_row)²)

λ_row is λ for the "constant" penalty, and λ times the row's rating count for "per-rating"
(ALS-WR). m_row is the prior mean of the bias, which implements mean normalization: a bias is
initialized to m_row and keeps that value unless it is learned.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cofi_rs.reference.course import compute_loss_and_derivative, sigmoid
from cofi_rs.reference.row_solver import (
    CG_STEPS,
    Steps,
    build_normal_equations,
    estimate_diagonal,
    solve_conjugate_gradient,
    solve_inexactly,
)
from cofi_rs.reference.types import Array

Side = Literal["item", "user"]


class Parameters(NamedTuple):
    """The model parameters, or the gradient of J with respect to them."""

    X: Array
    W: Array
    item_biases: Array
    user_biases: Array

    def compute_scores(self) -> Array:
        return np.asarray(self.X @ self.W.T + self.item_biases[:, None] + self.user_biases)

    def get_side(self, side: Side) -> tuple[Array, Array]:
        """Return the vectors and biases of `side`."""
        return (self.X, self.item_biases) if side == "item" else (self.W, self.user_biases)

    def flatten(self) -> Array:
        return np.concatenate([array.ravel() for array in self])

    def unflatten(self, flat_vector: Array) -> Parameters:
        """Split `flat_vector` into arrays with the shapes of `self`."""
        segments = np.split(flat_vector, np.cumsum([array.size for array in self[:-1]]))
        return Parameters(
            *(segment.reshape(array.shape) for segment, array in zip(segments, self, strict=True))
        )


@dataclass(frozen=True)
class Objective:
    """J for a matrix `Y` that is NaN where unobserved. The other fields are model keywords."""

    Y: Array
    loss: Literal["squared", "logistic"]
    regularization: float
    penalty: Literal["per-rating", "constant"]
    bias_regularization: float
    normalize: Literal["global", "item", "user", "none"]
    item_bias: bool
    user_bias: bool

    def get_rows(self, side: Side) -> Array:
        return self.Y if side == "item" else self.Y.T

    def count_ratings(self, side: Side) -> Array:
        return np.asarray(np.sum(~np.isnan(self.get_rows(side)), axis=1))

    def is_bias_learned(self, side: Side) -> bool:
        return self.item_bias if side == "item" else self.user_bias

    def compute_ridges(self, side: Side) -> Array:
        """Return λ_row for each row of `side`."""
        counts = self.count_ratings(side)
        return self.regularization * (counts if self.penalty == "per-rating" else counts**0)

    def compute_bias_prior_means(self, side: Side) -> Array:
        """Return m_row for each row of `side`."""
        counts, global_mean = self.count_ratings(side), np.nanmean(self.Y)
        if self.loss == "logistic":
            # A pseudocount of 0.5 per class keeps the logit finite when all labels are equal.
            global_mean = np.log((np.nansum(self.Y) + 0.5) / (np.nansum(1 - self.Y) + 0.5))
        if self.normalize == side:
            row_means = np.nansum(self.get_rows(side), axis=1) / np.maximum(counts, 1)
            return np.where(counts > 0, row_means, global_mean)
        return np.full(
            len(counts), global_mean if (self.normalize, side) == ("global", "item") else 0.0
        )

    def initialize_parameters(self, X: Array, W: Array) -> Parameters:
        """Return the initial parameters of ``fit(data, init=(X, W))``."""
        return Parameters(
            X, W, self.compute_bias_prior_means("item"), self.compute_bias_prior_means("user")
        )

    def compute_cost_and_gradient(self, parameters: Parameters) -> tuple[float, Parameters]:
        losses, derivatives = compute_loss_and_derivative(
            self.loss, parameters.compute_scores(), np.nan_to_num(self.Y)
        )
        R = ~np.isnan(self.Y)
        item_penalty, dX, item_bias_gradient = self._compute_side_terms(
            "item", parameters, derivatives * R, parameters.W
        )
        user_penalty, dW, user_bias_gradient = self._compute_side_terms(
            "user", parameters, (derivatives * R).T, parameters.X
        )
        J = np.sum(losses * R) + item_penalty + user_penalty
        return float(J), Parameters(dX, dW, item_bias_gradient, user_bias_gradient)

    def _compute_side_terms(
        self, side: Side, parameters: Parameters, derivatives: Array, other_vectors: Array
    ) -> tuple[float, Array, Array]:
        """Return the penalty of `side`, and the gradients of J for its vectors and biases."""
        (vectors, biases), ridges = parameters.get_side(side), self.compute_ridges(side)[:, None]
        bias_offsets = biases - self.compute_bias_prior_means(side)
        penalty = np.sum(ridges * vectors**2) + self.bias_regularization * np.sum(bias_offsets**2)
        vector_gradient = derivatives @ other_vectors + ridges * vectors
        bias_gradient = derivatives.sum(axis=1) + self.bias_regularization * bias_offsets
        return penalty / 2, vector_gradient, bias_gradient * self.is_bias_learned(side)

    def solve_half_step(
        self, parameters: Parameters, side: Side, steps: Steps = CG_STEPS
    ) -> Parameters:
        """Solve each row of `side` by the method that `steps` selects.

        One ALS iteration is an item half-step followed by a user half-step. All but the last
        half-step of a fit are "inexact", which is over-relaxed by 1.2.
        """
        vectors, biases = (array.astype(float) for array in parameters.get_side(side))
        fixed_vectors, fixed_biases = parameters.get_side("user" if side == "item" else "item")
        ridges, bias_prior_means = self.compute_ridges(side), self.compute_bias_prior_means(side)
        factor_count = vectors.shape[1]
        for row, values in enumerate(self.get_rows(side)):
            is_observed = ~np.isnan(values)
            y, offsets, z = fixed_vectors[is_observed], fixed_biases[is_observed], vectors[row]
            weights, targets = self._compute_quadratic_bound(
                y @ z + biases[row] + offsets, values[is_observed]
            )
            # For a row with no ratings, any positive ridge gives the zero vector.
            ridge = np.full(factor_count, ridges[row] if is_observed.any() else 1.0)
            prior_mean = np.zeros(factor_count)
            if self.is_bias_learned(side):
                # The bias is solved as an extra factor whose regressor is the constant 1.
                y, z = np.column_stack([y, np.ones(len(y))]), np.append(z, biases[row])
                ridge = np.append(ridge, self.bias_regularization)
                prior_mean = np.append(prior_mean, bias_prior_means[row])
            else:
                offsets = offsets + biases[row]
            A, r = build_normal_equations(y, weights, targets - offsets, ridge, prior_mean)
            if steps is None:
                z = z + np.linalg.lstsq(A, r - A @ z, rcond=None)[0]
            elif steps == "inexact":
                diagonal = estimate_diagonal(y, weights, ridge)
                z = z + 1.2 * (solve_inexactly(A, r, z, diagonal, len(y)) - z)
            else:
                z = solve_conjugate_gradient(A, r, z, steps)
            vectors[row] = z[:factor_count]
            biases[row] = z[factor_count] if self.is_bias_learned(side) else biases[row]
        if side == "item":
            return parameters._replace(X=vectors, item_biases=biases)
        return parameters._replace(W=vectors, user_biases=biases)

    def _compute_quadratic_bound(self, scores: Array, values: Array) -> tuple[Array, Array]:
        """Return weights w and targets t such that ½ w (s − t)² + constant bounds each loss."""
        if self.loss == "squared":
            return np.ones(len(values)), values
        # The Jaakkola–Jordan upper bound is tight at `scores`, so a step that decreases the bound
        # also decreases the logistic loss.
        weights = np.full(len(scores), 0.25)
        np.divide(sigmoid(scores) - 0.5, scores, out=weights, where=np.abs(scores) > 1e-6)
        return weights, (values - 0.5) / weights
