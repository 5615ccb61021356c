"""Codes for "not rated", returns, event weights, titles and times."""

from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cofi_rs import BinaryModel, ImplicitModel, Interactions, RatingModel, evaluate, read
from cofi_rs.data.parsing.values import check_missing_codes, subtract_returns

CASES = Path(__file__).parent / "cases"
WIDE = {"layout": "users-by-items"}


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("zero-unrated.csv", {}, 0),
        ("minus-one-unrated.csv", {}, -1),
        ("wide-zero-filled.csv", WIDE, 0),
    ],
)
def test_rating_fit_rejects_ambiguous_missing_code(name, options, code):
    data, model = read(CASES / name, **options), RatingModel(iterations=1)
    with pytest.raises(ValueError, match=f"missing_values={code} to drop them"):
        model.fit(data)
    rated = read(CASES / name, missing_values=code, **options)
    assert rated.values.tolist() == data.values[data.values != code].tolist()
    assert f"missing value: {len(data) - len(rated)}" in repr(rated)
    model.fit(rated).fit(read(CASES / name, missing_values=[], **options))


def test_implicit_fit_accepts_zeros():
    assert ImplicitModel(factors=2).fit(CASES / "zero-unrated.csv").kind == "implicit"


@pytest.mark.parametrize(
    "values",
    [
        [5, 5, 0, 0, 5, 0, 4, 0, 0, 0, 5, 4, 0, 0, 5],
        [-1, 1, -1] * 20,
        [-1, 0, 1] * 20,
        [0, 0, 0, 1] * 20,
        range(-10, 11),
        range(100),
    ],
)
def test_ordinary_scales_have_no_missing_code(values):
    assert check_missing_codes(np.array(values, float)) is None


def test_public_ratings_have_no_missing_code_but_jesters_99(real_data):
    toy = read(real_data / "blog-toy/small_movies.csv", layout="items-by-users")
    assert not toy.report.may_hold_missing_codes
    tweets = read(real_data / "movietweetings-100k/ratings.dat")
    assert check_missing_codes(tweets.values) is None
    matrix = np.loadtxt(real_data / "jester/jester-data-1.csv.gz", delimiter=",", max_rows=300)[
        :, 1:
    ]
    assert "missing_values=99" in str(check_missing_codes(matrix.ravel()))
    assert check_missing_codes(matrix[matrix != 99]) is None


@pytest.mark.parametrize("model_class", [RatingModel, BinaryModel])
def test_full_zero_one_table_suggests_implicit_model(model_class):
    with pytest.warns(UserWarning, match="missing_values=0 and ImplicitModel"):
        model_class(iterations=1).fit(read(CASES / "wide-zero-one.csv", **WIDE))


def test_ratings_of_all_ones_suggest_implicit_model():
    with pytest.warns(UserWarning, match="every value is 1.*ImplicitModel"):
        RatingModel(iterations=1).fit(CASES / "all-ones.csv")


@pytest.mark.filterwarnings("error")
def test_update_and_test_rows_can_all_be_ones():
    frame = pd.DataFrame({"user": np.arange(60) // 2, "item": np.arange(60) % 7})
    frame["label"] = np.arange(60) % 2
    model = BinaryModel(iterations=1).fit(frame)
    likes = frame[frame.label == 1].assign(item=8)
    assert 8 in model.update(likes).item_ids_
    assert 0 < evaluate(model, likes, k=[])["log_loss"] < 10


def test_text_and_empty_cells_can_be_missing_values(write):
    path = write("user,item,rating\n1,1,n/a\n1,2,\n1,3,0.0\n1,4,5\n")
    assert read(path, missing_values=["n/a", "", 0]).to_polars().rows() == [(1, 4, 5)]
    assert len(Interactions.from_frame(pd.read_csv(path), missing_values=np.nan)) == 2


def test_thousands_point_is_ambiguous():
    with pytest.raises(ValueError, match=r"could be 1\.2 or 1200"):
        read(CASES / "thousands-point.tsv")
    assert read(CASES / "thousands-point.tsv", decimal=",").values.tolist() == [1200, 3, 25]


@pytest.mark.parametrize("row_count", [1, 200_000])
def test_underscore_in_number_is_refused_at_any_size(write, row_count):
    text = "user,item,plays\n" + "".join(f"1,2,{n}\n" for n in range(row_count)) + "1,2,1_5\n"
    with pytest.raises(ValueError, match=f"line {row_count + 2}, column 'plays': '1_5' is not"):
        read(write(text))


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "=1+1"])
def test_spreadsheet_error_is_reported_like_csv_text(tmp_path, cell):
    book = openpyxl.Workbook()
    for row in (["Film", "Al", "Bo"], ["Up", 1.125, cell], ["It", 2, 3]):
        book.active.append(row)
    book.save(path := tmp_path / "table.xlsx")
    with pytest.raises(ValueError, match="row 2, column 'Bo'"):
        read(path, layout="items-by-users")
    assert read(path, layout="items-by-users", missing_values=cell).values.tolist() == [1.125, 2, 3]


