"""POST /events: visibility, idempotency, validation and access."""

import copy
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress

import numpy as np
import pytest

import cofi_rs
from cofi_rs.event_log import Event, EventLogError, LogWriter
from cofi_rs.serve import limits
from live_shop import START_TIME, fit_shop_model

EVENT = {"user": "new", "item": "i1"}


def read_logged_events(client):
    batches = client.log.read_events(0, client.log.get_end_position())
    return [event for events in batches for event in events]


@pytest.mark.parametrize(("kind", "value"), [("ratings", 5), ("binary", 1), ("implicit", 2)])
def test_acknowledged_event_shows_in_next_list(run_live_server, fit_model, kind, value):
    model = fit_model(kind)
    with run_live_server(model) as client:
        for user in ("u1", "new"):
            old_list = client.get("/recommend", params={"user": user}).json()
            item = old_list["items"][0]["item"]
            receipt = client.post_events({"user": user, "item": item, "value": value})
            next_list = client.get("/recommend", params={"user": user}).json()
            assert item not in [row["item"] for row in next_list["items"]]
            client.wait_for_merge()
            new_list = client.get("/recommend", params={"user": user}).json()
            model = copy.copy(model).update(
                cofi_rs.Interactions.from_arrays([user], [item], [value])
            )
            expected = [(item, score) for _, item, score, _ in model.recommend(user)]
            assert [(row["item"], row["score"]) for row in new_list["items"]] == expected
            assert item not in dict(expected)
            assert (
                old_list["model_version"] != new_list["model_version"] == receipt["model_version"]
            )


def test_event_id_counts_once_before_and_after_indexing(log_path, monkeypatch):
    monkeypatch.setattr("cofi_rs.event_log.writer._MAX_UNINDEXED_RECORDS", 3)
    events = [Event(f"u{number}", "i1", 1.0, None, f"e{number}") for number in range(10)]
    for end in range(2, 11, 2):
        with closing(LogWriter(log_path)) as log:
            with suppress(KeyError), log.open_transaction():
                log.append_events(events)
                raise KeyError
            with log.open_transaction():
                assert log.append_events(events[:end]) == [False] * (end - 2) + [True] * 2
                assert not any(log.append_events(events[:end]))
    with closing(LogWriter(log_path)) as log, log.open_transaction():
        log.erase_ids("user", ["u0", "u9"])
        assert log.append_events(events) == [True] + [False] * 8 + [True]


def test_new_item_becomes_searchable(live_client):
    live_client.post_events({"user": "u1", "item": "teapot"})
    assert live_client.get("/search?q=teap").json()["items"][0]["item"] == "teapot"


def test_retry_with_same_event_id_counts_once(live_client):
    first, second = EVENT | {"event_id": 7}, EVENT | {"event_id": "7"}
    receipts = [
        live_client.post_events(first, second, EVENT),
        live_client.post_events(first, EVENT),
    ]
    assert [(r["accepted"], r["duplicates"]) for r in receipts] == [(2, 1), (1, 1)]
    assert live_client.get_history("new") == {"i1": 3}
    metrics = live_client.get("/metrics").text
    assert 'cofi_events_total{result="accepted"} 3.0' in metrics
    assert 'cofi_events_total{result="duplicate"} 2.0' in metrics


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"user": None}, "events.1.user: An id should be"),
        ({"user": ""}, "events.1.user"),
        ({"item": 2**64}, "events.1.item"),
        ({"event_id": ""}, "events.1.event_id"),
        ({"quantity": 2}, "events.1.quantity: Extra inputs"),
        ({"value": "2"}, "events.1.value"),
        ({"value": -1}, "row 1 holds -1"),
        ({"value": 1e300}, "row 1 holds 1e+300"),
        ({"time": "yesterday"}, "events.1.time: expected an ISO 8601 date"),
        ({"time": 17}, "events.1.time: expected a date"),
    ],
    ids=str,
)
def test_invalid_event_rejects_its_whole_batch(live_client, fields, message):
    response = live_client.post("/events", json={"events": [EVENT, EVENT | fields]})
    assert (response.status_code, message in response.json()["detail"]) == (422, True)
    assert live_client.get_history("new") is None
    assert read_logged_events(live_client) == []


def test_nan_value_is_rejected(live_client):
    body = '{"events": [{"user": "a", "item": "b", "value": NaN}]}'
    response = live_client.post(
        "/events", content=body, headers={"Content-Type": "application/json"}
    )
    assert "finite number" in response.json()["detail"]


