import datetime
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cofi_rs import Interactions, folds, split

EVENTS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 9)), max_size=60)
# These rows keep the training and test sets non-empty for every value of `by`.
BASE_EVENTS = [(9, item, -item) for item in range(1, 5)]


def make_interactions(events):
    users, items, times = zip(*events, strict=True)
    return Interactions.from_arrays(users, items, np.arange(len(users)), times)


def get_rows(data):
    return data.to_polars().rows()


def get_pairs(data):
    return {row[:2] for row in get_rows(data)}


@pytest.mark.parametrize("by", ["random", "user"])
@pytest.mark.parametrize("test", [0.3, 2])
@given(events=EVENTS)
def test_split_partitions_rows_by_pair(events, by, test):
    data = make_interactions(events + BASE_EVENTS)
    sides = split(data, test, by)
    assert sorted(get_rows(sides[0]) + get_rows(sides[1])) == sorted(get_rows(data))
    assert not get_pairs(sides[0]) & get_pairs(sides[1])
    for side in sides:
        assert (np.diff(side.values) > 0).all()
        assert side.users.values.tolist() == sorted({user for user, _ in get_pairs(side)})
        assert side.items.values.tolist() == sorted({item for _, item in get_pairs(side)})
    assert get_pairs(
        split(make_interactions((events + BASE_EVENTS)[::-1]), test, by)[1]
    ) == get_pairs(sides[1])


@given(events=EVENTS)
def test_split_by_user_holds_out_k_pairs(events):
    data = make_interactions(events + BASE_EVENTS)
    counts = Counter(user for user, _ in get_pairs(data))
    held_out = Counter(user for user, _ in get_pairs(split(data, 2, "user")[1]))
    assert held_out == {user: 2 for user, count in counts.items() if count > 2}


@given(events=EVENTS)
def test_split_by_time_has_one_cutoff(events):
    data = make_interactions(events + BASE_EVENTS)
    train, test = split(data, 0.3, "time")
    assert train.times.max() < test.times.min()
    assert sorted(get_rows(train) + get_rows(test)) == sorted(get_rows(data))


@given(events=EVENTS)
def test_split_holds_out_last_rows_per_user(events):
    data = make_interactions(events + BASE_EVENTS)
    rows = data.to_pandas().sort_values("time", kind="stable")
    expected = rows[rows.groupby("user").user.transform("size") > 2].groupby("user").tail(2)
    assert split(data, 2, "last_per_user")[1].values.tolist() == sorted(expected.value)
    train, test = split(data, 0.01, "last_per_user")
    assert get_rows(test) == get_rows(split(data, by="last_per_user")[1])
    assert len(train.users) == len(data.users)


@pytest.mark.parametrize("dtype", ["int64", "datetime64[ns]"])
def test_last_per_user_separates_times_that_round_to_one_float(dtype):
    times = np.array([0, 2**60 + 2, 2**60 + 3, 2**60 + 1]).astype(dtype)
    data = Interactions.from_arrays([1] * 4, [5, 6, 7, 8], times=times)
    assert split(data, 1, "last_per_user")[1].to_dict()["item"].tolist() == [7]


DATES = np.array(["2024-01-01", "2024-01-02", "2024-01-03"], "datetime64[s]")
SECONDS = DATES.astype(np.int64)


@pytest.mark.parametrize("times", [DATES, SECONDS, SECONDS * 10**9, SECONDS * 1000.0])
@pytest.mark.parametrize(
    "cutoff_time",
    ["2024-01-02", "2024-01-01 12:00", datetime.date(2024, 1, 2), SECONDS[1], SECONDS[1] * 1000],
)
def test_cutoff_time_starts_test_period_in_any_unit(times, cutoff_time):
    data = Interactions.from_arrays([1, 1, 1], [7, 7, 8], times=times)
    assert [*map(len, split(data, by="time", cutoff_time=cutoff_time))] == [1, 2]


@pytest.mark.parametrize(
    ("cutoff_time", "message"),
    [("2024-01-02", "cannot be compared"), (9, "no test rows: .* 1 to 2"), ("soon", "must be a")],
)
def test_split_rejects_invalid_cutoff_time(cutoff_time, message):
    data = Interactions.from_arrays([1, 1], [7, 8], times=[1, 2])
    with pytest.raises(ValueError, match=message):
        split(data, by="time", cutoff_time=cutoff_time)


def test_rolling_folds_train_on_all_earlier_rows():
    row = np.arange(100)
    data = Interactions.from_arrays(row % 7, row % 5, times=row // 2)
    periods = [
        (len(train), test.times.min(), test.times.max())
        for train, test in folds(data, 3, by="time")
    ]
    assert periods == [(70, 35, 39), (80, 40, 44), (90, 45, 49)]
    with pytest.raises(ValueError, match="none of the 100 rows for training"):
        folds(data, 4, by="time", test=0.25)
    with pytest.raises(ValueError, match="equal times"):
        folds(data, 4, by="time", test=1)


@pytest.mark.parametrize("by", ["random", "user", "time"])
def test_split_holds_out_requested_fraction(by):
    row = np.arange(9000)
    data = Interactions.from_arrays(row // 3, row % 3, times=row.astype("datetime64[s]"))
    assert len(split(data, 0.1, by)[1]) == pytest.approx(900, abs=75 if by == "user" else 0)
    assert (get_pairs(split(data, by=by, seed=1)[1]) == get_pairs(split(data, by=by)[1])) == (
        by == "time"
    )


@given(events=EVENTS)
def test_folds_test_each_row_once(events):
    data = make_interactions(events + BASE_EVENTS)
    fold_pairs = list(folds(data, 3))
    assert sorted(row for _, test in fold_pairs for row in get_rows(test)) == sorted(get_rows(data))
    for train, test in fold_pairs:
        assert len(train) + len(test) == len(data)
        assert not get_pairs(train) & get_pairs(test)
        assert abs(len(get_pairs(test)) - len(get_pairs(data)) / 3) < 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"test": 1.0}, ValueError, "test must be .* got 1.0"),
        ({"test": "0.1"}, TypeError, "test must be"),
        ({"test": 2}, ValueError, "no training rows"),
        ({"test": 1, "by": "user"}, ValueError, "no test rows"),
        ({"by": "time"}, ValueError, "needs times"),
        ({"by": "last_per_user"}, ValueError, "needs times"),
        ({"cutoff_time": 5}, ValueError, "requires by='time'"),
        ({"by": "time", "cutoff_time": 5, "test": 1}, ValueError, "replaces test="),
        ({"by": "item"}, ValueError, "by must be"),
        ({"seed": -1}, ValueError, "seed must be"),
    ],
)
def test_split_rejects_invalid_options(options, error, message):
    with pytest.raises(error, match=message):
        split(Interactions.from_arrays([1, 2], [1, 2]), **options)
