"""Fits on a Dask cluster of single-threaded workers on this machine, against two-thread local fits.

Time and memory are measured on synthetic data, in a directory of Parquet files. The jobs that are
named after a public data set compare the nDCG of the default models, and need COFI_DATA.
"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe
import numpy as np
import pandas as pd
import psutil
from common import THREAD_COUNT, RatingRows, load_synthetic_split, print_result, run_jobs
from distributed import Client, LocalCluster
from event_data import TASKS, Task
from public_data import load_data_set, split_randomly

import cofi_rs
from relevance import RELEVANCE_THRESHOLDS, compute_ndcg
from temporal import evaluate_horizon

FILE_COUNT = 18
IMPLICIT_SETS = ("lastfm-2k", "ml-1m-likes", "citeulike-a")
TIMED_SETS = ("retail", "movietweetings", "beauty", "ml-1m")
RATING_SETS = ("ml-100k", "ml-latest-small")
MODEL_FACTORIES: dict[str, Callable[..., Any]] = {
    "als": partial(cofi_rs.RatingModel, solver="als", tol=0),
    "implicit": partial(
        cofi_rs.ImplicitModel, 64, solver="als", regularization=0.003, iterations=20
    ),
    "default": partial(cofi_rs.RatingModel, rank_by="prediction"),
    "binary": partial(cofi_rs.BinaryModel, rank_by="prediction"),
}


class FitMeasurement(NamedTuple):
    model: Any
    total_seconds: float
    seconds_per_iteration: float
    bytes_per_iteration: float


@contextmanager
def start_cluster(worker_count: int) -> Iterator[Client]:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def convert_rows(rows: RatingRows, kind: str) -> pd.DataFrame:
    frame = pd.DataFrame(rows._asdict())
    if kind == "binary":
        return frame.assign(value=(frame["value"] >= 4).astype(np.float32))
    return frame.drop(columns="value") if kind == "implicit" else frame


def write_training_files(directory: Path, shape: str, kind: str, seed: int) -> None:
    train, _ = load_synthetic_split(shape, seed)
    directory.mkdir()
    split_columns = (np.array_split(column, FILE_COUNT) for column in train)
    for file_index, columns in enumerate(zip(*split_columns, strict=True)):
        frame = convert_rows(RatingRows(*columns), kind)
        frame.to_parquet(directory / f"part-{file_index:02}.parquet")


def get_training_directory(shape: str, kind: str, seed: int) -> Path:
    """Another process writes the files once, so that this one's peak memory is that of the fit."""
    directory = Path(tempfile.gettempdir()) / f"cofi-bench-{shape}-{kind}-{seed}"
    if not directory.exists():
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_training_files, directory, shape, kind, seed).result()
    return directory


def read_loopback_bytes() -> int:
    """Return the bytes that all processes have sent on the loopback interface."""
    counters = psutil.net_io_counters(pernic=True)
    return next(counters[name].bytes_sent for name in ("lo", "lo0") if name in counters)


def measure_fit(model_name: str, data: Any, client: Client | None) -> FitMeasurement:
    samples: dict[int, tuple[int, float, int]] = {}

    def record_sample(completed: int, total: int, cost: float) -> None:
        if completed < total:
            samples[completed] = completed, time.perf_counter(), read_loopback_bytes()

    model = MODEL_FACTORIES[model_name](threads=THREAD_COUNT, progress=record_sample)
    start = time.perf_counter()
    model.fit(data, client=client)
    total_seconds = time.perf_counter() - start
    iterations, seconds, byte_count = np.subtract(samples[max(samples)], samples[min(samples)])
    return FitMeasurement(model, total_seconds, seconds / iterations, byte_count / iterations)


def benchmark_fit(model_name: str, seed: int) -> None:
    kind = MODEL_FACTORIES[model_name]().kind
    directory = get_training_directory("ml20m", kind, seed)
    test = convert_rows(load_synthetic_split("ml20m", seed)[1], kind)
    train = pd.read_parquet(directory)
    local = measure_fit(model_name, train, None)
    with start_cluster(2) as client:
        cluster = measure_fit(model_name, directory, client)
    if model_name == "implicit":
        cluster.model.set_histories(train)
    metric = {"binary": "log_loss", "implicit": "ndcg"}.get(model_name, "rmse")
    score, local_score = (cofi_rs.evaluate(fit.model, test)[metric] for fit in (cluster, local))
    seconds, local_seconds = cluster.seconds_per_iteration, local.seconds_per_iteration
    note = f"{seconds / local_seconds:.2f}× local; {cluster.bytes_per_iteration / 1e6:.0f} MB sent"
    print_result(f"{model_name}: iteration", seconds, local_seconds, note)
    note = f"{metric} {score:.6f}, local {local_score:.6f}"
    print_result(f"{model_name}: total", cluster.total_seconds, local.total_seconds, note)


