"""`evaluate` with list rules."""

import copy

import numpy as np
import pytest

import cofi_rs


@pytest.fixture(scope="module")
def model(shop_problem):
    items = shop_problem[0].item_ids_
    metadata = {"item": items, "category": items % 4, "in_stock": items < 20}
    return copy.copy(shop_problem[0]).update_item_metadata(metadata)


@pytest.mark.parametrize(
    "rules",
    [
        {"where": {"in_stock": True}},
        {"max_items_per_group": {"category": 1}},
        {"min_users_per_item": 35},
        {"only_seen": True},
        {"diversity": 0.9},
        {"where": {"category": [0, 1]}, "max_items_per_group": {"category": 2}, "exclude": [4]},
    ],
)
def test_recall_is_that_of_recommend_with_same_rules(model, shop_problem, rules):
    test, options = shop_problem[2], {"exclude_seen": False, "horizon": "next_period"}
    relevant_items = test.to_pandas().groupby("user")["item"].agg(set)
    recalls = [
        len(items & set(model.recommend(user, **options, **rules)["item"].tolist())) / len(items)
        for user, items in relevant_items.items()
    ]
    recall = cofi_rs.evaluate(model, test, **options, **rules)["recall"]
    assert recall == pytest.approx(np.mean(recalls))
    assert recall != cofi_rs.evaluate(model, test, **options)["recall"]


def test_where_applies_to_baselines(model, shop_problem):
    result = cofi_rs.evaluate(
        model, shop_problem[2], k=30, exclude_seen=False, where={"in_stock": True}
    )
    for system in (result, *result.baselines.values()):
        assert system["coverage"] == pytest.approx(20 / len(model.item_ids_))
