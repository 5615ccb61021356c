"""What the horizons learn, and how updates, erasure and files treat them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cofi_rs
from cofi_rs import _core
from event_logs import (
    DAY,
    ITEM_COUNT,
    TRENDING_ITEM,
    USER_COUNT,
    fit_model,
    get_staple,
    get_successor,
    to_interactions,
)

UNKNOWN_USER = -1


def list_items(ranking):
    return ranking["item"].tolist()


def create_burst(item, start_time):
    """Return one event with `item` from each of 60 new users."""
    users = np.arange(USER_COUNT, USER_COUNT + 60)
    return to_interactions(pd.DataFrame({"user": users, "item": item, "time": start_time + users}))


def test_default_horizon_is_next_period(model):
    assert list(model.recommend()) == list(model.recommend(horizon="next_period"))
    assert model.predict(3, 4) == model.predict(3, 4, horizon="next_period")


def test_all_time_equals_a_fit_without_times(model, log):
    timeless_model = fit_model(log.drop(columns="time"))
    assert list(model.recommend(horizon="all_time")) == list(timeless_model.recommend())


@pytest.mark.parametrize("keywords", [{}, {"solver": "als", "link_weight": None}])
def test_model_that_ignores_times_has_only_all_time(log, horizon, keywords):
    model = fit_model(log if keywords else log.drop(columns="time"), **keywords)
    assert model.reference_time_ is None
    assert list(model.recommend(horizon="all_time")) == list(model.recommend())
    for call in (model.predict, model.explain, model.recommend):
        with pytest.raises(ValueError, match=f"horizon='{horizon}' needs .* with times"):
            call(1, 2, horizon=horizon)


def test_unknown_horizon_is_rejected(model):
    with pytest.raises(ValueError, match=r"horizon must be .*next_period"):
        model.recommend(horizon="tomorrow")


def test_next_period_ranks_each_users_staple_first(model):
    top_items = model.recommend(n=1, exclude_seen=False)["item"]
    assert np.mean(top_items == get_staple(np.arange(USER_COUNT))) > 0.85


def test_unknown_user_gets_the_current_trend(model):
    assert TRENDING_ITEM in list_items(model.recommend(UNKNOWN_USER, 3))
    assert TRENDING_ITEM not in list_items(model.recommend(UNKNOWN_USER, 3, horizon="all_time"))


def test_next_event_follows_the_last_item_of_a_session(model):
    pairs = [(item, (item + 100) % ITEM_COUNT) for item in range(0, ITEM_COUNT, 4)]
    hits = [
        list_items(model.recommend_for(session, 1, horizon="next_event"))
        == [get_successor(session[-1])]
        for pair in pairs
        for session in (list(pair), list(pair[::-1]))
    ]
    assert np.mean(hits) > 0.8


@pytest.mark.parametrize("history", [{1: 1, 2: 1}, {1, 2}, pd.DataFrame({"item": [1, 2]})])
def test_next_event_rejects_an_unordered_history(model, history):
    with pytest.raises(TypeError, match="needs an ordered history"):
        model.recommend_for(history, horizon="next_event")
    assert list(model.recommend_for(history)) == list(model.recommend_for({1: 1, 2: 1}))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, to_interactions])
def test_history_table_gives_the_list_of_the_stored_user(model, log, horizon, convert):
    table = convert(log[log["user"] == 5].sample(frac=1, random_state=0))
    actual, expected = (
        model.recommend_for(table, horizon=horizon),
        model.recommend(5, horizon=horizon),
    )
    assert list_items(actual) == list_items(expected)
    assert_allclose(actual["score"], expected["score"], atol=1e-5)


def test_history_table_without_items_is_rejected(model):
    with pytest.raises(ValueError, match="without a column named 'item'"):
        model.recommend_for(pd.DataFrame({"a": [1]}))


@pytest.mark.parametrize("has_times", [True, False])
def test_update_changes_the_next_event_at_once(model, log, has_times):
    users = np.arange(50)
    rows = pd.DataFrame({"user": users, "item": users + 100, "time": log["time"].max() + 1})
    model.update(to_interactions(rows if has_times else rows.drop(columns="time")))
    ranking = model.recommend(users, 2, exclude_seen=False, horizon="next_event")
    lists = ranking["item"].reshape(-1, 2)
    assert (lists == get_successor(users + 100)[:, None]).any(axis=1).mean() > 0.8


@pytest.mark.parametrize("item", [3, ITEM_COUNT], ids=["known", "new"])
def test_update_starts_a_trend(model, log, item):
    assert item not in list_items(model.recommend(UNKNOWN_USER))
    model.update(create_burst(item, log["time"].max()))
    assert item in list_items(model.recommend(UNKNOWN_USER, 3))
    # The new item has no relation to these users yet.
    if item != ITEM_COUNT:
        assert np.mean(model.recommend(range(100), 10)["item"] == item) > 0.07
    terms = model.explain(1, item).baseline_terms
    assert terms["trend"] > max(terms["popularity"], 1)


def test_item_added_by_update_reaches_the_users_of_its_group(model, log):
    users = np.arange(USER_COUNT)
    rows = {"user": users[:120:6], "item": ITEM_COUNT, "time": log["time"].max()}
    model.update(to_interactions(pd.DataFrame(rows)))
    same_group, other_group = (model.predict(users[start::6], ITEM_COUNT) for start in (120, 123))
    assert same_group.mean() > other_group.mean() + 1
    assert np.count_nonzero(model.recommend(users[120::6])["item"] == ITEM_COUNT) > 40


def test_recommend_for_leaves_the_model_unchanged(model, horizon):
    expected = list(model.recommend(UNKNOWN_USER, horizon=horizon))
    model.recommend_for([3] * 500, horizon=horizon)
    assert list(model.recommend(UNKNOWN_USER, horizon=horizon)) == expected


def get_trend(model, item):
    return model.explain(UNKNOWN_USER, item).baseline_terms["trend"]


def test_forget_ends_the_trend_of_the_erased_users(model, log):
    initial_trend = get_trend(model, 3)
    model.update(create_burst(3, log["time"].max()))
    assert get_trend(model, 3) > initial_trend + 1
    model.forget(range(USER_COUNT, USER_COUNT + 60))
    assert get_trend(model, 3) == pytest.approx(initial_trend, abs=0.5)


def test_forget_ends_the_trend_of_an_item_with_no_users_left(model, log):
    model.update(create_burst(5000, log["time"].max()))
    assert 5000 in list_items(model.recommend(UNKNOWN_USER))
    burst_score = model.predict(UNKNOWN_USER, 5000)
    model.forget(range(USER_COUNT, USER_COUNT + 60))
    assert model.knows_items(5000)
    assert model.predict(UNKNOWN_USER, 5000) < burst_score - 1


def test_forget_recounts_the_events_of_thousands_of_users(model, log):
    copies = pd.concat([log.assign(user=log.user + k * USER_COUNT) for k in range(6)])
    model.update(to_interactions(copies[len(log) :])).forget(5)
    remaining = copies[copies.user != 5]
    _, arrays = model.state_.core.serialize()
    user_counts = remaining.groupby("item").user.nunique()[model.item_ids_]
    assert_array_equal(arrays["temporal.item_counts"][:, 0], user_counts)
    last_user = remaining[remaining.user == remaining.user.max()]
    assert_array_equal(arrays["histories.events.items"][-len(last_user) :], last_user.item)


def test_forget_erases_transitions_that_only_that_user_made(log):
    rows = pd.DataFrame({"user": 999, "item": [1000, 1001, 1002], "value": 1})
    others = rows.assign(user=[997, 998, 998])
    model = fit_model(pd.concat([log, pd.concat([rows, others]).assign(time=log["time"].max())]))

    def get_targets(item):
        arrays, index = model.state_.core.serialize()[1], model.item_ids_.tolist().index(item)
        row = slice(*arrays["temporal.transitions.offsets"][index : index + 2])
        return model.item_ids_[arrays["temporal.transitions.indices"][row]].tolist()

    assert (get_targets(1000), get_targets(1001)) == ([1001, 1002], [1000, 1002])
    model.forget([999])
    assert (get_targets(1000), get_targets(1001)) == ([], [1002])


def test_model_without_users_still_serves_sessions(model):
    model.forget(model.user_ids_)
    assert list_items(model.recommend_for([20], 1, horizon="next_event")) == [get_successor(20)]


def test_side_features_serve_users_and_items_without_events(log):
    def create_features(name, groups):
        return pd.DataFrame({name: range(len(groups)), "group": [f"g{k}" for k in groups]})

    model = cofi_rs.ImplicitModel(16).fit(
        to_interactions(log),
        user_features=create_features("user", np.arange(USER_COUNT + 6) % 6),
        item_features=create_features("item", [*np.arange(ITEM_COUNT) // 40, *range(6)]),
    )
    cold_users, cold_items = range(USER_COUNT, USER_COUNT + 6), range(ITEM_COUNT, ITEM_COUNT + 6)
    for users in (range(6), cold_users):
        best_groups = model.recommend(users, 1, candidates=cold_items)["item"] - ITEM_COUNT
        # Half of a user's events are successors, which belong to the next group.
        assert set((best_groups - np.array(users)) % 6) <= {0, 1}
    explanation = model.explain(USER_COUNT, ITEM_COUNT)
    assert "user_features" in explanation.baseline_terms
    assert abs(explanation.remainder) < 1e-3


def test_saved_model_gives_identical_results_and_updates(model, log, horizon, tmp_path):
    model.update(create_burst(ITEM_COUNT, log["time"].max()))
    model.save(tmp_path / "shop.cofi")
    loaded = cofi_rs.load(tmp_path / "shop.cofi")
    for _ in range(2):
        assert loaded.reference_time_ == model.reference_time_
        assert list(loaded.recommend(horizon=horizon)) == list(model.recommend(horizon=horizon))
        for each in (model, loaded):
            each.update(create_burst(3, log["time"].max() + DAY))


@pytest.mark.parametrize("damage", ["truncate", "maximize"])
def test_damaged_temporal_array_is_rejected(model, log, damage):
    model.update(create_burst(ITEM_COUNT, log["time"].max()))
    description, arrays = model.state_.core.serialize()
    names = [name for name in arrays if name.startswith("temporal.") and arrays[name].size]
    assert len(names) == 15
    # Items that were added by their features alone have no counts, so fewer rows are valid.
    for name in set(names) - {"temporal.item_counts" if damage == "truncate" else None}:
        array = arrays[name][:-1].copy() if damage == "truncate" else arrays[name].copy()
        if damage == "maximize":
            array.flat[0] = np.inf if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        with pytest.raises(ValueError, match=r"temporal|timeline|transitions"):
            _core.Model.deserialize(description, arrays | {name: array})


def test_shard_of_users_keeps_their_scores(model, horizon):
    shard = model.state_.select_user_range(10, 20, 1).with_horizon(horizon).core
    users, items = np.arange(10, dtype=np.uint32), np.arange(ITEM_COUNT, dtype=np.uint32)
    expected = model.predict_table(range(10, 20), horizon=horizon).values
    assert_array_equal(shard.predict_table(users, items, 1), expected)
