"""Measures what dislikes add on ml-latest-small, as docs/implicit.md shows.

COFI_DATA=... python benches/dislikes.py
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from public_data import DATA_DIRECTORY, compute_ranking_metrics

import cofi_rs

RANDOM_SPLIT_COUNT = 6
TEST_FRACTION = 0.2
LAST_EVENT_COUNT = 5


def load_feedback() -> pd.DataFrame:
    """4 stars or more are a like, and 2 or less a dislike."""
    path = DATA_DIRECTORY / "ml-latest-small/ratings.csv"
    ratings = pd.read_csv(path, header=0, names=["user", "item", "value", "time"])
    ratings = ratings[(ratings.value >= 4) | (ratings.value <= 2)]
    return ratings.assign(value=np.where(ratings.value >= 4, 1.0, -1.0))


def generate_splits(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield a horizon, a training set and a test set."""
    for seed in range(RANDOM_SPLIT_COUNT):
        is_test = np.random.default_rng(seed).random(len(rows)) < TEST_FRACTION
        yield "all_time", rows[~is_test].drop(columns="time"), rows[is_test]
    rows = rows.sort_values("time", kind="stable")
    is_test = rows.groupby("user").cumcount(ascending=False) < LAST_EVENT_COUNT
    yield "next_event", rows[~is_test], rows[is_test]


def measure_split(horizon: str, train: pd.DataFrame, test: pd.DataFrame) -> Iterator[dict]:
    test = test[test.user.isin(train.user)]
    users, dislikes = test.user.unique(), train[train.value < 0]
    disliked_items = dislikes.groupby("user")["item"].agg(list).to_dict()
    # A value of 0 is no event but registers its ids, so both fits have the same shape.
    like_model = cofi_rs.ImplicitModel().fit(train.assign(value=train.value.clip(lower=0)))
    signed_model = cofi_rs.ImplicitModel(allow_dislikes=True).fit(train)
    rankings = {
        "ignore": like_model.recommend(users, horizon=horizon),
        "exclude": like_model.recommend(users, horizon=horizon, exclude=disliked_items),
        "allow_dislikes": signed_model.recommend(users, horizon=horizon),
    }
    for method, ranking in rankings.items():
        lists = ranking.to_pandas()
        items_by_user = lists.groupby("user")["item"].agg(list).to_dict()
        yield {
            "horizon": horizon,
            "method": method,
            "ndcg": compute_ranking_metrics(items_by_user, test[test.value > 0], 10)[1],
            "known_dislikes": len(lists.merge(dislikes, on=["user", "item"])),
            "test_dislikes": len(lists.merge(test[test.value < 0], on=["user", "item"])),
        }


if __name__ == "__main__":
    splits = generate_splits(load_feedback())
    results = pd.DataFrame(row for split in splits for row in measure_split(*split))
    print(results.to_string(), results.groupby(["horizon", "method"], sort=False).mean(), sep="\n")
