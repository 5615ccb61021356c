"""Merges acknowledged events into the served model, in a background thread."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from dataclasses import replace

from cofi_rs.models import replay
from cofi_rs.serve.reloading import ModelReloader
from cofi_rs.state.pending_rows import grow_core

# A merge solves each touched row once and rebuilds the search index, so a pause that collects more
# events lowers the cost of each. It also leaves the core to requests.
_PAUSE_TO_MERGE_RATIO = 4
_MAX_PAUSE_SECONDS = 2.0
_NICE_INCREMENT = 10

_logger = logging.getLogger(__name__)


class RowMerger:
    """Runs from construction until `close`. Writes and reads continue during a merge."""

    def __init__(self, reloader: ModelReloader) -> None:
        self._reloader = reloader
        self._has_work, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="cofi-merger", daemon=True)
        self._thread.start()

    def schedule_merge(self) -> None:
        self._has_work.set()

    def close(self) -> None:
        self._is_closed.set()
        self._has_work.set()
        self._thread.join()

    def _run_loop(self) -> None:
        if sys.platform == "linux":  # Elsewhere, this would apply to the whole process.
            os.nice(_NICE_INCREMENT)
        last_error = None
        while not self._is_closed.is_set():
            self._has_work.wait()
            if self._is_closed.is_set():
                return
            self._has_work.clear()
            start_time, old_core = (
                time.monotonic(),
                self._reloader.snapshot.model.state_.core.retain(),
            )
            try:
                self._merge_rows()
            except Exception as error:
                if (message := str(error) or type(error).__name__) != last_error:
                    _logger.error("cannot merge the pending events, retrying: %s", message)
                pause_seconds, last_error = _MAX_PAUSE_SECONDS, message
                self._has_work.set()
            else:
                pause_seconds = _PAUSE_TO_MERGE_RATIO * (time.monotonic() - start_time)
                pause_seconds, last_error = min(pause_seconds, _MAX_PAUSE_SECONDS), None
            self._is_closed.wait(pause_seconds)
            # No request uses the old model by now, so its rows are freed here, without the GIL.
            old_core.release()

    def _merge_rows(self) -> None:
        old_snapshot = self._reloader.snapshot
        model, rows = old_snapshot.model, old_snapshot.pending_rows
        if not len(rows):
            return
        merged_state = rows.merge_into(model.state_)
        # Builds the search indexes outside the lock. The published core shares them.
        old_snapshot.replace_model(replay.copy_with_state(model, merged_state))
        with self._reloader.write_lock:
            snapshot = self._reloader.snapshot
            if snapshot.pending_rows.queue_id is not rows.queue_id:
                return  # A reload or a write has merged these rows in the meantime.
            state = snapshot.model.state_
            state = replace(state, core=grow_core(merged_state.core, len(state.users)))
            self._reloader.snapshot = replace(
                snapshot,
                model=replay.copy_with_state(model, state),
                pending_rows=snapshot.pending_rows.select(slice(len(rows), None)),
            )
