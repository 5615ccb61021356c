"""The hyperparameters of the default solver, Bayesian matrix factorization, and its fit."""

from __future__ import annotations

import json
from typing import Any

from cofi_rs import _core
from cofi_rs.models.base import SolverResult
from cofi_rs.models.hyperparameters import (
    MAX_FACTORS,
    MAX_ITERATIONS,
    Loss,
    validate_optional,
    validate_seed,
)
from cofi_rs.models.progress import ProgressCallback
from cofi_rs.models.refit import Refit
from cofi_rs.state.training_data import TrainingData
from cofi_rs.validation import validate_integer

KEYWORDS = ("factors", "solver", "iterations", "seed", "threads", "progress", "rank_by")
"""The constructor keywords that this solver accepts. All others select a classic solver."""


def resolve_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Validate the keywords. The solver chooses `factors` and `iterations` where they are None."""
    limits = {"factors": MAX_FACTORS, "iterations": MAX_ITERATIONS}
    sizes = {
        name: validate_optional(keywords, name, None, validate_integer, 1, maximum)
        for name, maximum in limits.items()
    }
    return {"solver": "bayes", "seed": validate_seed(keywords["seed"]), **sizes}


def run_solver(
    data: TrainingData,
    settings: dict[str, Any],
    loss: Loss,
    refit: Refit | None,
    threads: int | None,
    on_progress: ProgressCallback | None,
) -> SolverResult:
    core, costs, chosen_json, feature_effects = _core.fit_bayes(
        data.ratings,
        data.compute_keys(),
        data.feature_matrices,
        json.dumps({**settings, "loss": loss}),
        data.value_range,
        threads,
        on_progress,
        refit.build_core_argument(data, settings) if refit else None,
    )
    return SolverResult(core, costs, settings | json.loads(chosen_json), feature_effects)
