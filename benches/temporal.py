"""ImplicitModel with times: accuracy on the next period and the next event, and its cost."""

import resource
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import (
    FIT_KEYWORDS,
    format_duration,
    print_result,
    run_jobs,
    time_call,
    time_per_argument,
)
from event_data import (
    TASKS,
    Task,
    compute_metric,
    generate_events,
    list_own_items,
    list_recent_popular_items,
)

import cofi_rs

LIST_LENGTH = 20


def fit_model(events: pd.DataFrame, has_times: bool = True) -> cofi_rs.ImplicitModel:
    times = events.time if has_times else None
    data = cofi_rs.Interactions.from_arrays(events.user, events.item, times=times)
    return cofi_rs.ImplicitModel(**FIT_KEYWORDS).fit(data)


def evaluate_horizon(model: cofi_rs.ImplicitModel, task: Task, horizon: Any) -> float:
    options = {"n": LIST_LENGTH, "exclude_seen": not task.allows_repeats, "horizon": horizon}
    if task.sessions:
        recommend = partial(model.recommend_for, unknown="allow", **options)
        lists = {case: recommend(items)["item"].tolist() for case, items in task.sessions.items()}
    else:
        rows = model.recommend(list(task.next_items), **options).to_pandas()
        lists = rows.groupby("user")["item"].agg(list).to_dict()
    return compute_metric(task, lists)


def benchmark_accuracy(name: str, _seed: int) -> None:
    results = []
    for load_task in TASKS[name]:
        task = load_task()
        seconds, model = time_call(partial(fit_model, task.train), 1)
        metrics = [evaluate_horizon(model, task, h) for h in (task.horizon, "all_time")]
        results.append([seconds, *metrics])
    seconds, metric, all_time_metric = np.mean(results, axis=0)
    note = f"{task.horizon} {metric:.4f}; all_time {all_time_metric:.4f}"
    print_result(f"fit, {name}", seconds, note=note)
    if task.sessions:
        recommend = partial(model.recommend_for, horizon="next_event", unknown="allow")
        sessions = list(task.sessions.values())[:2000]
        print_result(f"a session's list, {name}", time_per_argument(recommend, sessions))


def benchmark_baselines(_seed: int) -> None:
    for name, baseline_name, create_lists in (
        ("retail", "buy again", list_own_items),
        ("retail", "recent popularity", list_recent_popular_items),
        ("retail-new", "recent popularity", list_recent_popular_items),
        ("movietweetings", "recent popularity", list_recent_popular_items),
        ("beauty-future", "recent popularity", list_recent_popular_items),
    ):
        tasks = (load_task() for load_task in TASKS[name])
        metric = np.mean([compute_metric(task, create_lists(task)) for task in tasks])
        print(f"{name}, {baseline_name}: {metric:.4f}", flush=True)


def compare_fits(name: str, events: pd.DataFrame) -> cofi_rs.ImplicitModel:
    timeless_seconds = time_call(partial(fit_model, events, has_times=False), 1)[0]
    seconds, model = time_call(partial(fit_model, events), 1)
    note = f"{seconds / timeless_seconds:.1f}× the {format_duration(timeless_seconds)} without"
    print_result(f"fit with times, {name}", seconds, note=note)
    return model


def benchmark_fit_cost(seed: int) -> None:
    compare_fits("MovieLens 1M", TASKS["ml-1m"][0]().train)
    for shape in ("ml1m", "ml10m"):
        compare_fits(f"synthetic {shape}", generate_events(shape, seed))


def benchmark_shop(seed: int) -> None:
    """Run this job alone: it reports the peak memory of the whole process."""
    seconds, model = time_call(partial(fit_model, generate_events("shop", seed)), 1)
    model.recommend(model.user_ids_[:1000])
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_result("fit with times, shop", seconds, note=f"peak {peak_gib:.1f} GiB")


if __name__ == "__main__":
    accuracy_jobs = {name: partial(benchmark_accuracy, name) for name in TASKS}
    other_jobs = {"baselines": benchmark_baselines, "fit-cost": benchmark_fit_cost}
    run_jobs(__doc__, {"shop": benchmark_shop} | accuracy_jobs | other_jobs)
