"""Item vectors and query vectors, for an external inner-product index."""

from __future__ import annotations

from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data import is_single
from cofi_rs.data.columns import Array
from cofi_rs.errors import Parameter, ParameterTypeError
from cofi_rs.features.side_features import Side
from cofi_rs.query.history import fold_in_history
from cofi_rs.query.lookup import OnUnknown, look_up_ids, report_unknown_ids
from cofi_rs.state import ModelState
from cofi_rs.state.horizon import Horizon


def export_vectors(
    state: ModelState, side: Side, ids: Any, threads: int | None, unknown: OnUnknown
) -> Array:
    """Return a row for one id, for each of several, or for all ids of `side` if `ids` is None."""
    lookup = look_up_ids(state.get_ids(side), ids)
    report_unknown_ids(unknown, **{f"{side}s": lookup.unknown})
    if side == "user" and len(state.horizons) > 1:
        state.warn_if_histories_are_missing(lookup.indices)
    vectors = _core.export_vectors(state.core, side, lookup.indices, threads)
    return state.refit_record.rotate_vectors(state.horizon, vectors)


def export_history_vectors(
    state: ModelState, histories: Any, horizon: Horizon | None, unknown: OnUnknown
) -> Array:
    """Return the query vector of a fold-in user for each of `histories`."""
    is_one_history = hasattr(histories, "columns") or (
        hasattr(histories, "keys") and not hasattr(histories, "iloc")
    )
    if not (is_one_history or is_single(histories)):
        histories = list(histories)
    if not isinstance(histories, list) or any(map(is_single, histories)):
        raise ParameterTypeError(
            Parameter("histories", is_subject=True),
            f" must be a list of histories, as in [['tea', 'pot']], got {histories!r:.80}",
        )
    # The empty first block sets the width of the result when there are no histories.
    horizon_state = state.with_horizon(horizon)
    blocks = [export_vectors(horizon_state, "user", [], None, unknown)]
    unknown_items = []
    for history in histories:
        core, user_index, unknown_history_items = fold_in_history(state, history, horizon)
        blocks.append(_core.export_vectors(core, "user", np.array([user_index], np.uint32), None))
        unknown_items += unknown_history_items
    report_unknown_ids(unknown, items=list(dict.fromkeys(unknown_items)))
    return state.refit_record.rotate_vectors(horizon_state.horizon, np.concatenate(blocks))
