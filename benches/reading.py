"""Time to build `Interactions` from a file or a frame with text ids, against pandas with SciPy."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nanoarrow
import numpy as np
import pandas as pd
import scipy.sparse
from common import THREAD_COUNT, RatingRows, load_synthetic_split, print_result, run_jobs, time_call

import cofi_rs
from cofi_rs.data.sql import connect
from cofi_rs.state.training_data import TrainingData, build_training_data

REPEAT_COUNT = 5


def load_text_frame(seed: int) -> pd.DataFrame:
    """Return all 9.9 million rows of ml10m, with ids such as user_17 and item_4."""
    rows = RatingRows(
        *map(np.concatenate, zip(*load_synthetic_split("ml10m", seed), strict=True))
    ).with_text_ids()
    return pd.DataFrame({"user": rows.user, "item": rows.item, "rating": rows.value})


def index_with_scipy(frame: pd.DataFrame) -> tuple[scipy.sparse.csr_matrix, ...]:
    users, items = (pd.factorize(frame[name])[0] for name in ("user", "item"))
    by_user = scipy.sparse.csr_matrix((frame["rating"].to_numpy(np.float32), (users, items)))
    return by_user, by_user.T.tocsr()


def compare_with_pandas(
    job: str,
    load_interactions: Callable[[], cofi_rs.Interactions],
    load_with_pandas: Callable[[], pd.DataFrame],
) -> None:
    """Print the speedup over pandas and SciPy, including their two sparse indexes.

    cofi_rs builds its indexes in `fit`, so the note adds the speedups for equal work: with both
    sides omitting the indexes, and with both building them.
    """

    def encode_ids_with_pandas() -> list:
        rows = load_with_pandas()
        return [pd.factorize(rows[name]) for name in ("user", "item")]

    def load_and_index() -> TrainingData:
        data = load_interactions()
        return build_training_data(data, data.values, "latest", THREAD_COUNT)

    seconds, data = time_call(load_interactions, REPEAT_COUNT)
    baseline_seconds, (matrix, _) = time_call(
        lambda: index_with_scipy(load_with_pandas()), REPEAT_COUNT
    )
    assert (matrix.nnz, *matrix.shape) == (len(data), len(data.users), len(data.items))
    speedup_without_indexes, speedup_with_indexes = (
        time_call(encode_ids_with_pandas, REPEAT_COUNT)[0] / seconds,
        baseline_seconds / time_call(load_and_index, REPEAT_COUNT)[0],
    )
    note = f"{speedup_without_indexes:.1f}× without indexes, "
    note += f"{speedup_with_indexes:.1f}× with; pandas {pd.__version__}"
    print_result(job, seconds, baseline_seconds, note)


def scan_with_duckdb(path: Path) -> int:
    """Stream the cells as Arrow text and discard them: a lower bound for `cofi_rs.read`."""
    columns = dict.fromkeys(("user", "item", "rating"), "VARCHAR")
    with connect() as session:
        rows = session.read_csv(str(path), auto_detect=False, header=True, columns=columns)
        return sum(map(len, nanoarrow.c_array_stream(rows)))


def benchmark_csv(seed: int) -> None:
    import duckdb

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "ratings.csv"
        duckdb.from_df(load_text_frame(seed)).write_csv(str(path))
        compare_with_pandas(
            "CSV, 9.9 million lines", partial(cofi_rs.read, path), partial(pd.read_csv, path)
        )
        seconds = time_call(partial(scan_with_duckdb, path), REPEAT_COUNT)[0]
        print(f"DuckDB's scan alone: {seconds:.2f} s")


def benchmark_scaling(seed: int) -> None:
    """Time a CSV with timestamps at two sizes. The baseline is ten reads of the smaller."""
    import duckdb

    rows = load_text_frame(seed)
    rows["timestamp"] = 1_000_000_000 + np.arange(len(rows))
    seconds = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "ratings.csv"
        for row_count in (len(rows) // 10, len(rows)):
            duckdb.from_df(rows[:row_count]).write_csv(str(path))
            seconds.append(time_call(partial(cofi_rs.read, path), REPEAT_COUNT)[0])
    note = f"{seconds[1] / seconds[0]:.1f}× the time of a tenth of the rows"
    print_result("CSV with timestamps", seconds[1], 10 * seconds[0], note)


def benchmark_frame(seed: int) -> None:
    rows = load_text_frame(seed)
    compare_with_pandas(
        "pandas frame", partial(cofi_rs.Interactions.from_frame, rows), lambda: rows
    )


if __name__ == "__main__":
    run_jobs(
        __doc__, {"csv": benchmark_csv, "scaling": benchmark_scaling, "frame": benchmark_frame}
    )
