"""POST /forget."""

import sqlite3
from contextlib import closing

from live_shop import END_TIME, ITEMS, fit_shop_model

USER = "ann@mail.example"


def find_files_with(text, directory):
    """Reading releases this process's POSIX locks on the files, which no test here relies on."""
    return [path.name for path in directory.iterdir() if text.encode() in path.read_bytes()]


def forget(client, **ids):
    response = client.post("/forget", json=ids)
    assert response.status_code == 200, response.text
    return response.json()


def test_forget_reports_and_removes_every_trace(live_client, log_path):
    for batch in range(10):
        live_client.post_events(
            *(
                {
                    "user": user,
                    "item": ITEMS[row % 20],
                    "event_id": f"{row * 7919 % 100}-{user}-{batch}",
                }
                for row in range(100)
                for user in (USER, f"u{row}")
            )
        )
    live_client.post_events({"user": USER, "item": "engraved-ring"})
    assert "events.db-wal" in find_files_with(USER, log_path.parent)
    report = forget(live_client, users=[USER, "absent"])
    assert report == {
        "removed_users": [USER],
        "removed_items": ["engraved-ring"],
        "removed_events": 1001,
        "unknown_users": ["absent"],
        "unknown_items": [],
        "model_version": live_client.reloader.snapshot.version,
    }
    for text in (USER, "engraved-ring", "absent"):
        assert find_files_with(text, log_path.parent) == []
    assert live_client.get("/recommend", params={"user": USER}).json()["unknown_users"] == [USER]
    assert live_client.get_history("u99") == {"i19": 10}


def test_erased_user_does_not_return_after_swap_or_restart(run_live_server, shop_model):
    with run_live_server(shop_model) as client:
        forget(client, users=["u1", USER])
        client.swap_model(fit_shop_model([(USER, "i1", END_TIME + 60)]))
        assert client.get_history("u1") is client.get_history(USER) is None
    with run_live_server(shop_model) as client:
        assert client.get_history("u1") is None
        assert client.get_history("u2")


def test_events_after_erasure_start_a_new_history(run_live_server, shop_model):
    with run_live_server(shop_model) as client:
        forget(client, users=["u1"])
        client.post_events({"user": "u1", "item": "i3", "time": END_TIME + 60})
        checkpoint = client.wait_for_merge()
        for model in (checkpoint, fit_shop_model([("u1", "i3", END_TIME + 60)]), shop_model):
            client.swap_model(model)
            assert client.get_history("u1") == {"i3": 1}


def test_erased_item_leaves_histories_metadata_and_log(live_client, shop_model, log_path):
    live_client.post("/items", json={"items": [{"item": "i3", "title": "Recalled kettle"}]})
    live_client.post_events({"user": USER, "item": "i3"}, {"user": USER, "item": "i4"})
    report = forget(live_client, items=["i3"])
    assert (report["removed_items"], report["removed_events"]) == (["i3"], 1)
    assert find_files_with("Recalled kettle", log_path.parent) == []
    live_client.swap_model(shop_model)
    assert live_client.get_history(USER) == {"i4": 1}
    assert live_client.get("/similar?item=i3").status_code == 404


def test_open_reader_delays_acknowledgement_of_erasure(live_client, log_path):
    live_client.log._database.execute("PRAGMA busy_timeout = 10")
    live_client.post_events({"user": USER, "item": "i1"})
    with closing(sqlite3.connect(log_path, isolation_level=None)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT * FROM events").fetchall()
        response = live_client.post("/forget", json={"users": [USER]})
        assert (response.status_code, "still in" in response.json()["detail"]) == (503, True)
    forget(live_client, users=[USER])
    assert find_files_with(USER, log_path.parent) == []
    assert live_client.get("/health").json()["status"] == "ok"


def test_restart_completes_interrupted_erasure(run_live_server, shop_model, log_path):
    with run_live_server(shop_model) as client:
        client.log._database.execute("PRAGMA secure_delete = OFF")
        client.post_events({"user": USER, "item": "i1"})
        with client.log.open_transaction():
            client.log.erase_ids("user", [USER])
    assert find_files_with(USER, log_path.parent)
    with run_live_server(shop_model):
        assert find_files_with(USER, log_path.parent) == []


def test_forget_without_ids_returns_422(live_client):
    assert live_client.post("/forget", json={}).status_code == 422


def test_server_survives_erasure_of_every_user(run_live_server, shop_model):
    with run_live_server(shop_model) as client:
        forget(client, users=shop_model.user_ids_.tolist())
        assert client.get("/recommend?user=u1").status_code == 200
    with run_live_server(shop_model) as client:
        client.post_events({"user": USER, "item": "i1"})
        assert client.get_history(USER) == {"i1": 1}
