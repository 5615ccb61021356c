"""The vectors for an external inner-product index."""

import numpy as np
import pytest

import cofi_rs
from event_logs import HORIZONS, fit_model, generate_log
from model_cases import compute_ranking_scores, get_history


def sum_sparse_scores(model, user):
    """Return the item-item scores of `user`, from the stored weights and the plain formula."""
    arrays = model.state_.core.serialize()[1]
    scores = np.zeros(len(model.item_ids_))
    if "item_item.values" in arrays:
        items, values = model.state_.get_history(model.state_.users.find_one(user))
        strengths = np.sqrt(np.log2(1 + values / np.exp(np.log(values).mean())))
        for item, strength in zip(items, strengths, strict=True):
            row = slice(*arrays["item_item.offsets"][item : item + 2])
            scores[arrays["item_item.indices"][row]] += strength * arrays["item_item.values"][row]
    return scores


def test_inner_product_plus_sparse_part_equals_ranking_score(case):
    model = case(**({} if case.kind == "implicit" else {"rank_by": "prediction"}))
    model.fit(case.make_data())
    items, queries = model.get_item_vectors(), model.get_query_vectors()
    assert (items.dtype, queries.dtype) == (np.float32, np.float32)
    assert items.flags.c_contiguous
    assert items.shape == (len(model.item_ids_), model.item_factors_.shape[1] + 2)
    for row, user in enumerate(model.user_ids_[:3]):
        scores = items @ queries[row] + sum_sparse_scores(model, user)
        np.testing.assert_allclose(scores, compute_ranking_scores(model, user), atol=1e-4)


def test_unknown_user_has_vector_of_fallback_ranking(default_model):
    with pytest.warns(cofi_rs.UnknownIdWarning, match="unknown users: -1"):
        [query] = default_model.get_query_vectors(-1)
    expected = compute_ranking_scores(default_model, -1)
    np.testing.assert_allclose(default_model.get_item_vectors() @ query, expected, atol=1e-4)


def test_rows_follow_requested_ids(default_model):
    model, rows = default_model, [5, 0, 5]
    for get_vectors, ids in (
        (model.get_item_vectors, model.item_ids_),
        (model.get_query_vectors, model.user_ids_),
    ):
        np.testing.assert_array_equal(get_vectors(ids[rows]), get_vectors()[rows])
        assert get_vectors([]).shape == (0, get_vectors().shape[1])


def test_history_vectors_reproduce_fold_in_scores(case):
    model = case(**({"link_weight": 0} if case.kind == "implicit" else {"rank_by": "prediction"}))
    model.fit(case.make_data())
    histories = [get_history(model, 100), {}, get_history(model, 101)]
    scores = model.get_query_vectors(histories=histories) @ model.get_item_vectors().T
    expected = [compute_ranking_scores(model, history) for history in histories]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert model.get_query_vectors(histories=[]).shape == (0, model.get_item_vectors().shape[1])


@pytest.mark.parametrize("horizon", HORIZONS)
def test_horizon_vectors_equal_scores_of_items_without_sparse_part(horizon):
    model = fit_model(generate_log())
    [query] = model.get_query_vectors(histories=[[1]], horizon=horizon)
    ranking = model.recommend_for([1], len(model.item_ids_), horizon=horizon)
    dense_scores = model.get_item_vectors(ranking["item"], horizon=horizon) @ query
    # The others are in the reranked pool, or are targets of the item's transitions.
    assert np.isclose(dense_scores, ranking["score"], atol=1e-4).mean() > 0.2


@pytest.mark.parametrize("histories", [["i001", "i002"], {"i001": 1}, "i001", 5])
def test_single_history_is_rejected(default_model, histories):
    with pytest.raises(TypeError, match="histories must be a list of histories"):
        default_model.get_query_vectors(histories=histories)


def test_users_and_histories_are_mutually_exclusive(default_model):
    with pytest.raises(TypeError, match="either users= or histories="):
        default_model.get_query_vectors(100, histories=[{}])
