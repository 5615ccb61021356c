"""The default models on a cluster: item-item weights, horizons and relevance."""

import pickle
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import cofi_rs
from cofi_rs import BinaryModel, ImplicitModel, RatingModel

FACTORS_ONLY_MESSAGE = "by their factors alone"
ITEM_METADATA = pd.DataFrame({"item": range(120)}).eval("category = item % 4").eval("price = item")
MODELS = {
    "timed": ImplicitModel(8, link_weight=0.3, iterations=3),
    "relevance": RatingModel(8, iterations=3),
}


@pytest.fixture(scope="module")
def data_by_name(events, ratings):
    return {"timed": events, "relevance": ratings}


@pytest.fixture(scope="module")
def model_paths(client, to_dask, data_by_name, tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp(name) / "model.cofi" for name in MODELS}
    for name, path in paths.items():
        model = clone(MODELS[name]).fit(to_dask(data_by_name[name]), client=client)
        model.update_item_metadata(ITEM_METADATA).save(path)
    return paths


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def model(model_paths, name):
    return cofi_rs.load(model_paths[name])


@pytest.fixture
def data(data_by_name, name):
    return data_by_name[name]


def get_arrays(model):
    return model.state_.serialize()[1]


def compute_overlap(first_lists, second_lists):
    first, second = first_lists.to_pandas(), second_lists.to_pandas()
    return len(first.merge(second, on=["user", "item"])) / len(first)


def test_sums_over_shards_match_local_fit(client, to_dask, events):
    expected = clone(MODELS["timed"]).fit(events)
    actual = clone(MODELS["timed"]).fit(to_dask(events), client=client).set_histories(events)
    assert actual.reference_time_ == expected.reference_time_
    assert actual.settings_["regularization"] == pytest.approx(expected.settings_["regularization"])
    actual_arrays, expected_arrays = get_arrays(actual), get_arrays(expected)
    for name in ("item_counts", "transitions.indices", "transitions.values", "timeline.positions"):
        np.testing.assert_allclose(
            actual_arrays[f"temporal.{name}"], expected_arrays[f"temporal.{name}"], rtol=1e-4
        )
    tables = (np.asarray(model.predict_table(horizon="all_time")) for model in (actual, expected))
    # The scale of the item-item term comes from a sample of the users.
    np.testing.assert_allclose(*tables, atol=5e-3)
    assert compute_overlap(actual.recommend(), expected.recommend()) > 0.7


@pytest.mark.parametrize("on_duplicate", [None, "count"])
def test_relevance_matches_local_fit(client, to_dask, ratings, on_duplicate):
    model = clone(MODELS["relevance"])
    if on_duplicate:
        model = BinaryModel(8, iterations=3, on_duplicate=on_duplicate)
        ratings = pd.concat([ratings, ratings[::3].assign(value=5)], ignore_index=True)
        ratings["value"] = ratings["value"] > 3
    expected = clone(model).fit(ratings)
    model.fit(to_dask(ratings), client=client).set_histories(ratings)
    assert model.rank_by_ == model.settings_["rank_by"] == "relevance"
    assert compute_overlap(model.recommend(n=5), expected.recommend(n=5)) > 0.99


def test_search_matches_local_fit(client, to_dask, small_events):
    data, model = small_events.drop(columns="time"), ImplicitModel(8, iterations=3)
    expected, actual = clone(model).fit(data), model.fit(to_dask(data), client=client)
    actual_trials, expected_trials = (
        pd.DataFrame(m.settings_["search"]) for m in (actual, expected)
    )
    assert expected_trials["link_weight"].any()
    pd.testing.assert_frame_equal(actual_trials, expected_trials, rtol=0.02)
    assert compute_overlap(actual.set_histories(data).recommend(), expected.recommend()) > 0.95


@pytest.mark.parametrize("has_times", [False, True])
def test_dislikes_match_local_fit(client, to_dask, small_events, has_times):
    signs = np.random.default_rng(0).choice([-1, 1, 1], len(small_events))
    data = small_events.assign(value=small_events["value"] * signs)
    data = data[::-1].reset_index(drop=True) if has_times else data.drop(columns="time")
    model = ImplicitModel(8, allow_dislikes=True, link_weight=0.3, iterations=3)
    expected, actual = clone(model).fit(data), model.fit(to_dask(data), client=client)
    assert actual.settings_["allow_dislikes"]
    np.testing.assert_array_equal(actual.item_counts_, expected.item_counts_)
    np.testing.assert_array_equal(actual.user_counts_, expected.user_counts_)
    frame = cofi_rs.cluster.recommend(actual, to_dask(data), client=client)
    lists = actual.set_histories(data).recommend().to_pandas()
    pd.testing.assert_frame_equal(client.compute(frame, sync=True).reset_index(drop=True), lists)
    all_time_lists = (fitted.recommend(horizon="all_time") for fitted in (actual, expected))
    assert compute_overlap(*all_time_lists) > 0.95


def test_refit_starts_from_init(client, to_dask, model, data, name):
    previous_lists = model.set_histories(data).recommend()
    new_data = pd.concat([data, data[-3:].assign(user=9999)], ignore_index=True)
    refit = clone(MODELS[name]).set_params(seed=1).fit(to_dask(new_data), init=model, client=client)
    assert refit.settings_["refit"]["generation"] == 1
    assert 0 < refit.settings_["refit"]["change"] < 0.01
    assert compute_overlap(previous_lists, refit.set_histories(new_data).recommend()) > 0.9


