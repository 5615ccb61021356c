"""Compares each step of the classic solvers with the NumPy reference."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cofi_rs
from cofi_rs import Interactions, RatingModel, reference
from strategies import ARRAY_LAYOUTS, assert_close, make_problem, problems

MODEL_CLASSES = {"squared": RatingModel, "logistic": cofi_rs.BinaryModel}
SOLVERS = ["als", "lbfgs", "adam", "gd"]


def fit_model(sample, loss="squared", **keywords):
    data = Interactions.from_matrix(sample.Y, rows="items", missing_values=[])
    return MODEL_CLASSES[loss](**{"tol": 0} | keywords).fit(data, init=(sample.X, sample.W))


def build_objective(model, Y, loss="squared"):
    names = [field.name for field in dataclasses.fields(reference.Objective)][2:]
    return reference.Objective(Y, loss, **{name: model.settings_[name] for name in names})


def get_parameters(model):
    arrays = (model.item_factors_, model.user_factors_, model.item_biases_, model.user_biases_)
    return reference.Parameters(*(array.astype(float) for array in arrays))


@st.composite
def draw_cases(draw, max_size=40):
    """Draw a problem, a loss, and the model keywords that define the objective."""
    loss = draw(st.sampled_from(list(MODEL_CLASSES)))
    normalize_options = ["global", "none", *(["item", "user"] if loss == "squared" else [])]
    keywords = {
        "penalty": draw(st.sampled_from(["per-rating", "constant"])),
        "regularization": draw(st.sampled_from([0.3, 2.0])),
        "bias_regularization": draw(st.sampled_from([1.5, 0.0])),
        "normalize": draw(st.sampled_from(normalize_options)),
        "user_bias": draw(st.booleans()),
        "item_bias": draw(st.booleans()),
    }
    return draw(problems(loss, min_size=1, max_size=max_size)), loss, keywords


@pytest.mark.parametrize("exact", [False, True])
@settings(max_examples=25)
@given(case=draw_cases())
def test_als_half_steps_match_reference(simd_level, exact, case):
    sample, loss, keywords = case
    if exact:  # The reference costs O(factors³) per row.
        sample = sample._replace(X=sample.X[:, :33], W=sample.W[:, :33])
    model = fit_model(sample, loss, solver="als", iterations=1, exact=exact, **keywords)
    objective, actual = build_objective(model, sample.Y, loss), get_parameters(model)
    steps, initial = (
        None if exact else reference.CG_STEPS,
        objective.initialize_parameters(sample.X, sample.W),
    )
    item_step = objective.solve_half_step(initial, "item", None if exact else "inexact")
    user_step = objective.solve_half_step(
        initial._replace(X=actual.X, item_biases=actual.item_biases), "user", steps
    )
    assert_close(
        actual.flatten(),
        user_step._replace(X=item_step.X, item_biases=item_step.item_biases).flatten(),
        2e-3,
    )
    assert_close(model.cost_history_, [objective.compute_cost_and_gradient(actual)[0]], 1e-5)


def test_als_matches_reference_on_long_rows(simd_level):
    generator = np.random.default_rng(0)
    Y = generator.normal(3, 1, (12, 900))
    Y[generator.random(Y.shape) > np.linspace(0.05, 1, 12)[:, None]] = np.nan
    X, W = (generator.normal(0, 0.3, (row_count, 20)) for row_count in Y.shape)
    model = RatingModel(solver="als", iterations=2, tol=0)
    model.fit(Interactions.from_matrix(Y, rows="items"), init=(X, W))
    objective = build_objective(model, Y)
    expected = objective.initialize_parameters(X, W)
    for side, steps in zip(["item", "user"] * 2, ["inexact"] * 3 + [2], strict=True):
        expected = objective.solve_half_step(expected, side, steps)
    assert_close(get_parameters(model).flatten(), expected.flatten(), 2e-3)


@pytest.mark.parametrize("factors", [80, 100, 128])
def test_als_matches_reference_with_16_bit_gather_table(simd_level, factors):
    """The users' vectors take more than 2 MiB, and each is gathered 16 times."""
    generator = np.random.default_rng(0)
    Y = generator.normal(3, 1, (16, 7000))
    X, W = (generator.normal(0, 0.3, (row_count, factors)) for row_count in Y.shape)
    model = RatingModel(solver="als", iterations=1, tol=0)
    model.fit(Interactions.from_matrix(Y, rows="items"), init=(X, W))
    objective = build_objective(model, Y)
    expected = objective.solve_half_step(objective.initialize_parameters(X, W), "item", "inexact")
    assert 1e-5 < np.abs(model.item_factors_ - expected.X).max() < 5e-3


