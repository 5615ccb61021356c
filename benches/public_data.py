"""Loads the public data sets in the COFI_DATA directory as (user, item, value) frames.

Every accuracy figure uses one of the splits defined here.
"""

import os
from collections.abc import Iterable
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

DATA_DIRECTORY = Path(os.environ.get("COFI_DATA", "data"))
COLUMNS = ["user", "item", "value"]


def read_triples(path: Path, **options: Any) -> pd.DataFrame:
    return pd.read_csv(path, usecols=[0, 1, 2], **options).set_axis(COLUMNS, axis=1)


def matrix_to_triples(values: np.ndarray, is_observed: np.ndarray) -> pd.DataFrame:
    user, item = np.nonzero(is_observed)
    return pd.DataFrame({"user": user, "item": item, "value": values[is_observed].astype(float)})


def load_polis() -> pd.DataFrame:
    votes = pd.read_csv(DATA_DIRECTORY / "polis/participants-votes.csv").iloc[:, 6:].to_numpy(float)
    return matrix_to_triples(votes == 1, np.abs(votes) == 1)  # Agree is 1, disagree 0; drop passes.


def load_jester() -> pd.DataFrame:
    path = DATA_DIRECTORY / "jester/jester-data-1.csv.gz"
    ratings = pd.read_csv(path, header=None).to_numpy(float)[:, 1:]  # Column 0 counts the ratings.
    return matrix_to_triples(ratings, ratings != 99)


def load_filmtrust() -> pd.DataFrame:
    frames = [
        read_triples(path, sep=" ", header=None)
        for path in sorted(DATA_DIRECTORY.glob("filmtrust/*.txt"))
    ]
    return pd.concat(frames).drop_duplicates(["user", "item"], keep="last")


def load_ml_1m_likes() -> pd.DataFrame:
    return load_data_set("ml-1m").query("value >= 4").assign(value=1.0)


LOADERS = {
    "ml-100k": lambda: read_triples(DATA_DIRECTORY / "ml-100k/u.data", sep="\t", header=None),
    "ml-latest-small": lambda: read_triples(DATA_DIRECTORY / "ml-latest-small/ratings.csv"),
    "ml-1m": lambda: read_triples(DATA_DIRECTORY / "ml-1m/ratings.csv.gz"),
    "movietweetings": lambda: read_triples(
        DATA_DIRECTORY / "movietweetings-100k/ratings.dat", sep="::", header=None, engine="python"
    ),
    "filmtrust": load_filmtrust,
    "jester": load_jester,
    "polis": load_polis,
    "lastfm-2k": lambda: read_triples(DATA_DIRECTORY / "lastfm-2k/user_artists.dat", sep="\t"),
    "ml-1m-likes": load_ml_1m_likes,
    "citeulike-a": lambda: pd.read_parquet(DATA_DIRECTORY / "citeulike-a/events.parquet").assign(
        value=1.0
    ),
}


def load_data_set(name: str) -> pd.DataFrame:
    return LOADERS[name]()


def split_randomly(
    frame: pd.DataFrame, test_fraction: float = 0.1
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split by row. Test rows whose user or item is not in the training set are kept."""
    shuffled = frame.iloc[np.random.RandomState(0).permutation(len(frame))]
    train_size = int(len(frame) * (1 - test_fraction))
    return shuffled[:train_size].reset_index(drop=True), shuffled[train_size:].reset_index(
        drop=True
    )


def load_gowalla_split() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the published train and test split of the NGCF and LightGCN papers."""
    train = sp.load_npz(DATA_DIRECTORY / "gowalla/s_adj_mat.npz").tocsr()[:29858, 29858:].tocoo()
    lines = [
        list(map(int, line.split()))
        for line in (DATA_DIRECTORY / "gowalla/test.txt").read_text().splitlines()
    ]
    test = [(user, item, 1.0) for user, *items in lines for item in items]
    return (
        pd.DataFrame({"user": train.row, "item": train.col, "value": 1.0}),
        pd.DataFrame(test, columns=COLUMNS),
    )


def rank_items(scores: pd.Series) -> list:
    """Return the index of `scores`, highest score first."""
    return scores.sort_values(ascending=False, kind="stable").index.tolist()


def list_unseen_items(ranked_items: list, train: pd.DataFrame, users: Iterable) -> dict[Any, list]:
    """Return for each of `users` the first 20 of `ranked_items` that they lack in `train`."""
    histories = train.groupby("user")["item"].agg(set).to_dict()
    return {
        user: list(islice(filterfalse(histories.get(user, ()).__contains__, ranked_items), 20))
        for user in users
    }


def compute_ranking_metrics(
    recommendations: dict, test: pd.DataFrame, n: int
) -> tuple[float, float]:
    """Return mean recall@n and nDCG@n; `recommendations` maps a user to a ranked item list."""
    discounts = 1 / np.log2(np.arange(2, n + 2))
    per_user_metrics = []
    for user, items in test.groupby("user")["item"].agg(set).items():
        hits = np.array([item in items for item in recommendations.get(user, [])[:n]], float)
        per_user_metrics.append(
            (hits.sum() / len(items), hits @ discounts[: len(hits)] / discounts[: len(items)].sum())
        )
    return tuple(np.mean(per_user_metrics, axis=0))
