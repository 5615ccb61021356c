"""The hashes of forgotten ids, which keep those ids out of the refits that start from a model."""

from __future__ import annotations

from hashlib import blake2b

import numpy as np

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array

NO_TOMBSTONES: Array = np.empty(0, np.uint64)


def compute_tombstones(ids: Ids) -> Array:
    """Return 64 bits for each id: its random key, and then 32 bits of BLAKE2b of its text."""
    digests = (blake2b(str(id).encode(), digest_size=4).digest() for id in ids.values.tolist())
    low_bits = np.frombuffer(b"".join(digests), "<u4")
    return np.asarray(ids.id_map.compute_keys().astype(np.uint64) << np.uint64(32) | low_bits)


def find_forgotten_ids(tombstones: Array, ids: Ids) -> Array:
    """Return the indices of those `ids` that have one of `tombstones`."""
    if not len(tombstones):
        return np.empty(0, np.uint32)
    # The keys are computed in bulk, and leave few ids to hash one by one.
    candidates = np.flatnonzero(np.isin(ids.id_map.compute_keys(), tombstones >> np.uint64(32)))
    is_forgotten = np.isin(compute_tombstones(ids.select(candidates)), tombstones)
    return candidates[is_forgotten].astype(np.uint32)


def remove_tombstones(tombstones: Array, ids: Ids) -> Array:
    """Return `tombstones` without those of `ids`."""
    matching_ids = ids.select(find_forgotten_ids(tombstones, ids))
    return np.setdiff1d(tombstones, compute_tombstones(matching_ids))
