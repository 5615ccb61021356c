"""Explanations of temporal scores."""

import numpy as np
import pytest

from event_logs import ITEM_COUNT, TRENDING_ITEM, USER_COUNT, get_staple, get_successor


def get_main_reason(explanation):
    reasons = dict(zip(explanation["item"], explanation["contribution"], strict=True))
    reasons |= explanation.baseline_terms
    del reasons["offset"]
    return max(reasons, key=reasons.get)


@pytest.mark.parametrize("user", [0, 11, -1], ids=["first", "other", "unknown"])
def test_parts_sum_to_the_score_inside_and_outside_the_pool(model, horizon, user):
    items = [*range(ITEM_COUNT), -1]
    for item, score in zip(items, model.predict(user, items, horizon=horizon), strict=True):
        explanation = model.explain(user, item, horizon=horizon)
        assert explanation.score == pytest.approx(score, abs=1e-5)
        assert explanation.baseline == pytest.approx(
            sum(explanation.baseline_terms.values()), abs=1e-4
        )
        assert abs(explanation.remainder) < 1e-3


def test_staple_is_explained_as_a_repeat(model):
    users = range(0, USER_COUNT, 10)
    reasons = [get_main_reason(model.explain(user, get_staple(user))) for user in users]
    assert reasons.count("repeat") > 0.9 * len(users)


def test_trending_item_is_explained_as_a_trend(model, log):
    users = sorted(set(range(40)) - set(log["user"][log["item"] == TRENDING_ITEM]))
    explanations = [model.explain(user, TRENDING_ITEM) for user in users]
    assert [*map(get_main_reason, explanations)].count("trend") > 0.8 * len(users)
    assert not any("repeat" in explanation.baseline_terms for explanation in explanations)
    assert "trend" in str(explanations[0])


def test_successor_is_explained_by_the_last_item(model):
    items = np.arange(10, ITEM_COUNT, 10)
    explanations = [
        model.explain([1, 2, item], get_successor(item), horizon="next_event") for item in items
    ]
    assert (
        np.mean([get_main_reason(e) == i for e, i in zip(explanations, items, strict=True)]) > 0.9
    )
