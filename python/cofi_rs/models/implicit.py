"""The model for implicit feedback."""

from __future__ import annotations

import json
import math
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from cofi_rs import _core
from cofi_rs.errors import Parameter, ParameterError, ParameterWarning, warn_at_caller
from cofi_rs.features.side_features import collect_feature_tables
from cofi_rs.models.base import Model, SolverResult
from cofi_rs.models.dislikes import fit_with_dislikes
from cofi_rs.models.hyperparameters import (
    MAX_FACTORS,
    MAX_ITERATIONS,
    validate_optional,
    validate_seed,
)
from cofi_rs.models.initial_factors import InitialFactors
from cofi_rs.models.progress import ProgressCallback, report_progress
from cofi_rs.models.refit import Refit
from cofi_rs.state.training_data import TrainingData
from cofi_rs.state.value_policy import ImplicitValuePolicy
from cofi_rs.validation import (
    validate_boolean,
    validate_choice,
    validate_integer,
    validate_number,
)

DEFAULT_ALS_ALPHA0 = 0.1
_MAX_HYPERPARAMETER = 1e6
_MIN_ALPHA0 = 1 / _MAX_HYPERPARAMETER


class ImplicitModel(Model):
    """Ranks items from plays, purchases or clicks: data with no ratings.

    A score is the dot product of iALS factors, plus sparse item-item scores from the items in the
    user's history. A keyword that is None is chosen from the data; `settings_` shows the choices.

    If the data has times, the model also learns recency, trends, transitions and repeats, and by
    default predicts the next period. See `horizon` in `recommend`.

    Parameters
    ----------
    factors : int, optional
        By default from 8 to 256, by the size of the data.
    solver : {"hybrid", "als"}, optional
        "hybrid", the default, adds item-item weights and down-weights active users and popular
        items. "als" is plain iALS: it ignores times, and with a `regularization` it runs no search.
    regularization : float, optional
        A row's penalty is this times (its count + `alpha0` × the size of the other side).
    alpha0 : float, optional
        The weight of the squared score of every (user, item) pair; an observed one has about 1.
    link_weight : float, optional
        The top item-item scores relative to the top factor scores. 0 fits no item-item weights.
    allow_dislikes : bool
        A negative value is a dislike: it lowers similar items, and its item is never recommended to
        that user. Of a pair's likes and dislikes, the latest sign counts.
    iterations : int, optional
        10 by default.
    seed : int
    threads : int, optional
        By default every core. It never changes the result.
    progress : bool or callable, optional
        A callable receives the number of completed iterations, their total and the cost.
    tol : float, optional
        Stop early once the cost changes by less than this fraction. By default never.
    exact : bool, optional
        Solve each row by Cholesky instead of conjugate gradient.

    Examples
    --------
    >>> from cofi_rs import ImplicitModel, Interactions
    >>> baskets = Interactions.from_arrays([1, 1, 2, 2, 3], ["tea", "pot", "tea", "pot", "gin"])
    >>> ImplicitModel().fit(baskets).recommend_for(["tea"], n=1)["item"].tolist()
    ['pot']
    """

    kind = "implicit"
    value_policy = ImplicitValuePolicy()

    def __init__(
        self,
        factors: int | None = None,
        *,
        solver: Literal["hybrid", "als"] | None = None,
        regularization: float | None = None,
        alpha0: float | None = None,
        link_weight: float | None = None,
        allow_dislikes: bool = False,
        iterations: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | ProgressCallback | None = None,
        tol: float | None = None,
        exact: bool | None = None,
    ) -> None:
        self.factors = factors
        self.solver = solver
        self.regularization = regularization
        self.alpha0 = alpha0
        self.link_weight = link_weight
        self.allow_dislikes = allow_dislikes
        self.iterations = iterations
        self.seed = seed
        self.threads = threads
        self.progress = progress
        self.tol = tol
        self.exact = exact

    @property
    def reference_time_(self) -> np.datetime64 | float | None:
        """The time at which "next_period" starts: that of the newest events, without outliers.

        A UTC datetime if the data's times are dates or epoch numbers, and otherwise a number in
        their unit. None for a model that ignores times.
        """
        state = self.state_
        offset = state.core.reference_time
        return None if offset is None or not state.time_scale else state.time_scale.to_time(offset)

    def fit(
        self,
        data: Any,
        *,
        item_features: Any = None,
        user_features: Any = None,
        init: Any = None,
        client: Any = None,
    ) -> Self:
        """Fit to `data`, keeping only the item metadata. A failed fit changes nothing.

        Parameters
        ----------
        data : Interactions, path or dataframe
            Events, counts or weights in any unit; the values of a repeated pair are summed. A
            value of 0 is equivalent to a missing row.
        item_features, user_features : dataframe, optional
            As for `RatingModel.fit`. An id without events joins the model by its features alone.
        init : model or (X, W), optional
            A fitted model of this class to start from, which may be this one. Ids are matched, and
            may be new or gone. The refit is faster than a fresh fit, keeps the lists and the
            vectors close to the model's, and drops the rows of the ids that it has forgotten.
            Or initial factors: a row for each item, and for each user, in the order of their sorted
            ids unless they are a frame's index.
        client : distributed.Client, optional
            Train on this Dask cluster. `data` is then a Dask dataframe or a directory of Parquet
            files, and the model keeps no histories.
        """
        threads, init = self.thread_count, self._resolve_init(init)
        refit = init if isinstance(init, Refit) else None
        settings = _resolve_settings(self.get_params())
        if refit:
            refit.validate_settings(settings["solver"], settings["factors"])
        tables = collect_feature_tables(user_features, item_features)
        allow_dislikes = validate_boolean("allow_dislikes", self.allow_dislikes)
        value_settings = {"allow_dislikes": allow_dislikes}
        with (
            report_progress(self.progress) as on_progress,
            self._open_training_data(data, tables, client, value_settings, refit) as training_data,
        ):

            def run_solver(likes: TrainingData) -> SolverResult:
                return _run_solver(likes, settings, init, threads, on_progress)

            if allow_dislikes:
                result = fit_with_dislikes(training_data, run_solver, threads)
            else:
                result = run_solver(training_data)
            self._store_fit(training_data, result, refit)
        return self


