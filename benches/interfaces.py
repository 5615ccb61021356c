"""Time the features of release 0.2.0 through Python, the command line and HTTP.

Each shape has ten times the events of the one before. Its `fit` job writes the files that its other
jobs read. Needs the [serve] extra and Linux.
"""

import http.client
import json
import shlex
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from command_line import run_python
from common import (
    FIT_KEYWORDS,
    format_duration,
    load_synthetic_split,
    print_result,
    run_jobs,
    time_call,
)
from event_data import generate_events
from list_rules import create_metadata
from live_events import START_TIME, run_server

import cofi_rs

SHAPES = ("ml100k", "ml1m", "ml10m")
BATCH_SIZE = 500
MAX_REPEATED_SECONDS = 0.3
WHERE = {"in_stock": True, "price": {"lte": 30}}
RULES = {"where": WHERE, "max_items_per_group": {"category": 2}, "extra_columns": ["price"]}
RULE_OPTIONS = (
    "--where in_stock=true --where 'price<=30' --max-items-per-group category=2 "
    "--extra-columns price"
)

Calls = Mapping[str, Callable[[], Any]]


def get_directory(shape: str, seed: int) -> Path:
    return Path(tempfile.gettempdir(), f"cofi-bench-interfaces-{shape}-{seed}")


def time_calls(label: str, calls: Calls) -> None:
    """Print the time of the first call, and the minimum of three more if the first is short."""
    for name, call in calls.items():
        first_seconds = time_call(call, 1)[0]
        seconds = time_call(call)[0] if first_seconds < MAX_REPEATED_SECONDS else first_seconds
        print_result(f"{label}: {name}", seconds, note=f"first {format_duration(first_seconds)}")


def benchmark_fits(shape: str, seed: int) -> None:
    directory = get_directory(shape, seed)
    directory.mkdir(exist_ok=True)
    events = generate_events(shape, seed)
    events["time"] = pd.to_datetime(events.time + START_TIME, unit="s")
    train, test = cofi_rs.split(cofi_rs.Interactions.from_frame(events), by="time", test=0.02)
    ratings = load_synthetic_split(shape, seed)[0]
    dislikes = ratings._replace(value=np.where(ratings.value <= 2, -1.0, 1.0))
    model = cofi_rs.ImplicitModel(**FIT_KEYWORDS)
    fits = {
        "model": (model, train),
        "relevance": (cofi_rs.RatingModel(**FIT_KEYWORDS), ratings.to_interactions()),
        "dislikes": (
            cofi_rs.ImplicitModel(allow_dislikes=True, **FIT_KEYWORDS),
            dislikes.to_interactions(),
        ),
    }
    for name, (estimator, data) in fits.items():
        print_result(f"{shape}: fit {name}.cofi", time_call(partial(estimator.fit, data), 1)[0])
        estimator.save(directory / f"{name}.cofi")
    metadata = pd.DataFrame(create_metadata(model, np.random.default_rng(seed)))
    model.update_item_metadata(metadata).save(directory / "model.cofi")
    metadata.to_csv(directory / "items.csv", index=False)
    train.to_pandas().to_csv(directory / "train.csv", index=False)
    test.to_pandas().to_csv(directory / "test.csv", index=False)
    lists = model.recommend(test.to_pandas().user.unique(), unknown="allow")
    lists.to_pandas().to_csv(directory / "lists.csv", index=False)


def benchmark_refit(shape: str, seed: int) -> None:
    command = "fit train.csv test.csv --items items.csv --init model.cofi -o refitted.cofi"
    time_commands(shape, seed, {"read and fit with init": command})


