"""Implicit feedback: confidence weights, iALS and SLIM-style item-item weights.

    J = ½ Σ_observed c (x·w − 1)² + ½ α₀ Σ_all (x·w)² + ½ Σ_rows λ (n + α₀ N) ‖vector‖²

n is the row's number of positive values, and N is the number of non-empty rows on the other side.
`counts` is always an items-by-users matrix that is 0 where unobserved. A negative count is a
dislike, which only `compute_item_item_scores` and `shift_queries` take: fit to the positive ones.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cofi_rs.reference.row_solver import (
    Steps,
    build_normal_equations,
    estimate_diagonal,
    solve_conjugate_gradient,
    solve_inexactly,
)
from cofi_rs.reference.types import Array


def normalize_counts(counts: Array) -> Array:
    """Return log2(1 + |count| / the geometric mean of the user's positive counts)."""
    is_observed = counts > 0
    log_sums = np.log(np.where(is_observed, counts, 1)).sum(axis=0)
    geometric_means = np.exp(log_sums / np.maximum(is_observed.sum(axis=0), 1))
    return np.asarray(np.log2(1 + np.abs(counts) / geometric_means))


def compute_confidences(counts: Array, scale_by_frequency: bool) -> Array:
    """Return c. `scale_by_frequency` is True for the default solver and False for "als"."""
    confidences, is_observed = normalize_counts(counts), counts > 0
    if scale_by_frequency:
        confidences *= _compute_frequency_weights(is_observed, axis=1, exponent=-0.25)
        confidences *= _compute_frequency_weights(is_observed, axis=0, exponent=-0.5)
    return confidences


def _compute_frequency_weights(is_observed: Array, axis: int, exponent: float) -> Array:
    """Return n^`exponent` per item (axis 1) or user (axis 0), with mean 1 over observed entries."""
    weights = np.maximum(is_observed.sum(axis, keepdims=True), 1) ** exponent
    return np.asarray(weights * is_observed.sum() / (weights * is_observed).sum())


@dataclass(frozen=True)
class ImplicitObjective:
    """J for the confidence matrix `C`, which is 0 where unobserved."""

    C: Array
    alpha0: float
    regularization: float

    def _compute_ridges(self, C: Array) -> Array:
        """Return λ (n + α₀ N) for each row of `C`."""
        frequencies = (C > 0).sum(axis=1) + self.alpha0 * C.any(axis=0).sum()
        return np.asarray(self.regularization * frequencies)

    def compute_cost(self, X: Array, W: Array) -> float:
        scores = X @ W.T
        loss = np.sum(self.C * (scores - 1) ** 2 + self.alpha0 * scores**2)
        item_penalty = self._compute_ridges(self.C) @ (X**2).sum(axis=1)
        user_penalty = self._compute_ridges(self.C.T) @ (W**2).sum(axis=1)
        return float(loss + item_penalty + user_penalty) / 2

    def solve_items(self, X: Array, W: Array, steps: Steps = None) -> Array:
        """Return X after solving each row by the method that `steps` selects.

        A row with one observed entry is always solved exactly.
        """
        return self._solve_rows(self.C, X, W, steps)

    def solve_users(self, X: Array, W: Array, steps: Steps = None) -> Array:
        """Return W, as `solve_items` returns X. A fit starts and ends with a user half-step."""
        return self._solve_rows(self.C.T, W, X, steps)

    def _solve_rows(self, C: Array, vectors: Array, fixed_vectors: Array, steps: Steps) -> Array:
        # In the eigenbasis of the Gram matrix, the α₀ term is a diagonal ridge.
        eigenvalues, basis = np.linalg.eigh(fixed_vectors.T @ fixed_vectors)
        vectors, fixed_vectors = vectors @ basis, fixed_vectors @ basis
        targets, prior_mean = np.ones(len(fixed_vectors)), np.zeros(len(eigenvalues))
        for row, ridge in enumerate(self._compute_ridges(C)):
            diagonal = self.alpha0 * eigenvalues + ridge
            A, r = build_normal_equations(fixed_vectors, C[row], targets, diagonal, prior_mean)
            if steps is None or np.count_nonzero(C[row]) == 1:
                vectors[row] = np.linalg.solve(A, r)
            elif steps == "inexact":
                observed = C[row] > 0
                estimate = estimate_diagonal(fixed_vectors[observed], C[row, observed], diagonal)
                vectors[row] = solve_inexactly(A, r, vectors[row], estimate, observed.sum())
            else:
                vectors[row] = solve_conjugate_gradient(A, r, vectors[row], steps)
        return np.asarray(vectors @ basis.T)


def fit_item_item_weights(
    counts: Array, link_weight: float = 1.0, item_keys: Array | None = None
) -> Array:
    """Return B, where B[j, i] is item j's weight in the score of item i, up to a global scale.

    `item_keys` assign the items to batches. They default to the keys of the ids 0, 1, 2...

    Three rules that the Rust core applies on large data are omitted: sampling long histories,
    excluding targets with a single user, and limiting the total number of candidates.
    """
    candidate_count, max_weight_count, sweep_count, exponent = (
        (192, 288, 2, 0.8) if link_weight > 1 else (64, 100, 3, 1.5)
    )
    is_observed = counts > 0
    user_weights = _compute_frequency_weights(is_observed, axis=0, exponent=-0.25)
    gram = (is_observed * user_weights) @ is_observed.T
    user_counts = np.maximum(is_observed.sum(axis=1), 1)
    similarities = gram / np.sqrt(user_counts)
    np.fill_diagonal(similarities, 0)
    is_candidate = _keep_row_top_k(similarities, candidate_count).T > 0

    # Column i is the non-negative ridge regression of item i on its candidates, solved by
    # sweeps of projected coordinate descent in 64 batches of rows.
    weights, ridge = np.zeros(gram.shape), 25 + user_counts
    keys = compute_id_keys(np.arange(len(gram))) if item_keys is None else item_keys
    for batch in [np.flatnonzero(keys % 64 == offset) for offset in range(64)] * sweep_count:
        residual = gram[batch] - gram[batch] @ weights - ridge[batch, None] * weights[batch]
        unconstrained = weights[batch] + residual / (gram.diagonal() + ridge)[batch, None]
        weights[batch] = np.maximum(unconstrained, 0) * is_candidate[batch]
    return _keep_row_top_k(weights**exponent * user_counts**-0.15, max_weight_count)


def compute_id_keys(ids: Array) -> Array:
    """Return the key of each integer id: the high half of the first output of SplitMix64."""
    state = np.asarray(ids).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(multiplier)
    return np.asarray((state ^ state >> np.uint64(31)) >> np.uint64(32))


def compute_item_item_scores(counts: Array, weights: Array) -> Array:
    """Return the item-item term of the score, items by users."""
    signs = np.where(counts < 0, -0.25, 1)
    return np.asarray(weights.T @ (signs * np.sqrt(normalize_counts(counts))))


def shift_queries(counts: Array, X: Array, W: Array, mean_query: Array) -> Array:
    """Return the queries `W` after negative feedback from the item vectors `X`.

    `mean_query` is the query of an unknown user. No row of `W` may be zero.
    """
    is_disliked = counts < 0
    strengths = np.sqrt(normalize_counts(counts)) * is_disliked
    shifts = strengths.T @ _normalize_rows(X)
    direction = _normalize_rows(mean_query)
    shifts -= np.outer(shifts @ direction, direction)
    count_products = np.maximum((counts != 0).sum(axis=0) * is_disliked.sum(axis=0), 1)
    scales = 0.25 * np.linalg.norm(W, axis=1) / np.sqrt(count_products)
    return np.asarray(W - scales[:, None] * shifts)


def _normalize_rows(vectors: Array) -> Array:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1))


def _keep_row_top_k(matrix: Array, k: int) -> Array:
    """Return `matrix` with all but the `k` largest entries of each row set to 0."""
    ranks = np.argsort(np.argsort(-matrix, axis=1, kind="stable"), axis=1)
    return np.where(ranks < k, matrix, 0)
