"""Events that are acknowledged, but not yet merged into the served model."""

import threading

import pytest

from cofi_rs.serve import limits
from cofi_rs.serve.row_merger import RowMerger
from cofi_rs.state.pending_rows import PendingRows
from live_shop import get_history
from server_process import wait_until


@pytest.fixture
def disable_merger(monkeypatch):
    monkeypatch.setattr(RowMerger, "schedule_merge", lambda self: None)


def count_unmerged_events(client):
    lines = client.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("cofi_model_unmerged"))


def get_scores(response):
    return {row["item"]: row["score"] for row in response.json()["items"]}


@pytest.mark.usefixtures("disable_merger")
@pytest.mark.parametrize("user", ["u1", "new"])
@pytest.mark.parametrize(("kind", "value"), [("ratings", 5), ("binary", 1), ("implicit", 2)])
def test_queries_reflect_pending_event(run_live_server, fit_model, kind, value, user):
    model = fit_model(kind)
    with run_live_server(model) as client:
        old_scores = get_scores(client.get("/recommend", params={"user": user}))
        item, other_item = list(old_scores)[:2]
        client.post_events({"user": user, "item": item, "value": value})
        assert count_unmerged_events(client) == 1

        scores = get_scores(client.get("/recommend", params={"user": user}))
        history = get_history(model, user) | {item: value} if user == "u1" else {item: value}
        expected = dict(zip_item_scores(model.recommend_for(history)))
        assert scores == pytest.approx(expected, abs=0.01)
        assert scores != {key: old_scores.get(key) for key in scores}
        batch = client.post("/recommend", json={"users": ["u2", user]}).json()
        assert [row["item"] for row in batch["lists"][1]["items"]] == list(scores)

        explanation = client.get("/explain", params={"user": user, "item": other_item, "n": 100})
        assert item in [row["item"] for row in explanation.json()["reasons"]]
        query = {"item": other_item, "exclude_seen_by": user, "n": 100}
        assert item not in get_scores(client.get("/similar", params=query))
        audience = client.get("/recommend-users", params={"item": item, "n": 100}).json()
        assert user not in [row["user"] for row in audience["users"]]


def zip_item_scores(ranking):
    return zip(ranking["item"].tolist(), ranking["score"].tolist(), strict=True)


@pytest.mark.usefixtures("disable_merger")
def test_timed_list_follows_pending_events(live_client, shop_model):
    live_client.post_events({"user": "new", "item": "i1"}, {"user": "new", "item": "i2"})
    response = live_client.get("/recommend", params={"user": "new", "horizon": "next_event"})
    expected = shop_model.recommend_for(["i1", "i2"], horizon="next_event")
    assert count_unmerged_events(live_client) == 2
    assert list(get_scores(response)) == expected["item"].tolist()


@pytest.mark.usefixtures("disable_merger")
def test_new_item_wider_scale_and_limit_merge_at_once(run_live_server, fit_model, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNMERGED_EVENTS", 2)
    counts = []
    with run_live_server(fit_model("ratings")) as client:
        for item, value in [("i1", 3), ("new", 3), ("i2", 3), ("i3", 9), *[("i4", 3)] * 3]:
            client.post_events({"user": "new", "item": item, "value": value})
            counts.append(count_unmerged_events(client))
        assert counts == [1, 0, 1, 0, 1, 2, 0]
        assert client.get_history("new") == {"i1": 3, "new": 3, "i2": 3, "i3": 9, "i4": 3}


@pytest.mark.parametrize("is_erased", [False, True])
def test_write_during_merge_counts_once(live_client, monkeypatch, is_erased):
    has_started, can_continue = threading.Event(), threading.Event()
    merge_into = PendingRows.merge_into

    def pause_merge(*arguments):
        if threading.current_thread().name == "cofi-merger":
            has_started.set()
            can_continue.wait(10)
        return merge_into(*arguments)

    monkeypatch.setattr(PendingRows, "merge_into", pause_merge)
    live_client.post_events({"user": "first", "item": "i1"})
    assert has_started.wait(10)
    if is_erased:
        live_client.post("/forget", json={"users": ["first"]}).raise_for_status()
    live_client.post_events({"user": "second", "item": "i2"})
    can_continue.set()
    assert live_client.get_history("second") == {"i2": 1}
    if is_erased:
        assert not live_client.wait_for_merge().knows_users("first")
    else:
        assert live_client.get_history("first") == {"i1": 1}


def test_failed_merge_is_retried(live_client, monkeypatch, caplog):
    def raise_memory_error(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(PendingRows, "merge_into", raise_memory_error)
        live_client.post_events({"user": "new", "item": "i1"})
        wait_until(lambda: "cannot merge" in caplog.text)
    assert live_client.get_history("new") == {"i1": 1}
