"""One version of the served model, with its search indexes built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cofi_rs.data import Ids
from cofi_rs.models import Model, replay
from cofi_rs.models.loading import load_with_checksum
from cofi_rs.query.options import SIMILARITY_METRICS
from cofi_rs.state.horizon import Horizon
from cofi_rs.state.pending_rows import PendingRows

# Up to this many items × factors, one top-N query takes at most about a millisecond.
_MAX_SMALL_MODEL_CELLS = 2**22
# Costs per item that do not depend on the factor count are modeled as this many factors.
_MIN_EFFECTIVE_FACTORS = 64


class ModelFileInfo(NamedTuple):
    name: str
    checksum: str
    modification_time: float


def read_model(path: Path) -> tuple[Model, ModelFileInfo]:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    model, checksum = load_with_checksum(path)
    file = ModelFileInfo(replace_surrogates(path.name), checksum, path.stat().st_mtime)
    return model, file


@dataclass(eq=False)
class ModelSnapshot:
    """Its model is never modified, so a request is unaffected by a reload or a write."""

    model: Model
    file: ModelFileInfo
    novelty: float
    is_small: bool
    requested_horizons: set[Horizon | None] = field(default_factory=lambda: {None})
    """Shared with later snapshots of the file, which build these horizons' indexes in advance."""
    pending_rows: PendingRows = field(default_factory=PendingRows)
    """Logged events whose ids `model` knows, but which are not merged into it yet."""

    @classmethod
    def from_model(cls, model: Model, file: ModelFileInfo, novelty: float) -> ModelSnapshot:
        """Build every search index, so that no request has to."""
        # Parallelism is across requests, so that no single request occupies every core.
        model.set_params(threads=1)
        item_count, factor_count = model.item_factors_.shape
        cell_count = item_count * max(factor_count, _MIN_EFFECTIVE_FACTORS)
        snapshot = cls(model, file, novelty, cell_count <= _MAX_SMALL_MODEL_CELLS)
        snapshot.build_recommendation_indexes()
        for metric in SIMILARITY_METRICS:
            model.similar_items(model.item_ids_[:1], metric=metric)
        model.state_.get_title_index()
        return snapshot

    def replace_model(self, model: Model) -> ModelSnapshot:
        """Return the snapshot of an updated copy of `model`. Other indexes are built on demand."""
        snapshot = replace(self, model=model)
        snapshot.build_recommendation_indexes()
        return snapshot

    def apply_pending_rows(
        self, users: Sequence[int | str] | None, horizon: Horizon | None
    ) -> ModelSnapshot:
        """Return a snapshot for one query, in which `users`, or all users, have every event.

        It updates only what `horizon` reads.
        """
        rows = self.pending_rows
        if len(rows) and users is not None:
            indices = list(map(self.user_ids.find_one, users))
            is_selected = np.isin(rows.users, np.array(indices, np.uint32), kind="sort")
            rows = rows.select(np.flatnonzero(is_selected))
        if not len(rows):
            return self
        state = rows.apply_to_users(self.model.state_.with_horizon(horizon))
        model = replay.copy_with_state(self.model, state)
        return replace(self, model=model, pending_rows=PendingRows())

    @cached_property
    def user_ids(self) -> Ids:
        return self.model.state_.users

    @cached_property
    def item_ids(self) -> Ids:
        return self.model.state_.items

    @cached_property
    def version(self) -> str:
        """The checksum of the model file, and the position in the event log if there is one."""
        log_position = self.model.state_.log_position
        return self.file.checksum + (f"+{log_position.position}" if log_position else "")

    @cached_property
    def _titles(self) -> Mapping[str, str]:
        return self.model.state_.item_metadata.titles or {}

    def get_title(self, item: int | str) -> str | None:
        title = self._titles.get(str(item))
        return replace_surrogates(title) if title else None

    def build_recommendation_indexes(self) -> None:
        for horizon in self.requested_horizons.copy():
            self.model.recommend_for({}, horizon=horizon, novelty=self.novelty)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, by question marks."""
    return text.encode(errors="replace").decode()
