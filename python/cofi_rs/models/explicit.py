"""The keywords and solver selection that `RatingModel` and `BinaryModel` share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from cofi_rs.errors import Parameter, ParameterError
from cofi_rs.features.side_features import Side, collect_feature_tables
from cofi_rs.models import bayes, classic
from cofi_rs.models.base import Model
from cofi_rs.models.hyperparameters import Loss
from cofi_rs.models.initial_factors import InitialFactors
from cofi_rs.models.progress import ProgressCallback, report_progress
from cofi_rs.models.rank_by import RankBy, resolve_rank_by
from cofi_rs.models.refit import Refit
from cofi_rs.state.rating_range import validate_rating_scale
from cofi_rs.state.value_policy import MAX_ABSOLUTE_VALUE
from cofi_rs.validation import validate_choice

_VALUE_KEYWORDS = {"rating_scale": "RatingModel", "on_duplicate": "BinaryModel"}
"""The keywords that describe the values, and the model that each applies to."""


class ExplicitModel(Model):
    """A model that learns from observed entries only."""

    _loss: ClassVar[Loss]

    def __init__(
        self,
        factors: int | None = None,
        *,
        solver: Literal["bayes", "als", "lbfgs", "adam", "gd"] | None = None,
        rating_scale: tuple[float, float] | None = None,
        on_duplicate: Literal["latest", "count"] | None = None,
        rank_by: RankBy | None = None,
        regularization: float | None = None,
        iterations: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | ProgressCallback | None = None,
        penalty: Literal["per-rating", "constant"] | None = None,
        bias_regularization: float | None = None,
        normalize: Literal["auto", "global", "item", "user", "none"] | None = "auto",
        user_bias: bool | None = None,
        item_bias: bool | None = None,
        learning_rate: float | None = None,
        tol: float | None = None,
        exact: bool | None = None,
    ) -> None:
        self.factors = factors
        self.solver = solver
        self.rating_scale = rating_scale
        self.on_duplicate = on_duplicate
        self.rank_by = rank_by
        self.regularization = regularization
        self.iterations = iterations
        self.seed = seed
        self.threads = threads
        self.progress = progress
        self.penalty = penalty
        self.bias_regularization = bias_regularization
        self.normalize = normalize
        self.user_bias = user_bias
        self.item_bias = item_bias
        self.learning_rate = learning_rate
        self.tol = tol
        self.exact = exact

    @property
    def rank_by_(self) -> RankBy:
        """The order of the fitted model's lists."""
        return "relevance" if self.state_.core.has_relevance else "prediction"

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
            Among duplicate (user, item) rows the latest counts: by time, or else by position.
            `BinaryModel` can count them all; see its `on_duplicate`.
        item_features, user_features : dataframe, optional
            An "item" or "user" id column, and any columns of numbers, dates, categories, tags,
            text or embeddings. Cells and whole rows may be missing. An id without ratings joins the
            model by its features alone.
        init : model or (X, W), optional
            A fitted model of this class to start from, which may be this one. Ids are matched, and
            may be new or gone. The refit is faster than a fresh fit, keeps the lists and the
            vectors close to the model's, and drops the rows of the ids that it has forgotten.
            Or initial factors for a classic solver: a row for each item, and for each user, in
            the order of their sorted ids unless they are a frame's index.
        client : distributed.Client, optional
            Train on this Dask cluster, with "bayes" or "als". `data` is then a Dask dataframe or a
            directory of Parquet files, and the model keeps no histories.
        """
        threads, init = self.thread_count, self._resolve_init(init)
        refit = init if isinstance(init, Refit) else None
        keywords, tables = self.get_params(), collect_feature_tables(user_features, item_features)
        solver = self._select_solver(
            has_init=isinstance(init, InitialFactors), feature_sides=list(tables)
        )
        if solver == "bayes":
            settings = bayes.resolve_settings(keywords)
        else:
            settings = classic.resolve_settings(keywords, solver, self._loss, init)
        if refit:
            refit.validate_settings(solver, settings["factors"])
        settings |= self._resolve_value_settings(solver)
        if client is not None and solver not in ("bayes", "als"):
            raise ParameterError(
                Parameter("solver", solver),
                " cannot run on a cluster: pass ",
                Parameter("solver", "als"),
                ", which minimizes the same cost",
            )
        settings["rank_by"] = resolve_rank_by(self.rank_by, solver)
        with (
            report_progress(self.progress) as on_progress,
            self._open_training_data(data, tables, client, settings, refit) as indexed_data,
        ):
            value_range = settings.get("rating_scale", indexed_data.value_range)
            training_data = replace(indexed_data, value_range=tuple(value_range))
            if solver == "bayes":
                result = bayes.run_solver(
                    training_data, settings, self._loss, refit, threads, on_progress
                )
            else:
                result = classic.run_solver(
                    training_data, settings, self._loss, init, threads, on_progress
                )
            self._store_fit(training_data, result, refit)
        return self

    def _resolve_value_settings(self, solver: str) -> dict[str, Any]:
        """Validate those of `_VALUE_KEYWORDS` that are not None, and return them."""
        for name, model_name in _VALUE_KEYWORDS.items():
            if getattr(self, name) is not None and model_name != self.value_policy.model_name:
                raise ParameterError(
                    Parameter(name, is_subject=True), f" applies only to {model_name}"
                )
        if self.rating_scale is not None:
            return {
                "rating_scale": list(validate_rating_scale(self.rating_scale, MAX_ABSOLUTE_VALUE))
            }
        if self.on_duplicate is None:
            return {}
        on_duplicate = validate_choice("on_duplicate", self.on_duplicate, ("latest", "count"))
        if on_duplicate == "count" and solver != "bayes":
            raise ParameterError(
                Parameter("on_duplicate", "count"), " needs ", Parameter("solver", "bayes")
            )
        return {"on_duplicate": on_duplicate}

    def _select_solver(self, has_init: bool, feature_sides: list[Side]) -> str:
        """Return the `solver` keyword, or by default the solver that supports every argument."""
        classic_parameters = [
            parameter
            for parameter in self._get_non_default_params()
            if parameter.name not in (*bayes.KEYWORDS, *_VALUE_KEYWORDS)
        ]
        if has_init:
            classic_parameters.append(Parameter("init", is_subject=True))
        if self.solver is None:
            solver = "als" if classic_parameters else "bayes"
        else:
            solver = validate_choice("solver", self.solver, ("bayes", *classic.SOLVERS))
        if solver == "bayes" and classic_parameters:
            raise ParameterError(
                classic_parameters[0],
                " needs a classic solver, such as ",
                Parameter("solver", "als"),
                "; ",
                Parameter("solver", "bayes"),
                " learns its own regularization and biases",
            )
        if solver != "bayes" and feature_sides:
            raise ParameterError(
                Parameter(f"{feature_sides[0]}_features", is_subject=True),
                " needs ",
                Parameter("solver", "bayes"),
                ", which ",
                Parameter("solver", solver) if self.solver else classic_parameters[0],
                " rules out",
            )
        return solver