def test_rating_requires_value_and_id_of_model_type(run_live_server, fit_model):
    with run_live_server(fit_model(items=[*range(20), 2**64 - 1])) as client:
        for event, message in [
            ({"item": 1}, "value: required"),
            ({"item": "x", "value": 3}, "'x'"),
        ]:
            response = client.post("/events", json={"events": [{"user": "new"} | event]})
            assert message in response.json()["detail"].replace('"', "'")
        client.post_events({"user": "new", "item": 2**64 - 1, "value": 3})
        assert client.get_history("new") == {2**64 - 1: 3}


def test_queued_requests_are_bounded_and_fail_independently(live_client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING_WRITES", 6)
    values = [1, 1, -1] * 5
    with ThreadPoolExecutor(len(values)) as pool:
        with live_client.reloader.write_lock:
            futures = [
                pool.submit(
                    live_client.post, "/events", json={"events": [EVENT | {"value": value}]}
                )
                for value in values
            ]
            assert next(as_completed(futures)).result().status_code == 429
            assert live_client.get("/recommend?user=u1").status_code == 200
        outcomes = [(v, f.result().status_code) for v, f in zip(values, futures, strict=True)]
    assert set(outcomes) <= {(1, 200), (-1, 422), (1, 429), (-1, 429)}
    assert live_client.get_history("new") == {"i1": outcomes.count((1, 200))}


def test_dates_in_any_form_are_logged_as_epoch_seconds(live_client):
    times = ["2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00", "2023-11-14T22:13:20"]
    times += [START_TIME * 10**exponent for exponent in (0, 3, 6, 9)]
    request_time = time.time()
    live_client.post_events(*(EVENT | {"time": event_time} for event_time in times), EVENT)
    *logged_times, clock_time = (event.time for event in read_logged_events(live_client))
    assert logged_times == [START_TIME] * len(times)
    assert request_time <= clock_time <= time.time()


def test_model_with_running_numbers_takes_no_dates(run_live_server):
    with run_live_server(fit_shop_model(convert_times=lambda times: np.argsort(times))) as client:
        response = client.post("/events", json={"events": [EVENT | {"time": "2024-01-01"}]})
        assert "not dates" in response.json()["detail"]
        client.post_events(EVENT | {"time": 500}, EVENT)
        assert [event.time for event in read_logged_events(client)] == [500, None]
        assert client.get_history("new") == {"i1": 2}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_write_requires_json_and_own_origin(live_client, headers, status):
    own_headers = {
        "Content-Type": "Application/JSON; charset=utf-8",
        "Origin": f"http://127.0.0.1:{live_client.base_url.port}",
    }
    for path, body in [
        ("/events", {"events": [EVENT]}),
        ("/items", {"items": [{"item": "i1", "price": 2}]}),
        ("/forget", {"users": ["u1"]}),
    ]:
        end_position = live_client.log.get_end_position()
        assert (
            live_client.post(path, json=body, headers=own_headers | headers).status_code == status
        )
        assert live_client.log.get_end_position() == end_position
        assert live_client.post(path, json=body, headers=own_headers).status_code == 200


def test_server_without_event_log_is_read_only(client):
    for path in ("/events", "/items", "/forget"):
        response = client.post(path, json={"events": [EVENT]})
        assert (response.status_code, "--event-log" in response.json()["detail"]) == (404, True)


def test_openapi_schema_describes_writes(live_client):
    schema = live_client.get("/openapi.json").json()
    body = schema["paths"]["/events"]["post"]["requestBody"]["content"]["application/json"]
    assert body["schema"]["properties"]["events"]["items"]["required"] == ["user", "item"]
    references = set(re.findall(r"'\$ref': '([^']+)'", str(schema)))
    assert references == {
        f"#/components/schemas/{name}" for name in schema["components"]["schemas"]
    }


def test_log_files_are_private(live_client, log_path):
    live_client.post_events(EVENT)
    modes = {path.name: path.stat().st_mode & 0o777 for path in log_path.parent.iterdir()}
    assert modes == {f"events.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", "-lock")}


@pytest.mark.parametrize("is_database", [False, True])
def test_foreign_file_is_refused_and_unchanged(log_path, is_database):
    if is_database:
        with closing(sqlite3.connect(log_path)) as connection:
            connection.execute("CREATE TABLE orders (id)")
    else:
        log_path.write_text("user,item\n" * 100)
    content = log_path.read_bytes()
    with pytest.raises(EventLogError, match=r"events\.db.* not a"):
        LogWriter(log_path)
    assert [path.read_bytes() for path in log_path.parent.iterdir()] == [content]
