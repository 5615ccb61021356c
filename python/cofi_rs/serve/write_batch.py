"""Applies write requests to a staged model and to an open transaction of the event log."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import compress, groupby, islice
from typing import Any

import numpy as np

from cofi_rs.data import UNKNOWN
from cofi_rs.data.epoch import detect_epoch_unit
from cofi_rs.event_log import Event, ItemUpdate, LogWriter
from cofi_rs.features.side_features import SIDES
from cofi_rs.models import replay
from cofi_rs.query.lookup import look_up_ids
from cofi_rs.serve.requests import BaseRequest
from cofi_rs.serve.staged_model import StagedModel
from cofi_rs.serve.write_requests import EventsRequest, ForgetRequest, ItemsRequest
from cofi_rs.state import ModelState
from cofi_rs.state.time_scale import TimeScale


def apply_requests(
    staged: StagedModel, log: LogWriter, requests: Sequence[BaseRequest]
) -> list[dict[str, Any]]:
    """Return a response for each request. Consecutive requests of one type share an update."""
    responses = []
    for request_type, group in groupby(requests, type):
        responses += _APPLY_FUNCTIONS[request_type](staged, log, list(group))
    replay.set_log_position(staged.model, log, log.get_end_position())
    return responses


def _append_events(
    staged: StagedModel, log: LogWriter, requests: list[EventsRequest]
) -> list[dict[str, Any]]:
    state = staged.model.state_
    events = [event for request in requests for event in _convert_events(state, request)]
    is_new = log.append_events(events)
    staged.add_events(list(compress(events, is_new)))
    flags = iter(is_new)
    new_counts = [sum(islice(flags, len(request.events))) for request in requests]
    return [
        {"accepted": new_count, "duplicates": len(request.events) - new_count}
        for request, new_count in zip(requests, new_counts, strict=True)
    ]


def _convert_events(state: ModelState, request: EventsRequest) -> list[Event]:
    """Fill in the defaults, and convert values and times to the log's encoding."""
    values = [fields.get("value") for fields in request.events]
    if state.value_policy.data_requires_values and None in values:
        raise ValueError(
            f"events.{values.index(None)}.value: required by a {state.value_policy.kind} model"
        )
    value_array = np.array([1.0 if value is None else value for value in values])
    converted_values = state.value_policy.convert_values(value_array).tolist()
    time_scale, events = state.time_scale, []
    default_time = time.time() if time_scale is None or time_scale.has_dates else None
    for index, (fields, value) in enumerate(zip(request.events, converted_values, strict=True)):
        event_time, event_id = fields.get("time"), fields.get("event_id")
        try:
            event_time = default_time if event_time is None else _parse_time(event_time, time_scale)
        except ValueError as error:
            raise ValueError(f"events.{index}.time: {error}, got {event_time!r:.80}") from None
        event_id = None if event_id is None else str(event_id)
        events.append(Event(str(fields["user"]), str(fields["item"]), value, event_time, event_id))
    return events


def _parse_time(value: float | str, time_scale: TimeScale | None) -> float:
    """Return epoch seconds, or `value` itself if the model's times are plain numbers."""
    if time_scale and not time_scale.has_dates:
        if isinstance(value, str):
            raise ValueError("expected a number, because the model's times are not dates")
        return value
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise ValueError("expected an ISO 8601 date or a number") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    ticks_per_second = detect_epoch_unit(value)
    if ticks_per_second is None and time_scale:
        raise ValueError(
            "expected a date, or epoch seconds, milliseconds, microseconds or nanoseconds"
        )
    return value / (ticks_per_second or 1)


def _update_items(
    staged: StagedModel, log: LogWriter, requests: list[ItemsRequest]
) -> list[dict[str, Any]]:
    rows = [row for request in requests for row in request.items]
    updates = [ItemUpdate(str(row.item), row.model_extra or {}) for row in rows]
    log.append_item_updates(updates)
    replay.apply_item_updates(staged.model, updates)
    return [{"accepted": len(request.items)} for request in requests]


def _forget_ids(
    staged: StagedModel, log: LogWriter, requests: list[ForgetRequest]
) -> list[dict[str, Any]]:
    staged.merge_pending_rows()
    model, responses = staged.model, []
    for request in requests:
        old_state, response = model.state_, dict[str, Any]()
        users, items = (
            list(dict.fromkeys(map(str, ids))) for ids in (request.users, request.items)
        )
        replay.forget_ids(model, users, items)
        for side, ids in zip(SIDES, (request.users, request.items), strict=True):
            old_ids, new_ids = old_state.get_ids(side), model.state_.get_ids(side)
            removed_indices = np.flatnonzero(new_ids.find_ids(old_ids) == UNKNOWN)
            response[f"removed_{side}s"] = old_ids.take(removed_indices).tolist()
            response[f"unknown_{side}s"] = look_up_ids(old_ids, ids).unknown
        # An unknown id is erased too, because a later export can contain it.
        response["removed_events"] = log.erase_ids("user", users) + log.erase_ids("item", items)
        responses.append(response)
    return responses


_APPLY_FUNCTIONS: dict[type[BaseRequest], Any] = {
    EventsRequest: _append_events,
    ItemsRequest: _update_items,
    ForgetRequest: _forget_ids,
}