def benchmark_python(shape: str, seed: int) -> None:
    directory = get_directory(shape, seed)
    model, relevance_model, dislikes_model = (
        cofi_rs.load(directory / f"{name}.cofi") for name in ("model", "relevance", "dislikes")
    )
    read_seconds, train = time_call(partial(cofi_rs.read, directory / "train.csv"), 1)
    print_result(f"{shape}, Python: read with dates", read_seconds)
    test = cofi_rs.read(directory / "test.csv")
    metadata, lists = (pd.read_csv(directory / f"{name}.csv") for name in ("items", "lists"))
    users, items = model.user_ids_, model.item_ids_
    user, item, session, batch = users[7], items[7], items[:5].tolist(), users[:BATCH_SIZE]
    result, new_rows = cofi_rs.evaluate(model, test), test.to_pandas().head(BATCH_SIZE)
    recommend_batch = partial(model.recommend, batch)
    candidates = dict.fromkeys(batch.tolist(), items[:200])
    remaining_users, remaining_items = iter(users[100:]), iter(items[100:])
    calls: Calls = {
        "split by time": partial(cofi_rs.split, train, by="time"),
        "split by last_per_user": partial(cofi_rs.split, train, by="last_per_user", test=1),
        "load and one list": lambda: cofi_rs.load(directory / "model.cofi").recommend(user),
        "one list": partial(model.recommend, user),
        "one list, rules": partial(model.recommend, user, **RULES),
        "one list, novelty": partial(model.recommend, user, novelty=0.3),
        "a session's list": partial(model.recommend_for, session, horizon="next_event"),
        "all lists": model.recommend,
        "500 lists": recommend_batch,
        "500 lists, rules": partial(recommend_batch, **RULES),
        "500 lists, candidates": partial(recommend_batch, candidates=candidates),
        "500 lists, exclude": partial(recommend_batch, exclude=candidates),
        "500 lists, only_seen": partial(recommend_batch, only_seen=True),
        "500 lists, min_users_per_item": partial(recommend_batch, min_users_per_item=50),
        "500 lists, diversity": partial(recommend_batch, diversity=0.3),
        "500 lists, relevance_score": partial(
            relevance_model.recommend, batch, extra_columns=["relevance_score"]
        ),
        "500 lists, dislikes": partial(dislikes_model.recommend, batch),
        "predict 500 pairs": partial(model.predict, new_rows.user, new_rows.item),
        "explain": partial(model.explain, user, item),
        "explain, relevance": partial(relevance_model.explain, user, item),
        "recommend_users": partial(model.recommend_users, item, 100),
        "recommend_users, later calls": partial(model.recommend_users, items[8], 100),
        "recommend_users, 100 items": partial(model.recommend_users, items[:100], 100),
        "recommend_users, relevance": partial(relevance_model.recommend_users, item, 100),
        "recommend_users, dislikes": partial(dislikes_model.recommend_users, item, 100),
        "similar_items, rules": partial(
            model.similar_items, item, where=WHERE, exclude_seen_by=user
        ),
        "search_items": partial(model.search_items, metadata.title[0]),
        "item vectors": model.get_item_vectors,
        "all query vectors": partial(model.get_query_vectors, users),
        "evaluate": partial(cofi_rs.evaluate, model, test, k=[5, 10]),
        "evaluate_recommendations": partial(
            cofi_rs.evaluate_recommendations, lists, test, train=train
        ),
        "compare_evaluations": lambda: str(cofi_rs.compare_evaluations(result, result)),
        "score": partial(model.score, test),
        "one item's attributes, and a list with rules": lambda: model.update_item_metadata(
            metadata[:1]
        ).recommend(user, **RULES),
        "one event, and a list": lambda: model.update(new_rows[:1]).recommend(user),
        "500 events, and a list": lambda: model.update(new_rows).recommend(user),
        "forget a user": lambda: model.forget(next(remaining_users)),
        "forget an item": lambda: model.forget(items=[next(remaining_items)]),
    }
    time_calls(f"{shape}, Python", calls)


def read_sample(shape: str, seed: int) -> tuple[list[int], list[int], str]:
    """Return some users, all items, and a title."""
    directory = get_directory(shape, seed)
    users = pd.read_csv(directory / "train.csv", nrows=100_000).user.unique()
    metadata = pd.read_csv(directory / "items.csv")
    return np.sort(users)[:BATCH_SIZE].tolist(), metadata.item.tolist(), metadata.title[0]


