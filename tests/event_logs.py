"""A synthetic shop log with known tastes, transitions, repeats and a trend."""

import numpy as np
import pandas as pd

import cofi_rs

USER_COUNT, ITEM_COUNT, GROUP_SIZE = 400, 240, 40
DAY = 86_400
START_TIME = 1_700_000_000
DAY_COUNT = 200
TRENDING_ITEM = 7
HORIZONS = ["next_period", "next_event"]


def get_successor(item):
    """Return the item that often follows `item`. It is in another group of tastes."""
    return (item + GROUP_SIZE + 1) % ITEM_COUNT


def get_staple(user):
    """Return the item that `user` buys again and again."""
    return user % (ITEM_COUNT // GROUP_SIZE) * GROUP_SIZE + user * 7 % GROUP_SIZE


def generate_log(seed=0):
    """Return the columns user, item, value and time, oldest first.

    Every 10 days another item trends for 30 days, and `TRENDING_ITEM` is the last of them.
    """
    rng, rows = np.random.default_rng(seed), []
    trending_items = [*rng.choice(np.arange(8, ITEM_COUNT), 18, replace=False), TRENDING_ITEM]
    for user in range(USER_COUNT):
        for day in rng.uniform(0, DAY_COUNT, 10):
            item = get_staple(user) // GROUP_SIZE * GROUP_SIZE + rng.integers(GROUP_SIZE)
            items = [item, get_successor(item)] if rng.random() < 0.7 else [item]
            if rng.random() < 0.6:
                items.insert(0, get_staple(user))
            if rng.random() < 0.3 and 0 <= (index := int(day / 10) - rng.integers(3)) < 19:
                items.insert(0, trending_items[index])
            time = START_TIME + int(day * DAY)
            rows += [(user, item, rng.integers(1, 4), time + k) for k, item in enumerate(items)]
    log = pd.DataFrame(rows, columns=["user", "item", "value", "time"])
    return log.sort_values("time", kind="stable", ignore_index=True)


def to_interactions(log):
    values, times = (log[name].to_numpy() if name in log else None for name in ("value", "time"))
    return cofi_rs.Interactions.from_arrays(log["user"], log["item"], values, times=times)


def fit_model(log, **keywords):
    """Fit without the search for hyperparameters, which the temporal model does not depend on."""
    defaults = {"factors": 16, "alpha0": 0.2, "regularization": 0.01, "link_weight": 0.3}
    return cofi_rs.ImplicitModel(**defaults | keywords).fit(to_interactions(log))
