"""Which rows each entry of a feature encoder came from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cofi_rs.data.columns import Array


@dataclass(frozen=True, eq=False)
class EntrySources:
    """A CSR pattern: entry j came from the rows `rows[offsets[j]:offsets[j + 1]]`."""

    offsets: Array
    rows: Array

    @classmethod
    def from_pairs(cls, entries: Array, rows: Array, entry_count: int) -> EntrySources:
        counts = np.bincount(entries, minlength=entry_count)
        offsets = np.concatenate([[0], np.cumsum(counts)], dtype=np.int64)
        return cls(offsets, rows[np.argsort(entries, kind="stable")].astype(np.uint32))

    @property
    def counts(self) -> Array:
        """The number of source rows of each entry."""
        return np.diff(self.offsets)

    def map_rows(self, new_indices: Array) -> EntrySources:
        return EntrySources(self.offsets, new_indices[self.rows])

    def drop_rows(self, indices: Array) -> EntrySources:
        """Remove the rows at the sorted, distinct `indices`, and shift later rows down."""
        is_kept = ~np.isin(self.rows, indices)
        rows = self.rows[is_kept]
        offsets = np.concatenate([[0], np.cumsum(is_kept)], dtype=np.int64)[self.offsets]
        return EntrySources(offsets, rows - np.searchsorted(indices, rows).astype(np.uint32))

    def drop_empty_entries(self, is_kept: Array) -> EntrySources:
        """Remove the entries where `is_kept` is false, none of which may have a source row."""
        return EntrySources(self.offsets[np.append(is_kept, True)], self.rows)

    def validate_structure(self, entry_count: int, row_count: int) -> None:
        offsets, rows = self.offsets, self.rows
        has_offsets = offsets.dtype == np.int64 and offsets.shape == (entry_count + 1,)
        if not (has_offsets and rows.dtype == np.uint32 and rows.ndim == 1):
            raise ValueError(
                f"feature sources need {entry_count + 1} int64 offsets and uint32 rows"
            )
        if offsets[0] != 0 or offsets[-1] != len(rows) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"the offsets of feature sources must ascend from 0 to {len(rows)}")
        if len(rows) and rows.max() >= row_count:
            raise ValueError(
                f"a feature source is row {rows.max()}, but there are {row_count} rows"
            )
