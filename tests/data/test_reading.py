"""Formats, dialects and encodings of long tables."""

import gzip
import json
import os
import subprocess
import sys
import threading
from datetime import datetime

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cofi_rs import Interactions, read

CLEAN = "user,item,rating\nZoë,007,4.5\nAl,7,0\nZoë,7,3\n"
ROWS = [("Zoë", "007", 4.5), ("Al", "7", 0), ("Zoë", "7", 3)]
BODY = CLEAN.partition("\n")[2]


def get_rows(data):
    return data.to_polars().rows()


VARIANTS = {
    "clean": CLEAN,
    "text formula": CLEAN.replace("007", '="007"'),
    "quoted text formula": CLEAN.replace("007", '"=""007"""'),
    "no header": BODY,
    **{f"separator {sep!r}": CLEAN.replace(",", sep) for sep in ("\t", "::", "|", " ", "   ")},
    **{f"bare {sep!r}": BODY.replace(",", sep) for sep in ("\t", "::", "|", " ", ";")},
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bare decimal commas": "Zoë;007;4,5\nAl;7;0,0\nZoë;7;3,0\n",
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le")},
    "bare with mark": BODY.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n , ,\n"),
    "padding": CLEAN.replace(",", "  , "),
    "padded quotes": CLEAN.replace("007", '  "007" '),
    "title": "Ratings of March\nExported,2024-04-01\n\n" + CLEAN,
    "padded title": "Ratings of March,,\n" + CLEAN,
    "title without header": "# ratings\n" + BODY,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("Al,", "user,item,rating\nAl,"),
    "other names": "Stars,note,SKU,Customer ID\n4.5,,007,Zoë\n0,x,7,Al\n3,,7,Zoë",
    "inch marks": 'user,item,rating,size\nZoë,007,4.5,1"\nAl,7,0,2"\nZoë,7,3,\n',
    "long notes": 'user,item,rating,note\nZoë,007,4.5,\nAl,7,0,"' + "a,b,1,\n" * 9 + '"\nZoë,7,3,',
    "pandas index": ",user,item,rating\n0,Zoë,007,4.5\n1,Al,7,0\n2,Zoë,7,3\n",
    "two spellings of an accent": CLEAN.replace("Zoë,7", "Zoe\u0308,7"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "json lines": "\n".join(json.dumps({"user": u, "item": i, "score": v}) for u, i, v in ROWS),
    "json array": json.dumps([{"user": u, "item": i, "score": v} for u, i, v in ROWS], indent=1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_gives_same_rows_for_every_variant(write, variant):
    assert get_rows(read(write(VARIANTS[variant]))) == ROWS


@pytest.mark.parametrize("sep", [",", "\t", ";"])
@given(ids=st.lists(st.text('ab7 ,;\t"#\\Ã©', min_size=1).filter(str.strip), min_size=1))
def test_quoted_ids_round_trip(write, sep, ids):
    frame = pl.DataFrame({"user": ["x", *ids], "item": [*ids, "x"], "rating": 0.1})
    expected = [(user.strip(), item.strip(), value) for user, item, value in frame.rows()]
    assert get_rows(read(write(frame.write_csv(separator=sep)))) == expected


@pytest.mark.parametrize("file_format", ["csv", "parquet", "ndjson"])
def test_large_file_round_trips(tmp_path, file_format):
    row = np.arange(300_000)
    frame = pl.DataFrame({"user": row % 977, "item": row % 131, "rating": row / 7, "time": row})
    frame = frame.with_columns(item="é" + pl.col("item").cast(str))
    getattr(frame, f"write_{file_format}")(tmp_path / "data")
    assert read(tmp_path / "data").to_polars().equals(frame.rename({"rating": "value"}))


def test_large_file_with_title_quotes_and_dates(write):
    text = "Title\r\n\r\nuser,item,rating,date\r\n" + '"a ""b""",7,"4,5",2024-01-31\r\n' * 50_000
    for options, time in (({}, [datetime(2024, 1, 31)]), ({"time": False}, [])):
        assert get_rows(read(write(text), **options)) == [('a "b"', 7, 4.5, *time)] * 50_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "cp1251"])
@pytest.mark.parametrize("is_early", [True, False])
def test_large_file_is_decoded_wherever_accent_occurs(write, encoding, is_early):
    name = "Яна" if encoding == "cp1251" else "Zoë"
    accented_rows, ascii_rows = [(name, 7, 4)], [("Bo", 8, 3)] * 200_000
    expected = accented_rows + ascii_rows if is_early else ascii_rows + accented_rows
    text = "user,item,rating\n" + "".join(",".join(map(str, row)) + "\n" for row in expected)
    assert get_rows(read(write(text.encode(encoding)), encoding=encoding)) == expected


def test_quote_after_sample_is_parsed(write):
    text = "user,item\n" + "a,b\n" * 400_000 + '"a","b"\r\n'
    data = read(write(text))
    assert (len(data), data.users.values.tolist(), data.items.values.tolist()) == (
        400_001,
        ["a"],
        ["b"],
    )


def test_whole_float_ids_become_integers(write):
    floats, integers = write("user,item\n7.0,1.0\n10.0,1.5\n"), write("user,item\n7,2\n", "b.csv")
    assert get_rows(read([floats, integers])) == [(7, "1.0", 1), (10, "1.5", 1), (7, "2", 1)]
    assert read(write("user,item\n7.0,1\n7,1\n")).users.values.tolist() == ["7", "7.0"]


def test_error_after_sample_names_line(write):
    text = "user,item,rating\n" + "1,2,3\n" * 200_000
    with pytest.raises(ValueError, match="line 200003, column 'rating': 'x' is not"):
        read(write(text + "\n1,2,x\n"))
    path = write((text + "Café,2,3\n").encode("cp1252"))
    with pytest.warns(UserWarning, match="not UTF-8"):
        assert len(read(path).users) == 2
    assert read(path, encoding="cp1252").users.values.tolist() == ["1", "Café"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\nBo,7,n/a\n", "line 6, column 'rating': 'n/a' is not a finite number"),
        (CLEAN + "Bo,7,nan\n", "line 5, column 'rating': 'nan'"),
        (CLEAN + "Bo,7,1e999\n", "line 5, column 'rating': '1e999'"),
        (
            'user,item,rating,note\nBo,7,1,"a\n\nb"\n\nBo,7,,\n',
            "line 6, column 'rating': the cell is empty",
        ),
        (CLEAN + 'Bo,"7,1\nAl,8",2\n', "line 5, column 'item': .* holds a line break"),
        (CLEAN + "Bo, ,7.5\n", "line 5, column 'item': no item id in 1 of 4 rows"),
        (CLEAN + "Bo,7\n", "line 5, column 'rating'"),
        (CLEAN + "Bo,7,4,5\n", "line 5 has more than the table's 3 cells"),
        (CLEAN + 'Bo,"7,4\nAl,7,4\n', "line 5: a quote"),
        (CLEAN + 'Bo,7,"2,5"\n', "line 5.*another decimal mark"),
        ("1,2,x\n1,3,4\n", "line 1, column 2: 'x'"),
        ("a1,b1,\na2,b1,4\na2,b2,4\n", "line 1, column 2"),
        ("user;item;count\n1;2;1.234\n", "1.234 or 1234: pass decimal="),
        ("user,item,date\n1,2,01/02/2024\n", "line 2.*dayfirst="),
        ("user,item,date\n1,2,2024-01-02\n1,3,2024-02-31\n", "line 3, column 'date'"),
        ("who,what\nAnn,Tea\n", "header=True or header=False"),
        ("0,1,2\n5,6,3\n", "header=True or header=False"),
        ("a,b,c\n1,2,3\n", "pass user= and item="),
        ("Movie,Ann,Bo\nUp,1,\n", "layout='items-by-users'"),
        ("1,2,881250949\n", "value=2 or time=2"),
        ('{"user": 1, "item": 2}\n{"user": 1,\n', "line 2"),
        ('{"user": 1, "item": 2}\n{"user": 1}\n', "record 2, column 'item'"),
        ("user,item\n", "no rows"),
        ("", "no rows"),
        (bytes(range(256)), "encoding="),
        (VARIANTS["gzip"][:-9], "damaged gzip"),
        (b"PAR1\x15 cut short", "cannot parse the file"),
        (b"PK\x03\x04 cut short", "not a readable spreadsheet"),
    ],
)
def test_error_names_location_or_option(write, text, message):
    with pytest.raises(ValueError, match=rf"(?s)data\.csv: .*{message}"):
        read(write(text))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b,c\n1,2,3\n", {"user": "b", "item": "A", "value": "c"}, (2, 1, 3)),
        ("1,2,3\n", {"user": 1}, (2, 1, 3)),
        ("1,2,3,9\n", {"value": False}, (1, 2, 1, 9)),
        ("1,2,881250949\n", {"time": 2}, (1, 2, 1, 881250949)),
        ("1,2,2024-01-31\n", {}, (1, 2, 1, datetime(2024, 1, 31))),
        ("Ann,Tea\n", {"header": False}, ("Ann", "Tea", 1)),
        ("u1,i1\n", {}, ("u1", "i1", 1)),
        ("user~item\n1~2\n", {"sep": "~"}, (1, 2, 1)),
        ("user;item;count\n1;2;1.234\n", {"decimal": ","}, (1, 2, 1234)),
        ("user;item;count\n1;2;1\xa0234,5\n", {}, (1, 2, 1234.5)),
        ("user,item,liked\n1,2,FALSE\n", {}, (1, 2, 0)),
        ("user,item\nЯ,2\n".encode("cp1251"), {"encoding": "cp1251"}, ("Я", 2, 1)),
        (f"user,item\n{2**64 - 1},{2**64}\n", {}, (2**64 - 1, str(2**64), 1)),
        (f"user,item,time\n1,2,{2**60 + 1}\n", {}, (1, 2, 1, 2**60 + 1)),
        ("user,item,date\n1,2,1/2/24\n", {"dayfirst": True}, (1, 2, 1, datetime(2024, 2, 1))),
    ],
)
def test_options_select_columns_and_notation(write, text, options, expected):
    assert get_rows(read(write(text), **options)) == [expected]


