"""Parsing the history of a user who is not in the model, and folding it in."""

from __future__ import annotations

import array
import contextlib
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from cofi_rs import _core
from cofi_rs.data import UNKNOWN, is_single
from cofi_rs.data.column_detection import detect_column_role
from cofi_rs.data.columns import Array, as_values
from cofi_rs.errors import Parameter, ParameterTypeError
from cofi_rs.query.history_table import is_history_table, parse_history_table
from cofi_rs.query.lookup import get_known_indices, look_up_ids
from cofi_rs.state import ModelState
from cofi_rs.state.horizon import Horizon
from cofi_rs.state.value_policy import MAX_ABSOLUTE_VALUE, validate_value_range

_HISTORY = Parameter("history", is_subject=True)


class EventSequence(NamedTuple):
    """A history of the latest events, oldest first, with a value for each."""

    items: list[Any]
    values: Array


def fold_in_history(
    state: ModelState, history: Any, horizon: Horizon | None = None
) -> tuple[_core.Model, int, list[Any]]:
    """Return the core for `horizon` with one user appended, their index, and the unknown items."""
    core, times = state.with_horizon(horizon).core, None
    requires_values = state.value_policy.history_requires_values
    values: Array | None
    if isinstance(history, EventSequence):
        (items, values), is_ordered = history, True
    elif is_history_table(history):
        items, values, times = parse_history_table(history, requires_values)
        is_ordered = times is not None
    else:
        items, values = parse_history(history, requires_values)
        is_ordered = values is None and not isinstance(history, Set)
    item_lookup = look_up_ids(state.items, items)
    if horizon == "next_event" and not is_ordered and len(item_lookup.indices) > 1:
        raise ParameterTypeError(
            Parameter("horizon", horizon),
            " needs an ordered history: a list of items, oldest first, or a table with times",
        )
    if values is None:
        values = np.ones(len(item_lookup.indices))
    else:
        values = state.value_policy.convert_values(values)
    if item_lookup.unknown:
        is_known = item_lookup.indices != UNKNOWN
        values, times = values[is_known], None if times is None else times[is_known]
    item_indices = get_known_indices(item_lookup)
    time_scale = state.time_scale if len(item_indices) else None
    time_offsets = time_scale.to_offsets(times) if time_scale else None
    core = core.fold_in_user(item_indices, values.astype(np.float32, copy=False), time_offsets)
    return core, len(state.users), item_lookup.unknown


def parse_history(history: Any, requires_values: bool) -> tuple[Any, Array | None]:
    """Return the item ids of a mapping, series or sequence, and their values if it has any."""
    is_mapping = hasattr(history, "keys") and not hasattr(history, "columns")
    if is_mapping and not (hasattr(history, "iloc") and _is_item_column(history, requires_values)):
        return list(history.keys()), _parse_values(history)
    if is_single(history) or (requires_values and len(history := list(history))):
        raise ParameterTypeError(
            _HISTORY, f" must map items to values, as in {{'Heat': 5}}, got {history!r:.80}"
        )
    return history, None


def _is_item_column(series: Any, requires_values: bool) -> bool:
    """Whether a pandas series lists items, rather than mapping its index to values."""
    index, role = series.index, detect_column_role(series.name)
    if not len(series) or role == "value" or detect_column_role(index.name) == "item":
        return False
    if role == "item" or isinstance(series.iloc[0], str):
        return True
    # With integers on both sides, (row number, item id) and (item id, count) look the same.
    could_be_column = series.name is not None or index.tolist() == list(range(len(index)))
    has_only_integers = series.dtype.kind in "iu" and index.dtype.kind == "i"
    if could_be_column and has_only_integers and not requires_values:
        raise ParameterTypeError(
            _HISTORY,
            " is a series that could list items or map them to values: "
            "pass its .tolist() or its .to_dict()",
        )
    return False


def _parse_values(history: Any) -> Array:
    """Return the validated values of a mapping or a series."""
    raw_values = list(history.values()) if callable(history.values) else history
    # `as_values` takes as long as the query itself, so it runs only if this conversion fails.
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = np.frombuffer(array.array("d", raw_values))
        if not len(values) or abs(values[np.abs(values).argmax()]) <= MAX_ABSOLUTE_VALUE:
            return values
    values = as_values(raw_values)
    validate_value_range(values)
    return values
