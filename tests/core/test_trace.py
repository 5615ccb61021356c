"""The trace of parallel regions that benches/many_cores.py reads."""

import json

import numpy as np

from cofi_rs import Interactions, RatingModel, _core


def test_trace_records_consecutive_tasks_and_keeps_results():
    data = Interactions.from_matrix(np.random.default_rng(0).normal(3, 1, (300, 200)), rows="items")
    model = RatingModel(4, solver="als", iterations=2, tol=0, threads=4)
    expected_factors = model.fit(data).user_factors_
    _core.start_trace()
    try:
        model.fit(data)
    finally:
        regions = json.loads(_core.stop_trace())
    np.testing.assert_array_equal(model.user_factors_, expected_factors)

    # Two half-steps for each iteration, and one for the final cost.
    half_steps = [region for region in regions if "step.rs" in region["location"]]
    assert len(half_steps) == 5
    times = np.concatenate([region["task_intervals"] for region in half_steps]).ravel()
    assert len(times) > 100
    assert (np.diff(times) >= 0).all()
    model.fit(data)
    assert json.loads(_core.stop_trace()) == []
