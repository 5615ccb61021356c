"""The methods that change or save a model."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from cofi_rs import _core
from cofi_rs.data import as_interactions
from cofi_rs.data.columns import Array, make_read_only
from cofi_rs.errors import Parameter, ParameterTypeError
from cofi_rs.features.side_features import SIDES, Side, collect_feature_tables
from cofi_rs.files import PathLike
from cofi_rs.metrics import HeldOutData
from cofi_rs.models.initial_factors import InitialFactors
from cofi_rs.models.queries import QueryMixin
from cofi_rs.models.refit import Refit, count_pairs, list_fixed_settings
from cofi_rs.query.lookup import OnUnknown, get_known_indices, look_up_ids, report_unknown_ids
from cofi_rs.state import ModelState, ValuePolicy, updates
from cofi_rs.state.item_metadata import ItemMetadata
from cofi_rs.state.metadata_table import parse_metadata_table, parse_titles
from cofi_rs.state.model_file import write_model_file
from cofi_rs.state.refit_record import RefitRecord
from cofi_rs.state.training_data import (
    TrainingData,
    build_training_data,
    count_duplicates,
    warn_about_duplicates,
)

# The locks live outside the models, so that pickle and copy never see one. A forked child drops
# them, because the threads that hold them do not exist there.
_writer_locks: WeakKeyDictionary[Model, threading.RLock] = WeakKeyDictionary()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_writer_locks.clear)


class SolverResult(NamedTuple):
    core: _core.Model
    cost_history: list[float]
    settings: dict[str, Any]
    feature_effects: tuple[Array, ...] = ()
    """In the order of `SIDES`, from solvers that take side features."""


class Model(QueryMixin):
    """The base class of `RatingModel`, `BinaryModel` and `ImplicitModel`.

    It is thread-safe. Queries take no lock, and each sees the state before or after a concurrent
    change. Changes run one at a time.
    """

    kind: ClassVar[str]
    value_policy: ClassVar[ValuePolicy]

    def fit(self, data: Any, *, init: Any = None, client: Any = None) -> Self:
        raise NotImplementedError

    def score(self, test: Any) -> float:
        """Return one figure of accuracy on held-out rows, for `GridSearchCV`. Higher is better.

        It is minus the RMSE for ratings, minus the log loss for labels, and nDCG@10 for implicit
        feedback, each as `cofi_rs.evaluate` computes it.
        """
        return HeldOutData(self.state_, test, self.thread_count).compute_score()

    def update(
        self, new_data: Any = None, *, item_features: Any = None, user_features: Any = None
    ) -> Self:
        """Add new or changed values, users and items, solving only the rows that they touch.

        Parameters
        ----------
        new_data : Interactions, path or dataframe
            A rating or label replaces the pair's stored one, unless both have times and the stored
            one is later. An implicit count adds to the stored one, as does a label under
            `on_duplicate="count"`.
            Duplicate pairs within `new_data` are reported as `fit` reports them.
        item_features, user_features : dataframe, optional
            New items or users, or new features for known ones, with the columns passed to `fit`.
        """
        tables, threads = collect_feature_tables(user_features, item_features), self.thread_count
        if new_data is None and tables:
            return self._update_state(lambda state: updates.add_features(state, tables, threads))
        data, value_policy = as_interactions(new_data), self.state_.value_policy
        values = value_policy.get_training_values(data)
        duplicate_count = count_duplicates(data, value_policy.on_duplicate)
        if duplicate_count and value_policy.on_duplicate == "latest":
            warn_about_duplicates(duplicate_count, len(data))

        def apply_update(state: ModelState) -> ModelState:
            state = updates.add_features(state, tables, threads)
            return updates.add_interactions(state, data, values, duplicate_count, threads)

        return self._update_state(apply_update)

    def forget(self, users: Any = None, *, items: Any = None, unknown: OnUnknown = "warn") -> Self:
        """Remove users or items: their ids, factors, histories and exclusive feature values.

        An item also leaves every user's history, and loses its metadata. Their influence on the
        other factors remains until the next fresh `fit`. The model keeps a hash of each id, with
        which `fit(data, init=model)` drops any rows that `data` still has of it.
        """
        if users is None and items is None:
            raise ParameterTypeError(
                Parameter("users", is_subject=True),
                " or ",
                Parameter("items", is_subject=True),
                " must be an id or a sequence of ids, got None",
            )
        user_lookup = look_up_ids(self.state_.users, [] if users is None else users)
        item_lookup = look_up_ids(self.state_.items, [] if items is None else items)
        report_unknown_ids(unknown, user_lookup.unknown, item_lookup.unknown)

        def remove_rows(state: ModelState) -> ModelState:
            # Another writer may have shifted the indices since the first lookup.
            user_indices = get_known_indices(look_up_ids(state.users, user_lookup.query))
            item_indices = get_known_indices(look_up_ids(state.items, item_lookup.query))
            if item_lookup.unknown:
                state = replace(
                    state, item_metadata=state.item_metadata.drop_items(item_lookup.unknown)
                )
            record = state.refit_record.add_tombstones(
                "user", state.users.select(np.unique(user_indices))
            )
            record = record.add_tombstones("item", state.items.select(np.unique(item_indices)))
            new_state = updates.remove_rows(state, user_indices, item_indices, self.thread_count)
            return state if new_state is state else replace(new_state, refit_record=record)

        return self._update_state(remove_rows)

    def set_histories(self, data: Any) -> Self:
        """Attach the histories of some or all users to a model that was fitted on a cluster.

        No factor changes. `recommend` and `explain` then work for each user who has at least as
        many items here as in the fit. With all users' histories it behaves as a local model.
        It raises ValueError if such a user's rows are found to lack an item of the fit.

        Parameters
        ----------
        data : Interactions, path or dataframe
            It replaces any histories attached before. Rows with unknown ids are skipped. A model
            with horizons needs their times.
        """
        data, threads = as_interactions(data), self.thread_count
        return self._update_state(lambda state: updates.replace_histories(state, data, threads))

    def set_titles(self, titles: Any) -> Self:
        """Set the titles that printed results and plots show. `save` and `fit` keep them.

        Parameters
        ----------
        titles : mapping or series from item to str, or dataframe
            A frame has a column of item ids, and one named `title` or only one other. It replaces
            all earlier titles. The title of an unknown item applies once it is added.
        """
        titles = parse_titles(titles)
        return self._update_state(lambda state: updates.replace_titles(state, titles))

    def update_item_metadata(self, metadata: Any) -> Self:
        """Merge item attributes by id, for `where`, `max_items_per_group` and `extra_columns`.

        They change no score. `save` and `fit` keep them, also for items that are not known yet.

        Parameters
        ----------
        metadata : dataframe, dict of columns, or list of dicts
            A column `item`, and one for each attribute. A cell is text, a number, a boolean, a
            date, or several tags, as a list or as ``"a|b"``. A missing value deletes the stored
            one. The column `title` sets titles.
        """
        changes = parse_metadata_table(metadata)
        return self._update_state(lambda state: updates.merge_item_metadata(state, changes))

    def save(self, path: PathLike) -> None:
        """Write the model atomically to one file, for `cofi_rs.load`.

        The file holds every user's history, unless the model was fitted on a cluster. A new file is
        therefore private to its owner; an existing one keeps its permissions.
        """
        description, arrays = self.state_.serialize()
        description["settings"] = {
            name: np.asarray(value).tolist()
            if isinstance(value, np.generic | np.ndarray | tuple | list)
            else value
            for name, value in self.get_params().items()
            if not callable(value)
        }
        write_model_file(path, description, arrays)

    def _resolve_init(self, init: Any) -> InitialFactors | Refit | None:
        if isinstance(init, Model):
            return Refit.from_model(init, self, self.value_policy)
        return None if init is None else InitialFactors.from_pair(init)

    def _open_training_data(
        self,
        data: Any,
        feature_tables: dict[Side, Any],
        client: Any,
        settings: dict[str, Any] | None = None,
        refit: Refit | None = None,
    ) -> AbstractContextManager[TrainingData]:
        """Index `data` locally, or on the cluster of `client` for the duration of the block."""
        value_policy = self.value_policy.apply_settings(settings or {})
        if client is not None:
            from cofi_rs.distributed.sharded_ratings import build_sharded_training_data

            needs_histories = (settings or {}).get("rank_by") != "prediction"
            return build_sharded_training_data(
                client, data, value_policy, feature_tables, needs_histories
            )
        data = refit.drop_forgotten_rows(data) if refit else as_interactions(data)
        values = value_policy.get_training_values(data)
        value_policy.warn_if_wrong_kind(data)
        value_policy.check_fit_values(values)
        return nullcontext(
            build_training_data(
                data,
                values,
                value_policy.on_duplicate,
                self.thread_count,
                feature_tables,
                value_policy.max_duplicate_fraction,
            )
        )

    def _store_fit(self, data: TrainingData, result: SolverResult, refit: Refit | None) -> None:
        """Replace the state by the result of a fit. Only the item metadata carries over."""
        effects = dict(zip(SIDES, result.feature_effects, strict=False))
        state = ModelState(
            core=result.core,
            users=data.users,
            items=data.items,
            value_policy=self.value_policy.apply_settings(result.settings, result.core.value_range),
            cost_history=make_read_only(np.array(result.cost_history)),
            settings=result.settings,
            duplicate_count=data.duplicate_count,
            time_scale=data.time_scale,
            features={
                side: features.attach_effects(effects[side])
                for side, features in data.features.items()
            },
        )
        if refit:
            state = refit.finish_state(state, self.thread_count)
        else:
            record = RefitRecord(list_fixed_settings(self), count_pairs(state))
            state = replace(state, refit_record=record)
        with self._get_writer_lock():
            metadata = self._state.item_metadata if self._state else ItemMetadata()
            self._state = replace(state, item_metadata=metadata)

    def _update_state(self, transition: Callable[[ModelState], ModelState]) -> Self:
        with self._get_writer_lock():
            while True:
                old_state = self.state_
                new_state = transition(old_state)
                # The state differs only if this thread re-entered, as from a signal handler.
                if self._state is old_state:
                    self._state = new_state
                    return self

    def _get_writer_lock(self) -> threading.RLock:
        return _writer_locks.setdefault(self, threading.RLock())


def validate_model(model: object) -> None:
    if not isinstance(model, Model):
        raise ParameterTypeError(
            Parameter("model", is_subject=True), f" must be a cofi_rs model, got {model!r:.80}"
        )
