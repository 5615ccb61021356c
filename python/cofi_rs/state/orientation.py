"""Orthogonal Procrustes: the rotations that keep a refit's vectors close to the previous ones.

The solvers leave their vectors in any orientation, since a rotation of both sides changes no score.
"""

from __future__ import annotations

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.data.ids import UNKNOWN
from cofi_rs.features.side_features import SIDES, Side
from cofi_rs.state.model_state import ModelState

_MAX_SAMPLE_SIZE = 4096
_BIAS_COLUMN_COUNT = 2


def compute_rotations(
    state: ModelState, previous: ModelState, threads: int | None
) -> dict[str, Array]:
    """Return the `RefitRecord.rotations` that align the vectors of `state` to `previous`."""
    samples = {side: _sample_shared_rows(state, previous, side) for side in SIDES}
    factors, exports = [], []
    horizons = [horizon for horizon in state.horizons if horizon in previous.horizons]
    for position, model in enumerate((state, previous)):
        rotate_vectors = model.refit_record.rotate_vectors
        blocks = [model.core.get_vectors(side)[samples[side][position]] for side in SIDES]
        factors.append(rotate_vectors("factors", np.concatenate(blocks)))
        items = samples["item"][position]
        exports.append(
            [
                rotate_vectors(
                    horizon,
                    _core.export_vectors(model.with_horizon(horizon).core, "item", items, threads),
                )[:, :-_BIAS_COLUMN_COUNT]
                for horizon in horizons
            ]
        )
    rotations: dict[str, Array] = dict(zip(horizons, map(solve_procrustes, *exports), strict=True))
    return {"factors": solve_procrustes(*factors), **rotations}


def _sample_shared_rows(state: ModelState, previous: ModelState, side: Side) -> tuple[Array, Array]:
    """Return the indices in `state` and in `previous` of a sample of the ids that both have."""
    previous_indices = previous.get_ids(side).find_ids(state.get_ids(side))
    indices = np.flatnonzero(previous_indices != UNKNOWN).astype(np.uint32)
    if len(indices) > _MAX_SAMPLE_SIZE:
        keys = state.get_ids(side).id_map.compute_keys()[indices]
        indices = np.sort(indices[np.argpartition(keys, _MAX_SAMPLE_SIZE)[:_MAX_SAMPLE_SIZE]])
    return indices, previous_indices[indices]


def solve_procrustes(vectors: Array, targets: Array) -> Array:
    """Return the orthogonal R that maximizes the mean cosine of `vectors @ R` to `targets`.

    `targets` is truncated or padded with zeros to the width of `vectors`.
    """
    width = vectors.shape[1]
    directions = [
        rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-20)
        for rows in (vectors.astype(np.float64), targets[:, :width].astype(np.float64))
    ]
    # The diagonal keeps R at the identity in the directions that the rows leave undetermined.
    cross_product = 1e-9 * np.eye(width)
    cross_product[:, : targets.shape[1]] += directions[0].T @ directions[1]
    left, _, right = np.linalg.svd(cross_product)
    return np.ascontiguousarray(left @ right, dtype=np.float32)
