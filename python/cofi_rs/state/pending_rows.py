"""Rows that a state has accepted and indexed, but that its core model does not include yet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.state.model_state import ModelState
from cofi_rs.state.training_data import Columns


@dataclass(frozen=True, eq=False)
class PendingRows:
    """Immutable columns, in order of arrival."""

    users: Array = field(default_factory=lambda: np.empty(0, np.uint32))
    items: Array = field(default_factory=lambda: np.empty(0, np.uint32))
    values: Array = field(default_factory=lambda: np.empty(0))
    times: Array = field(default_factory=lambda: np.empty(0))
    """Offsets on the state's time scale. NaN follows all earlier rows."""
    queue_id: object = field(default_factory=object)
    """Shared by all instances that `append` and `select` derive from one another."""

    def __len__(self) -> int:
        return len(self.users)

    def append(self, columns: Columns, times: Array | None) -> PendingRows:
        users, items, values = columns
        return PendingRows(
            np.concatenate([self.users, users]),
            np.concatenate([self.items, items]),
            np.concatenate([self.values, values]),
            np.concatenate([self.times, np.full(len(users), np.nan) if times is None else times]),
            self.queue_id,
        )

    def select(self, rows: Array | slice) -> PendingRows:
        columns = self.users[rows], self.items[rows], self.values[rows], self.times[rows]
        return PendingRows(*columns, self.queue_id)

    def merge_into(self, state: ModelState) -> ModelState:
        """Return the state that `update` gives for these rows. It runs on the calling thread."""
        core, shape = state.core, (len(state.users), len(state.items))
        for columns, times in self._split_runs():
            value_range = self.values.min(), self.values.max()
            core = core.apply_update(columns, times, shape, value_range, 1, is_inline=True)
        return replace(state, core=core)

    def apply_to_users(self, state: ModelState) -> ModelState:
        """Return a state in which these rows change only their own users.

        It shares the search indexes of `state`, so the cost does not depend on the item count.
        """
        core = state.core
        for columns, times in self._split_runs():
            core = core.update_users(columns, times, len(state.users))
        return replace(state, core=core)

    def _split_runs(self) -> Iterator[tuple[Columns, Array | None]]:
        """Yield each run of rows that all have times, or that all lack them."""
        is_untimed = np.isnan(self.times)
        starts = np.flatnonzero(is_untimed[1:] != is_untimed[:-1]) + 1
        for start, end in pairwise([0, *starts, len(self)] if len(self) else []):
            run = self.select(slice(start, end))
            columns = run.users, run.items, run.values.astype(np.float32)
            yield columns, None if is_untimed[start] else run.times


def grow_core(core: _core.Model, user_count: int) -> _core.Model:
    """Return `core` with users of empty history appended, up to `user_count`."""
    indices = np.empty(0, np.uint32)
    return core.update_users((indices, indices, np.empty(0, np.float32)), None, user_count)
