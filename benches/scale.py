"""Time and memory at 100 million ratings, and on skewed data. Requires Linux's /proc."""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from classic import fit_cmfrec
from common import (
    FIT_KEYWORDS,
    RatingRows,
    load_synthetic_split,
    print_result,
    run_jobs,
    time_call,
)
from event_data import generate_events
from implicit_model import ALS_SETTINGS, fit_irspack

import cofi_rs

MODEL_FACTORIES = {
    "ratings, ALS": partial(cofi_rs.RatingModel, 64, solver="als", iterations=10, tol=0),
    "ratings, default": cofi_rs.RatingModel,
    "events, ALS": partial(cofi_rs.ImplicitModel, 64, solver="als", regularization=0.005),
    "events, default": cofi_rs.ImplicitModel,
}


def read_memory_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_fit(
    create_model: Callable, data: cofi_rs.Interactions
) -> tuple[float, cofi_rs.Model, int]:
    """Return the fit time, the model, and the peak increase in resident memory in bytes."""
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes = read_memory_bytes("VmRSS")
    seconds, model = time_call(partial(create_model(**FIT_KEYWORDS).fit, data), 1)
    return seconds, model, read_memory_bytes("VmHWM") - initial_bytes


def benchmark_netflix(seed: int) -> None:
    ml10m_data, netflix_data = (
        load_synthetic_split(shape, seed)[0].to_interactions() for shape in ("ml10m", "netflix")
    )
    for model_name, create_model in MODEL_FACTORIES.items():
        ml10m_seconds = measure_fit(create_model, ml10m_data)[0]
        seconds, model, peak_bytes = measure_fit(create_model, netflix_data)
        factor_bytes = model.user_factors_.nbytes + model.item_factors_.nbytes
        note = (
            f"{seconds / ml10m_seconds:.1f}× the time of ml10m; "
            f"peak {peak_bytes / len(netflix_data):.1f} bytes per "
            f"rating, factor matrices ({factor_bytes / len(netflix_data):.1f} each) included"
        )
        print_result(f"fit, netflix: {model_name}", seconds, note=note)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.cofi"
            save_seconds = time_call(partial(model.save, path), 1)[0]
            del model
            load_seconds, model = time_call(partial(cofi_rs.load, path), 1)
        note = f"save {save_seconds:.1f} s, load {load_seconds:.1f} s"
        print_result(
            f"top 10 for all users: {model_name}", time_call(model.recommend, 1)[0], note=note
        )
        del model


def benchmark_netflix_with_times(seed: int) -> None:
    """Every default model on the same events. Peak memory is that of the whole process."""
    events = generate_events("netflix", seed)
    users, items, times = (events[name].to_numpy() for name in ("user", "item", "time"))
    del events
    # A rating of each pair, so that repeated pairs agree.
    ratings = (1 + (users % 3 + items % 2 + (users // 3 + items) % 2)).astype(np.float32)
    for create_model, values in (
        (cofi_rs.ImplicitModel, None),
        (cofi_rs.RatingModel, ratings),
        (partial(cofi_rs.BinaryModel, on_duplicate="latest"), ratings > 3),
    ):
        data = cofi_rs.Interactions.from_arrays(users, items, values, times=times)
        seconds, model, _ = measure_fit(create_model, data)
        note = f"{len(data):,} rows; peak {read_memory_bytes('VmHWM') / 2**30:.1f} GiB"
        print_result(f"fit, netflix with times: {type(model).__name__}", seconds, note=note)
        print_result("top 10 for all users", time_call(model.recommend, 1)[0])
        del data, model


def benchmark_memory(seed: int) -> None:
    """Peak memory of implicit fits, with 16 factors so that per-rating storage dominates."""
    rows = load_synthetic_split("netflix", seed)[0]
    rows_with_zeros = rows._replace(value=rows.value * (np.arange(len(rows.value)) % 10 > 0))
    for case, (case_rows, link_weight) in {
        "item-item weights": (rows, 0.3),
        "zeros": (rows_with_zeros, 0),
    }.items():
        create_model = partial(cofi_rs.ImplicitModel, 16, link_weight=link_weight)
        seconds, _, peak_bytes = measure_fit(create_model, case_rows.to_interactions())
        note = f"peak {peak_bytes / len(case_rows.value):.1f} bytes per row"
        print_result(f"fit, netflix with {case}", seconds, note=note)


def benchmark_skewed(seed: int) -> None:
    """Each case adds rows to ml1m. The ALS fits are compared with cmfrec and irspack."""
    base_rows, rng = load_synthetic_split("ml1m", seed)[0], np.random.default_rng(seed)
    users, items, new_ids = (
        np.unique(base_rows.user),
        np.unique(base_rows.item),
        np.arange(10**4, 10**6),
    )
    cases = {
        "nothing": ([], []),
        "a user who rated everything": (-1, items),
        "an item that everyone rated": (users, -1),
        "a million users with one rating": (new_ids, rng.choice(items, len(new_ids))),
        "a million users of one item": (new_ids, -1),
        "a user with a million items": (-1, new_ids),
    }
    for case, added_pairs in cases.items():
        user, item = np.broadcast_arrays(*(np.asarray(ids, np.int32) for ids in added_pairs))
        added_rows = user, item, rng.choice(base_rows.value, len(user))
        data = RatingRows(
            *map(np.concatenate, zip(base_rows, added_rows, strict=True))
        ).to_interactions()
        rows = RatingRows(
            data.user_index.astype(np.int32), data.item_index.astype(np.int32), data.values
        )
        baselines = {
            "ratings, ALS": partial(fit_cmfrec, rows, 64),
            "events, ALS": partial(fit_irspack, rows.to_csr_matrix().sign(), **ALS_SETTINGS),
        }
        for model_name, create_model in MODEL_FACTORIES.items():
            seconds, _, peak_bytes = measure_fit(create_model, data)
            baseline_seconds = (
                time_call(baselines[model_name], 1)[0] if model_name in baselines else None
            )
            print_result(
                f"fit, ml1m and {case}: {model_name}",
                seconds,
                baseline_seconds,
                f"peak {peak_bytes / 2**20:.0f} MiB",
            )


if __name__ == "__main__":
    run_jobs(
        __doc__,
        {
            "netflix": benchmark_netflix,
            "netflix-times": benchmark_netflix_with_times,
            "memory": benchmark_memory,
            "skewed": benchmark_skewed,
        },
    )
