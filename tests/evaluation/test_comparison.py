"""Other systems' lists, per-user results, intervals, segments and paired differences."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold

import cofi_rs
from cofi_rs import Interactions, compare_evaluations, evaluate, evaluate_recommendations
from cofi_rs.metrics import UserTotals
from cofi_rs.metrics.user_totals import compute_interval, resample_metrics

RATINGS = cofi_rs.datasets.example()


@pytest.mark.parametrize("source", ["ranking", "polars", "scores", "csv", "parquet"])
def test_own_lists_score_as_evaluate_does(shop_problem, source, tmp_path):
    model, train, test = shop_problem
    ranking = model.recommend()
    frame = ranking.to_pandas().sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "lists.csv", index=False)
    frame.to_parquet(tmp_path / "lists.parquet")
    sources = {
        "ranking": ranking,
        "polars": ranking.to_polars(),
        "scores": frame.drop(columns="rank").rename(columns={"user": "customer_id"}),
    }
    lists = sources.get(source, tmp_path / f"lists.{source}")
    expected = evaluate(model, test, [5, 10])
    for training_data in (train, model):
        actual = evaluate_recommendations(lists, test, [5, 10], train=training_data)
        assert (actual, actual.baselines) == (expected, expected.baselines)


def test_missing_list_scores_zero_and_repeated_item_hits_once():
    test = Interactions.from_arrays([1, 1, 2], ["A", "007", "A"])
    lists = {"user": [1, 1, 1, 1, 9], "item": ["X", "A", "A", "007", "A"], "rank": [0, 1, 2, 3, 0]}
    result = evaluate_recommendations(lists, test, 4)
    assert result.per_user_metrics["precision"].tolist() == [0.5, 0]
    assert (result["mrr"], result["map"]) == (0.25, (1 / 2 + 2 / 4) / 2 / 2)
    assert "Without a list, and scored 0: 1 user." in str(result)
    assert "coverage" not in result
    with pytest.raises(ValueError, match="pass train="):
        _ = result.by_user_activity


@pytest.mark.parametrize(
    ("lists", "error", "message"),
    [
        ({"user": [1], "item": [1]}, ValueError, "no rank among 'user', 'item'"),
        ({"user": [1], "rank": [1]}, ValueError, "no item among"),
        ({"user": [1, 1], "item": [1, 2], "rank": [1, None]}, ValueError, "rank .* row 1"),
        ({"user": [1, 1], "item": [1], "rank": [1]}, ValueError, "equally long"),
        ({"user": ["u1"], "item": [1], "rank": [1]}, ValueError, "none of the users"),
        ([(1, 1, 1)], TypeError, "must be a dataframe"),
    ],
)
def test_invalid_lists_are_rejected(lists, error, message):
    with pytest.raises(error, match=message):
        evaluate_recommendations(lists, Interactions.from_arrays([1], [1]))


def test_several_cutoffs_match_single_ones(shop_problem):
    model, _, test = shop_problem
    singles = {k: evaluate(model, test, k) for k in (3, 10)}
    expected = {f"{name}@{k}": singles[k][name] for k in singles for name in singles[k]}
    assert dict(evaluate(model, test, [10, 3])) == expected
    assert singles[3]["ndcg@3"] == singles[3]["ndcg"]
    assert "ndcg@10" not in singles[3]


def test_users_and_segments_aggregate_to_overall_metrics(shop_problem):
    model, train, test = shop_problem
    result = evaluate(model, test, exclude_seen=False)
    users = result.per_user_metrics.to_pandas().set_index("user")
    assert users.mean().to_dict() == pytest.approx({name: result[name] for name in users})
    lengths = train.to_pandas().groupby("user").item.nunique()[users.index]
    activity = result.by_user_activity.to_pandas().set_index("history_length")
    assert activity.ndcg["4 to 15"] == pytest.approx(users.ndcg[lengths.between(4, 15)].mean())
    assert activity.users.sum() == len(users)

    item_counts = pd.Series(model.item_counts_, model.item_ids_)
    segment_items = item_counts.index[item_counts.between(16, 63)]
    lists = model.recommend(users.index, exclude_seen=False).to_pandas()
    pairs = test.to_pandas().drop_duplicates(["user", "item"])
    pairs = pairs[pairs.item.isin(segment_items)]
    segment = result.by_item_popularity.to_pandas().set_index("user_count").loc["16 to 63"]
    assert segment.recall == pytest.approx(len(pairs.merge(lists)) / len(pairs))
    assert segment.list_share == pytest.approx(lists.item.isin(segment_items).mean())


@pytest.mark.parametrize("user_count", [500, 20_000])
def test_bootstrap_interval_matches_normal_approximation(user_count):
    values = np.random.default_rng(1).random(user_count)
    samples = resample_metrics({"mean": UserTotals(values, np.ones(user_count))})
    low, high = compute_interval(samples["mean"])
    assert low < values.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * values.std() / user_count**0.5, rel=0.12)


def test_comparison_is_paired(shop_problem):
    model, _, test = shop_problem
    result = evaluate(model, test, [5, 10], exclude_seen=False)
    assert set(compare_evaluations(result, result).confidence_intervals.values()) == {(0, 0)}
    comparison = compare_evaluations(result, result.baselines["popularity"])
    assert comparison["ndcg@10"] == result["ndcg@10"] - result.baseline["ndcg@10"]
    low, high = comparison.confidence_intervals["ndcg@10"]
    assert 0 < low < comparison["ndcg@10"] < high
    assert f"{low:+.4f} to {high:+.4f}" in str(comparison)
    assert comparison.to_pandas()["difference"].tolist() == list(comparison.values())


def test_comparison_aligns_cutoffs_and_relevance(shop_problem):
    model, _, test = shop_problem
    result = evaluate(model, test, [5, 10])
    other = evaluate_recommendations(model.recommend(), test, 10)
    assert other["recall"] < result["recall@10"]  # Without `train`, seen items are relevant.
    comparison = compare_evaluations(result, other)
    assert set(comparison.values()) == {0}
    assert comparison.other["ndcg@10"] == result["ndcg@10"]
    assert "that they share" in str(comparison)
    with pytest.raises(ValueError, match="no metric in common"):
        compare_evaluations(result, evaluate(model, test, 3))
    with pytest.raises(ValueError, match="same test set"):
        compare_evaluations(result, evaluate(model, test.take(slice(1, None))))


def test_pointwise_metrics_have_intervals_and_scores():
    train, test = cofi_rs.split(RATINGS, 0.2)
    model = cofi_rs.RatingModel().fit(train)
    result = evaluate(model, test)
    low, high = result.confidence_intervals["rmse"]
    assert low < result["rmse"] < high
    comparison = compare_evaluations(result, result.baselines["popularity"])
    assert comparison.confidence_intervals["rmse"][1] < 0
    assert model.score(test) == -result["rmse"]
    likes = test.to_pandas().eval("value = value >= 4")
    model = cofi_rs.BinaryModel(2).fit(likes)
    assert model.score(likes) == -evaluate(model, likes)["log_loss"]


def test_grid_search_needs_no_scorer():
    grid, folds = {"regularization": [1000, 0.05]}, KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(cofi_rs.RatingModel(4, solver="als"), grid, cv=folds)
    assert search.fit(RATINGS.to_pandas()).best_params_ == {"regularization": 0.05}
    expected_score = search.best_score_
    assert search.fit(RATINGS).best_score_ == expected_score


def test_interactions_reject_iteration_and_column_index():
    with pytest.raises(TypeError, match="not iterable"):
        list(RATINGS)
    with pytest.raises(IndexError, match="one dimension"):
        RATINGS[0, 1]
    with pytest.raises(TypeError, match="to_dict"):
        RATINGS["user"]