@pytest.mark.parametrize(
    "date",
    [
        "2024-01-31 15:30",
        "2024-01-31T17:30:00+02:00",
        "2024/01/31 15:30:00",
        "31/01/2024 15:30",
        "1/31/24 3:30 PM",
        "31.01.2024 15:30:00",
        "31 Jan 2024 15:30",
        "2024-01-31 3:30 PM",
        "Wed, 31 Jan 2024 15:30:00 GMT",
        "Wed Jan 31 15:30:00 2024",
        "January 31st, 2024 at 3:30\u202fp.m.",
        "2024-01-31 10:30:00 EST",
        "2024-01-31 16:30 Europe/Paris",
        "31/Jan/2024:21:00:00 +0530",
    ],
)
def test_date_notations_parse_in_files_and_arrays(write, date):
    expected = [datetime(2024, 1, 31, 15, 30)]
    assert read(write(f'user,item,date\n1,2,"{date}"\n')).times.tolist() == expected
    assert Interactions.from_arrays([1], [2], times=[date]).times.tolist() == expected


def test_one_date_determines_field_order(write):
    text = "user,item,date\n1,1,1/2/2024\n1,2,3/4/24\n1,3,2024-05-06\n1,4,12/31/2024 0:00\n"
    days = read(write(text)).times.astype("datetime64[D]").astype(str)
    assert days.tolist() == ["2024-01-02", "2024-03-04", "2024-05-06", "2024-12-31"]


