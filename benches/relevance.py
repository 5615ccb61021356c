"""Measures lists from ratings and likes, and new items from their text, as docs/relevance.md shows.

COFI_DATA=... python benches/relevance.py [NAME...]
"""

import argparse
import time

import numpy as np
import pandas as pd
from public_data import (
    DATA_DIRECTORY,
    compute_ranking_metrics,
    list_unseen_items,
    load_data_set,
    rank_items,
    split_randomly,
)

import cofi_rs

LIKES, ARTICLES = "likes", "new-articles"
RELEVANCE_THRESHOLDS = {
    "ml-100k": 4,
    "ml-latest-small": 4,
    "ml-1m": 4,
    "movietweetings": 8,
    "filmtrust": 3.5,
    LIKES: 1,
}
MAX_USER_COUNT = 3000


def compute_ndcg(lists: pd.DataFrame, test: pd.DataFrame, n: int) -> float:
    return compute_ranking_metrics(lists.groupby("user")["item"].agg(list).to_dict(), test, n)[1]


def measure_lists(name: str) -> None:
    frame = load_data_set("ml-latest-small" if name == LIKES else name)
    if name == LIKES:
        frame = frame.assign(value=(frame.value >= 4).astype(float))
    train, test = split_randomly(frame)
    test = test[test.user.isin(train.user) & (test.value >= RELEVANCE_THRESHOLDS[name])]
    users = test.user.unique()[:MAX_USER_COUNT]
    test, counts = test[test.user.isin(users)], train.item.value_counts()
    popular_lists = list_unseen_items(rank_items(counts), train, users)
    print(
        f"{name:16} popularity  nDCG@10 {compute_ranking_metrics(popular_lists, test, 10)[1]:.4f}"
    )
    for rank_by in ("relevance", "prediction"):
        model = (cofi_rs.BinaryModel if name == LIKES else cofi_rs.RatingModel)(rank_by=rank_by)
        start_time = time.process_time()
        model.fit(train)
        seconds = time.process_time() - start_time
        lists = model.recommend(users).to_pandas()
        popular_prediction = np.mean(model.predict_table(users, counts.index[:10]).values)
        print(
            f"{name:16} {rank_by:10}  nDCG@10 {compute_ndcg(lists, test, 10):.4f}  "
            f"prediction {lists.score.mean():.2f} (popular items {popular_prediction:.2f})  "
            f"at most 2 ratings {(counts[lists.item] <= 2).mean():.1%}  fit {seconds:.1f} CPU s",
            flush=True,
        )


def measure_new_articles() -> None:
    """The articles of citeulike-t whose id ends in 0 have no events, and are the candidates."""
    events = pd.read_parquet(DATA_DIRECTORY / "citeulike-t/events.parquet").assign(value=1.0)
    articles = pd.read_parquet(DATA_DIRECTORY / "citeulike-t/articles.parquet")
    train, test = events[events.item % 10 != 0], events[events.item % 10 == 0]
    test = test[test.user.isin(train.user)]
    model = cofi_rs.ImplicitModel().fit(train, item_features=articles)
    candidates = articles.item[articles.item % 10 == 0]
    lists = model.recommend(test.user.unique(), 20, candidates=candidates).to_pandas()
    print(f"{ARTICLES:16} nDCG@20 {compute_ndcg(lists, test, 20):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*RELEVANCE_THRESHOLDS, ARTICLES])
    for name in parser.parse_args().names:
        if name == ARTICLES:
            measure_new_articles()
        else:
            measure_lists(name)
