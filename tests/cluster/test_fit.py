"""A cluster fit matches a local fit, and rejects what it cannot run."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from benches.contamination import SCENARIOS
from distributed import Client
from sklearn.base import clone

import cofi_rs
from cofi_rs import BinaryModel, ImplicitModel, RatingModel, RepeatedPairsWarning
from cofi_rs.distributed import coordinator, workers

IMPLICIT_ALS = {"solver": "als", "regularization": 0.02, "iterations": 3}
EXPLICIT_ALS = {"solver": "als", "iterations": 2}


def convert_values_for(model, ratings):
    """Convert ratings to labels, or to counts that include zeros, as `model` requires."""
    values = ratings["value"]
    values_by_kind = {"ratings": values, "binary": values > 3, "implicit": values // 2}
    return ratings.assign(value=values_by_kind[model.kind])


@pytest.fixture
def assert_matches_local_fit(client, to_dask, assert_models_close):
    def assert_matches_local_fit(model, frame, partition_count=3, **fit_arguments):
        expected = clone(model).fit(frame, **fit_arguments)
        model.fit(to_dask(frame, partition_count), client=client, **fit_arguments)
        assert_models_close(model, expected)

    return assert_matches_local_fit


@pytest.mark.parametrize(
    "model",
    [
        RatingModel(iterations=16, seed=3, rank_by="prediction"),
        BinaryModel(iterations=16, rank_by="prediction"),
        RatingModel(solver="als", tol=0.05),
        RatingModel(5, iterations=3, normalize="item", penalty="constant", exact=True),
        RatingModel(iterations=2, normalize="user"),
        BinaryModel(**EXPLICIT_ALS),
        ImplicitModel(**IMPLICIT_ALS),
    ],
    ids=repr,
)
def test_fit_matches_local_for_each_solver(assert_matches_local_fit, ratings, model):
    assert_matches_local_fit(model, convert_values_for(model, ratings))


@pytest.mark.parametrize(
    "model",
    [
        RatingModel(4, iterations=16, rank_by="prediction"),
        RatingModel(**EXPLICIT_ALS),
        ImplicitModel(4, **IMPLICIT_ALS),
    ],
    ids=repr,
)
def test_fit_matches_local_with_many_sparse_shards(
    assert_matches_local_fit, sparse_ratings, model, monkeypatch
):
    monkeypatch.setattr(workers, "MAX_SHARD_ENTRIES", 2000)
    monkeypatch.setattr(coordinator, "CHECKPOINT_INTERVAL", 3)
    assert_matches_local_fit(model, convert_values_for(model, sparse_ratings), partition_count=10)


@pytest.mark.parametrize(
    "model",
    [RatingModel(iterations=5, rank_by="prediction"), ImplicitModel(**IMPLICIT_ALS)],
    ids=repr,
)
def test_fit_matches_local_with_side_features(assert_matches_local_fit, ratings, model):
    items = pd.DataFrame({"item": range(1, 46), "genre": [f"g{index % 5}" for index in range(45)]})
    users = pd.DataFrame({"user": [*ratings["user"].unique(), 10**6]}).eval("age = user % 50")
    assert_matches_local_fit(model, ratings, item_features=items, user_features=users)
    assert model.knows_users(10**6)


@pytest.mark.parametrize("scenario", ["copied items", "copied users", "five-star users"])
def test_fit_matches_local_with_row_weights(assert_matches_local_fit, scenario):
    generator = np.random.default_rng(0)
    users, items = np.divmod(generator.choice(80 * 50, 1500, replace=False), 50)
    rows = pd.DataFrame({"user": users, "item": items, "value": generator.integers(1, 6, 1500)})
    rows = SCENARIOS[scenario](rows).reset_index(drop=True)
    assert_matches_local_fit(RatingModel(4, iterations=17, rank_by="prediction"), rows)


def test_fit_matches_local_with_counted_impressions(assert_matches_local_fit, ratings):
    frame = pd.concat([ratings, ratings[::2].assign(value=1), ratings[::3]], ignore_index=True)
    labels = frame.assign(value=frame["value"] > 3)
    model = BinaryModel(4, on_duplicate="count", iterations=17, rank_by="prediction")
    assert_matches_local_fit(model, labels)
    expected_means = labels.groupby(["item", "user"])["value"].mean().groupby("item").mean()
    np.testing.assert_allclose(model.state_.core.get_item_means(), expected_means, atol=1e-6)


def test_fit_matches_local_with_init(assert_matches_local_fit, ratings):
    rng = np.random.default_rng(0)
    init = [rng.normal(size=(ratings[side].nunique(), 3)) for side in ("item", "user")]
    assert_matches_local_fit(RatingModel(**EXPLICIT_ALS), ratings, init=init)
    assert_matches_local_fit(ImplicitModel(**IMPLICIT_ALS), ratings, init=init)


@pytest.mark.parametrize(
    "convert_ids",
    [
        lambda column: "é/" + column.astype(str),
        lambda column: column.astype(str).astype("category"),
        lambda column: column.astype(np.uint64) + np.uint64(2**63 - 20),
    ],
    ids=["text", "categorical", "above int64"],
)
def test_fit_matches_local_for_each_id_type(client, to_dask, ratings, convert_ids):
    frame = ratings.assign(user=convert_ids(ratings["user"])).sort_values("user", ignore_index=True)
    actual = RatingModel(**EXPLICIT_ALS).fit(to_dask(frame), client=client)
    expected = RatingModel(**EXPLICIT_ALS).fit(frame)
    assert actual.user_ids_.tolist() == expected.user_ids_.tolist()
    np.testing.assert_allclose(actual.user_factors_, expected.user_factors_, atol=1e-5)


def test_fit_merges_duplicates_across_partitions(assert_matches_local_fit, ratings):
    duplicates = [ratings[::3].assign(value=1.0), ratings[::7].assign(value=2.0)]
    frame = pd.concat([ratings, *duplicates], ignore_index=True)
    assert_matches_local_fit(ImplicitModel(**IMPLICIT_ALS), frame)
    times = np.random.default_rng(0).integers(3, size=len(frame))
    for data in (frame, frame.assign(time=times)):
        with pytest.warns(RepeatedPairsWarning) as records:
            assert_matches_local_fit(RatingModel(**EXPLICIT_ALS), data)
        local_message, cluster_message = (str(record.message) for record in records)
        assert cluster_message == local_message


@pytest.mark.parametrize(
    "model",
    [RatingModel(iterations=2, rank_by="prediction"), ImplicitModel(**IMPLICIT_ALS)],
    ids=repr,
)
def test_fit_handles_empty_partitions_and_shards(
    client, to_dask, ratings, assert_models_close, model
):
    frame = to_dask(ratings.assign(is_selected=ratings.index == 1500), 4)
    single_row = frame.query("is_selected").drop(columns="is_selected")
    assert_models_close(model.fit(single_row, client=client), clone(model).fit(ratings[1500:1501]))


def test_read_selects_columns_by_name(client, to_dask, ratings, assert_models_close, tmp_path):
    renamed = ratings.rename(columns={"user": "who", "item": "what", "value": "how"})
    to_dask(renamed).to_parquet(tmp_path)
    model = RatingModel(**EXPLICIT_ALS)
    with pytest.raises(ValueError, match="which column is the user"):
        model.fit(tmp_path, client=client)
    frame = cofi_rs.cluster.read(tmp_path, user="who", item="what", value="how")
    assert_models_close(model.fit(frame, client=client), clone(model).fit(ratings))


def test_fit_works_without_direct_worker_access(client, to_dask, ratings, assert_models_close):
    address = client.scheduler.address
    with Client(address, direct_to_workers=False, set_as_default=False) as indirect_client:
        model = RatingModel(iterations=2, rank_by="prediction").fit(
            to_dask(ratings), client=indirect_client
        )
    assert_models_close(model, clone(model).fit(ratings))


def count_shard_entries(dask_worker):
    return sum(len(value) for value in dask_worker.data.values() if type(value).__name__ == "Shard")


def wait_until_no_tasks(client):
    deadline = time.monotonic() + 20
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        assert time.monotonic() < deadline, "the scheduler still has tasks 20 s after the fit"
        time.sleep(0.05)


def test_shards_are_balanced_and_released_after_fit(client, to_dask, ratings):
    entry_counts = []
    model = RatingModel(
        rank_by="prediction",
        **EXPLICIT_ALS,
        progress=lambda *_: entry_counts.append(client.run(count_shard_entries)),
    )
    model.fit(to_dask(ratings), client=client)
    assert len(entry_counts) == 2
    assert sum(entry_counts[-1].values()) == 2 * len(ratings)
    assert max(entry_counts[-1].values()) < 1.1 * len(ratings)
    wait_until_no_tasks(client)


@pytest.mark.parametrize("tol", [0, 0.05])
def test_als_submits_one_step_ahead_and_discards_none(client, to_dask, ratings, monkeypatch, tol):
    submitted_sides, lookahead_counts = [], []
    submit_step = coordinator.ShardCoordinator._submit_step

    def record_and_submit(self, step, futures):
        submitted_sides.append(step.side)
        return submit_step(self, step, futures)

    def record_lookahead(completed, total, cost):
        lookahead_counts.append(len(submitted_sides) - (2 * completed + 1))

    monkeypatch.setattr(coordinator.ShardCoordinator, "_submit_step", record_and_submit)
    model = RatingModel(solver="als", iterations=12, tol=tol, progress=record_lookahead)
    iteration_count = len(model.fit(to_dask(ratings), client=client).cost_history_)
    assert (iteration_count < 12) == (tol > 0)
    assert submitted_sides == ["item", "user"] * iteration_count + ["user"]
    assert lookahead_counts == [1] * (iteration_count - 1) + [0]


def test_interrupt_keeps_model_and_releases_shards(client, to_dask, ratings):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    model = RatingModel(**EXPLICIT_ALS).fit(ratings).set_params(progress=raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as exception_info:
        model.fit(to_dask(ratings), client=client)
    wait_until_no_tasks(client)
    assert exception_info.traceback, "the traceback must outlive the wait"
    assert model.has_histories_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RatingModel(solver="lbfgs"), "solver='lbfgs' cannot run on a cluster: pass solver='als'"),
        (BinaryModel(solver="adam"), "solver='adam' cannot"),
    ],
)
def test_fit_rejects_unsupported_settings(client, to_dask, ratings, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(to_dask(ratings), client=client)


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        (RatingModel(), [1, 2, 3, np.nan], "partition 1: row 1, column 'value'"),
        (RatingModel(), [1, 2, 1e13, 1], "partition 1: values must lie within"),
        (BinaryModel(), [0, 1, 1, 2], "partition 1: labels must be"),
        (BinaryModel(), [0, 1, -1, 1], "partitions' minimum and maximum values: labels must be"),
        (ImplicitModel(**IMPLICIT_ALS), [1, -1, 1, 1], "partition 0: implicit values must not be"),
        (ImplicitModel(**IMPLICIT_ALS), [0, 0, 0, 0], "every value is 0"),
        (RatingModel(), [], "no rows"),
    ],
)
def test_fit_rejects_invalid_values(client, to_dask, model, values, message):
    frame = pd.DataFrame({"user": range(len(values)), "item": 1, "value": values})
    with pytest.raises(ValueError, match=message):
        model.fit(to_dask(frame, 2), client=client)


def test_worker_error_carries_parameter_name(client, to_dask, ratings):
    with pytest.raises(ValueError, match=r"partition \d: RatingModel") as exception_info:
        RatingModel().fit(to_dask(ratings[["user", "item"]]), client=client)
    assert exception_info.value.parameter == "value"


def test_fit_rejects_invalid_client(client, to_dask, ratings):
    message = r"client must be a distributed\.Client, got str"
    with pytest.raises(TypeError, match=message) as exception_info:
        RatingModel().fit(to_dask(ratings), client=client.scheduler.address)
    assert exception_info.value.parameter == "client"


def test_fit_rejects_invalid_sources(client, ratings, tmp_path):
    with pytest.raises(TypeError, match=r"Dask dataframe or a directory .* got pandas\.DataFrame"):
        RatingModel().fit(ratings, client=client)
    (tmp_path / "empty").mkdir()
    ratings.to_csv(tmp_path / "ratings.csv")
    for name in ("empty", "ratings.csv", "missing"):
        with pytest.raises(ValueError, match=f"cannot read .*{name} as Parquet"):
            RatingModel().fit(tmp_path / name, client=client)


def test_only_cluster_calls_require_dask():
    script = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
import cofi_rs, cofi_rs.cli
cofi_rs.RatingModel(iterations=1).fit(cofi_rs.datasets.example())
cofi_rs.cli.main(["fit", "ratings", "-o", "films.cofi", "--scheduler", "tcp://127.0.0.1:8786"])
cofi_rs.RatingModel().fit("ratings", client=object())
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    cli_error, *_, python_error = stderr.splitlines()
    assert cli_error.startswith("cofi: error:")
    assert python_error.startswith("ImportError:")
    assert all(line.endswith('run pip install ".[dask]"') for line in (cli_error, python_error))
