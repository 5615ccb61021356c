"""`ImplicitModel`: values, hyperparameter search, item-item weights and side features."""

import pickle

import numpy as np
import pandas as pd
import pytest

import cofi_rs
from cofi_rs import ImplicitModel, Interactions

SELECTED_SETTINGS = ("factors", "alpha0", "regularization", "link_weight")


def generate_events(user_count=600, item_count=300, group_count=6, events_per_user=12):
    """Return events in which 85% of user u's items i satisfy i ≡ u (mod `group_count`)."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(user_count), events_per_user)
    group = np.where(rng.random(len(user)) < 0.85, user, rng.integers(group_count, size=len(user)))
    index_in_group = (item_count // group_count * rng.random(len(user)) ** 2).astype(int)
    frame = pd.DataFrame({"user": user, "item": group_count * index_in_group + group % group_count})
    return frame.assign(value=np.ceil(rng.lognormal(1, 2, len(user))))


def predict_scores(model):
    return model.predict_table().values


def compute_ndcg(model, test):
    return cofi_rs.evaluate(model, test, k=20)["ndcg"]


@pytest.mark.parametrize("solver", ["hybrid", "als"])
def test_fit_is_invariant_to_per_user_value_scale(solver):
    data = generate_events()
    rescaled_data = data.assign(value=data.value * 10.0 ** (data.user % 13 - 6))
    score_matrices = [
        predict_scores(ImplicitModel(solver=solver).fit(frame)) for frame in (data, rescaled_data)
    ]
    np.testing.assert_allclose(*score_matrices, atol=2e-3)


def test_fit_sums_repeated_events():
    data = generate_events()[["user", "item"]]
    counts = data.value_counts().rename("value").reset_index()
    model = ImplicitModel().fit(data)
    assert model.repeats_ == len(data) - len(counts) > 0
    np.testing.assert_array_equal(
        predict_scores(model), predict_scores(ImplicitModel().fit(counts))
    )


def test_fold_in_weights_items_by_count():
    model = ImplicitModel().fit(generate_events())
    assert set(model.recommend_for({0: 3_000_000, 1: 2}, n=5)["item"] % 6) == {0}
    assert set(model.recommend_for({0: 2, 1: 3_000_000}, n=5)["item"] % 6) == {1}


def test_scores_are_finite_for_extreme_values():
    data = generate_events()
    data["value"] = np.where(data.index % 5, 1e-44, 1e12)
    model = ImplicitModel(link_weight=1).fit(data).update(data[:50])
    assert np.isfinite(predict_scores(model)).all()


def test_fit_update_and_fold_in_reject_negative_values():
    model, invalid_data = (
        ImplicitModel().fit(generate_events()),
        Interactions.from_arrays([1, 2], [1, 2], [1, -3]),
    )
    for method, data in (
        (model.fit, invalid_data),
        (model.update, invalid_data),
        (model.recommend_for, {1: 1, 2: -3}),
    ):
        with pytest.raises(ValueError, match="row 1 holds -3"):
            method(data)


@pytest.mark.parametrize(
    "keywords",
    [
        {"alpha0": 0},
        {"alpha0": "0.1"},
        {"regularization": -1},
        {"link_weight": np.nan},
        {"link_weight": 1, "solver": "als"},
        {"solver": "adam"},
    ],
    ids=str,
)
def test_fit_error_names_invalid_keyword(keywords):
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
        ImplicitModel(**keywords).fit(generate_events())


def test_selected_settings_reproduce_model_without_search():
    model = ImplicitModel().fit(generate_events())
    assert len(model.settings_["search"]) > 5
    refitted = ImplicitModel(**{name: model.settings_[name] for name in SELECTED_SETTINGS}).fit(
        generate_events()
    )
    assert refitted.settings_["search"] == []
    np.testing.assert_array_equal(predict_scores(refitted), predict_scores(model))


@pytest.mark.parametrize("name", ["alpha0", "regularization", "link_weight"])
def test_search_varies_only_unspecified_keywords(name):
    settings = ImplicitModel(**{name: 0.037}).fit(generate_events()).settings_
    assert settings[name] == 0.037
    trials = pd.DataFrame(settings["search"]).drop(columns="ndcg")
    assert trials.nunique().to_dict() == {
        key: 1 if key == name else max(2, trials[key].nunique()) for key in trials
    }


def test_als_solver_skips_search_and_item_item_weights():
    model = ImplicitModel(solver="als", regularization=0.01).fit(generate_events())
    assert model.settings_["search"] == []
    np.testing.assert_allclose(
        predict_scores(model), model.user_factors_ @ model.item_factors_.T, atol=1e-5
    )


def test_fit_is_bit_identical_across_thread_counts():
    data = generate_events(3000, 1200, 200)
    single_threaded, *multithreaded_models = (
        ImplicitModel(32, threads=threads).fit(data) for threads in (1, 2, 8)
    )
    assert single_threaded.settings_["link_weight"] > 0
    for model in multithreaded_models:
        assert model.settings_ == single_threaded.settings_
        np.testing.assert_array_equal(predict_scores(model), predict_scores(single_threaded))


def test_item_item_weights_improve_ndcg_when_groups_exceed_factors():
    train, test = cofi_rs.split(generate_events(3000, 1200, 200), test=0.2)
    model = ImplicitModel(4).fit(train)
    assert model.settings_["link_weight"] == 1.2
    assert compute_ndcg(model, test) > 1.5 * compute_ndcg(
        ImplicitModel(4, link_weight=0).fit(train), test
    )


def test_search_selects_zero_link_weight_without_item_structure():
    assert (
        ImplicitModel()
        .fit(generate_events(3000, 300, group_count=1, events_per_user=40))
        .settings_["link_weight"]
        == 0
    )


def test_fit_is_robust_to_user_with_all_items():
    data = generate_events()
    outlier_events = pd.DataFrame({"user": 10**6, "item": np.arange(30_000), "value": 1.0})
    model = ImplicitModel(8, link_weight=0.5).fit(pd.concat([data, outlier_events]))
    ranking = model.recommend(np.arange(600), n=3)
    assert np.mean((ranking["item"] < 300) & (ranking["item"] % 6 == ranking["user"] % 6)) > 0.95
    assert len(model.recommend(10**6)) == 0


def test_search_keeps_accuracy_with_subsampled_history():
    train, test = cofi_rs.split(generate_events(), test=0.2)
    outlier_events = pd.DataFrame({"user": 10**6, "item": np.arange(-70_000, 0), "value": 1.0})
    model = ImplicitModel(8).fit(pd.concat([train.to_pandas(), outlier_events]))
    baseline_ndcg = compute_ndcg(ImplicitModel(8).fit(train), test)
    assert compute_ndcg(model, test) > 0.9 * baseline_ndcg
    assert max(trial["ndcg"] for trial in model.settings_["search"]) > 0.7 * baseline_ndcg


def test_recommend_returns_popular_items_for_unknown_user():
    assert set(ImplicitModel().fit(generate_events()).recommend(-5, n=4)["item"]) <= set(range(6))


def test_update_with_half_of_users_approaches_refit_ndcg():
    train, test = cofi_rs.split(generate_events(), test=0.2)
    frame = train.to_pandas()
    updated_model = ImplicitModel().fit(frame[frame.user < 300]).update(frame[frame.user >= 300])
    assert compute_ndcg(updated_model, test) > 0.95 * compute_ndcg(ImplicitModel().fit(train), test)


@pytest.mark.parametrize("iterations", [1, None])
def test_side_features_predict_cold_start_ids(iterations):
    def build_features(side, ids):
        return pd.DataFrame({side: ids, "group": [f"g{id % 6}" for id in ids]})

    model = ImplicitModel(iterations=iterations).fit(
        generate_events(),
        item_features=build_features("item", range(306)),
        user_features=build_features("user", range(606)),
    )
    model = pickle.loads(pickle.dumps(model))
    model.update(
        item_features=build_features("item", range(306, 312)),
        user_features=build_features("user", range(606, 612)),
    )
    for new_items in (np.arange(300, 306), np.arange(306, 312)):
        ranking = model.recommend(n=1, candidates=new_items)
        assert np.mean(ranking["item"] % 6 == ranking["user"] % 6) > 0.95
    ranking = model.recommend(np.arange(600, 612), n=2)
    assert (ranking["item"] % 6 == ranking["user"] % 6).all()
    if iterations is None:
        explanation = model.explain(3, 9)
        assert abs(explanation.remainder) < 0.02 * abs(explanation.score)


def test_ndcg_on_raw_lastfm_play_counts(real_data):
    train, test = cofi_rs.split(cofi_rs.read(real_data / "lastfm-2k/user_artists.dat"))
    assert compute_ndcg(ImplicitModel().fit(train), test) > 0.24


def test_fit_warns_when_regularization_zeroes_factors():
    with pytest.warns(UserWarning, match=r"regularization=50\.0 shrank all factors to zero"):
        model = ImplicitModel(solver="als", regularization=50).fit(generate_events())
    assert np.abs(predict_scores(model)).max() < 1e-12
