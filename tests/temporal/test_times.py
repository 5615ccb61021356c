"""Times in unusual units and distributions, and very small logs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cofi_rs
from event_logs import (
    DAY,
    HORIZONS,
    START_TIME,
    TRENDING_ITEM,
    USER_COUNT,
    fit_model,
    get_staple,
    get_successor,
    to_interactions,
)

YEAR_2099 = 4_070_908_800


def replace_one_time(times, time):
    return np.where(np.arange(len(times)) == 1000, time, times)


TIME_TRANSFORMS = {
    "nanoseconds": lambda times: times * 10**9,
    "datetimes": lambda times: times.astype("datetime64[s]"),
    "fractional_years": lambda times: (times - START_TIME) / (365 * DAY) - 5,
    "huge_floats": lambda times: (times - times.mean()) * 1e301,
    "running_number": lambda times: np.arange(len(times)),
    "daily_baskets": lambda times: times // DAY,
    "one_date_in_1970": lambda times: replace_one_time(times, 0),
    "one_date_in_2099": lambda times: replace_one_time(times, YEAR_2099),
    "gap_of_months": lambda times: times + 300 * DAY * (times > times[-200]),
    "two_times": lambda times: np.arange(len(times)) // (len(times) - 400),
    "all_equal": lambda times: np.full(len(times), START_TIME),
}


def assert_patterns_are_learned(model, excluded_users=()):
    users = np.setdiff1d(np.arange(USER_COUNT), excluded_users)
    top_items = model.recommend(users, 1, exclude_seen=False)["item"]
    assert np.mean(top_items == get_staple(users)) > 0.8
    items = range(0, 200, 5)
    lists = [model.recommend_for([item], 1, horizon="next_event")["item"][0] for item in items]
    assert np.mean(np.array(lists) == get_successor(np.array(items))) > 0.8


def to_datetime(seconds):
    return np.datetime64(int(seconds), "s")


@pytest.mark.parametrize("name", TIME_TRANSFORMS)
def test_fit_learns_the_patterns_from_any_times(log, name):
    model = fit_model(log.assign(time=TIME_TRANSFORMS[name](log["time"].to_numpy())))
    # With two times, no training case has two visits, so such a user's last visit dominates.
    assert_patterns_are_learned(model, log["user"].tail(400) if name == "two_times" else ())
    if name not in ("all_equal", "two_times"):
        assert TRENDING_ITEM in model.recommend_for([], 3)["item"]


@pytest.mark.parametrize("name", ["nanoseconds", "datetimes", "one_date_in_2099"])
def test_reference_time_is_the_newest_date_that_is_no_outlier(log, name):
    log = log[:1500]
    model = fit_model(log.assign(time=TIME_TRANSFORMS[name](log["time"].to_numpy())))
    assert model.reference_time_ == to_datetime(log["time"].max())


def test_reference_time_of_a_running_number_is_a_number(log):
    assert fit_model(log[:100].assign(time=range(100))).reference_time_ == 99


def test_reference_time_is_exact_for_a_log_whose_times_are_sampled():
    row_count = 2**21 + 1000
    users, items = np.divmod(np.arange(row_count), 8)
    times = np.random.default_rng(0).permutation(row_count).astype(float)
    times[times.argmin()] = 1e12
    model = cofi_rs.ImplicitModel(2, iterations=1, link_weight=0, regularization=1e-6, alpha0=0.1)
    model.fit(cofi_rs.Interactions.from_arrays(users, items, times=times))
    assert model.reference_time_ == row_count - 1


def test_update_moves_the_reference_time_but_not_to_an_outlier(model, log):
    end_time = log["time"].max()
    for time, expected in [(YEAR_2099, end_time), (0, end_time), (end_time + 9, end_time + 9)]:
        model.update(to_interactions(pd.DataFrame({"user": [1], "item": [2], "time": [time]})))
        assert model.reference_time_ == to_datetime(expected)
    assert TRENDING_ITEM in model.recommend_for([], 3)["item"]


def test_update_after_a_gap_keeps_what_was_learned(model, log):
    later_rows = log[-100:].assign(time=lambda rows: rows["time"] + 400 * DAY)
    model.update(to_interactions(later_rows))
    assert model.reference_time_ == to_datetime(later_rows["time"].max())
    assert_patterns_are_learned(model)


def test_tiny_log_recommends_the_item_that_followed():
    events = cofi_rs.Interactions.from_arrays(
        [1, 1, 2, 2, 3], ["tea", "pot", "tea", "pot", "gin"], times=[1, 2, 3, 4, 5]
    )
    model = cofi_rs.ImplicitModel().fit(events)
    for horizon in HORIZONS:
        assert model.recommend_for(["tea"], 1, horizon=horizon)["item"].tolist() == ["pot"]


ROWS = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.integers(0, 4),
        st.sampled_from([1e-30, 1.0, 3.0, 1e12]),
        st.sampled_from([-1e308, 0.0, 1.0, 2.0, 1e308]),
    ),
    min_size=1,
    max_size=30,
).map(lambda rows: pd.DataFrame(rows, columns=["user", "item", "value", "time"]))


@given(ROWS, ROWS)
def test_any_small_log_gives_finite_scores_that_explanations_sum_to(rows, new_rows):
    model = cofi_rs.ImplicitModel().fit(to_interactions(rows)).update(to_interactions(new_rows))
    for _ in range(2):
        for horizon in HORIZONS:
            assert np.isfinite(model.predict_table(horizon=horizon).values).all()
            assert np.isfinite(model.recommend_for([], horizon=horizon)["score"]).all()
            assert abs(model.explain(0, 0, horizon=horizon).remainder) < 1e-3
        model.forget(model.user_ids_[:1])
