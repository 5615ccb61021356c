"""Queries on a model that was fitted on a cluster, and so has no histories."""

import asyncio
import pickle

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import cofi_rs
from cofi_rs import ImplicitModel, RatingModel, serve
from cofi_rs.cli import main
from cofi_rs.state.model_file import read_model_file, write_model_file

RATING_MODEL = RatingModel(iterations=3, rank_by="prediction")
IMPLICIT_MODEL = ImplicitModel(solver="als", regularization=0.02, iterations=2)
MISSING_HISTORY_MESSAGE = "fitted on a cluster and lacks the history of user {}"


@pytest.fixture(scope="module")
def parquet_directory(to_dask, ratings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("input")
    to_dask(ratings.rename(columns={"value": "stars"})).to_parquet(directory)
    return directory


@pytest.fixture(scope="module", params=[RATING_MODEL, IMPLICIT_MODEL], ids=lambda model: model.kind)
def estimator(request):
    return request.param


@pytest.fixture(scope="module")
def model_path(estimator, client, parquet_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "films.cofi"
    clone(estimator).fit(parquet_directory, client=client).save(path)
    return path


@pytest.fixture(scope="module")
def pickled_local_model(estimator, ratings):
    return pickle.dumps(clone(estimator).fit(ratings))


@pytest.fixture
def model(model_path):
    return cofi_rs.load(model_path)


@pytest.fixture
def local_model(pickled_local_model):
    return pickle.loads(pickled_local_model)


def assert_results_close(actual, expected):
    actual = actual if isinstance(actual, pd.DataFrame) else actual.to_pandas()
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.to_pandas(), atol=1e-4)


def test_queries_that_need_no_history_match_local(model, local_model):
    assert (model.has_histories_, local_model.has_histories_) == (False, True)
    for run_query in (
        lambda model: model.recommend([1, 2], exclude_seen=False, novelty=0.5),
        lambda model: model.recommend(-1),
        lambda model: model.recommend_for({3: 5, 4: 1}),
        lambda model: model.explain({3: 5, 4: 1}, 7),
        lambda model: model.similar_items(),
        lambda model: model.similar_users(1),
    ):
        assert_results_close(run_query(model), run_query(local_model))


def test_queries_that_need_a_history_raise(model, ratings):
    for run_query in (
        lambda: model.recommend(),
        lambda: model.recommend([-1, 1]),
        lambda: model.explain(1, 7),
        lambda: cofi_rs.evaluate(model, ratings, k=5),
    ):
        with pytest.raises(ValueError, match=MISSING_HISTORY_MESSAGE.format(1) + ".*set_histories"):
            run_query()
    with pytest.raises(ValueError, match=r"update .* histories"):
        model.update(ratings[:1])


def test_set_histories_enables_only_complete_histories(model, local_model, ratings, tmp_path):
    user_1, user_2 = ratings[ratings["user"] == 1], ratings[ratings["user"] == 2]
    unknown_ids = [user_1.assign(user=10**6), user_2.assign(item=10**6)]
    model.set_histories(pd.concat([user_1, user_2[1:], *unknown_ids]))
    model.forget(3).save(tmp_path / "partial.cofi")
    model = cofi_rs.load(tmp_path / "partial.cofi")
    assert_results_close(model.recommend(1), local_model.recommend(1))
    assert_results_close(model.explain(1, 7), local_model.forget(3).explain(1, 7))
    np.testing.assert_array_equal(model.user_counts_, local_model.user_counts_)
    for user in (2, 4):
        with pytest.raises(ValueError, match=MISSING_HISTORY_MESSAGE.format(user)):
            model.recommend([1, user])


def test_set_histories_for_all_users_enables_update(model, local_model, ratings):
    assert model.set_histories(ratings).has_histories_
    new_rows = pd.DataFrame({"user": [1, -1], "item": [2, 3], "value": [5, 4]})
    assert_results_close(
        model.update(new_rows).recommend(), local_model.update(new_rows).recommend()
    )
    with pytest.raises(ValueError, match="all its histories"):
        model.set_histories(ratings)


def test_histories_exclude_zero_counts(client, to_dask, ratings):
    counts = ratings.assign(value=ratings["value"] // 2)
    model = ImplicitModel(4, solver="als", regularization=0.02, iterations=1)
    model.fit(to_dask(counts), client=client).set_histories(counts)
    assert model.has_histories_
    assert model.user_counts_.sum() == np.count_nonzero(counts["value"]) < len(counts)


def test_evaluate_matches_local_including_baseline(client, to_dask, ratings):
    train, test = ratings[300:], ratings[:300]
    actual = cofi_rs.evaluate(clone(RATING_MODEL).fit(to_dask(train), client=client), test)
    expected = cofi_rs.evaluate(clone(RATING_MODEL).fit(train), test, k=[])
    assert dict(actual) == pytest.approx(dict(expected), abs=1e-5)
    assert actual.baseline == pytest.approx(expected.baseline)
    assert "go uncounted" in str(actual)


def test_update_adds_items_from_features_but_cannot_refit(client, to_dask, ratings):
    items = pd.DataFrame({"item": range(1, 41), "year": range(40)})
    model = clone(RATING_MODEL).fit(to_dask(ratings), client=client, item_features=items)
    assert model.update(item_features=items[:1].assign(item=99)).knows_items(99)
    with pytest.raises(ValueError, match="histories"):
        model.update(item_features=items[:1])


def test_cluster_recommend_matches_local(client, model, local_model, parquet_directory, tmp_path):
    frame = cofi_rs.cluster.recommend(model, parquet_directory, 4, client=client, exclude=iter([7]))
    frame.to_parquet(tmp_path, write_index=False, compute_kwargs={"scheduler": client})
    assert len(list(tmp_path.iterdir())) == 2
    assert_results_close(pd.read_parquet(tmp_path), local_model.recommend(n=4, exclude=[7]))


def test_cluster_recommend_excludes_rows_added_after_fit(
    client, model, local_model, to_dask, ratings
):
    best_item, second_item = local_model.recommend(1, 2)["item"]
    new_rows = pd.DataFrame({"user": [1, -1, 1], "item": [best_item, 1, -1], "value": 3.0})
    data = to_dask(pd.concat([ratings, new_rows], ignore_index=True))
    result = client.compute(cofi_rs.cluster.recommend(model, data, client=client), sync=True)
    assert result["item"].iloc[0] == second_item


def test_cluster_recommend_rejects_incomplete_history(client, model, to_dask, ratings):
    with pytest.raises(ValueError, match=f"fewer items for user {ratings['user'][0]} than the fit"):
        cofi_rs.cluster.recommend(model, to_dask(ratings[1:]), client=client)


def test_other_rows_of_same_count_are_rejected(client, model, to_dask, ratings):
    user_rows = ratings[ratings["user"] == 2]
    other_rows = ratings.copy()
    other_rows.loc[user_rows.index[0], "item"] = min(set(ratings["item"]) - set(user_rows["item"]))
    with pytest.raises(ValueError, match="rows of user 2 lack an item"):
        cofi_rs.cluster.recommend(model, to_dask(other_rows), client=client)
    for data in (other_rows, other_rows.loc[user_rows.index]):
        with pytest.raises(ValueError, match="rows of user 2 lack an item"):
            model.set_histories(data)
    with pytest.raises(ValueError, match=MISSING_HISTORY_MESSAGE.format(2)):
        model.recommend(2)


def test_cluster_recommend_rejects_model_with_histories(client, local_model, to_dask, ratings):
    with pytest.raises(ValueError, match="needs no cluster"):
        cofi_rs.cluster.recommend(local_model, to_dask(ratings), client=client)


@pytest.mark.parametrize("corrupt_array", [lambda array: array[1:], lambda array: array * np.nan])
def test_load_rejects_invalid_item_means(model_path, tmp_path, corrupt_array):
    description, arrays = read_model_file(model_path)
    name = "histories.training.item_means"
    arrays[name] = corrupt_array(arrays[name])
    write_model_file(tmp_path / "corrupt.cofi", description, arrays)
    with pytest.raises(cofi_rs.ModelFileError, match="finite item means"):
        cofi_rs.load(tmp_path / "corrupt.cofi")


def test_server_returns_422_for_missing_history(model_path):
    async def send_requests():
        app = serve.create_app(serve.ModelReloader(model_path, 0.0), serve.AccessPolicy())
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            return [
                await http.get("/recommend?user=1"),
                await http.post("/recommend", json={"users": [1]}),
                await http.get("/explain?user=1&item=7"),
                await http.get("/recommend?user=1&exclude_seen=false"),
                await http.post("/recommend-for", json={"history": {"3": 5}}),
            ]

    responses = asyncio.run(send_requests())
    assert [response.status_code for response in responses] == [422, 422, 422, 200, 200]
    assert all(MISSING_HISTORY_MESSAGE.format(1) in response.text for response in responses[:3])


def test_cli_cluster_fit_matches_local(
    client, parquet_directory, ratings, tmp_path, capsys, monkeypatch
):
    def run_cli(command):
        return main(command.split()), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    ratings.to_csv("all.csv", index=False)
    titles = pd.DataFrame({"item": range(41), "title": [f"Film {item}" for item in range(41)]})
    titles.to_csv("titles.csv", index=False)
    address = client.scheduler.address
    fit_command = f"fit {parquet_directory} -o m.cofi --scheduler {address} --iterations 3"
    status, _, stderr = run_cli(f"{fit_command} --items titles.csv")
    assert status == 0
    assert "kind: ratings" in stderr
    assert "'stars'" in stderr
    assert f"{len(ratings):,} rows" in stderr
    assert cofi_rs.load("m.cofi").rank_by_ == "relevance"
    options = "--items titles.csv --rank-by prediction"
    assert run_cli(f"{fit_command} {options}")[0] == 0
    assert run_cli(f"fit all.csv -o local.cofi --iterations 3 {options}")[0] == 0

    status, stdout, stderr = run_cli("recommend m.cofi --user 1")
    assert (status, stdout) == (1, "")
    assert stderr.endswith("--histories, or pass --include-seen\n")
    for cluster_command, local_command in {
        "recommend m.cofi --user 1 --include-seen": "recommend local.cofi --user 1 --include-seen",
        "recommend m.cofi --histories all.csv": "recommend local.cofi",
        "evaluate m.cofi all.csv --histories all.csv": "evaluate local.cofi all.csv",
    }.items():
        assert run_cli(cluster_command)[:2] == (0, run_cli(local_command)[1])

    assert run_cli(f"{fit_command} --no-value")[0] == 0
    assert cofi_rs.load("m.cofi").settings_["solver"] == "hybrid"
    assert "--scheduler, which reads only Parquet" in run_cli(f"{fit_command} --sep ;")[2]


def test_cli_detects_kind_from_all_partitions(client, to_dask, tmp_path, capsys):
    frame = pd.DataFrame({"user": range(6000), "item": 1, "value": 1})
    frame.loc[5000, "value"] = 0
    to_dask(frame).to_parquet(tmp_path / "input")
    command = f"fit {tmp_path}/input -o {tmp_path}/m.cofi --iterations 1 --scheduler"
    assert main([*command.split(), client.scheduler.address]) == 0
    assert "kind: binary" in capsys.readouterr().err


def test_forgetting_items_needs_histories(model):
    with pytest.raises(ValueError, match="forgetting items needs the histories"):
        model.forget(items=model.item_ids_[0])
