"""The weighted ridge regression for one row's vector z, with the other side's vectors y_j fixed.

    minimize  ½ Σ_j w_j (z·y_j − t_j)² + ½ Σ_k d_k (z_k − m_k)²

w are the weights, t the targets, d the ridge and m the prior mean. The normal equations are
A z = r, with A = Σ_j w_j y_j y_jᵀ + diag(d) and r = Σ_j w_j t_j y_j + diag(d) m.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from cofi_rs.reference.types import Array

CG_STEPS = 2
"""Number of conjugate-gradient steps per row in the last half-step of classic ALS."""

Steps = int | Literal["inexact"] | None
"""A number of conjugate-gradient steps, `solve_inexactly`, or None for the exact solution."""


def build_normal_equations(
    fixed_vectors: Array, weights: Array, targets: Array, ridge: Array, prior_mean: Array
) -> tuple[Array, Array]:
    """Return A and r. `fixed_vectors` has one row y_j per observed entry."""
    A = fixed_vectors.T @ (weights[:, None] * fixed_vectors) + np.diag(ridge)
    return A, fixed_vectors.T @ (weights * targets) + ridge * prior_mean


def estimate_weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows` from the first 64 entries and from 32 of every 256, scaled to all."""
    positions = np.arange(len(weights))
    sampled_weights = weights * ((positions < 64) | (positions % 256 < 32))
    scale = weights.sum() / sampled_weights.sum() if len(weights) else 0
    return np.asarray(scale * sampled_weights @ rows)


def estimate_diagonal(fixed_vectors: Array, weights: Array, ridge: Array) -> Array:
    """The diagonal of A, from a sample of a long row's entries."""
    return estimate_weighted_sum(weights, fixed_vectors**2) + ridge


def solve_inexactly(A: Array, r: Array, z: Array, diagonal: Array, entry_count: int) -> Array:
    """The solve of an ALS iteration: two steps, or one above 64 entries.

    `diagonal` is that of `estimate_diagonal`.
    """
    return solve_conjugate_gradient(A, r, z, 1 if entry_count > 64 else 2, diagonal)


def solve_conjugate_gradient(
    A: Array, r: Array, z: Array, step_count: int, diagonal: Array | None = None
) -> Array:
    """Run `step_count` Jacobi-preconditioned conjugate-gradient steps on A z = r, from `z`.

    The search directions are A-conjugate, so ``len(z)`` steps give the exact solution.
    `diagonal` replaces that of A as the preconditioner.
    """
    diagonal = np.diag(A) if diagonal is None else diagonal
    residual = r - A @ z
    direction, previous_squared_norm = np.zeros(len(z)), 1.0
    for _ in range(step_count):
        scaled_residual = np.divide(residual, diagonal, out=np.zeros(len(z)), where=diagonal > 0)
        squared_norm = residual @ scaled_residual
        if squared_norm < 1e-24:
            break
        direction = scaled_residual + squared_norm / previous_squared_norm * direction
        step_size = squared_norm / (direction @ A @ direction)
        z = z + step_size * direction
        residual = residual - step_size * (A @ direction)
        previous_squared_norm = squared_norm
    return z