def read_peak_rss_mib() -> float:
    """Return the peak resident memory. Unlike `ru_maxrss`, it is not inherited by a child."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure_resources(model: Any, directory: Path, worker_count: int) -> tuple[float, str]:
    """Return the seconds of a fit, and a note of each process's peak memory. 0 workers is local."""
    with start_cluster(worker_count) if worker_count else nullcontext() as client:

        def format_peaks() -> str:
            worker_peaks = client.run(read_peak_rss_mib).values() if client else []
            return " + ".join(f"{peak:.0f}" for peak in (read_peak_rss_mib(), *worker_peaks))

        if client:
            client.run(exec, "import cofi_rs.distributed.sharded_ratings")
        idle_peaks, start = format_peaks(), time.perf_counter()
        model.fit(directory, client=client)
        return time.perf_counter() - start, f"peak {format_peaks()} MiB, idle {idle_peaks} MiB"


def benchmark_resources(model_class: Any, worker_count: int, seed: int) -> None:
    if sys.platform != "linux":
        sys.exit("this benchmark requires Linux, because it reads /proc/self/status")
    model = model_class(threads=THREAD_COUNT, progress=False)
    directory = get_training_directory("ml10m", model.kind, seed)
    # A new process for each fit, since a peak is never reset.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        seconds, note = executor.submit(measure_resources, model, directory, worker_count).result()
    print_result(f"{model_class.__name__}, {worker_count} workers", seconds, note=note)


def fit_models(model_class: Any, train: pd.DataFrame, seed: int) -> list[Any]:
    """Return a local model, and one from two workers with its histories attached."""
    create_model = partial(model_class, seed=seed, progress=False)
    partitions = dask.dataframe.from_pandas(train.reset_index(drop=True), 4, sort=False)
    with start_cluster(2) as client:
        cluster_model = create_model().fit(partitions, client=client)
    return [create_model().fit(train), cluster_model.set_histories(train)]


def measure_horizon(task: Task, seed: int) -> list[float]:
    models = fit_models(cofi_rs.ImplicitModel, task.train[["user", "item", "time"]], seed)
    return [evaluate_horizon(model, task, task.horizon) for model in models]


def measure_accuracy(name: str, seed: int) -> list[float]:
    """Return the nDCG of each of `fit_models`."""
    if name in TIMED_SETS:
        return list(np.mean([measure_horizon(load(), seed) for load in TASKS[name]], axis=0))
    train, test = split_randomly(load_data_set(name))
    model_class, n = (
        (cofi_rs.RatingModel, 10) if name in RATING_SETS else (cofi_rs.ImplicitModel, 20)
    )
    test = test[test.user.isin(train.user) & (test.value >= RELEVANCE_THRESHOLDS.get(name, 0))]
    return [
        compute_ndcg(model.recommend(test.user.unique(), n).to_pandas(), test, n)
        for model in fit_models(model_class, train, seed)
    ]


def benchmark_accuracy(name: str, seed: int) -> None:
    local, cluster = measure_accuracy(name, seed)
    print(f"| {name} | {local:.4f} | {cluster:.4f} | {cluster / local:.1%} |", flush=True)


if __name__ == "__main__":
    fit_jobs = {name: partial(benchmark_fit, name) for name in MODEL_FACTORIES}
    set_names = (*IMPLICIT_SETS, *TIMED_SETS, *RATING_SETS)
    accuracy_jobs = {name: partial(benchmark_accuracy, name) for name in set_names}
    resource_jobs = {
        f"{model_class.__name__}-{count}": partial(benchmark_resources, model_class, count)
        for model_class in (cofi_rs.ImplicitModel, cofi_rs.RatingModel)
        for count in (0, 2)
    }
    run_jobs(__doc__, {**fit_jobs, **resource_jobs, **accuracy_jobs})
