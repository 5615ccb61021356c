"""Measures how stable, fast and accurate refits are, as docs/refits.md shows.

COFI_DATA=... python benches/refits.py {stability,nights} [NAME...]
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from event_data import load_online_retail, read_parquet
from public_data import load_data_set, split_randomly

import cofi_rs

MODEL_CLASSES = {
    "lastfm-2k": cofi_rs.ImplicitModel,
    "citeulike-t": cofi_rs.ImplicitModel,
    "online-retail": cofi_rs.ImplicitModel,
    "ml-latest-small": cofi_rs.RatingModel,
    "filmtrust": cofi_rs.RatingModel,
    "movietweetings": cofi_rs.RatingModel,
    "likes": cofi_rs.BinaryModel,
}
NEW_ROW_COUNT = 100
MAX_USER_COUNT = 2000
NIGHT_COUNT = 30
FIRST_NIGHT_SHARE = 0.75


def load_rows(name: str) -> pd.DataFrame:
    if name == "online-retail":
        return load_online_retail().sort_values("time", kind="stable", ignore_index=True)
    if name == "citeulike-t":
        return read_parquet("citeulike-t/events.parquet")
    frame = load_data_set("ml-latest-small" if name == "likes" else name).reset_index(drop=True)
    return frame.assign(value=(frame.value >= 4).astype(float)) if name == "likes" else frame


def fit_model(name: str, rows: pd.DataFrame, init: Any = None) -> tuple[Any, float]:
    """Return the model and the CPU seconds of its fit."""
    start_time = time.process_time()
    model = MODEL_CLASSES[name](threads=1, progress=False).fit(rows, init=init)
    return model, time.process_time() - start_time


def compute_kept_share(before: Any, after: Any, users: np.ndarray) -> float:
    old, new = (model.recommend(users).to_pandas() for model in (before, after))
    return len(old.merge(new, on=["user", "item"])) / len(old)


def compute_mean_cosine(before: Any, after: Any) -> float:
    """Of the exported item vectors, with zeros for the factors that `after` has added."""
    old, new = before.get_item_vectors()[:, :-2], after.get_item_vectors(before.item_ids_)[:, :-2]
    norms = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
    return float(np.mean((old * new[:, : old.shape[1]]).sum(1)[norms > 0] / norms[norms > 0]))


def measure_stability(name: str, repeat_count: int) -> None:
    """Add random rows to the same first fit. One of them has an item id below all others."""
    rows, rng = load_rows(name), np.random.default_rng(0)
    held_out = rng.choice(len(rows), (repeat_count, NEW_ROW_COUNT), replace=False)
    old_rows, results = rows.drop(held_out.ravel()), []
    before, fresh_seconds = fit_model(name, old_rows)
    for indices in held_out:
        new_rows = rows.loc[indices]
        new_rows.loc[indices[0], "item"] = "!" if isinstance(rows.item[0], str) else -1
        users = rng.permutation(np.setdiff1d(old_rows.user, new_rows.user))[:MAX_USER_COUNT]
        data = pd.concat([old_rows, new_rows])
        fresh, (refitted, seconds) = fit_model(name, data)[0], fit_model(name, data, before)
        shares = [compute_kept_share(before, model, users) for model in (fresh, refitted)]
        results.append([*shares, compute_mean_cosine(before, refitted), seconds / fresh_seconds])
    fresh_share, refit_share, cosine, time_ratio = np.mean(results, axis=0)
    print(
        f"{name:16} kept: fresh {fresh_share:.1%} (worst {np.min(results, axis=0)[0]:.1%}), "
        f"init {refit_share:.1%}  cosine {cosine:.3f}  time {time_ratio:.2f}",
        flush=True,
    )


def measure_nights(name: str, _: int) -> None:
    """Grow the training rows in equal steps, by time if they have any, and refit at each."""
    rows = load_rows(name)
    test_start = int(0.95 * len(rows))
    train, test = (rows[:test_start], rows[test_start:]) if "time" in rows else split_randomly(rows)
    sizes = np.linspace(FIRST_NIGHT_SHARE * len(train), len(train), NIGHT_COUNT + 1).astype(int)
    model, durations, cosines = fit_model(name, train[: sizes[0]])[0], [], []
    for size in sizes[1:]:
        previous, (model, seconds) = model, fit_model(name, train[:size], model)
        durations.append(seconds)
        cosines.append(compute_mean_cosine(previous, model))
    fresh, fresh_seconds = fit_model(name, train)
    results = [cofi_rs.evaluate(candidate, test) for candidate in (model, fresh)]
    figures = "  ".join(
        f"{metric} {results[0][metric]:.4f} (fresh {results[1][metric]:.4f})"
        for metric in ("rmse", "log_loss", "ndcg")
        if metric in results[0]
    )
    ratios = np.array(durations) / fresh_seconds
    print(
        f"{name:16} {figures}  time: mean {ratios.mean():.2f}, max {ratios.max():.2f}  "
        f"cosine: mean {np.mean(cosines):.3f}, min {min(cosines):.3f}",
        flush=True,
    )


if __name__ == "__main__":
    jobs = {"stability": measure_stability, "nights": measure_nights}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", default=list(MODEL_CLASSES))
    parser.add_argument("--repeats", type=int, default=2, help="of the stability job")
    arguments = parser.parse_args()
    for data_name in arguments.names:
        jobs[arguments.job](data_name, arguments.repeats)