def test_multiple_files_share_ids(write):
    first, second = write("7,1,2\n", "a.csv"), write("item\tuser\tvalue\n1\t007\t3\n", "b.tsv")
    assert get_rows(read([first, second])) == [("7", 1, 2), ("007", 1, 3)]
    with pytest.raises(ValueError, match=r"a\.csv has values, but .*c\.csv has no values"):
        read([first, write("7,1\n", "c.csv")])


def test_parquet_preserves_types(tmp_path):
    timestamp = datetime(2024, 1, 31, 1, 2, 3)
    frame = pl.DataFrame({"user": ["7", "8"], "item": [1.0, 2.0], "vote": True, "time": timestamp})
    frame.write_parquet(path := tmp_path / "data.parquet")
    assert get_rows(read(path)) == [("7", 1, 1, timestamp), ("8", 2, 1, timestamp)]
    frame.with_columns(item=pl.Series([1, None])).write_parquet(path)
    with pytest.raises(ValueError, match="row 2, column 'item'"):
        read(path)


def test_workbook_sheet_is_selected_and_read(tmp_path):
    book, timestamp = openpyxl.Workbook(), datetime(2024, 1, 31)
    for row in (
        ["March"],
        [],
        [None, "User", "Item", "Stars", "Date"],
        [None, 7, "007", 4.5, timestamp],
    ):
        book.active.append(row)
    notes = book.create_sheet("Notes", 0)
    notes.append(["Read me"])
    book.save(path := tmp_path / "data.xlsx")
    assert get_rows(read(path)) == [(7, "007", 4.5, timestamp)]
    notes.append(["Checked", "yes"])
    book["Sheet"].append([None, 8, "007", "good", timestamp])
    book.save(path)
    with pytest.raises(ValueError, match="choose one with sheet="):
        read(path)
    with pytest.raises(ValueError, match="row 5, column 'Stars'"):
        read(path, sheet="Sheet")


