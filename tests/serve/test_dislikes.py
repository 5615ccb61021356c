"""Live events with negative values."""

from contextlib import closing

import cofi_rs
from cofi_rs.cli import main
from cofi_rs.event_log import LogWriter

ROWS = "user,item\nAnn,tea\nAnn,pot\nBo,tea\nBo,pot\nBo,cup\nCy,gin\n"


def list_items(client):
    response = client.get("/recommend", params={"user": "Ann", "exclude_seen": False})
    return {row["item"] for row in response.json()["items"]}


def test_dislike_hides_item_until_next_like(run_server, log_path, tmp_path):
    (data_path := tmp_path / "events.csv").write_text(ROWS)
    model = cofi_rs.ImplicitModel(allow_dislikes=True).fit(data_path)
    with closing(LogWriter(log_path)) as log, run_server(model, event_log=log) as client:
        for item, value, expected in [
            ("tea", -1, {"pot", "cup", "gin"}),
            ("cup", -1, {"pot", "gin"}),
            ("tea", 1, {"tea", "pot", "gin"}),
        ]:
            event = {"user": "Ann", "item": item, "value": value}
            assert client.post("/events", json={"events": [event]}).status_code == 200
            assert list_items(client) == expected

    model_path = tmp_path / "refitted.cofi"
    arguments = [data_path, "--allow-dislikes", "--event-log", log_path, "-o", model_path]
    assert main(["fit", *map(str, arguments)]) == 0
    assert set(cofi_rs.load(model_path).recommend("Ann", exclude_seen=False)["item"]) == expected