def test_history_shard_survives_pickling(events):
    columns = (*events[["user", "item"]].to_numpy(np.uint32).T.copy(), np.ones(len(events), "f4"))
    ratings = cofi_rs._core.Ratings(
        columns, (300, 120), "sum", 1, np.arange(len(events), dtype=float)
    )
    shard = cofi_rs._core.HistoryShard(ratings, (0, 300))
    inputs = [("{}", {"users": np.arange(300, dtype=np.uint32)})]
    expected = shard.run_task('"ExtractRows"', inputs, 1)
    assert len(expected[1]["times"]) == len(events)
    np.testing.assert_equal(
        pickle.loads(pickle.dumps(shard)).run_task('"ExtractRows"', inputs, 1), expected
    )


def test_cluster_recommend_has_the_keywords_of_recommend():
    actual, expected = (
        {name: parameter.default for name, parameter in signature(function).parameters.items()}
        for function in (cofi_rs.cluster.recommend, ImplicitModel.recommend)
    )
    assert actual.keys() ^ expected.keys() == {"model", "data", "client", "self", "users"}
    assert all(actual[name] == expected[name] for name in actual.keys() & expected.keys())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exclude_seen": False, "novelty": 0.4, "min_users_per_item": 32},
        {"only_seen": True, "extra_columns": ["relevance_score", "price"]},
        {"where": {"price": {"lte": 30}}, "max_items_per_group": {"category": 1}, "diversity": 0.3},
        {"horizon": "all_time", "candidates": range(5, 25), "exclude": {2: [7, 8], 250: [9]}},
        {"candidates": [*range(5, 25), 10**6], "unknown": "allow"},
    ],
    ids=lambda options: ",".join(options),
)
def test_cluster_recommend_matches_recommend(client, to_dask, model, data, options):
    frame = cofi_rs.cluster.recommend(model, to_dask(data), 5, client=client, **options)
    actual = client.compute(frame, sync=True).reset_index(drop=True)
    expected = model.set_histories(data).recommend(n=5, **options).to_pandas()
    assert len(expected) > 100
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)
    assert frame.dtypes.equals(expected.dtypes)


def test_cluster_recommend_validates_options_first(client, model):
    with pytest.raises(ValueError, match="colour"):
        cofi_rs.cluster.recommend(model, "missing", client=client, where={"colour": 1})
    with pytest.raises(ValueError, match="has no entry for user"):
        cofi_rs.cluster.recommend(model, "missing", client=client, candidates={1: [2]})
    with pytest.raises(ValueError, match="1000000"):
        cofi_rs.cluster.recommend(model, "missing", client=client, exclude=[10**6], unknown="error")


def test_lists_without_histories_warn_and_fold_in_is_unaffected(model, data):
    with pytest.warns(UserWarning, match=FACTORS_ONLY_MESSAGE):
        assert len(model.recommend(1, exclude_seen=False)) == 10
    history = {3: 5, 4: 1}
    before = model.recommend_for(history).to_pandas(), model.recommend(-1).to_pandas()
    model.set_histories(data[data["user"] == 1]).recommend(1)
    pd.testing.assert_frame_equal(model.recommend_for(history).to_pandas(), before[0], atol=1e-5)
    pd.testing.assert_frame_equal(model.recommend(-1).to_pandas(), before[1], atol=1e-5)


def test_attached_histories_give_the_same_lists_after_save(model, data, tmp_path):
    expected = model.set_histories(data).recommend().to_pandas()
    model.save(tmp_path / "complete.cofi")
    loaded = cofi_rs.load(tmp_path / "complete.cofi")
    pd.testing.assert_frame_equal(loaded.recommend().to_pandas(), expected)
    assert loaded.update(data[:1].assign(user=-1)).knows_users(-1)


def test_forget_retains_what_other_users_share(model, data):
    expected = model.recommend_for([3, 4] if model.kind == "implicit" else {3: 5}).to_pandas()
    model.set_histories(data[data["user"] == 1]).forget(1)
    actual = model.recommend_for([3, 4] if model.kind == "implicit" else {3: 5}).to_pandas()
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def test_timed_model_needs_times_in_histories(client, to_dask, model_paths, events):
    model, untimed = cofi_rs.load(model_paths["timed"]), events.drop(columns="time")
    with pytest.raises(ValueError, match="data must have times"):
        model.set_histories(untimed)
    with pytest.raises(ValueError, match="data must have times"):
        cofi_rs.cluster.recommend(model, to_dask(untimed), client=client)
    with pytest.warns(UserWarning, match=FACTORS_ONLY_MESSAGE):
        model.predict(1, 2)


@pytest.mark.parametrize("values", [[3], [0, 0, 0, 2], [2, 0, 0, 0]])
def test_default_model_fits_with_a_nearly_empty_sample(client, to_dask, values):
    indices = range(len(values))
    frame = pd.DataFrame({"user": indices, "item": indices, "value": values, "time": indices})
    model = (
        ImplicitModel(link_weight=0, iterations=1)
        .fit(to_dask(frame, 2), client=client)
        .set_histories(frame)
    )
    assert np.isfinite(model.recommend(exclude_seen=False)["score"]).all()
