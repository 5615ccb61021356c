"""A restart or a swap neither loses an event nor counts one twice."""

import copy
import time
from contextlib import closing

import numpy as np
import pytest

import cofi_rs
from cofi_rs.event_log import LogWriter, reader
from cofi_rs.models import replay
from cofi_rs.serve import ModelReloader
from live_shop import END_TIME, fit_shop_model, get_history
from server_process import wait_until


def create_event(item, time=None):
    return {"user": "new", "item": item, "time": time}


def test_restart_replays_events_of_any_time(run_live_server, shop_model, monkeypatch):
    monkeypatch.setattr(reader, "READ_BATCH_SIZE", 2)
    for count in (1, 2, 3):
        with run_live_server(shop_model) as client:
            client.post_events(
                create_event("i1", END_TIME - 600), create_event("i2"), create_event("x")
            )
            assert client.get_history("new") == {"i1": count, "i2": count, "x": count}


def test_saved_model_resumes_at_its_position(run_live_server, shop_model):
    with run_live_server(shop_model) as client:
        client.post_events(create_event("i1"))
        checkpoint = copy.copy(client.wait_for_merge())
        client.post_events(create_event("i2", END_TIME - 600))
        client.swap_model(checkpoint)
        assert client.get_history("new") == {"i1": 1, "i2": 1}
    with run_live_server(checkpoint) as client:
        assert client.get_history("new") == {"i1": 1, "i2": 1}


def test_log_restored_from_backup_continues_after_model(run_live_server, shop_model, log_path):
    with run_live_server(shop_model):
        pass
    backup = log_path.read_bytes()
    with run_live_server(shop_model) as client:
        client.post_events(create_event("i1"))
        checkpoint = client.wait_for_merge()
    log_path.write_bytes(backup)
    for count in (1, 2):
        with run_live_server(checkpoint) as client:
            client.post_events(create_event("i2"))
            assert client.get_history("new") == {"i1": 1, "i2": count}


@pytest.mark.parametrize(
    "convert_times",
    [
        np.array,
        lambda times: np.array(times) * 1000,
        lambda times: np.array(times, "datetime64[s]"),
    ],
    ids=["seconds", "milliseconds", "datetimes"],
)
def test_model_from_overlapping_export_gets_later_events(
    run_live_server, shop_model, convert_times
):
    future_row = ("u1", "i1", int(time.time()) + 10**9)
    refitted = fit_shop_model([("new", "i1", END_TIME + 60), future_row], convert_times)
    with run_live_server(shop_model) as client:
        client.post_events(create_event("i1", END_TIME + 60), create_event("i2", END_TIME + 61))
        client.swap_model(refitted)
        client.post_events(create_event("i3", END_TIME))
        assert client.get_history("new") == {"i1": 1, "i2": 1, "i3": 1}
    with run_live_server(refitted) as client:
        assert client.get_history("new") == {"i1": 1, "i2": 1, "i3": 1}


def test_writes_during_swap_reach_new_model(live_client, monkeypatch):
    replay_log = replay.replay_log

    def write_after_replay(*arguments):
        replay_log(*arguments)
        live_client.post_events(create_event("i2"))
        live_client.post("/forget", json={"users": ["u1"]})

    live_client.post_events(create_event("i1"))
    monkeypatch.setattr(replay, "replay_log", write_after_replay)
    live_client.swap_model(fit_shop_model([("u1", "i1", END_TIME + 1)]))
    assert live_client.get_history("new") == {"i1": 1, "i2": 1}
    assert live_client.get_history("u1") is None


def test_model_of_another_kind_is_not_swapped_in(live_client, fit_model, caplog):
    live_client.post_events(create_event("i1"))
    fit_model("ratings").save(live_client.path)
    wait_until(lambda: live_client.reloader.is_stale)
    assert "holds events of kind 'implicit'" in caplog.text
    assert live_client.get_history("new") == {"i1": 1}


def test_event_that_new_model_rejects_is_skipped(run_live_server, shop_model, log_path, tmp_path):
    with run_live_server(shop_model) as client:
        client.post_events(*({"user": user, "item": 1} for user in (7, "text-id", 8)))
    data = cofi_rs.Interactions.from_arrays([1, 2], [1, 2], times=[END_TIME, END_TIME])
    cofi_rs.ImplicitModel().fit(data).save(tmp_path / "integers.cofi")
    with closing(LogWriter(log_path)) as log, pytest.warns(UserWarning, match="skipped 1 logged"):
        model = ModelReloader(tmp_path / "integers.cofi", event_log=log).snapshot.model
    assert get_history(model, 7) == get_history(model, 8) == {1: 1}


def test_refit_without_times_warns_of_unknown_overlap(
    run_live_server, fit_model, log_path, tmp_path
):
    with run_live_server(fit_model("implicit")) as client:
        client.post_events(create_event("i1"))
    fit_model("implicit", seed=1).save(tmp_path / "refit.cofi")
    with closing(LogWriter(log_path)) as log, pytest.warns(UserWarning, match="has no times"):
        model = ModelReloader(tmp_path / "refit.cofi", event_log=log).snapshot.model
    assert get_history(model, "new") == {"i1": 1}
