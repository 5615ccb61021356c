"""Negative values under `allow_dislikes=True`."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cofi_rs
from cofi_rs.cli import main
from cofi_rs.reference import implicit as reference
from event_logs import DAY, DAY_COUNT, GROUP_SIZE, START_TIME, generate_log
from model_cases import get_history

END_TIME = START_TIME + (DAY_COUNT + 1) * DAY
KEYWORDS = {"factors": 16, "alpha0": 0.2, "regularization": 0.01}
LOG = generate_log()
ALL_ITEMS = np.unique(LOG["item"])
# User 0 likes the items of the first group. These are of the fourth.
DISLIKED_ITEMS = [3 * GROUP_SIZE + offset for offset in (1, 2, 3)]


def create_rows(rows, has_times=True):
    """Return a frame of (user, item, value) rows, which follow the log in this order."""
    frame = pd.DataFrame(rows, columns=["user", "item", "value"])
    return frame.assign(time=END_TIME + np.arange(len(frame))) if has_times else frame


def fit_model(solver, has_times, extra_rows=(), allow_dislikes=True):
    log = pd.concat([LOG, create_rows(extra_rows)]) if extra_rows else LOG
    link_weight = 0.3 if solver == "hybrid" else None
    model = cofi_rs.ImplicitModel(
        **KEYWORDS, solver=solver, link_weight=link_weight, allow_dislikes=allow_dislikes
    )
    return model.fit(log if has_times else log.drop(columns="time"))


@pytest.fixture(scope="module", params=["hybrid-times", "hybrid", "als-times", "als"])
def configuration(request):
    return request.param.removesuffix("-times"), request.param.endswith("times")


@pytest.fixture(scope="module")
def plain_model(configuration):
    """It allows dislikes, but has none."""
    return fit_model(*configuration)


@pytest.fixture(scope="module")
def disliking_model(configuration):
    return fit_model(*configuration, [(0, item, -2) for item in DISLIKED_ITEMS])


def compute_group_score(scores):
    """Return the mean score of the other items of the disliked group."""
    is_similar = (ALL_ITEMS // GROUP_SIZE == 3) & ~np.isin(ALL_ITEMS, DISLIKED_ITEMS)
    return scores[is_similar].mean()


def get_scores(ranking):
    scores = pd.Series(ranking["score"], ranking["item"])
    return scores.reindex(ALL_ITEMS).to_numpy()


def test_negative_value_error_names_option():
    rows = create_rows([(1, 1, 1), (1, 2, -1)])
    model = cofi_rs.ImplicitModel().fit(rows[:1])
    for call in (
        lambda: cofi_rs.ImplicitModel().fit(rows),
        lambda: model.update(rows),
        lambda: model.recommend_for({1: -1}),
    ):
        with pytest.raises(ValueError, match="allow_dislikes=True"):
            call()


def test_fit_rejects_invalid_input():
    rows = create_rows([(1, 1, 1), (1, 1, -1)])
    with pytest.raises(ValueError, match="no pair's latest value is positive"):
        cofi_rs.ImplicitModel(allow_dislikes=True).fit(rows)
    with pytest.raises((TypeError, ValueError), match="allow_dislikes must be"):
        cofi_rs.ImplicitModel(allow_dislikes="yes").fit(rows)


def test_option_changes_nothing_without_dislikes(configuration, plain_model):
    expected = fit_model(*configuration, allow_dislikes=False)
    assert list(plain_model.recommend()) == list(expected.recommend())


def test_dislike_lowers_similar_items(configuration, plain_model, disliking_model):
    rows = create_rows([(0, item, -2) for item in DISLIKED_ITEMS], configuration[1])
    for model in (disliking_model, copy.copy(plain_model).update(rows)):
        for horizon in model.state_.horizons:
            before, after = (m.predict(0, ALL_ITEMS, horizon=horizon) for m in (plain_model, model))
            change = after - before
            assert compute_group_score(change) < min(0, change.mean())


@pytest.mark.parametrize("likes", [{}, {1: 1, 2: 1}])
def test_dislike_in_history_lowers_similar_items(plain_model, likes):
    for horizon in set(plain_model.state_.horizons) - {"next_event"}:
        before, after = (
            get_scores(plain_model.recommend_for(history, 999, exclude_seen=False, horizon=horizon))
            for history in (likes, likes | dict.fromkeys(DISLIKED_ITEMS, -1))
        )
        assert ALL_ITEMS[np.isnan(after)].tolist() == DISLIKED_ITEMS
        assert compute_group_score(after - before) < min(0, np.nanmean(after - before))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exclude_seen": False},
        {"only_seen": True},
        {"exclude_seen": False, "candidates": [*DISLIKED_ITEMS, 1]},
        {"exclude_seen": False, "candidates": {0: [*DISLIKED_ITEMS, 1]}},
        {"exclude_seen": False, "novelty": 0.5, "diversity": 0.5},
    ],
)
def test_disliked_item_is_never_recommended(disliking_model, options):
    for horizon in disliking_model.state_.horizons:
        items = disliking_model.recommend(0, 999, horizon=horizon, **options)["item"]
        assert len(items)
        assert not set(items) & set(DISLIKED_ITEMS)


def test_audience_omits_users_who_dislike_item(disliking_model):
    users = disliking_model.recommend_users(DISLIKED_ITEMS[0], 999, exclude_seen=False)["user"]
    assert set(disliking_model.user_ids_) - set(users) == {0}


def test_lists_tables_and_explanations_agree_with_pair_scores(disliking_model):
    model = disliking_model
    for horizon in model.state_.horizons:
        scores = model.predict(0, ALL_ITEMS, horizon=horizon)
        table = model.predict_table(0, horizon=horizon)
        np.testing.assert_allclose(table.values[0], scores, atol=1e-4)
        ranking = model.recommend(0, 20, exclude_seen=False, horizon=horizon)
        expected = np.sort(scores[~np.isin(ALL_ITEMS, DISLIKED_ITEMS)])[::-1][:20]
        np.testing.assert_allclose(ranking["score"], expected, atol=1e-4)
        explanation = model.explain(0, 3 * GROUP_SIZE + 10, horizon=horizon)
        assert explanation["contribution"][explanation["value"] < 0].sum() < 0
        assert abs(explanation.remainder) < 0.01


def test_query_vectors_match_reference(plain_model, disliking_model):
    model = disliking_model
    counts = np.zeros((len(model.item_ids_), len(model.user_ids_)))
    for user in range(counts.shape[1]):
        items, values = model.state_.get_history(user)
        counts[items, user] = values
    mean_query = model.get_query_vectors(-1, horizon="all_time", unknown="allow")[0, :-2]
    expected = reference.shift_queries(counts, model.item_factors_, model.user_factors_, mean_query)
    np.testing.assert_allclose(
        model.get_query_vectors(horizon="all_time")[:, :-2], expected, atol=1e-5
    )
    arrays, weights = model.state_.core.serialize()[1], np.zeros((len(counts), len(counts)))
    if "item_item.values" in arrays:
        sources = np.arange(len(counts)).repeat(np.diff(arrays["item_item.offsets"]).astype(int))
        weights[sources, arrays["item_item.indices"]] = arrays["item_item.values"]
    scores = expected @ model.item_factors_.T
    scores += reference.compute_item_item_scores(counts, weights).T
    np.testing.assert_allclose(model.predict_table(horizon="all_time").values, scores, atol=1e-4)


def test_dislikes_of_other_users_change_no_score_or_popularity(configuration, plain_model):
    rows = [(user, item, -1) for user in range(1000, 1200) for item in DISLIKED_ITEMS]
    updated_model = copy.copy(plain_model).update(create_rows(rows, configuration[1]))
    np.testing.assert_array_equal(updated_model.item_counts_, plain_model.item_counts_)
    for horizon in plain_model.state_.horizons:
        actual, expected = (
            model.predict_table([0, 1, -1], horizon=horizon).values
            for model in (updated_model, plain_model)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_fit_learns_nothing_from_dislikes(plain_model, disliking_model):
    np.testing.assert_array_equal(disliking_model.item_counts_, plain_model.item_counts_)
    assert list(disliking_model.recommend([1, -1])) == list(plain_model.recommend([1, -1]))


def test_new_item_with_only_dislikes_gains_no_score(configuration, plain_model):
    fans = np.unique(LOG["user"][LOG["item"] == 1])
    rows = create_rows([(user, 999, -1) for user in fans], configuration[1])
    model = copy.copy(plain_model).update(rows)
    assert model.predict(5000, 999, horizon="all_time", unknown="allow") == 0
    assert model.explain({1: 1}, 999, horizon="all_time").score == 0


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    values=st.lists(st.sampled_from([-2, -1, 0, 1, 3]), min_size=1, max_size=6),
    has_times=st.booleans(),
    data=st.data(),
)
def test_latest_sign_wins_for_any_batches(values, has_times, data):
    expected = 0
    for value in filter(None, values):
        expected = expected + value if expected * value > 0 else value
    rows = create_rows([(1, 1, 1), *((2, 1, value) for value in values)], has_times)
    if has_times:
        rows = rows.iloc[[0, *data.draw(st.permutations(range(1, len(rows))))]]
    fit_count = data.draw(st.integers(1, len(rows)))
    update_count = data.draw(st.integers(fit_count, len(rows)))
    model = cofi_rs.ImplicitModel(2, allow_dislikes=True).fit(rows[:fit_count])
    for batch in (rows[fit_count:update_count], rows[update_count:]):
        model = model.update(batch) if len(batch) else model
    assert get_history(model, 2).get(1, 0) == expected
    assert model.item_counts_.tolist() == [1 + (expected > 0)]


def test_dislike_retracts_earlier_likes(configuration, plain_model):
    def recommend_for(rows):
        history = create_rows([(0, *row) for row in rows], configuration[1])
        return get_scores(plain_model.recommend_for(history.assign(time=END_TIME), 999))

    np.testing.assert_array_equal(
        recommend_for([(1, 1), (130, 5), (130, -1)]), recommend_for([(1, 1), (130, -1)])
    )


def test_dislikes_survive_save_load_and_forget(disliking_model, tmp_path):
    disliking_model.save(tmp_path / "model.cofi")
    model = cofi_rs.load(tmp_path / "model.cofi")
    assert model.allow_dislikes
    assert list(model.recommend(0)) == list(disliking_model.recommend(0))
    model.forget(1, items=DISLIKED_ITEMS[0]).update(create_rows([(0, 200, -1)], False))
    listed_items = set(model.recommend(0, 999, exclude_seen=False)["item"])
    assert set(ALL_ITEMS) - listed_items == {*DISLIKED_ITEMS, 200}
    assert len(model.forget(0).recommend(0, 999)) == len(model.item_ids_)


def test_disliked_test_pair_is_not_hit(plain_model):
    first, second = plain_model.recommend(0, 2, horizon="all_time")["item"]
    test = create_rows([(0, first, 1), (0, first, -1), (0, second, -1), (0, second, 1)])
    assert cofi_rs.evaluate(plain_model, test, k=2, horizon="all_time")["mrr"] == 0.5


def test_command_line_takes_dislikes_from_event_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    events = pd.concat([LOG.assign(value="play"), create_rows([(0, 130, "down")])])
    events.to_csv("events.csv", index=False)
    fit_command = "fit events.csv --value value --event-weights play=1,down=-1 -o model.cofi"
    assert main([*fit_command.split(), "--kind", "implicit"]) == 1
    assert "--allow-dislikes" in capsys.readouterr().err
    assert main([*fit_command.split(), "--allow-dislikes"]) == 0
    for query in ("--user 0", "--rate 1 --rate 130=-1 --horizon next_event"):
        assert main(f"recommend model.cofi -n 999 --include-seen --format csv {query}".split()) == 0
        rows = capsys.readouterr().out.splitlines()[1:]
        assert set(ALL_ITEMS) - {int(row.split(",")[-3]) for row in rows} == {130}