@pytest.mark.parametrize(
    ("solver", "learning_rate"), [("gd", 0.002), ("gd", None), ("adam", 0.1), ("lbfgs", None)]
)
@settings(max_examples=12)
@given(case=draw_cases())
def test_gradient_solver_iterates_match_reference(simd_level, solver, learning_rate, case):
    sample, loss, keywords = case
    model = fit_model(
        sample, loss, solver=solver, learning_rate=learning_rate, iterations=8, **keywords
    )
    objective = build_objective(model, sample.Y, loss)
    initial = objective.initialize_parameters(sample.X, sample.W)

    def cost_function(flat_vector):
        cost, gradient = objective.compute_cost_and_gradient(initial.unflatten(flat_vector))
        return cost, gradient.flatten()

    if solver == "lbfgs":
        item_scales, user_scales = (
            1 / (1 + objective.count_ratings(side)) for side in ("item", "user")
        )
        ones = np.ones(sample.X.shape[1])
        preconditioner = reference.Parameters(
            np.outer(item_scales, ones), np.outer(user_scales, ones), item_scales, user_scales
        )
        iterator = reference.lbfgs(cost_function, initial.flatten(), preconditioner.flatten())
    else:
        optimizer = reference.adam if solver == "adam" else reference.gradient_descent
        iterator = optimizer(cost_function, initial.flatten(), learning_rate)
    iterates = list(itertools.islice(iterator, 8))
    costs = [cost_function(iterate)[0] for iterate in iterates][: len(model.cost_history_)]
    assert_close(model.cost_history_[: len(costs)], costs, 1e-4)
    # L-BFGS iterates are sensitive to rounding in flat directions, so compare only their cost.
    assert_close(cost_function(get_parameters(model).flatten())[0], costs[-1], 1e-4)
    if solver != "lbfgs":
        assert_close(get_parameters(model).flatten(), iterates[-1], 5e-3)


@settings(max_examples=15)
@given(draw_cases(max_size=6))
def test_reference_gradient_matches_finite_differences(case):
    (X, W, Y), loss, keywords = case
    objective = reference.Objective(Y, loss, **keywords | {"user_bias": True, "item_bias": True})
    parameters = reference.Parameters(X, W, X[:, 0], W[:, 0])
    direction = 1e-6 * np.random.default_rng(0).normal(size=parameters.flatten().size)
    forward_cost, backward_cost = (
        objective.compute_cost_and_gradient(
            parameters.unflatten(parameters.flatten() + sign * direction)
        )[0]
        for sign in (1, -1)
    )
    directional_derivative = (
        objective.compute_cost_and_gradient(parameters)[1].flatten() @ direction
    )
    assert (forward_cost - backward_cost) / 2 == pytest.approx(
        directional_derivative, rel=1e-5, abs=1e-11
    )


@pytest.mark.parametrize("loss", MODEL_CLASSES)
@pytest.mark.parametrize("penalty", [{"regularization": 0.1}, {"penalty": "constant"}], ids=str)
def test_solvers_converge_to_same_minimum(loss, penalty):
    # At full rank, every local minimum is a global minimum.
    sample = make_problem(14, 11, 11, loss=loss)
    configurations = [{"solver": solver} for solver in ("als", "lbfgs", "gd")]
    configurations += [{"solver": "als", "exact": True}, {"solver": "adam", "learning_rate": 0.01}]
    costs = []
    for configuration in configurations:
        model = fit_model(sample, loss, iterations=3000, tol=1e-8, **penalty, **configuration)
        cost, gradient = build_objective(model, sample.Y, loss).compute_cost_and_gradient(
            get_parameters(model)
        )
        assert model.cost_history_[-1] == pytest.approx(cost, rel=1e-5)
        assert np.abs(gradient.flatten()).max() < 0.05
        costs.append(cost)
    assert costs == pytest.approx([costs[0]] * len(configurations), rel=1e-4)


@pytest.mark.parametrize("loss", MODEL_CLASSES)
@pytest.mark.parametrize("solver", ["als", "lbfgs", "gd"])
def test_cost_is_non_increasing(solver, loss):
    costs = fit_model(
        make_problem(40, 30, 5, loss=loss), loss, solver=solver, iterations=40
    ).cost_history_
    assert (np.diff(costs) <= 1e-6 * costs[0]).all()


