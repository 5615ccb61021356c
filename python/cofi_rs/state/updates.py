"""The transitions of a `ModelState` after the fit. Each returns a new state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cofi_rs.data import UNKNOWN, Interactions
from cofi_rs.data.columns import Array
from cofi_rs.errors import ApiName, Parameter, ParameterError, warn_at_caller
from cofi_rs.features.side_features import FeatureEffects, Side
from cofi_rs.state.item_metadata import TITLE_COLUMN
from cofi_rs.state.metadata_table import MetadataChanges
from cofi_rs.state.model_state import ModelState
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.training_data import Columns, sort_events
from cofi_rs.state.value_policy import validate_value_range


def add_features(state: ModelState, tables: dict[Side, Any], threads: int | None) -> ModelState:
    """Add the users or items in `tables`, or replace the features of known ones."""
    core, ids = state.core, {"user": state.users, "item": state.items}
    for side, table in tables.items():
        if side not in state.features:
            raise ParameterError(
                Parameter(f"{side}_features", is_subject=True),
                " needs a model that was fitted with them",
            )
        core, ids[side] = state.features[side].add_rows(core, ids[side], table, threads)
    return replace(state, core=core, users=ids["user"], items=ids["item"]) if tables else state


def add_interactions(
    state: ModelState, data: Interactions, values: Array, duplicate_count: int, threads: int | None
) -> ModelState:
    """Merge `data` into the histories and solve the rows that it touches.

    `values` replaces `data.values`, and is already converted by the value policy.
    """
    if not len(data):
        return state
    state, (users, items, values), times = index_interactions(state, data, values)
    columns = users, items, values.astype(np.float32, copy=False)
    shape, value_range = (len(state.users), len(state.items)), (values.min(), values.max())
    return replace(
        state,
        core=state.core.apply_update(columns, times, shape, value_range, threads),
        duplicate_count=state.duplicate_count + duplicate_count,
    )


def index_interactions(
    state: ModelState, data: Interactions, values: Array
) -> tuple[ModelState, Columns, Array | None]:
    """Validate the rows of an update, and return them as indices and time offsets, oldest first.

    The returned state has their ids, but its core model is unchanged.
    """
    if not state.core.has_histories:
        raise ParameterError(
            "update needs the histories of all users and items, which a model that was fitted on "
            "a cluster does not hold: fit again, or give all the data with ",
            ApiName("set_histories"),
        )
    users, items = state.users.append_new(data.users), state.items.append_new(data.items)
    user_indices = users.find_ids(data.users)[data.user_index]
    item_indices = items.find_ids(data.items)[data.item_index]
    validate_value_range(values)
    time_scale = state.time_scale
    # The summed counts of a fit without times have no events that these times could continue.
    if time_scale is None and state.value_policy.on_duplicate == "latest":
        time_scale = TimeScale.from_times(data.times)
    columns, offsets = sort_events((user_indices, item_indices, values), data.times, time_scale)
    # Caches are keyed by the identity of the item ids.
    items = items if len(items) > len(state.items) else state.items
    return replace(state, users=users, items=items, time_scale=time_scale), columns, offsets


def replace_histories(state: ModelState, data: Interactions, threads: int | None) -> ModelState:
    """Attach histories to a model that was fitted on a cluster. Unknown ids are skipped."""
    values = state.value_policy.get_training_values(data)
    if len(data):
        validate_value_range(values)
    if state.core.has_histories:
        raise ValueError("this model holds all its histories; update adds to them")
    users = state.users.find_ids(data.users)[data.user_index]
    items = state.items.find_ids(data.items)[data.item_index]
    is_known = (users != UNKNOWN) & (items != UNKNOWN)
    columns = users[is_known], items[is_known], values[is_known].astype(np.float32, copy=False)
    times = None if data.times is None else data.times[is_known]
    state = replace(state, time_scale=state.time_scale or TimeScale.from_times(times))
    return attach_histories(state, columns, times, threads)


def attach_histories(
    state: ModelState,
    columns: tuple[Array, Array, Array],
    times: Array | None,
    threads: int | None,
    *,
    is_shard: bool = False,
) -> ModelState:
    """Attach indexed rows, unless the fit's fingerprints show that they are from other data.

    With `is_shard`, `state` has only some of the users, and retains the fit's item counts.
    """
    columns, time_offsets = sort_events(columns, times, state.time_scale)
    if len(state.horizons) > 1 and len(columns[0]) and time_offsets is None:
        raise ParameterError(
            Parameter("data", is_subject=True),
            " must have times of the type that the fit had, because the model's scores use them",
        )
    core = state.core.with_histories(columns, time_offsets, is_shard, threads)
    if (user_index := core.find_mismatched_history()) is not None:
        raise ValueError(
            f"the rows of user {state.users.take([user_index]).item()!r} lack an item that the "
            "user had in the fit, so seen items could be recommended: pass the training data, "
            "with any rows added since"
        )
    return replace(state, core=core)


def replace_titles(state: ModelState, titles: Mapping[Any, str]) -> ModelState:
    return replace(state, item_metadata=state.item_metadata.replace_column(TITLE_COLUMN, titles))


def merge_item_metadata(state: ModelState, changes: MetadataChanges) -> ModelState:
    return replace(state, item_metadata=state.item_metadata.merge_changes(changes))


def remove_rows(
    state: ModelState, user_indices: Array, item_indices: Array, threads: int | None
) -> ModelState:
    """Remove users and items, and the items and feature values that only those users had."""
    if not len(user_indices) and not len(item_indices):
        return state
    if len(item_indices) and not state.core.has_histories:
        # Each user's training count and fingerprint would still include the items.
        raise ParameterError(
            "forgetting items needs the histories of all users, which a model that was fitted on "
            "a cluster does not hold: fit again without the items, or give all the data with ",
            ApiName("set_histories"),
        )
    item_indices = np.union1d(item_indices, state.core.find_exclusive_items(user_indices))
    core = state.core.erase_rows(user_indices, item_indices, threads)
    if len(item_indices):
        state = _drop_item_attributes(state, item_indices)
    features = dict(state.features)
    if "user" in features and len(user_indices):
        features["user"] = _drop_user_features(features["user"], user_indices)
    return replace(state, core=core, users=state.users.drop(user_indices), features=features)


def _drop_item_attributes(state: ModelState, item_indices: Array) -> ModelState:
    """Remove the ids, metadata and exclusive feature values of items that leave the core model."""
    features = dict(state.features)
    # Without recorded sources `drop_rows` would remove every numeric column, which is justified
    # only for personal data.
    if "item" in features and features["item"].encoder.sources is not None:
        features["item"] = features["item"].drop_rows(item_indices)
    item_metadata = state.item_metadata.drop_items(state.items.take(item_indices).tolist())
    items = state.items.drop(item_indices)
    return replace(state, items=items, features=features, item_metadata=item_metadata)


def _drop_user_features(features: FeatureEffects, user_indices: Array) -> FeatureEffects:
    remaining = features.drop_rows(user_indices)
    if features.encoder.sources is None and len(remaining.effects) < len(features.effects):
        message = (
            "this model is from a version 1 file, which does not record whose numeric user "
            "features it stores, so forget removed them all; update ignores those columns until "
            "the next fit"
        )
        warn_at_caller(UserWarning(message))
    return remaining
