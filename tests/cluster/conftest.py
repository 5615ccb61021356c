from contextlib import contextmanager

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import cofi_rs


@contextmanager
def _start_cluster(worker_count):
    # The default dashboard listens on every interface.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def start_cluster():
    return _start_cluster


@pytest.fixture(scope="module")
def client():
    with _start_cluster(2) as client:
        yield client


@pytest.fixture(scope="session")
def ratings():
    data = cofi_rs.datasets.example()
    columns = {"user": data.user_index + 1, "item": data.item_index + 1, "value": data.values}
    return pd.DataFrame(columns).astype({"user": int, "item": int})


@pytest.fixture(scope="session")
def sparse_ratings():
    """Ratings near the diagonal of a 3000 x 3000 matrix, so a shard references few columns."""
    rng = np.random.default_rng(0)
    users = rng.integers(3000, size=6000)
    items = (users + rng.integers(400, size=6000) ** 2 // 80) % 3000
    frame = pd.DataFrame({"user": users, "item": items, "value": rng.integers(1, 6, size=6000)})
    return frame.drop_duplicates(["user", "item"])


@pytest.fixture(scope="session")
def events():
    """Dated random walks over 120 items, with repeats and counts."""
    rng = np.random.default_rng(0)
    steps = rng.choice([0, 1, 2, 3, 17], size=(300, 16))
    items = (rng.integers(120, size=(300, 1)) + steps.cumsum(axis=1)) % 120
    minutes = np.sort(rng.integers(10**5, size=items.shape), axis=1)
    columns = {
        "user": np.arange(300).repeat(16),
        "item": items.ravel(),
        "value": rng.integers(1, 4, size=items.size),
        "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes.ravel(), unit="min"),
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture(scope="session")
def small_events(events):
    """Over 30 items. The round trips of an item-item fit grow with the item count, up to 192."""
    return events.assign(item=events["item"] % 30)


@pytest.fixture(scope="session")
def to_dask():
    def to_dask(frame, partition_count=3):
        return dask.dataframe.from_pandas(frame, partition_count, sort=False)

    return to_dask


@pytest.fixture(scope="session")
def assert_models_close():
    def assert_models_close(actual, expected):
        """Compare everything except the histories, up to rounding."""
        actual_arrays, expected_arrays = (
            model.state_.serialize()[1] for model in (actual, expected)
        )
        # Implicit factors are unique only up to a rotation, so the scores below compare them.
        is_implicit = actual.kind == "implicit"
        rotated_suffixes = ("vectors", "prior_mean", "gram", "effects") if is_implicit else ()
        for name, expected_array in expected_arrays.items():
            if not name.startswith("histories.") and not name.endswith(rotated_suffixes):
                np.testing.assert_allclose(
                    actual_arrays[name], expected_array, rtol=1e-3, atol=1e-4, err_msg=name
                )
        unknown_item = "unknown" if expected.item_ids_.dtype == object else -1
        users, items = expected.user_ids_[:200], [*expected.item_ids_[-200:], unknown_item]
        scores = (np.asarray(model.predict_table(users, items)) for model in (actual, expected))
        np.testing.assert_allclose(*scores, atol=1e-4)
        np.testing.assert_array_equal(actual.user_counts_, expected.user_counts_)
        np.testing.assert_array_equal(actual.item_counts_, expected.item_counts_)
        assert (actual.settings_, actual.repeats_) == (expected.settings_, expected.repeats_)

    return assert_models_close
