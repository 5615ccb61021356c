"""The next version of the served model, while a batch of writes builds it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

from cofi_rs.event_log import Event
from cofi_rs.models import replay
from cofi_rs.serve import limits
from cofi_rs.serve.model_snapshot import ModelSnapshot
from cofi_rs.state import updates
from cofi_rs.state.pending_rows import PendingRows, grow_core


class StagedModel:
    def __init__(self, snapshot: ModelSnapshot) -> None:
        self.model, self.pending_rows = copy.copy(snapshot.model), snapshot.pending_rows

    def add_events(self, events: Sequence[Event]) -> None:
        """Validate `events` as `Model.update` does, and append them to the pending rows.

        A query cannot apply a row that adds an item or widens the rating scale, so such a row is
        merged at once. So are rows past `MAX_UNMERGED_EVENTS`, which slows the writers down.
        """
        old_state = state = self.model.state_
        min_value, max_value = state.rating_scale or (-float("inf"), float("inf"))
        is_within_scale = True
        for data in replay.convert_events(state.time_scale, events):
            values = state.value_policy.get_training_values(data)
            state, columns, times = updates.index_interactions(state, data, values)
            self.pending_rows = self.pending_rows.append(columns, times)
            is_within_scale &= min_value <= values.min() and values.max() <= max_value
        if len(state.users) > len(old_state.users):
            state = replace(state, core=grow_core(state.core, len(state.users)))
        self.model = replay.copy_with_state(self.model, state)
        if (
            len(state.items) > len(old_state.items)
            or not is_within_scale
            or len(self.pending_rows) > limits.MAX_UNMERGED_EVENTS
        ):
            self.merge_pending_rows()

    def merge_pending_rows(self) -> None:
        """The new `queue_id` makes a concurrent `RowMerger` discard its result."""
        state = self.pending_rows.merge_into(self.model.state_)
        self.model, self.pending_rows = replay.copy_with_state(self.model, state), PendingRows()