def test_als_cost_history_records_each_iteration():
    sample = make_problem(20, 15, 3)
    # Without `exact`, the last half-step of a fit differs from the earlier ones.
    histories = [fit_model(sample, iterations=n, exact=True).cost_history_ for n in (1, 2, 3, 4)]
    assert histories[-1] == pytest.approx([costs[-1] for costs in histories], rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_solver_stops_at_tolerance(solver):
    sample = make_problem(20, 15, 3)
    loose_costs, tight_costs = (
        fit_model(sample, solver=solver, iterations=9999, tol=tol).cost_history_
        for tol in (1e-3, 1e-6)
    )
    assert len(loose_costs) < len(tight_costs) < 9999
    assert loose_costs[-1] == pytest.approx(tight_costs[-1], rel=0.1)


def test_older_course_model_matches_compute_error():
    sample = make_problem(20, 15, 3)
    course_keywords = {
        "penalty": "constant",
        "normalize": "none",
        "user_bias": False,
        "item_bias": False,
    }
    model = fit_model(
        sample,
        solver="gd",
        regularization=1.5,
        learning_rate=0.01,
        iterations=50,
        **course_keywords,
    )
    flat_vector = np.concatenate([sample.X, sample.W]).ravel()
    for _ in range(50):
        flat_vector -= 0.01 * reference.compute_error(flat_vector, sample.Y, sample.R, 1.5, 3)[1]
    assert_close(
        np.concatenate([model.item_factors_, model.user_factors_]).ravel(), flat_vector, 1e-4
    )
    assert_close(
        model.cost_history_[-1],
        cofi_rs.compute_error(flat_vector, sample.Y, sample.R, 1.5, 3)[0],
        1e-5,
    )


def test_newer_course_model_matches_adam_on_normalized_ratings():
    X, W, Y = sample = make_problem(20, 15, 3)
    course_keywords = {"penalty": "constant", "normalize": "item", "regularization": 1}
    model = fit_model(sample, solver="adam", iterations=200, **course_keywords)
    Y_norm, means = cofi_rs.normalize_ratings(Y, sample.R)
    initial = reference.Parameters(X, W, np.zeros(0), np.zeros(15))

    def cost_function(flat_vector):
        X, W, _, b = initial.unflatten(flat_vector)
        cost, *gradient = reference.cost_and_gradient(X, W, Y_norm, sample.R, b, 1)
        return cost, np.concatenate([array.ravel() for array in gradient])

    *_, flat_vector = itertools.islice(reference.adam(cost_function, initial.flatten(), 0.1), 200)
    X, W, _, b = initial.unflatten(flat_vector)
    assert_close(model.predict_table().values.T, (X @ W.T + b + means[:, None]).clip(0, 5), 1e-3)
    assert_close(model.cost_history_[-1], cost_function(flat_vector)[0], 1e-5)


@pytest.mark.parametrize("penalty", ["constant", "per-rating"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_predict_returns_item_means_for_user_without_ratings(solver, penalty):
    Y = make_problem(8, 9, 1, density=0.8).Y
    Y[:, 4] = np.nan
    model = RatingModel(solver=solver, normalize="item", penalty=penalty)
    model.fit(Interactions.from_matrix(Y, rows="items"))
    for user in (4, "unknown user"):
        assert_close(model.predict(user, range(8)), np.nanmean(Y, axis=1), 1e-6)


@pytest.mark.parametrize("layout", ARRAY_LAYOUTS)
def test_init_accepts_any_memory_layout(layout):
    sample = make_problem(6, 5, 3)
    X, W = (ARRAY_LAYOUTS[layout](array.astype(np.float32)) for array in sample[:2])
    assert_close(
        fit_model(sample._replace(X=X, W=W)).item_factors_, fit_model(sample).item_factors_, 0
    )


def test_fit_raises_on_divergence():
    with pytest.raises(ValueError, match="diverged; lower learning_rate"):
        fit_model(make_problem(20, 15, 3), solver="gd", learning_rate=10)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"penalty": "l1"}, ValueError, "penalty.*'l1'"),
        ({"normalize": "movie"}, ValueError, "normalize.*'movie'"),
        ({"user_bias": 1}, TypeError, "user_bias.*1"),
        ({"tol": -1}, ValueError, "tol.*-1"),
        ({"solver": "als", "learning_rate": 0.1}, ValueError, "learning_rate=0.1 needs solver="),
        ({"solver": "adam", "learning_rate": 0}, ValueError, "learning_rate.*0"),
        ({"solver": "adam", "exact": True}, ValueError, "exact=True needs solver='als'"),
        ({"factors": 4}, ValueError, r"init must.*\(6, 4\) and \(5, 4\).*got \(6, 3\)"),
    ],
)
def test_fit_error_names_invalid_keyword(keywords, error, message):
    with pytest.raises(error, match=message):
        fit_model(make_problem(6, 5, 3), **keywords)


@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_fit_rejects_init_that_is_not_finite_in_float32(value):
    sample = make_problem(6, 5, 3)
    sample.W[2, 1] = value
    with pytest.raises(ValueError, match=r"init\[1\]\[2, 1\]"):
        fit_model(sample)
