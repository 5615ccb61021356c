"""`recommend_users` under a horizon prunes users by cached bounds, and stays exact."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cofi_rs.models.replay import copy_with_state
from event_logs import HORIZONS, ITEM_COUNT, fit_model, get_staple, to_interactions


def assert_best_users(model, item, n, horizon, seen_users=None):
    """Compare with the predictions for all users. With `seen_users`, those are excluded."""
    users = np.setdiff1d(model.user_ids_, [] if seen_users is None else seen_users)
    scores = model.predict(users, item, horizon=horizon)
    expected = users[np.argsort(-scores, kind="stable")[:n]]
    actual = model.recommend_users(
        item, n, exclude_seen=seen_users is not None, horizon=horizon, unknown="allow"
    )
    assert actual["user"].tolist() == expected.tolist()


@pytest.mark.parametrize("n", [1, 20, 250, 1000])
def test_lists_equal_those_of_all_pairs(model, log, n):
    for horizon in HORIZONS:
        for item in range(0, ITEM_COUNT, 47):
            assert_best_users(model, item, n, horizon)
            assert_best_users(model, item, n, horizon, log.user[log.item == item])


@pytest.mark.filterwarnings("ignore::cofi_rs.UnknownIdWarning")
def test_unknown_item_has_the_list_of_all_pairs(model, horizon):
    assert_best_users(model, ITEM_COUNT + 1, 5, horizon)


def test_lists_with_dislikes_equal_those_of_all_pairs(log, horizon):
    model = fit_model(log.assign(value=np.where(log.index % 5, 1, -1)), allow_dislikes=True)
    for item in range(0, ITEM_COUNT, 47):
        assert_best_users(model, item, 20, horizon, log.user[log.item == item])


@pytest.mark.parametrize("is_merged", [False, True])
def test_new_events_invalidate_the_bounds(model, is_merged):
    item, horizon = get_staple(0), "next_event"
    user = model.recommend_users(item, 1000, exclude_seen=False, horizon=horizon)["user"][-1]
    if is_merged:
        model.update(to_interactions(pd.DataFrame({"user": [user] * 9, "item": item})))
    else:
        # The server's pending rows: the result shares its index cache with the original.
        state = model.state_
        rows = state.users.find([user] * 9), state.items.find([item] * 9), np.ones(9, np.float32)
        core = state.core.update_users(rows, None, len(state.users))
        model = copy_with_state(model, replace(state, core=core))
    assert user in model.recommend_users(item, 100, exclude_seen=False, horizon=horizon)["user"]
    assert_best_users(model, item, 100, horizon)