def test_shop_export_raises_once_and_keeps_latest_titles():
    path = CASES / "shop-export.csv"
    with pytest.raises(
        ValueError, match=r"(?s)no user id in 2 of 8 rows.*negative in 1 "
    ) as raised:
        read(path)
    assert raised.value.parameters == ("on_missing_id", "on_negative_value")
    data = read(path, on_missing_id="drop", on_negative_value="subtract", title=True)
    assert [row[:3] for row in data.to_polars().rows()] == [
        (501, "A1", 2),
        (501, "A2", 6),
        (502, "A2", 4),
        (503, "A1", 1),
    ]
    assert data.titles == {"A1": "BLUE TEAPOT LARGE", "A2": "BLUE TEACUP"}
    assert len(data) + data.report.dropped_rows.total() == 8
    assert len(read(path, on_missing_id="drop", on_negative_value="drop")) == 5


def test_review_headlines_are_not_detected_as_titles(write):
    path = write("user,asin,title\n1,a,Great\n2,a,Awful\n3,a,Fine\n")
    assert read(path, title=True).titles == {}
    assert read(path, title="title").titles == {"a": "Fine"}


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-4, 5)), min_size=1))
def test_subtract_returns_leaves_net_amount_of_each_pair(rows):
    pairs, values = np.array(rows).T
    remaining = subtract_returns(pairs, values.astype(np.float32), None)
    assert ((remaining >= 0) & (remaining <= values.clip(0))).all()
    assert np.bincount(pairs, remaining).tolist() == np.bincount(pairs, values).clip(0).tolist()


def test_return_cancels_latest_earlier_purchase():
    remaining = subtract_returns(np.zeros(4), np.array([4.0, -3, 2, 2]), np.array([9, 3, 2, 1]))
    assert remaining.tolist() == [4, 0, 0, 1]


def test_event_weights_map_names_and_report_unknown_ones(write):
    path = write("user,item,event\n1,1,view\n1,2,buy\n2,2,view\n")
    assert "value='event' and event_weights=" in repr(read(path))
    with pytest.raises(ValueError, match="pass event_weights="):
        read(path, value="event")
    with pytest.raises(ValueError, match=r"line 3.*'buy' \(1 rows\)"):
        read(path, value="event", event_weights={"view": 1})
    weights = {"view": 1, "buy": 5}
    for data in (
        read(path, event_weights=weights),
        Interactions.from_frame(pd.read_csv(path), value="event", event_weights=weights),
    ):
        assert data.values.tolist() == [1, 5, 1]


def test_two_time_columns_are_combined(write):
    path = write("user,item,Day,Hour\n1,2,31/01/2024,3:00 PM\n")
    frame = pd.read_csv(path).assign(Day=pd.Timestamp("2024-01-31"))
    for data in (
        read(path, time=["Day", "Hour"]),
        Interactions.from_frame(frame, time=["Day", "Hour"]),
    ):
        assert data.times.tolist() == [datetime(2024, 1, 31, 15)]


def test_ambiguous_zone_requires_timezone():
    with pytest.raises(ValueError, match=r"line 2.*ambiguous time zone.*timezone="):
        read(CASES / "zone-name.csv")
    assert read(CASES / "zone-name.csv", timezone="Europe/London").times[0] == datetime(
        2024, 7, 1, 11
    )
    with pytest.raises(ValueError, match="'London' is not a time zone"):
        read(CASES / "zone-name.csv", timezone="London")


def test_two_digit_year_that_may_be_first_is_ambiguous(write):
    path = write("user,item,date\n1,2,24-01-31 10:00\n")
    with pytest.raises(ValueError, match="date_format='%y-%m-%d'"):
        read(path)
    assert read(path, date_format="%y-%m-%d").times[0] == datetime(2024, 1, 31, 10)
    assert read(path, dayfirst=True).times[0] == datetime(2031, 1, 24, 10)
    assert read(write("user,item,date\n1,2,31/01/24\n1,2,15/02/24\n")).times[1] == datetime(
        2024, 2, 15
    )


def test_files_with_different_time_units_are_ambiguous(write):
    paths = [
        write(f"user,item,time\n1,2,{1700000000 * scale}\n", f"{scale}.csv") for scale in (1, 1000)
    ]
    with pytest.raises(
        ValueError, match=r"seconds, but .*1000\.csv has times in epoch milliseconds"
    ):
        read(paths)
    assert len(read(paths, time=False)) == 2


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_nanoseconds_are_exact(tmp_path, zone, file_format):
    nanoseconds = [1700000000_000000002, 1700000000_000000001]
    frame = pd.DataFrame({"user": 1, "item": 2, "time": pd.DatetimeIndex(nanoseconds, tz=zone)})
    getattr(frame, f"to_{file_format}")(tmp_path / "table")
    assert read(tmp_path / "table").times.view(np.int64).tolist() == nanoseconds
