"""`fit(data, init=model)`: what a refit takes from the previous model, and what it hands on."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data import Interactions, as_interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.ids import UNKNOWN
from cofi_rs.errors import Parameter, ParameterError, ParameterWarning, warn_at_caller
from cofi_rs.features.side_features import SIDES, Side
from cofi_rs.models.estimator import Estimator
from cofi_rs.results.text import format_count
from cofi_rs.state import ModelState, ValuePolicy, updates
from cofi_rs.state.orientation import compute_rotations
from cofi_rs.state.refit_record import RefitRecord
from cofi_rs.state.tombstones import find_forgotten_ids, remove_tombstones
from cofi_rs.state.training_data import TrainingData

_INIT = Parameter("init", is_subject=True)
_SEARCHED_SETTINGS = ("alpha0", "regularization", "link_weight")


def list_fixed_settings(model: Estimator) -> tuple[str, ...]:
    keywords = model.get_params()
    return tuple(
        name for name in ("factors", *_SEARCHED_SETTINGS) if keywords.get(name) is not None
    )


def count_pairs(state: ModelState) -> int:
    return int(state.core.get_history_lengths("user").sum(dtype=np.int64))


@dataclass(frozen=True)
class Refit:
    """A fit that starts from the state `previous`."""

    previous: ModelState
    fixed_settings: tuple[str, ...]
    """Those of the new model. A fixed factor count passes on from the previous one."""
    tombstones: dict[Side, Array]

    @classmethod
    def from_model(cls, init: Estimator, model: Estimator, value_policy: ValuePolicy) -> Refit:
        """Raise ValueError unless `init` is a fitted model of the kind of `model`."""
        if not init.__sklearn_is_fitted__():
            raise ParameterError(_INIT, f" must be fitted, but this {type(init).__name__} is not")
        previous = init.state_
        if previous.value_policy.kind != value_policy.kind:
            raise ParameterError(
                _INIT,
                f" must be of the class {value_policy.model_name}, "
                f"got {previous.value_policy.model_name}",
            )
        record = previous.refit_record
        inherited = {"factors"} & set(
            record.fixed_settings if record.pair_count else list_fixed_settings(init)
        )
        # An id that an update has added since it was forgotten has started a new history.
        tombstones = {
            side: remove_tombstones(record.tombstones[side], previous.get_ids(side))
            for side in SIDES
        }
        return cls(previous, tuple(sorted({*list_fixed_settings(model), *inherited})), tombstones)

    @property
    def factor_count(self) -> int:
        return int(self.previous.settings["factors"])

    def validate_settings(self, solver: str, factors: int | None) -> None:
        """Raise ValueError unless this solver and factor count can continue the previous fit."""
        previous_solver = self.previous.settings["solver"]
        conflicts: tuple[Parameter, Parameter] | None = None
        if (solver == "bayes") != (previous_solver == "bayes"):
            conflicts = Parameter("solver", previous_solver), Parameter("solver", solver)
        elif factors not in (None, self.factor_count):
            conflicts = Parameter("factors", self.factor_count), Parameter("factors", factors)
        if conflicts:
            raise ParameterError(
                _INIT,
                " was fitted with ",
                conflicts[0],
                ", which a fit with ",
                conflicts[1],
                " cannot start from: pass ",
                conflicts[0],
                ", or omit ",
                _INIT,
            )

    def drop_forgotten_rows(self, data: Any) -> Interactions:
        interactions = as_interactions(data)
        users = find_forgotten_ids(self.tombstones["user"], interactions.users)
        items = find_forgotten_ids(self.tombstones["item"], interactions.items)
        if not len(users) + len(items):
            return interactions
        is_forgotten = np.isin(interactions.user_index, users) | np.isin(
            interactions.item_index, items
        )
        warning = ParameterWarning(
            f"dropped {format_count(int(is_forgotten.sum()), 'row')} of "
            f"{format_count(len(users), 'user')} and {format_count(len(items), 'item')} that ",
            _INIT,
            " has forgotten; delete them from the data too",
        )
        warn_at_caller(warning)
        return interactions.take(~is_forgotten)

    def gather_vectors(self, data: TrainingData, side: Side) -> Array:
        """Return the previous vector of each id of `data`, and zeros for a new id."""
        indices = self._find_previous_indices(data, side)
        vectors = np.zeros((len(indices), self.factor_count), np.float32)
        is_known = indices != UNKNOWN
        vectors[is_known] = self.previous.core.get_vectors(side)[indices[is_known]]
        return vectors

    def _find_previous_indices(self, data: TrainingData, side: Side) -> Array:
        return self.previous.get_ids(side).find_ids(data.users if side == "user" else data.items)

    def build_core_argument(
        self, data: TrainingData, settings: dict[str, Any]
    ) -> tuple[_core.Model, Array, Array, str]:
        """Return the argument `previous` of the fits in `_core`."""
        previous, record = self.previous, self.previous.refit_record
        report = previous.settings.get("refit", {})
        # Otherwise the previous rows solve another problem, and are no more than a starting point.
        is_same_model = (
            record.pair_count > 0
            and settings["solver"] == previous.settings["solver"]
            and data.features.keys() == previous.features.keys()
        )
        has_same_search = is_same_model and all(
            settings.get(name) == previous.settings[name]
            if name in record.fixed_settings
            else name not in self.fixed_settings
            for name in _SEARCHED_SETTINGS
        )
        refit_settings = {
            "generation": report.get("generation", 0) + 1,
            "update_change": abs(count_pairs(previous) / record.pair_count - 1)
            if is_same_model
            else 1.0,
            "unvalidated_change": report.get("unvalidated_change", 0.0)
            if has_same_search
            else None,
            "can_grow": "factors" not in self.fixed_settings,
            "link_weight": previous.settings.get("link_weight", 0.0),
        }
        users, items = (self._find_previous_indices(data, side) for side in SIDES)
        return previous.core, users, items, json.dumps(refit_settings)

    def finish_state(self, state: ModelState, threads: int | None) -> ModelState:
        """Erase forgotten ids that came from feature tables or a cluster, and align the rest."""
        users, items = (
            find_forgotten_ids(self.tombstones[side], state.get_ids(side)) for side in SIDES
        )
        state = updates.remove_rows(state, users, items, threads)
        if (factor_count := state.settings["factors"]) != self.factor_count:
            warning = ParameterWarning(
                f"the data has grown, so the vectors now have {factor_count} factors instead of "
                f"{self.factor_count}; to keep their length, pass ",
                Parameter("factors", self.factor_count),
            )
            warn_at_caller(warning)
        rotations = compute_rotations(state, self.previous, threads)
        record = RefitRecord(self.fixed_settings, count_pairs(state), self.tombstones, rotations)
        return replace(state, refit_record=record)
