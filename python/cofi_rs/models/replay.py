"""Applying the records of an event log to a model, in place."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from cofi_rs.data import Interactions
from cofi_rs.errors import warn_at_caller
from cofi_rs.event_log import Event, ItemUpdate, LogPosition, LogReader
from cofi_rs.features.side_features import SIDES, Side
from cofi_rs.models.base import Model
from cofi_rs.state import ModelState
from cofi_rs.state.log_overlap import drop_exported_events, find_latest_time
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.tombstones import remove_tombstones

_Record = TypeVar("_Record")

_MAX_SKIPPED_RECORDS = 1_000
_MAX_EPOCH_SECONDS = 1e12
"""Within the range of datetime64[us]."""


def validate_updatable(model: Model) -> None:
    if not model.has_histories_:
        raise ValueError(
            "an event log needs a model with all histories, which one fitted on a cluster lacks"
        )


def copy_with_state(model: Model, state: ModelState) -> Model:
    model = copy.copy(model)
    model._state = state
    return model


def get_log_position(model: Model, log: LogReader) -> int | None:
    """Return the number of records of `log` that `model` includes, if it has ever read that log."""
    stored = model.state_.log_position
    return stored.position if stored and stored.log_id == log.log_id else None


def set_log_position(model: Model, log: LogReader, position: int) -> None:
    log_position = LogPosition(log.log_id, position)
    model._update_state(lambda state: replace(state, log_position=log_position))


def replay_log(model: Model, log: LogReader, model_checksum: str) -> int:
    """Apply the records that a newly loaded model lacks. Return the number of events applied.

    A model without a position in `log` may have been fitted to an export that overlaps the log. Of
    the events logged before its file was first served, it gets those after its latest time.
    """
    log.validate_kind(model.kind)
    start, end = get_log_position(model, log), log.get_end_position()
    event_batches: Iterable[list[Event]] = ()
    if start is None:
        first_position = log.get_first_position(model_checksum)
        overlap_end = end if first_position is None else first_position
        if overlap_end:
            latest_time = _find_latest_model_time(model.state_)
            event_batches = (
                drop_exported_events(events, log, latest_time)
                for events in log.read_events(0, overlap_end)
            )
    apply_erasures(model, log, start or 0)
    event_start = overlap_end if start is None else start
    event_count = _apply_batches(model, apply_events, event_batches)
    event_count += _apply_batches(model, apply_events, log.read_events(event_start, end))
    replay_item_updates(model, log, start or 0, end)
    set_log_position(model, log, max(start or 0, end))
    return event_count


def replay_new_records(model: Model, log: LogReader) -> None:
    """Apply the records that were appended since `replay_log`."""
    start, end = get_log_position(model, log) or 0, log.get_end_position()
    users, items = (
        log.find_erased_ids(side, _iterate_stored_ids(model.state_, side), start) for side in SIDES
    )
    forget_ids(model, list(users), list(items))
    _apply_batches(model, apply_events, log.read_events(start, end))
    replay_item_updates(model, log, start, end)
    set_log_position(model, log, end)


def replay_item_updates(model: Model, log: LogReader, start: int, end: int) -> None:
    _apply_batches(model, apply_item_updates, log.read_item_updates(start, end))


def apply_erasures(model: Model, log: LogReader, position: int) -> None:
    """Remove erased ids from a model that includes the records up to `position`.

    The log holds only the records that follow an id's erasure, so erasures can precede all records.
    An id that was erased up to `position` stays only if such a record has added it again.
    """
    state, erased_ids = model.state_, []
    for side in SIDES:
        positions = log.find_erased_ids(side, _iterate_stored_ids(state, side))
        applied_ids = [id for id in positions if positions[id] <= position]
        restored_ids = log.find_ids_with_events(side, applied_ids)
        if side == "item":
            # An item update restores metadata, but not an item that came from a feature table.
            metadata_only_ids = [id for id in applied_ids if not model.knows_items(id)]
            restored_ids |= log.find_items_with_updates(metadata_only_ids)
        erased_ids.append(list(positions.keys() - restored_ids))
    forget_ids(model, *erased_ids)


def _iterate_stored_ids(state: ModelState, side: Side) -> Iterator[Any]:
    """Yield the ids of `side`, including items that have only metadata. An id may repeat."""
    yield from state.get_ids(side).values
    if side == "item":
        yield from state.item_metadata.list_item_keys()


def remove_log_tombstones(model: Model, log: LogReader, data: Interactions) -> None:
    """Drop the model's tombstones of the ids that `log` has erased and that `data` has again."""
    record = model.state_.refit_record
    tombstones = {}
    for side, ids in zip(SIDES, (data.users, data.items), strict=True):
        erased_ids = ids.select(ids.find(list(log.find_erased_ids(side, ids.values))))
        tombstones[side] = remove_tombstones(record.tombstones[side], erased_ids)
    record = replace(record, tombstones=tombstones)
    model._update_state(lambda state: replace(state, refit_record=record))


def forget_ids(model: Model, users: list[str], items: list[str]) -> None:
    if users or items:
        model.forget(users, items=items, unknown="allow")


def apply_events(model: Model, events: Sequence[Event]) -> None:
    for data in convert_events(model.state_.time_scale, events):
        model.update(data)


def convert_events(time_scale: TimeScale | None, events: Sequence[Event]) -> Iterator[Interactions]:
    """Yield each run of events with or without times. Without `time_scale`, none has a time."""
    for has_times, run in groupby(
        events, lambda event: bool(time_scale) and event.time is not None
    ):
        users, items, values, event_times, _ = map(list, zip(*run, strict=True))
        times = np.array(event_times) if has_times else None
        if times is not None and time_scale and time_scale.has_dates:
            microseconds = 1e6 * times.clip(-_MAX_EPOCH_SECONDS, _MAX_EPOCH_SECONDS)
            times = microseconds.round().astype(np.int64).view("datetime64[us]")
        yield Interactions.from_arrays(users, items, np.array(values), times)


def apply_item_updates(model: Model, updates: Sequence[ItemUpdate]) -> None:
    rows: dict[str, dict[str, Any]] = {}
    for item, attributes in updates:
        rows.setdefault(item, {"item": item}).update(attributes)
    model.update_item_metadata(list(rows.values()))


def _apply_batches(
    model: Model,
    apply_records: Callable[[Model, Sequence[_Record]], None],
    batches: Iterable[list[_Record]],
) -> int:
    """Return the number of records applied, and warn of any that the model rejects.

    An earlier model accepted every record, but this one can have another id type or rating scale.
    """
    errors: list[Exception] = []

    def apply_or_bisect(records: list[_Record]) -> int:
        old_state = model.state_
        try:
            apply_records(model, records)
        except (ValueError, TypeError) as error:
            model._state = old_state
            if len(records) > 1:
                middle = len(records) // 2
                return apply_or_bisect(records[:middle]) + apply_or_bisect(records[middle:])
            errors.append(error)
            if len(errors) > _MAX_SKIPPED_RECORDS:
                raise ValueError(
                    f"the model rejects over {_MAX_SKIPPED_RECORDS:,} records of the event log, "
                    f"so fit it with --event-log; the first error is: {errors[0]}"
                ) from None
            return 0
        return len(records)

    record_count = sum(map(apply_or_bisect, batches))
    if errors:
        message = f"skipped {len(errors):,} logged records that the model rejects: {errors[0]}"
        warn_at_caller(UserWarning(message))
    return record_count


def _find_latest_model_time(state: ModelState) -> float | None:
    offsets = state.core.serialize()[1].get("histories.events.times")
    return find_latest_time(offsets, state.time_scale)
