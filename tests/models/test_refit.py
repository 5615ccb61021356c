"""Refits: fresh fits that a small change barely moves, and `fit(data, init=model)`."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cofi_rs
from cofi_rs import BinaryModel, ImplicitModel, RatingModel
from model_cases import DEFAULT_CASES, collect_results

SHAPE = 300, 150, 0.15
VERSION_1_FILES = sorted((Path(__file__).parents[1] / "model_files/version-1").glob("*.cofi"))


def make_frame(case, *shape):
    return case.make_data(*shape).to_pandas()


def add_lowest_ids(frame):
    """Add one row whose user and item both sort first, and one that links the user to the rest."""
    rows = frame[:2].assign(user=1, item=["a", frame.item.iloc[0]])
    return pd.concat([frame, rows])


def add_times(frame):
    return frame.assign(time=np.random.default_rng(0).permutation(len(frame)))


def compute_kept_share(before, after):
    old, new = (model.recommend(before.user_ids_).to_pandas() for model in (before, after))
    return len(old.merge(new, on=["user", "item"])) / len(old)


def compute_mean_cosine(old, new):
    return np.mean((old * new).sum(1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1))


def get_factors(model, side, ids):
    rows = pd.Index(getattr(model, f"{side}_ids_")).get_indexer(ids)
    return getattr(model, f"{side}_factors_")[rows]


def test_fresh_fit_keeps_lists_after_new_lowest_ids(default_case):
    after = default_case().fit(add_lowest_ids(make_frame(default_case, *SHAPE)))
    assert compute_kept_share(default_case.get_fitted_model(*SHAPE), after) > 0.95


def test_fresh_fit_with_times_keeps_lists_after_new_lowest_ids():
    frame = add_times(make_frame(DEFAULT_CASES[-1], *SHAPE))
    # A value of 0 adds the ids and no event, which would also move the cutoffs.
    shifted = pd.concat([frame, frame[:1].assign(user=1, item="a", value=0)])
    before, after = (ImplicitModel().fit(data) for data in (frame, shifted))
    assert compute_kept_share(before, after) > 0.9


def test_integer_ids_and_their_text_have_equal_keys():
    ids = [-7, 0, 196, 2**63 - 1]
    keys = [
        cofi_rs.data.Ids(values, "user").id_map.compute_keys()
        for values in (ids, list(map(str, ids)))
    ]
    assert keys[0].tolist() == keys[1].tolist()
    assert len(set(keys[0].tolist())) == len(ids)


@pytest.mark.parametrize("has_times", [False, True])
def test_refit_keeps_lists_and_orientation(default_case, has_times, tmp_path):
    frame = make_frame(default_case, *SHAPE)
    frame = add_times(frame) if has_times else frame
    before = default_case().fit(frame) if has_times else default_case.get_fitted_model(*SHAPE)
    users, items, after = before.user_ids_, before.item_ids_, before
    for _ in range(2):
        default_case().fit(add_lowest_ids(frame), init=after).save(tmp_path / "model.cofi")
        after = cofi_rs.load(tmp_path / "model.cofi")
    assert after.settings_["solver"] == before.settings_["solver"]
    assert after.settings_["refit"]["generation"] == 2
    assert len(after.cost_history_) <= len(before.cost_history_) / 4
    assert compute_kept_share(before, after) > 0.93
    for side, ids in (("user", users), ("item", items)):
        assert (
            compute_mean_cosine(get_factors(before, side, ids), get_factors(after, side, ids))
            > 0.95
        )
    assert compute_mean_cosine(before.get_item_vectors(), after.get_item_vectors(items)) > 0.95
    assert (
        compute_mean_cosine(before.get_query_vectors(users), after.get_query_vectors(users)) > 0.95
    )


def test_rotated_vectors_give_the_scores():
    case, keywords = DEFAULT_CASES[-1], {"link_weight": 0, "factors": 6}
    frame = make_frame(case)
    model = case(**keywords).fit(frame, init=case(**keywords).fit(frame[::2]))
    scores = model.predict_table(model.user_ids_, model.item_ids_).values
    np.testing.assert_allclose(model.user_factors_ @ model.item_factors_.T, scores, atol=1e-4)
    item_vectors = model.get_item_vectors()
    np.testing.assert_allclose(
        model.get_query_vectors(model.user_ids_) @ item_vectors.T, scores, atol=1e-4
    )
    best = model.recommend_for(["i001", "i002"], n=1)
    query = model.get_query_vectors(histories=[["i001", "i002"]])[0]
    assert model.get_item_vectors(best["item"]) @ query == pytest.approx(best["score"], abs=1e-4)


def test_refit_takes_new_removed_and_updated_ids(case, model):
    frame = make_frame(case)
    model.update(case.make_interactions([5, 5, 101], ["i003", "b", "b"], [1, 1, 1]))
    data = add_lowest_ids(frame[(frame.user != 130) & (frame.item != "i020")])
    before = copy.deepcopy(model)
    refitted = case().fit(data, init=model)
    assert collect_results(model) == collect_results(before)
    assert refitted.user_ids_.tolist() == sorted(set(data.user))
    assert refitted.item_ids_.tolist() == sorted(set(data.item))
    users, items = frame.user[frame.user != 130].unique(), [f"i{index:03}" for index in range(20)]
    old, new = (m.predict_table(users, items).values.ravel() for m in (before, refitted))
    assert np.corrcoef(old, new)[0, 1] > 0.9
    assert collect_results(model.fit(data, init=model)) == collect_results(refitted)


def test_refit_is_independent_of_thread_count(default_case, default_model):
    data = add_lowest_ids(make_frame(default_case))
    results = [
        collect_results(default_case(threads=n).fit(data, init=default_model)) for n in (1, 3)
    ]
    assert results[0] == results[1]


def test_refit_uses_side_features(default_case):
    items = ["a", *(f"i{index:03}" for index in range(41))]
    features = {"item": items, "genre": [f"g{index % 3}" for index in range(42)]}
    frame = make_frame(default_case)
    before = default_case().fit(frame, item_features=features)
    after = default_case().fit(add_lowest_ids(frame), item_features=features, init=before)
    assert "i040" in after.item_ids_
    assert compute_kept_share(before, after) > 0.85


def test_search_runs_again_once_the_changes_add_up():
    case = DEFAULT_CASES[-1]
    frame = make_frame(case, *SHAPE).sample(frac=1, random_state=0)
    models = [case(factors=8).fit(frame[: int(0.86 * len(frame))])]
    for share in (0.9, 0.94, 0.98, 1):
        models.append(case().fit(frame[: int(share * len(frame))], init=models[-1]))
    assert [bool(model.settings_["search"]) for model in models] == [
        True,
        False,
        False,
        True,
        False,
    ]
    for name in ("alpha0", "regularization", "link_weight"):
        assert models[2].settings_[name] == models[0].settings_[name]
    assert models[-1].settings_["factors"] == 8


def test_refit_does_not_reuse_settings_that_were_not_searched():
    case = DEFAULT_CASES[-1]
    data = case.make_data(*SHAPE)
    refitted = case().fit(data, init=case(regularization=0.5).fit(data))
    assert (
        refitted.settings_["regularization"]
        == case.get_fitted_model(*SHAPE).settings_["regularization"]
    )
    assert case(link_weight=0.31).fit(data, init=refitted).settings_["link_weight"] == 0.31


def test_factor_count_grows_with_a_warning(default_case):
    frame = make_frame(default_case, *SHAPE)
    small_model = default_case().fit(frame[:200])
    with pytest.warns(UserWarning, match="the data has grown"):
        refitted = default_case().fit(frame, init=small_model)
    assert refitted.item_factors_.shape == default_case.get_fitted_model(*SHAPE).item_factors_.shape


def test_many_refits_match_a_fresh_fit():
    case = DEFAULT_CASES[0]
    frame = make_frame(case, *SHAPE).sample(frac=1, random_state=0)
    test, train = frame[:1000], frame[1000:]
    model = case(factors=4).fit(train[: int(0.7 * len(train))])
    for share in np.linspace(0.71, 1, 30):
        model.fit(train[: int(share * len(train))], init=model)
    assert model.score(test) == pytest.approx(case(factors=4).fit(train).score(test), rel=0.01)


def test_refit_never_brings_back_forgotten_ids(default_case, default_model):
    frame = make_frame(default_case)
    model = pickle.loads(pickle.dumps(default_model.forget(103, items="i007")))
    features = {"user": [str(user) for user in range(100, 160)], "age": list(range(60))}
    for keywords in ({}, {"user_features": features}):
        with pytest.warns(UserWarning, match="rows of 1 user and 1 item that init has forgotten"):
            model = default_case().fit(frame, init=model, **keywords)
        assert (103 in model.user_ids_, "i007" in model.item_ids_) == (False, False)
    assert 103 in default_case().fit(frame).user_ids_


def test_update_restores_a_forgotten_user(default_case, default_model):
    default_model.forget(103).update(default_case.make_interactions([103], ["i001"], [1]))
    assert 103 in default_case().fit(default_case.make_data(), init=default_model).user_ids_


@pytest.mark.filterwarnings("ignore:the data has grown")
@pytest.mark.parametrize("path", VERSION_1_FILES, ids=lambda path: path.stem)
def test_refit_starts_from_version_1_file(path):
    old = cofi_rs.load(path)
    users, items = np.meshgrid(old.user_ids_, old.item_ids_)
    is_kept = np.random.default_rng(0).random(users.size) < 0.5
    values = np.arange(is_kept.sum()) % 2 + (old.kind != "binary") * (
        1 + np.arange(is_kept.sum()) % 3
    )
    data = cofi_rs.Interactions.from_arrays(users.ravel()[is_kept], items.ravel()[is_kept], values)
    new = type(old)(**old.get_params()).fit(data, init=old)
    assert new.settings_["solver"] == old.settings_["solver"]
    assert np.isfinite(new.predict_table(new.user_ids_, new.item_ids_).values).all()


@pytest.mark.parametrize(
    ("model", "init", "message"),
    [
        (BinaryModel(), RatingModel(), "init must be of the class BinaryModel, got RatingModel"),
        (BinaryModel(), BinaryModel(solver="als"), "init was fitted with solver='als'"),
        (BinaryModel(solver="als"), BinaryModel(), "init was fitted with solver='bayes'"),
        (ImplicitModel(4), ImplicitModel(3), "init was fitted with factors=3"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_incompatible_init_is_rejected(model, init, message):
    data = DEFAULT_CASES[1].make_data()
    with pytest.raises(ValueError, match="init must be fitted"):
        model.fit(data, init=init)
    with pytest.raises(ValueError, match=message):
        model.fit(data, init=init.fit(data))


def test_initial_factors_with_ids_are_matched_by_id():
    case, keywords = DEFAULT_CASES[0], {"solver": "als", "factors": 3, "iterations": 1}
    frame = make_frame(case)
    data = add_lowest_ids(frame)
    model = case(**keywords).fit(frame).update(data[-2:])
    X, W = model.item_factors_, model.user_factors_
    frames = pd.DataFrame(X, model.item_ids_), pd.DataFrame(W, model.user_ids_)
    sorted_arrays = [table.sort_index().to_numpy() for table in frames]
    expected = collect_results(case(**keywords).fit(data, init=sorted_arrays))
    for init in ((X, W), frames):
        assert collect_results(case(**keywords).fit(data, init=init)) == expected
    with pytest.raises(ValueError, match="init has no row for item 'a'"):
        case(**keywords).fit(data, init=(frames[0][:-1], frames[1]))
    with pytest.raises(ValueError, match="init has a column 'item'"):
        case(**keywords).fit(data, init=(frames[0].reset_index(names="item"), W))


def test_unchanged_dislikes_are_no_change():
    frame = make_frame(DEFAULT_CASES[-1])
    frame.loc[::4, "value"] = -1
    model = ImplicitModel(allow_dislikes=True).fit(frame)
    assert model.fit(frame, init=model).settings_["refit"]["change"] == 0
