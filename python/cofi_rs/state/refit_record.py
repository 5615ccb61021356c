"""What a model keeps for `fit(init=model)`, and what such a refit adds to the new model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array
from cofi_rs.features.side_features import SIDES, Side
from cofi_rs.state.arrays import NamedArrays, SerializedModel, add_prefix, select_by_prefix
from cofi_rs.state.tombstones import NO_TOMBSTONES, compute_tombstones


@dataclass(frozen=True, eq=False)
class RefitRecord:
    fixed_settings: tuple[str, ...] = ()
    """The settings that the caller gave, where the fit could have chosen them."""
    pair_count: int = 0
    """The number of (user, item) pairs right after the fit, or 0 if that is unknown."""
    tombstones: dict[Side, Array] = field(
        default_factory=lambda: dict.fromkeys(SIDES, NO_TOMBSTONES)
    )
    rotations: dict[str, Array] = field(default_factory=dict)
    """Orthogonal matrices by vector space: "factors", or the horizon of the exported vectors."""

    def add_tombstones(self, side: Side, ids: Ids) -> RefitRecord:
        tombstones = np.union1d(self.tombstones[side], compute_tombstones(ids))
        return replace(self, tombstones=self.tombstones | {side: tombstones})

    def rotate_vectors(self, space: str, vectors: Array) -> Array:
        """Rotate `vectors` in place, and return them. Trailing bias columns are not rotated."""
        if (rotation := self.rotations.get(space)) is not None:
            vectors[:, : len(rotation)] = vectors[:, : len(rotation)] @ rotation
        return vectors

    def serialize(self) -> SerializedModel:
        description = {"fixed_settings": self.fixed_settings, "pair_count": self.pair_count}
        tombstones = {str(side): array for side, array in self.tombstones.items() if len(array)}
        return description, add_prefix("tombstones.", tombstones) | add_prefix(
            "rotations.", self.rotations
        )

    @classmethod
    def deserialize(cls, description: dict[str, Any], arrays: NamedArrays) -> RefitRecord:
        tombstones = {
            side: np.array(arrays.get(f"tombstones.{side}", NO_TOMBSTONES)) for side in SIDES
        }
        for side, array in tombstones.items():
            if array.dtype != np.uint64 or array.ndim != 1:
                raise ValueError(f"the {side} tombstones must be a vector of uint64")
        rotations = {
            space: np.array(array)
            for space, array in select_by_prefix("rotations.", arrays).items()
        }
        for space, array in rotations.items():
            if array.shape != (len(array),) * 2 or not (np.abs(array) <= 1.001).all():
                raise ValueError(f"the rotation of {space!r} must be an orthogonal matrix")
        fixed_settings = tuple(map(str, description.get("fixed_settings", ())))
        return cls(fixed_settings, int(description.get("pair_count", 0)), tombstones, rotations)
