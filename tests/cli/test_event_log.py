"""`cofi fit --event-log` and `cofi update`."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import cofi_rs
from cofi_rs.event_log import Event, ItemUpdate, LogWriter
from live_shop import END_TIME, generate_rows, get_history

FIT = "fit orders.csv --kind implicit --factors 4 --iterations 2 -o shop.cofi"
TIME_FORMATS = {
    "seconds": str,
    "milliseconds": lambda time: str(time * 10**3),
    "nanoseconds": lambda time: str(time * 10**9),
    "text": lambda time: str(np.datetime64(time, "s")),
}


@pytest.fixture
def log(cofi):
    with closing(LogWriter("events.db")) as log:
        yield log


def append_events(log, *rows):
    """Each row is (user, item, time, event_id)."""
    with log.open_transaction():
        log.append_events([Event(user, item, 1.0, time, key) for user, item, time, key in rows])


def write_export(*extra_rows, format_time=str, id_heading=None):
    rows = [(*row, number) for number, row in enumerate(generate_rows())] + list(extra_rows)
    lines = [["user", "item", "time", id_heading]]
    lines += [[user, item, format_time(time), str(key)] for user, item, time, key in rows]
    text = "\n".join(",".join(line if id_heading else line[:3]) for line in lines)
    Path("orders.csv").write_text(text)


def run_and_load(cofi, command):
    result = cofi(command)
    assert result.status == 0, result.err
    return cofi_rs.load("shop.cofi")


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_fit_takes_events_after_latest_exported_time(cofi, log, time_format):
    exported = ("new", "i1", END_TIME + 60, "a")
    write_export(exported, format_time=TIME_FORMATS[time_format])
    append_events(log, exported, ("new", "teapot", END_TIME + 61, None))
    model = run_and_load(cofi, f"{FIT} --event-log events.db")
    assert get_history(model, "new") == {"i1": 1, "teapot": 1}
    write_export(
        exported, ("new", "teapot", END_TIME + 61, ""), format_time=TIME_FORMATS[time_format]
    )
    assert list(run_and_load(cofi, FIT).recommend("new")) == list(model.recommend("new"))


@pytest.mark.parametrize(
    ("heading", "option"), [("Event ID", ""), ("line", "--event-id-column line")]
)
def test_fit_matches_on_event_id(cofi, log, heading, option):
    write_export(("new", "i1", END_TIME, 900), id_heading=heading)
    append_events(
        log,
        ("new", "i1", END_TIME + 5, "900"),
        ("new", "i2", END_TIME - 5, "901"),
        ("new", "i3", END_TIME - 5, None),
        ("new", "i4", END_TIME + 5, None),
    )
    model = run_and_load(cofi, f"{FIT} --no-value --event-log events.db {option}")
    assert get_history(model, "new") == {"i1": 1, "i2": 1, "i4": 1}


def test_fit_reports_matching_rule(cofi, log):
    append_events(log, ("new", "i1", END_TIME + 5, None))
    write_export()
    assert "judged by time" in cofi(f"{FIT} --event-log events.db").err
    rows = [f"{user},{item}" for user, item, _ in generate_rows()]
    Path("orders.csv").write_text("\n".join(["user,item", *rows]))
    assert "added 1 logged event without matching" in cofi(f"{FIT} --event-log events.db").err


def test_fit_applies_erasures_and_item_updates(cofi, log):
    write_export()
    Path("users.csv").write_text("user,age\nu1,30\nu3,40\nu4,50\n")
    with log.open_transaction():
        log.erase_ids("user", ["u1", "u2"])
        log.erase_ids("item", ["i1"])
        log.append_item_updates([ItemUpdate("i2", {"title": "Teapot"})])
    append_events(log, ("u2", "i3", END_TIME - 5, None))
    model = run_and_load(cofi, f"{FIT} --event-log events.db --user-features users.csv")
    assert (get_history(model, "u1"), get_history(model, "u2")) == (None, {"i3": 1})
    assert (model.knows_items("i1"), model.titles_) == (False, {"i2": "Teapot"})


def test_fit_merges_id_types_and_label_encodings(cofi, log):
    Path("likes.csv").write_text("user,item,liked,event_id\n1,1,1,a\n1,2,-1,b\n2,1,-1,c\n2,2,1,d\n")
    with log.open_transaction():
        log.append_events([Event("guest", "2", 0.0, END_TIME, "e")])
    model = run_and_load(cofi, "fit likes.csv --event-log events.db -o shop.cofi")
    assert (get_history(model, "guest"), get_history(model, "1")) == ({2: 0}, {1: 1, 2: 0})


def test_update_applies_each_logged_event_once(cofi, log):
    write_export()
    append_events(log, ("new", "i1", END_TIME + 1, None))
    run_and_load(cofi, f"{FIT} --event-log events.db")
    append_events(log, ("new", "i2", END_TIME - 1, None))
    with log.open_transaction():
        log.erase_ids("user", ["u17"])
    for _ in range(2):
        model = run_and_load(cofi, "update shop.cofi --event-log events.db")
        assert get_history(model, "new") == {"i1": 1, "i2": 1}
        assert b"u17" not in Path("shop.cofi").read_bytes()


def test_update_with_file_equals_model_update(cofi):
    Path("new.csv").write_text("user,item,rating\n999,1,5\n42,2,1\n")
    original = Path("films.cofi").read_bytes()
    expected = cofi_rs.load("films.cofi").update("new.csv")
    model = run_and_load(cofi, "update films.cofi new.csv -o shop.cofi --threads 1")
    assert list(model.recommend([42, 999])) == list(expected.recommend([42, 999]))
    assert (model.titles_, model.get_params()) == (expected.titles_, expected.get_params())
    assert Path("films.cofi").read_bytes() == original


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("update films.cofi", "either files or --event-log"),
        ("update films.cofi ratings.csv --event-log events.db", "either files or --event-log"),
        ("update films.cofi --event-log absent.db", "absent.db: No such file"),
        ("update films.cofi --event-log ratings.csv", "not a database"),
        ("update films.cofi --event-log events.db", "events of kind 'implicit'"),
        ("fit ratings.csv --event-log events.db -o m.cofi", "events of kind 'implicit'"),
        ("fit ratings.csv --event-log absent.db -o m.cofi", "absent.db: No such file"),
        ("fit ratings.csv --event-log events.db -o events.db", "not a model file"),
        ("fit ratings.csv --event-id-column user -o m.cofi", "requires --event-log"),
        ("fit x --scheduler tcp://127.0.0.1:1 --event-log events.db -o m.cofi", "cannot be used"),
    ],
)
def test_invalid_command_changes_nothing(cofi, log, command, message):
    log.register_model("checksum", "implicit", 0)
    append_events(log, ("new", "i1", END_TIME, None))
    paths, original = set(Path().iterdir()), Path("films.cofi").read_bytes()
    assert message in cofi(command).error
    assert (set(Path().iterdir()), Path("films.cofi").read_bytes()) == (paths, original)


def test_fit_with_init_keeps_only_events_after_an_erasure(cofi, log):
    write_export(("gone", "i1", END_TIME, "a"), ("back", "i1", END_TIME, "b"))
    run_and_load(cofi, FIT)
    with log.open_transaction():
        log.erase_ids("user", ["gone", "back"])
        log.erase_ids("item", ["i5"])
    run_and_load(cofi, "update shop.cofi --event-log events.db")
    append_events(log, ("back", "i2", END_TIME + 9, None))
    model = run_and_load(cofi, "fit orders.csv --init shop.cofi --event-log events.db -o shop.cofi")
    assert (model.kind, model.factors, model.settings_["refit"]["generation"]) == ("implicit", 4, 1)
    assert (get_history(model, "gone"), get_history(model, "back")) == (None, {"i2": 1})


@pytest.mark.parametrize("options", ["--event-log events.db", "--init shop.cofi"])
def test_fit_stores_no_metadata_of_erased_item(cofi, log, options):
    write_export(("u1", "recalled", END_TIME, "a"))
    Path("items.csv").write_text("item,title,price\nrecalled,Kettle,9\ni2,Cup,3\nfuture,Pot,5\n")
    run_and_load(cofi, f"{FIT} --items items.csv")
    with log.open_transaction():
        log.erase_ids("item", ["recalled"])
    run_and_load(cofi, "update shop.cofi --event-log events.db")
    model = run_and_load(cofi, f"{FIT} --items items.csv {options}")
    assert list(model.item_metadata_) == [("i2", "Cup", 3), ("future", "Pot", 5)]
    assert b"recalled" not in Path("shop.cofi").read_bytes()


def test_update_erases_item_with_only_metadata_until_next_item_update(cofi, log):
    write_export()
    Path("items.csv").write_text("item,title\ni2,Cup\nfuture,Pot\n")
    run_and_load(cofi, f"{FIT} --items items.csv --event-log events.db")
    with log.open_transaction():
        log.erase_ids("item", ["future"])
    run_and_load(cofi, "update shop.cofi --event-log events.db")
    assert b"future" not in Path("shop.cofi").read_bytes()
    with log.open_transaction():
        log.append_item_updates([ItemUpdate("future", {"title": "Teapot"})])
    for _ in range(2):
        model = run_and_load(cofi, "update shop.cofi --event-log events.db")
        assert list(model.item_metadata_) == [("i2", "Cup"), ("future", "Teapot")]


def test_fit_stores_no_title_from_rows_of_erased_user(cofi, log):
    rows = [f"{user},{item},{item.upper()}" for user, item, _ in generate_rows()]
    Path("orders.csv").write_text("\n".join(["user,item,title", *rows, "ann,ring,Ring for Ann"]))
    with log.open_transaction():
        log.erase_ids("user", ["ann"])
    assert run_and_load(cofi, f"{FIT} --event-log events.db").titles_["i2"] == "I2"
    assert b"Ring for Ann" not in Path("shop.cofi").read_bytes()
