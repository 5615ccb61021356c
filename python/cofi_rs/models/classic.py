"""The hyperparameters of the classic solvers (ALS, L-BFGS, Adam, gradient descent), and the fit."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from cofi_rs import _core
from cofi_rs.data.columns import Array
from cofi_rs.errors import Parameter, ParameterError
from cofi_rs.models.base import SolverResult
from cofi_rs.models.hyperparameters import (
    MAX_FACTORS,
    MAX_ITERATIONS,
    Loss,
    validate_optional,
    validate_seed,
)
from cofi_rs.models.initial_factors import InitialFactors
from cofi_rs.models.progress import ProgressCallback
from cofi_rs.models.refit import Refit
from cofi_rs.state.training_data import TrainingData
from cofi_rs.validation import validate_boolean, validate_choice, validate_integer, validate_number

DEFAULT_ITERATIONS = {"als": 20, "lbfgs": 300, "adam": 500, "gd": 2000}
SOLVERS = tuple(DEFAULT_ITERATIONS)
DEFAULT_FACTORS = 32
_STAR_RATING_STD = 1.1
_MAX_REGULARIZATION = 1e12
_MAX_LEARNING_RATE = 1e12
_SOLVERS_BY_KEYWORD = {"learning_rate": ("adam", "gd"), "exact": ("als",)}


def resolve_settings(
    keywords: dict[str, Any], solver: str, loss: Loss, init: InitialFactors | Refit | None
) -> dict[str, Any]:
    """Validate the keywords and fill in their defaults."""
    for name, solvers in _SOLVERS_BY_KEYWORD.items():
        if keywords[name] is not None and solver not in solvers:
            raise ParameterError(
                Parameter(name, keywords[name]),
                " needs ",
                Parameter("solver", solvers[0]),
                "".join(f" or {other!r}" for other in solvers[1:]),
                ", got ",
                Parameter("solver", solver),
            )
    settings: dict[str, Any] = {"solver": solver, "seed": validate_seed(keywords["seed"])}

    def add_setting(name: str, default: Any, validate: Callable[..., Any], *limits: Any) -> None:
        settings[name] = validate_optional(keywords, name, default, validate, *limits)

    factor_count = DEFAULT_FACTORS if init is None else init.factor_count
    add_setting("factors", factor_count, validate_integer, 1, MAX_FACTORS)
    add_setting("iterations", DEFAULT_ITERATIONS[solver], validate_integer, 1, MAX_ITERATIONS)
    add_setting("tol", 1e-4 if solver == "als" else 1e-6, validate_number)
    add_setting("exact", False, validate_boolean)
    add_setting("learning_rate", None, partial(validate_number, positive=True), _MAX_LEARNING_RATE)
    add_setting("penalty", "per-rating", validate_choice, ("per-rating", "constant"))
    is_per_rating = settings["penalty"] == "per-rating"
    regularization = None if is_per_rating else 1.0
    add_setting("regularization", regularization, validate_number, _MAX_REGULARIZATION)
    # The course does not regularize biases, but under the logistic loss the bias of a row whose
    # labels are all 1 would diverge.
    bias_regularization = 1.0 if loss == "logistic" else 3.0 if is_per_rating else 0.0
    add_setting("bias_regularization", bias_regularization, validate_number, _MAX_REGULARIZATION)
    settings["normalize"] = _resolve_normalization(keywords["normalize"], loss)
    for side in ("user", "item"):
        add_setting(f"{side}_bias", settings["normalize"] != side, validate_boolean)
    return settings


def _resolve_normalization(normalize: Any, loss: Loss) -> str:
    if normalize is None or normalize is False:
        return "none"
    # Labels have no mean to subtract; "global" offsets them by the logit of the positive rate.
    choices = ("global", "item", "user", "none") if loss == "squared" else ("global", "none")
    return validate_choice("normalize", "global" if normalize == "auto" else normalize, choices)


def _choose_regularization(data: TrainingData, loss: Loss, threads: int | None) -> float:
    """Return the per-rating λ = scale · min(0.12, 1.2 n^-0.2) for n ratings.

    For star ratings this is 0.12 up to 100,000 ratings and 0.05 at ten million. The loss is
    quadratic in the rating scale and the penalty is linear in it, so λ is proportional to it.
    """
    ratings = data.ratings
    scale = (ratings.compute_std(threads) or 1) / _STAR_RATING_STD if loss == "squared" else 0.4
    return float(f"{scale * min(0.12, 1.2 * math.pow(len(ratings), -0.2)):.3g}")


def run_solver(
    data: TrainingData,
    settings: dict[str, Any],
    loss: Loss,
    init: InitialFactors | Refit | None,
    threads: int | None,
    on_progress: ProgressCallback | None,
) -> SolverResult:
    vectors: tuple[Array, Array] | None
    if isinstance(init, Refit):
        vectors = init.gather_vectors(data, "item"), init.gather_vectors(data, "user")
    else:
        vectors = init.align_rows(data, settings["factors"]) if init else None
    if settings["regularization"] is None:
        settings = {**settings, "regularization": _choose_regularization(data, loss, threads)}
    objective = {
        **settings,
        "loss": loss,
        "per_rating": settings["penalty"] == "per-rating",
        "learns_bias": {"user": settings["user_bias"], "item": settings["item_bias"]},
    }
    core, costs, *_ = _core.fit_classic(
        data.ratings,
        data.compute_keys(),
        json.dumps({**settings, "objective": objective}),
        data.value_range,
        vectors,
        threads,
        on_progress,
    )
    return SolverResult(core, costs, settings)
