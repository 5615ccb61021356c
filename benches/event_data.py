"""Tests that predict the future from the past, on public event logs, and a synthetic log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from public_data import DATA_DIRECTORY, list_unseen_items, rank_items
from synthetic_data import generate_ratings

DAY = 86_400


@dataclass
class Task:
    train: pd.DataFrame
    """The columns user, item and time. Equal times are in the order of the rows."""
    next_items: dict[Any, set]
    """For each user or session, the items that came next."""
    horizon: str
    allows_repeats: bool
    sessions: dict[Any, list] | None = None
    """For each test session, its items so far, oldest first."""


def split_last_event(events: pd.DataFrame) -> Task:
    """Hold out each user's last row. Where only the order is known, time counts up to 0."""
    later_row_counts = events.groupby("user").cumcount(ascending=False)
    if "time" not in events:
        events = events.assign(time=-later_row_counts)
    next_items = events[later_row_counts == 0].groupby("user")["item"].agg(set).to_dict()
    return Task(events[later_row_counts > 0], next_items, "next_event", allows_repeats=False)


def load_session_task(name: str) -> Task:
    """The published split. The last row of each test case is its target."""
    train = read_parquet(f"{name}/train.parquet")
    cases = read_parquet(f"{name}/test.parquet").groupby("user")["item"].agg(list)
    return Task(
        train.assign(time=np.arange(len(train))),
        {case: {items[-1]} for case, items in cases.items()},
        "next_event",
        allows_repeats=True,
        sessions={case: items[:-1] for case, items in cases.items()},
    )


def split_last_days(
    events: pd.DataFrame, day_count: int, allows_repeats: bool, skipped_periods: int = 0
) -> Task:
    """Hold out the last days, after dropping `skipped_periods` such periods from the end."""
    period = day_count * DAY
    events = events[events.time <= events.time.max() - skipped_periods * period]
    events = events.sort_values("time", kind="stable")
    is_test = events.time > events.time.max() - period
    train, test = events[~is_test], events[is_test]
    test = test[test.user.isin(train.user)]
    if not allows_repeats:
        pairs = [pd.MultiIndex.from_frame(rows[["user", "item"]]) for rows in (train, test)]
        test = test[~pairs[1].isin(pairs[0])]
    next_items = test.groupby("user")["item"].agg(set).to_dict()
    return Task(train, next_items, "next_period", allows_repeats)


def read_parquet(path: str) -> pd.DataFrame:
    return pd.read_parquet(DATA_DIRECTORY / path)


def load_online_retail() -> pd.DataFrame:
    sales = read_parquet("online-retail/invoices.parquet")
    sales = sales.query("Quantity > 0").dropna(subset="CustomerID")
    times = sales.InvoiceDate.astype("datetime64[s]").astype("int64")
    users, items = sales.CustomerID.astype(int), sales.StockCode.astype(str)
    return pd.DataFrame({"user": users, "item": items, "time": times})


def load_movietweetings_task(skipped_periods: int) -> Task:
    path = DATA_DIRECTORY / "movietweetings-100k/ratings.dat"
    rows = pd.read_csv(path, sep="::", names=["user", "item", "value", "time"], engine="python")
    return split_last_days(rows.drop(columns="value"), 14, False, skipped_periods)


TASKS: dict[str, list[Callable[[], Task]]] = {
    "retail": [lambda: split_last_days(load_online_retail(), 14, True)],
    "retail-new": [lambda: split_last_days(load_online_retail(), 14, False)],
    "movietweetings": [partial(load_movietweetings_task, period) for period in range(4)],
    "beauty-future": [
        lambda: split_last_days(read_parquet("amazon-beauty/events.parquet"), 60, False)
    ],
    "beauty": [lambda: split_last_event(read_parquet("amazon-beauty/events.parquet"))],
    "ml-1m": [lambda: split_last_event(read_parquet("ml-1m/order.parquet"))],
    "diginetica": [partial(load_session_task, "diginetica")],
    "tmall": [partial(load_session_task, "tmall")],
}
"""A test's result is the mean over its tasks."""


def compute_metric(task: Task, lists: dict[Any, list]) -> float:
    """Return MRR@20 for sessions and nDCG@10 for users, as published results do."""
    discounts, values = 1 / np.log2(np.arange(2, 12)), []
    for key, next_items in task.next_items.items():
        is_hit = np.array([item in next_items for item in lists[key][:20]], bool)
        if task.sessions:
            values.append(is_hit.any() / (is_hit.argmax() + 1))
        else:
            values.append(
                is_hit[:10] @ discounts[: len(is_hit)] / discounts[: len(next_items)].sum()
            )
    return float(np.mean(values))


def list_recent_popular_items(task: Task) -> dict[Any, list]:
    """A baseline: the items with the most users in the last 14 days of the training data."""
    train = task.train
    recent_rows = train[train.time > train.time.max() - 14 * DAY]
    ranked_items = rank_items(recent_rows.groupby("item").user.nunique())
    return list_unseen_items(
        ranked_items, train[:0] if task.allows_repeats else train, task.next_items
    )


def list_own_items(task: Task) -> dict[Any, list]:
    """The buy-again baseline: each user's items by their event count, with a 60-day half-life."""
    train = task.train
    weights = np.exp2((train.time - train.time.max()) / (60 * DAY))
    counts = weights.groupby([train.user, train["item"]]).sum()
    return {user: rank_items(rows.droplevel(0)) for user, rows in counts.groupby(level=0)}


def generate_events(shape: str, seed: int) -> pd.DataFrame:
    """Return a year of events, in which each item has a season.

    A sixth of the events are the successor of the one before, and a sixth are repeats.
    """
    users, items, _ = generate_ratings(shape, seed)
    rng, sixth, year = np.random.default_rng([seed, 1]), len(users) // 6, 365 * DAY
    users, items = users[: 4 * sixth], items[: 4 * sixth]
    items_by_count = np.argsort(np.bincount(items)).astype(np.int32)
    successors = np.empty_like(items_by_count)
    successors[items_by_count] = np.roll(items_by_count, 1)
    times = (rng.random(len(successors))[items] + rng.laplace(0, 0.15, len(items))) * year
    followed, repeated = slice(sixth), slice(sixth, 2 * sixth)
    repeat_times = times[repeated] + rng.exponential(year / 12, sixth)
    times = np.concatenate([times, times[followed] + 60, repeat_times])
    columns = {
        "user": np.concatenate([users, users[followed], users[repeated]]),
        "item": np.concatenate([items, successors[items[followed]], items[repeated]]),
        "time": (times % year).astype(np.int32),
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable")