def _resolve_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Validate the keywords. The hyperparameter search chooses those that remain None."""
    resolve = partial(validate_optional, keywords)
    settings = {
        "solver": resolve("solver", "hybrid", validate_choice, ("hybrid", "als")),
        "factors": resolve("factors", None, validate_integer, 1, MAX_FACTORS),
        "regularization": resolve("regularization", None, validate_number, _MAX_HYPERPARAMETER),
        "alpha0": resolve("alpha0", None, _validate_alpha0),
        "link_weight": resolve("link_weight", None, validate_number, _MAX_HYPERPARAMETER),
        "iterations": resolve("iterations", 10, validate_integer, 1, MAX_ITERATIONS),
        "tol": resolve("tol", 0.0, validate_number),
        "exact": resolve("exact", False, validate_boolean),
        "seed": validate_seed(keywords["seed"]),
    }
    if settings["solver"] == "als":
        if settings["link_weight"]:
            raise ParameterError(
                Parameter("link_weight", keywords["link_weight"]),
                " needs ",
                Parameter("solver", "hybrid"),
                ", got ",
                Parameter("solver", "als"),
            )
        settings["link_weight"] = 0.0
        if settings["regularization"] is not None and settings["alpha0"] is None:
            settings["alpha0"] = DEFAULT_ALS_ALPHA0
    return settings


def _validate_alpha0(name: str, value: object) -> float:
    if (alpha0 := validate_number(name, value, _MAX_HYPERPARAMETER)) < _MIN_ALPHA0:
        raise ParameterError(
            Parameter(name, is_subject=True), f" must be at least {_MIN_ALPHA0:g}, got {value!r}"
        )
    return alpha0


def _run_solver(
    data: TrainingData,
    settings: dict[str, Any],
    init: InitialFactors | Refit | None,
    threads: int | None,
    on_progress: ProgressCallback | None,
) -> SolverResult:
    fixed_settings = {name: value for name, value in settings.items() if value is not None}
    refit, factors = (init, None) if isinstance(init, Refit) else (None, init)
    if settings["factors"] is None:
        factor_count = factors.factor_count if factors else _choose_factor_count(data)
        settings = settings | {"factors": factor_count}
    core, costs, chosen_json, feature_effects = _core.fit_implicit(
        data.ratings,
        data.compute_keys(),
        data.feature_matrices,
        json.dumps(settings),
        factors.align_rows(data, settings["factors"]) if factors else None,
        threads,
        on_progress,
        refit.build_core_argument(data, settings) if refit else None,
    )
    if settings["regularization"]:
        _warn_if_factors_are_zero(core, settings["regularization"])
    settings = settings | json.loads(chosen_json) | fixed_settings
    return SolverResult(core, costs, settings, feature_effects)


def _choose_factor_count(data: TrainingData) -> int:
    """Return a power of two from 8 to 256, limited by the data's size and by the fit's cost."""
    entry_count, row_count = max(len(data.ratings), 1), len(data.users) + len(data.items)
    cost_limit = max(64, min(1.25e9 / entry_count, 5e7 / row_count))
    data_limit = min(math.sqrt(entry_count) / 2, len(data.users), len(data.items))
    return 1 << int(math.log2(max(8, min(data_limit, cost_limit, 256))))


def _warn_if_factors_are_zero(core: _core.Model, regularization: float) -> None:
    vectors = core.get_vectors("item")
    if max(vectors.max(), -vectors.min()) < 1e-9:
        warning = ParameterWarning(
            Parameter("regularization", regularization),
            " shrank all factors to zero, so all items have the same factor score; the penalty "
            "grows with the number of users and items: lower it, or omit it to have it searched",
        )
        warn_at_caller(warning)
