"""Measures how much of the exact top 10 a reranked index search finds, as docs/export.md shows.

COFI_DATA=... python benches/retrieval.py
"""

import faiss
import numpy as np
from event_data import load_online_retail
from public_data import DATA_DIRECTORY, load_data_set

import cofi_rs

CANDIDATE_COUNT = 200
MAX_USER_COUNT = 500


def measure_recall(name: str, model: cofi_rs.Model, **options: object) -> None:
    users = model.user_ids_[:: -(-len(model.user_ids_) // MAX_USER_COUNT)].tolist()
    item_vectors = model.get_item_vectors(horizon=options.get("horizon"))
    index = faiss.IndexFlatIP(item_vectors.shape[1])
    index.add(item_vectors)
    queries = model.get_query_vectors(users, horizon=options.get("horizon"))
    seen = model.recommend(users, n=index.ntotal, only_seen=True)
    histories = np.split(seen["item"], np.cumsum(seen.list_lengths)[:-1])
    _, rows = index.search(queries, min(CANDIDATE_COUNT + max(map(len, histories)), index.ntotal))
    retrieved = model.item_ids_[rows]
    recipes = {
        "index alone": retrieved[:, :CANDIDATE_COUNT],
        "with the history": [
            [*history, *items[: CANDIDATE_COUNT + len(history)]]
            for history, items in zip(histories, retrieved, strict=True)
        ],
    }
    exact_pairs = {row[:2] for row in model.recommend(users, **options)}
    cells = []
    for recipe, lists in recipes.items():
        ranking = model.recommend(users, candidates=dict(zip(users, lists, strict=True)), **options)
        recall = len(exact_pairs & {row[:2] for row in ranking}) / len(exact_pairs)
        cells.append(f"{recipe} {recall:.1%}")
    print(f"{name:34} {options!s:52}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    ratings = load_data_set("ml-latest-small")
    labels = ratings.assign(value=(ratings.value >= 4).astype(float))
    measure_recall("ml-latest-small, RatingModel", cofi_rs.RatingModel().fit(ratings))
    measure_recall("ml-latest-small, BinaryModel", cofi_rs.BinaryModel().fit(labels))
    measure_recall("lastfm-2k", cofi_rs.ImplicitModel().fit(load_data_set("lastfm-2k")))
    articles_path = DATA_DIRECTORY / "citeulike-a/events.parquet"
    measure_recall("citeulike-a", cofi_rs.ImplicitModel().fit(articles_path))
    shop_model = cofi_rs.ImplicitModel().fit(load_online_retail())
    for horizon in ("all_time", "next_period", "next_event"):
        for exclude_seen in (True, False):
            measure_recall("online-retail", shop_model, horizon=horizon, exclude_seen=exclude_seen)
