"""Any sequence of fit, update, forget, save and load agrees with the reference."""

import pickle
import warnings
from collections import Counter
from dataclasses import fields

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import cofi_rs
from cofi_rs import reference
from model_cases import collect_results, compute_ranking_scores, compute_raw_scores, get_history

MIN_AGGREGATE_USER_COUNT = 5
TOLERANCES = {"rtol": 1e-3, "atol": 1e-3}
users = st.integers(0, 11)
items = st.sampled_from("abcdefghi")
rows = st.lists(st.tuples(users, items, st.sampled_from([-2, -1, 1, 2])), min_size=1, max_size=30)


class ModelStateMachine(RuleBasedStateMachine):
    """`model` is saved and loaded, and `control_model` never is. Dicts hold the expected state."""

    def __init__(self, case, path):
        super().__init__()
        self.case, self.path = case, path
        keywords = {"on_duplicate": "latest"} if case.kind == "binary" else {}
        self.model, self.control_model = (case(iterations=5, **keywords) for _ in range(2))

    def record_rows(self, rows):
        """Add `rows` to the expected state, and return them as `Interactions`."""
        data = self.case.make_interactions(*zip(*rows, strict=True))
        self.items += sorted({item for _, item, _ in rows} - set(self.items))
        self.histories |= {user: self.histories.get(user, {}) for user, _, _ in sorted(rows)}
        for (user, item, _), value in zip(rows, data.values.tolist(), strict=True):
            previous_value = (
                self.histories[user].get(item, 0) if self.case.kind == "implicit" else 0
            )
            self.histories[user][item] = previous_value + value
        self.scale = min(self.scale[0], data.values.min()), max(self.scale[1], data.values.max())
        return data

    @initialize(rows=rows)
    def initialize_models(self, rows):
        self.fit(rows)

    @rule(rows=rows)
    def fit(self, rows):
        self.histories, self.items, self.scale = {}, [], (np.inf, -np.inf)
        data = self.record_rows(rows)
        with warnings.catch_warnings(action="ignore", category=cofi_rs.RepeatedPairsWarning):
            self.model.fit(data)
            self.control_model.fit(data)

    @rule(rows=rows)
    def update(self, rows):
        known_user_count, data = len(self.histories), self.record_rows(rows)
        with warnings.catch_warnings(action="ignore", category=cofi_rs.RepeatedPairsWarning):
            self.model.update(data)
            self.control_model.update(data)
        if self.case.kind == "ratings" and self.model.settings_["solver"] != "bayes":
            actual, expected = self.get_parameters(), self.solve_users_exactly()
            np.testing.assert_allclose(
                actual.compute_scores()[:, known_user_count:],
                expected.compute_scores()[:, known_user_count:],
                atol=0.01,
            )

    @rule(removed_users=st.lists(users, max_size=8))
    def forget(self, removed_users):
        removed_histories = [self.histories.pop(user, {}) for user in removed_users]
        removed_counts = Counter(item for history in removed_histories for item in history)
        retained_items = {item for history in self.histories.values() for item in history}
        self.items = [
            item
            for item in self.items
            if item in retained_items or not 0 < removed_counts[item] < MIN_AGGREGATE_USER_COUNT
        ]
        values = [value for history in self.histories.values() for value in history.values()]
        if removed_counts and values:
            self.scale = min(values), max(values)
        self.model.forget(removed_users, unknown="allow")
        self.control_model.forget(removed_users, unknown="allow")

    @rule()
    def save_and_load(self):
        self.model.save(self.path)
        self.model = cofi_rs.load(self.path)

    @rule()
    def pickle_and_unpickle(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(user=users, n=st.integers(1, 10), exclude=st.lists(items, max_size=3))
    def recommend(self, user, n, exclude):
        scores = compute_raw_scores(self.model, user)
        if user in self.histories and not self.model.settings_.get("link_weight"):
            column = self.get_parameters().compute_scores()[:, list(self.histories).index(user)]
            user_vector = self.model.user_factors_[list(self.histories).index(user)]
            if self.model.kind == "implicit" and np.abs(user_vector).max() < 1e-5:
                # A vector of rounding noise is replaced by the unknown user's.
                column = compute_raw_scores(self.model, "an unknown user")
            np.testing.assert_allclose(scores, column, **TOLERANCES)
        allowed = ~np.isin(self.items, [*self.histories.get(user, ()), *exclude])
        ranking_scores = compute_ranking_scores(self.model, user)
        expected_indices = reference.top_n(ranking_scores, n, allowed)
        ranking = self.model.recommend(user, n, exclude=exclude)
        indices = [self.items.index(item) for item in ranking["item"]]
        assert allowed[indices].all()
        assert len(set(indices)) == len(indices)
        np.testing.assert_allclose(
            ranking_scores[indices], ranking_scores[expected_indices], **TOLERANCES
        )
        expected_scores = scores[indices]
        predictions = {
            "ratings": expected_scores.clip(*self.scale),
            "binary": reference.sigmoid(expected_scores),
        }
        np.testing.assert_allclose(
            ranking["score"], predictions.get(self.case.kind, expected_scores), **TOLERANCES
        )

    @invariant()
    def check_ids_and_histories(self):
        model = self.model
        assert model.item_ids_.tolist() == self.items
        assert model.user_ids_.tolist() == list(self.histories)
        assert {user: get_history(model, user) for user in self.histories} == self.histories
        assert (
            model.item_counts_.tolist()
            == (~np.isnan(self.build_rating_matrix())).sum(axis=1).tolist()
        )

    @invariant()
    def check_results_match_control(self):
        assert collect_results(self.model) == collect_results(self.control_model)

    def build_rating_matrix(self):
        values = [[seen.get(i, np.nan) for seen in self.histories.values()] for i in self.items]
        return np.array(values, float).reshape(len(self.items), len(self.histories))

    def get_parameters(self):
        model = self.model
        return reference.Parameters(
            model.item_factors_, model.user_factors_, model.item_biases_, model.user_biases_
        )

    def solve_users_exactly(self):
        keywords = {field.name for field in fields(reference.Objective)}
        settings_used = {
            name: value for name, value in self.model.settings_.items() if name in keywords
        }
        objective = reference.Objective(self.build_rating_matrix(), "squared", **settings_used)
        return objective.solve_half_step(self.get_parameters(), "user", steps=None)


def test_random_operation_sequence_matches_reference(case, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda file: None)
    machine_settings = settings(max_examples=8, stateful_step_count=20)
    run_state_machine_as_test(
        lambda: ModelStateMachine(case, tmp_path / "model.cofi"), settings=machine_settings
    )