@pytest.mark.skipif(os.name != "posix", reason="other systems forbid these names")
@pytest.mark.parametrize("name", ["*.csv", "[a].csv", "?.csv", "it's.csv", "a\\b.csv", "a.csv.gz"])
def test_path_is_not_a_pattern(write, name):
    write(CLEAN + "Other,1,1\n", "a.csv")
    assert get_rows(read(write(CLEAN, name))) == ROWS


def test_url_and_glob_are_rejected(write, tmp_path):
    write(CLEAN)
    with pytest.raises(FileNotFoundError, match="not a local file"):
        read(tmp_path.as_uri() + "/data.csv")
    with pytest.raises(OSError, match=r"\*"):
        read(tmp_path / "*.csv")


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert get_rows(read(pipe)) == ROWS


def test_reading_needs_no_dataframe_library(write):
    path = write("user,item,date\n" + "1,2,31/01/2024\n" * 100_000)
    script = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None, scipy=None);"
        "import cofi_rs; print(len(cofi_rs.read(sys.argv[1]).times))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path]).strip() == b"100000"


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("ml-100k/u.data", (100_000, 943, 1682)),
        ("ml-latest-small/ratings.csv", (100_836, 610, 9724)),
        ("ml-1m/ratings.csv.gz", (1_000_209, 6040, 3706)),
        ("movietweetings-100k/ratings.dat", (100_000, 16_554, 10_506)),
        ("lastfm-2k/user_artists.dat", (92_834, 1892, 17_632)),
        ("filmtrust/*.txt", (35_497, 1508, 2071)),
    ],
)
def test_public_files_read_without_options(real_data, pattern, shape):
    data = read(sorted(real_data.glob(pattern)))
    assert (len(data), len(data.users), len(data.items)) == shape
    assert data.has_values
