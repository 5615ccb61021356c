"""A column that is cast during the scan reads as its text does in a frame."""

import numpy as np
import pandas as pd
import pytest

import cofi_rs
from cofi_rs.data.parsing.table import SAMPLE_ROW_COUNT


def build_frame(role, sampled_cell, last_cell):
    cells = [sampled_cell] * (SAMPLE_ROW_COUNT + 1) + [last_cell]
    return pd.DataFrame({"user": range(1, len(cells) + 1), "item": "tea", role: cells})


def read_as_csv(frame, directory, **options):
    frame.to_csv(path := directory / "rows.csv", index=False)
    return cofi_rs.read(path, **options)


@pytest.mark.parametrize(
    ("sampled_cell", "last_cell", "options", "expected"),
    [
        ("1700000000", "1700000000.5", {}, 1700000000.5),
        ("1700000000000000001", " 1700000000000000003", {}, 1700000000000000003),
        ("1700000000.25", "1700000001", {}, 1700000001),
        ("2024-01-31 10:00:00", "2024-02-01T10:00:00.5+02:00", {}, "2024-02-01T08:00:00.5"),
        (
            "2024-01-31 10:00:00",
            "2024-02-01 10:00:00.000000001",
            {},
            "2024-02-01T10:00:00.000000001",
        ),
        ("01/02/2024 10:00", "13/02/2024 9:05", {}, "2024-02-13T09:05"),
        ("01/02/2024 10:00", "02/13/2024 9:05", {}, "2024-02-13T09:05"),
        ("01/02/2024 10:00", "03/02/2024 9:05", {"dayfirst": False}, "2024-03-02T09:05"),
        ("01.02.2024 10:00:01", "03.02.2024 9:05:02", {}, "2024-02-03T09:05:02"),
        ("1/31/2024 3:00 PM", "2/1/2024 12:05 AM", {}, "2024-02-01T00:05"),
        ("31/01/2024 10:00", "13/02/24 9:05", {}, "2024-02-13T09:05"),
    ],
)
def test_time_after_the_sample_is_exact(tmp_path, sampled_cell, last_cell, options, expected):
    frame = build_frame("time", sampled_cell, last_cell)
    times = read_as_csv(frame, tmp_path, **options).times
    assert times[-1] == (np.datetime64(expected) if isinstance(expected, str) else expected)
    np.testing.assert_array_equal(times, cofi_rs.Interactions.from_frame(frame, **options).times)


@pytest.mark.parametrize(
    ("role", "sampled_cell", "last_cell", "options", "message"),
    [
        ("value", "120", "1_5", {}, "line 503.*not a finite number"),
        ("value", "120", "0x1F", {}, "line 503.*not a finite number"),
        ("value", "120", "1.200", {}, "line 503.*could be 1.2 or 1200"),
        ("value", "0.12345", "inf", {}, "line 503.*not a finite number"),
        ("time", "2024-01-31 10:00:00", "infinity", {}, "line 503.*not a date"),
        ("time", "2024-01-31 10:00:00", "2024-02-30 10:00:00", {}, "line 503.*not a date"),
        ("time", "01/02/2024 10:00", "03/02/2024 10:00", {}, "day or the month first"),
        ("time", "01/02/2024 10:00", "02/13/2024 10:00", {"dayfirst": True}, "line 503"),
    ],
)
def test_invalid_cell_after_the_sample_raises(
    tmp_path, role, sampled_cell, last_cell, options, message
):
    with pytest.raises(ValueError, match=message):
        read_as_csv(build_frame(role, sampled_cell, last_cell), tmp_path, **options)
