"""Everything that a fitted model holds, as one immutable value."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data import Ids
from cofi_rs.data.columns import Array, make_read_only
from cofi_rs.data.titles import TitleIndex
from cofi_rs.errors import ApiName, MessagePart, ParameterError, ParameterWarning, warn_at_caller
from cofi_rs.event_log import LogPosition
from cofi_rs.features import FeatureEncoder
from cofi_rs.features.side_features import SIDES, FeatureEffects, Side
from cofi_rs.features.sources import EntrySources
from cofi_rs.state.arrays import (
    NamedArrays,
    SerializedModel,
    add_prefix,
    decode_json,
    encode_json,
    select_by_prefix,
)
from cofi_rs.state.horizon import HORIZONS, Horizon, resolve_horizon
from cofi_rs.state.item_metadata import TITLE_COLUMN, ItemMetadata
from cofi_rs.state.refit_record import RefitRecord
from cofi_rs.state.time_scale import TimeScale
from cofi_rs.state.value_policy import VALUE_POLICIES, ValuePolicy
from cofi_rs.state.vector_ids import register_row_ids


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelState:
    """A consistent snapshot of a fitted model, as `Model.state_` returns it.

    A model replaces its state in a single assignment. A call that reads the state once is therefore
    unaffected by other threads, and a failed fit or update changes nothing. Queries depend only on
    the state, never on the model's constructor keywords.
    """

    core: _core.Model
    users: Ids
    items: Ids
    value_policy: ValuePolicy
    cost_history: Array
    settings: dict[str, Any]
    """The hyperparameters of the fit, including defaults and values that the solver chose."""
    duplicate_count: int
    """The number of rows that repeated a (user, item) pair within the fit or within an update."""
    time_scale: TimeScale | None = None
    """The origin and the unit of the event times in `core`. None until the model has any."""
    features: dict[Side, FeatureEffects] = field(default_factory=dict)
    item_metadata: ItemMetadata = field(default_factory=ItemMetadata)
    log_position: LogPosition | None = None
    """The records of an event log that the model includes. A fit resets it."""
    refit_record: RefitRecord = field(default_factory=RefitRecord)
    horizon: Horizon = "all_time"
    """The horizon that `core` scores for, which only `with_horizon` changes."""

    @cached_property
    def user_vectors(self) -> Array:
        return self._export_factors("user")

    @cached_property
    def item_vectors(self) -> Array:
        return self._export_factors("item")

    def _export_factors(self, side: Side) -> Array:
        vectors = self.refit_record.rotate_vectors("factors", self.core.get_vectors(side))
        return register_row_ids(make_read_only(vectors), self.get_ids(side))

    @cached_property
    def ids_by_title(self) -> dict[str, Any]:
        return {title: item for item, title in self.get_titles().items()}

    @property
    def rating_scale(self) -> tuple[float, float] | None:
        """The range that predicted ratings are clipped to, or None for other kinds of model."""
        return self.core.value_range

    @property
    def horizons(self) -> tuple[Horizon, ...]:
        """The horizons that the model can score for, the default first."""
        return ("all_time",) if self.core.reference_time is None else HORIZONS

    def with_horizon(self, horizon: Horizon | None) -> ModelState:
        """Return a state for one call, whose core scores for `horizon` or else the default one."""
        resolved = resolve_horizon(horizon, self.horizons)
        if len(self.horizons) == 1:
            return self
        core = self.core.with_horizon(None if resolved == "all_time" else resolved)
        return replace(self, core=core, horizon=resolved)

    def get_ids(self, side: Side) -> Ids:
        return self.users if side == "user" else self.items

    def get_history(self, user_index: int) -> tuple[Array, Array]:
        """Return the item indices and the values of one user's history."""
        return self.core.get_history(user_index)

    def get_titles(self) -> dict[Any, str]:
        """Return the non-empty titles of the model's items, by id."""
        titles = self.item_metadata.get_column(TITLE_COLUMN, self.items)
        return {item: title for item, title in titles.items() if title}

    def get_title_index(self) -> TitleIndex:
        user_counts = self.core.get_history_lengths("item")
        return self.item_metadata.get_index(self.items).get_title_index(user_counts)

    def require_histories(self, user_indices: Array, purpose: str, *remedy: MessagePart) -> None:
        """Raise ValueError unless the model holds the complete history of each user."""
        if (user_index := self.core.find_missing_history(user_indices)) is not None:
            raise ParameterError(
                "the model was fitted on a cluster and lacks the history of user "
                f"{self.users.take([user_index]).item()!r}, which it needs {purpose}: "
                "give it with ",
                ApiName("set_histories"),
                ", or ",
                *remedy,
            )

    def warn_if_histories_are_missing(self, user_indices: Array) -> None:
        """Warn if the scores of these users lack the terms that read their histories."""
        core = self.core
        if core.scores_read_histories and core.find_missing_history(user_indices) is not None:
            warning = ParameterWarning(
                "the model was fitted on a cluster, and scores users whose histories it lacks by "
                "their factors alone: give the histories with ",
                ApiName("set_histories"),
            )
            warn_at_caller(warning)

    def select_user_range(self, start: int, end: int, threads: int | None) -> ModelState:
        """Return a state for queries about users `start` to `end - 1`, with all items.

        It has no side features, which only `update` reads.
        """
        user_indices = np.arange(start, end, dtype=np.uint32)
        core = self.core.select_users(user_indices, threads)
        return replace(self, core=core, users=self.users.select(user_indices), features={})

    def serialize(self) -> SerializedModel:
        """Return the contents of a model file of the current format version."""
        core_json, arrays = self.core.serialize()
        record_description, record_arrays = self.refit_record.serialize()
        description = {
            "kind": self.value_policy.kind,
            "model": json.loads(core_json),
            "fit": self.settings,
            "repeats": self.duplicate_count,
            "time_scale": self.time_scale and asdict(self.time_scale),
            "log_position": self.log_position and asdict(self.log_position),
        }
        if self.refit_record.pair_count:
            description["refit"] = record_description
        arrays |= add_prefix("refit.", record_arrays)
        arrays |= {"costs": self.cost_history, "item_metadata": self.item_metadata.serialize()}
        for side in SIDES:
            arrays |= add_prefix(f"{side}.ids.", self.get_ids(side).to_arrays())
        for side, features in self.features.items():
            arrays |= add_prefix(f"{side}.features.", _serialize_features(features))
        return description, arrays

    @classmethod
    def deserialize(cls, description: dict[str, Any], arrays: NamedArrays) -> ModelState:
        """The inverse of `serialize`. It validates every shape and index."""
        core = _core.Model.deserialize(json.dumps(description["model"]), arrays)
        ids, features = {}, {}
        for side in SIDES:
            ids[side] = Ids.from_arrays(select_by_prefix(f"{side}.ids.", arrays), side)
            if (id_count := len(ids[side])) != (row_count := core.get_row_count(side)):
                raise ValueError(f"there are {id_count} {side} ids but {row_count} {side} vectors")
            if feature_arrays := select_by_prefix(f"{side}.features.", arrays):
                features[side] = _deserialize_features(feature_arrays, ids[side])
        time_scale, log_position = description["time_scale"], description["log_position"]
        return cls(
            core=core,
            users=ids["user"],
            items=ids["item"],
            value_policy=VALUE_POLICIES[description["kind"]].apply_settings(
                dict(description["fit"]), core.value_range
            ),
            cost_history=make_read_only(np.array(arrays["costs"])),
            settings=dict(description["fit"]),
            duplicate_count=int(description["repeats"]),
            time_scale=None if time_scale is None else TimeScale(**time_scale),
            features=features,
            item_metadata=ItemMetadata.deserialize(arrays["item_metadata"]),
            log_position=None if log_position is None else LogPosition(**log_position),
            refit_record=RefitRecord.deserialize(
                dict(description.get("refit", {})), select_by_prefix("refit.", arrays)
            ),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelState.deserialize, self.serialize()

    def __deepcopy__(self, memo: object) -> ModelState:
        return self


def _serialize_features(features: FeatureEffects) -> NamedArrays:
    arrays = {"encoder": encode_json(features.encoder.to_json()), "effects": features.effects}
    if (sources := features.encoder.sources) is not None:
        arrays |= {"source_offsets": sources.offsets, "source_rows": sources.rows}
    return arrays


def _deserialize_features(arrays: NamedArrays, ids: Ids) -> FeatureEffects:
    sources = None
    if arrays.keys() & {"source_offsets", "source_rows"}:
        sources = EntrySources(np.array(arrays["source_offsets"]), np.array(arrays["source_rows"]))
    encoder = FeatureEncoder.from_json(decode_json(arrays["encoder"]), ids.name, sources)
    if sources is not None:
        sources.validate_structure(encoder.entry_count, len(ids))
    return FeatureEffects(encoder, np.array(arrays["effects"]))
