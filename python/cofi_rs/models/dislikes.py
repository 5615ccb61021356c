"""Fitting implicit feedback that has dislikes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cofi_rs import _core
from cofi_rs.models.base import SolverResult
from cofi_rs.state.training_data import TrainingData


def fit_with_dislikes(
    data: TrainingData, run_solver: Callable[[TrainingData], SolverResult], threads: int | None
) -> SolverResult:
    """Run the solver on the likes of `data`, and give its model the histories with dislikes."""
    likes = data.ratings
    if isinstance(likes, _core.Ratings):  # A cluster's workers have selected the likes already.
        likes = _core.select_likes(likes, threads)
    if not len(likes):
        raise ValueError("no pair's latest value is positive, so there is nothing to learn from")
    result = run_solver(replace(data, ratings=likes))
    return result._replace(
        core=_core.attach_dislikes(result.core, data.ratings),
        settings=result.settings | {"allow_dislikes": True},
    )