def time_commands(shape: str, seed: int, commands: Mapping[str, str]) -> None:
    run_command = partial(run_python, "-m", "cofi_rs", directory=str(get_directory(shape, seed)))
    for name, command in commands.items():
        seconds = time_call(partial(run_command, *shlex.split(command)), 1)[0]
        print_result(f"{shape}, cofi: {name}", seconds)


def benchmark_commands(shape: str, seed: int) -> None:
    users, items, title = read_sample(shape, seed)
    user, item = users[7], items[7]
    commands = {
        "one list, rules": f"recommend model.cofi --user {user} {RULE_OPTIONS}",
        "all lists": "recommend model.cofi -o all.parquet",
        "recommend_users": f"recommend-users model.cofi {item} -n 100",
        "similar_items, rules": f"similar model.cofi --item {item} --where in_stock=true "
        f"--exclude-seen-by {user}",
        "search_items": f"search model.cofi '{title}'",
        "all query vectors": "vectors model.cofi --all-users -o vectors.parquet",
        "evaluate": "evaluate model.cofi test.csv --baseline-recommendations lists.csv",
        "update with 2% more events": "update model.cofi test.csv -o updated.cofi",
    }
    time_commands(shape, seed, commands)


def benchmark_requests(shape: str, seed: int) -> None:
    users, items, title = read_sample(shape, seed)
    user, item, remaining_users = users[7], items[7], iter(users[100:])

    def send_request(path: str, body: Any = None) -> None:
        method, headers = "POST" if body else "GET", {"Content-Type": "application/json"}
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path} returned {response.status}: {content!r}")

    def send_requests(*requests: tuple[Any, ...]) -> None:
        for request in requests:
            send_request(*request)

    one_list = (f"/recommend?user={user}",)
    one_list_with_rules = ("/recommend", {"users": [user], **RULES})
    events = [{"user": user, "item": item} for user, item in zip(users, items, strict=False)]
    requests = {
        "one list": [one_list],
        "one list, rules": [one_list_with_rules],
        "a session's list": [("/recommend-for", {"history": items[:5], "horizon": "next_event"})],
        "500 lists": [("/recommend", {"users": users})],
        "500 lists, rules": [("/recommend", {"users": users, **RULES})],
        "explain": [(f"/explain?user={user}&item={item}",)],
        "recommend_users": [(f"/recommend-users?item={item}&n=100",)],
        "recommend_users, later calls": [(f"/recommend-users?item={items[8]}&n=100",)],
        "similar_items, rules": [(f"/similar?item={item}&exclude_seen_by={user}",)],
        "search_items": [(f"/search?q={title.replace(' ', '+')}",)],
        "attributes": [("/attributes",)],
        "metrics": [("/metrics",)],
        "one item's attributes, and a list with rules": [
            ("/items", {"items": [{"item": item, "in_stock": False}]}),
            one_list_with_rules,
        ],
        "one event, and a list": [("/events", {"events": events[7:8]}), one_list],
        "500 events, and a list": [("/events", {"events": events}), one_list],
    }
    calls = {name: partial(send_requests, *sequence) for name, sequence in requests.items()}
    calls["forget a user"] = lambda: send_request("/forget", {"users": [next(remaining_users)]})
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model.cofi").hardlink_to(get_directory(shape, seed) / "model.cofi")
        with run_server(Path(directory)) as (port, _):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            time_calls(f"{shape}, HTTP", calls)


BENCHMARKS = {
    "fit": benchmark_fits,
    "refit": benchmark_refit,
    "python": benchmark_python,
    "commands": benchmark_commands,
    "http": benchmark_requests,
}

if __name__ == "__main__":
    pairs = product(SHAPES, BENCHMARKS.items())
    run_jobs(__doc__, {f"{shape}-{name}": partial(job, shape) for shape, (name, job) in pairs})
