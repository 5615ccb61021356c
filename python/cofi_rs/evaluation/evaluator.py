"""`evaluate` and `evaluate_recommendations`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cofi_rs import _core
from cofi_rs.data import as_interactions
from cofi_rs.errors import Parameter, ParameterError, ParameterTypeError
from cofi_rs.evaluation.external_lists import read_list_entries
from cofi_rs.evaluation.measurement import Measurement, TestSetSummary
from cofi_rs.evaluation.naming import Cutoffs, MetricDict, list_cutoffs, validate_cutoffs
from cofi_rs.evaluation.report import Evaluation
from cofi_rs.metrics import (
    DEFAULT_K,
    POINTWISE_METRICS,
    Counts,
    HeldOutData,
    ListHits,
    RelevantPairs,
)
from cofi_rs.metrics.held_out import mask_relevant_values, read_test_data
from cofi_rs.metrics.pointwise import Metrics, compute_means
from cofi_rs.models import Model
from cofi_rs.models.base import validate_model
from cofi_rs.query.options import OPTION_NAMES, RecommendOptions
from cofi_rs.results.text import format_count
from cofi_rs.state import ModelState
from cofi_rs.state.training_data import build_training_data
from cofi_rs.state.value_policy import ValuePolicy
from cofi_rs.validation import format_list

LIST_OPTION_NAMES = tuple(name for name in OPTION_NAMES if name != "n")


def evaluate(
    model: Model,
    test: Any,
    k: int | Sequence[int] | None = None,
    *,
    threshold: float | None = None,
    **list_options: Any,
) -> Evaluation:
    """Score a fitted model on held-out rows, beside simple baselines.

    Every model gets precision, recall, nDCG, MAP, hit rate, MRR and coverage of its top `k` among
    all items. Ratings also get RMSE and MAE, and binary labels log loss and AUC. Rows with unknown
    users or items are scored like the others, and counted.

    Parameters
    ----------
    model : RatingModel, BinaryModel or ImplicitModel
    test : Interactions, path or dataframe
    k : int or sequence of int, optional
        The cutoffs of the ranking metrics; 10 by default. For ratings and labels, ``k=[]`` skips
        the lists.
    threshold : float, optional
        The minimum test value that makes an item relevant to the ranking metrics. By default the
        mean training rating, and for labels and counts anything above 0.
    **list_options
        The options of `Model.recommend`, such as ``exclude_seen`` and ``candidates``. The filters
        apply to the baselines too. By default, ``horizon`` follows from the test rows' times.

    Returns
    -------
    Evaluation
        It prints as a table, and maps names such as "rmse" and "ndcg" to floats.

    Examples
    --------
    >>> import cofi_rs
    >>> train, test = cofi_rs.split(cofi_rs.datasets.example())
    >>> result = cofi_rs.evaluate(cofi_rs.RatingModel().fit(train), test)
    >>> result["rmse"] < result.baseline["rmse"]
    True
    """
    cutoffs, options = validate_arguments(model, k, threshold, list_options)
    held_out = HeldOutData(model.state_, test, model.thread_count)
    pointwise_metrics: Metrics = {}
    mean_metrics: Metrics = {}
    notes = []
    if model.kind in POINTWISE_METRICS:
        pointwise_metrics = held_out.compute_pointwise_metrics(held_out.predict())
        mean_metrics = held_out.compute_pointwise_metrics(held_out.predict_baseline())
        if model.kind == "binary" and "auc" not in pointwise_metrics:
            notes.append(f"There is no AUC, because every test label is {held_out.actual[0]:g}.")
    if not held_out.has_histories():
        notes.append("Without the users' histories, test rows that were trained on go uncounted.")

    are_lists_optional = bool(pointwise_metrics) and k is None
    threshold = _resolve_threshold(held_out, threshold)
    if (
        cutoffs
        and are_lists_optional
        and (reason := _find_reason_to_skip_lists(held_out, threshold))
    ):
        cutoffs = None
        notes.append(f"There are no ranking metrics, because {reason}.")
    test_set, counts = TestSetSummary.from_held_out(held_out), held_out.count_rows()
    if cutoffs is None:
        baselines = {"popularity": Measurement(test_set, None, mean_metrics, None)}
        measurement = Measurement(test_set, None, pointwise_metrics, None)
        return _create_evaluation(measurement, baselines, counts, notes)

    relevant = _find_relevant_pairs(held_out, threshold, options, notes)
    horizon = held_out.resolve_horizon(options.horizon)
    if len(held_out.state.horizons) > 1:
        notes.append(f"The lists are for the horizon {horizon}.")
    hits = held_out.find_hits(relevant, list_cutoffs(cutoffs), replace(options, horizon=horizon))
    baselines = _measure_baselines(held_out, test_set, relevant, cutoffs, options)
    baselines["popularity"] = replace(baselines["popularity"], pointwise_metrics=mean_metrics)
    measurement = Measurement(test_set, cutoffs, pointwise_metrics, hits)
    return replace(_create_evaluation(measurement, baselines, counts, notes), horizon=horizon)


def evaluate_recommendations(
    recommendations: Any,
    test: Any,
    k: int | Sequence[int] = DEFAULT_K,
    *,
    train: Any = None,
    threshold: float | None = None,
    **list_options: Any,
) -> Evaluation:
    """Score any system's lists on held-out rows, with the ranking metrics of `evaluate`.

    Parameters
    ----------
    recommendations : dataframe, dict of columns, Ranking or path
        The columns user, item and rank; or score, highest first, in place of rank. A test user
        without a list scores 0.
    test : Interactions, path or dataframe
    k : int or sequence of int
    train : Interactions, path, dataframe or fitted model, optional
        The training data, or a model that was fitted to it. It adds the baselines, coverage and the
        figures by activity and popularity, and makes seen items irrelevant as `evaluate` does.
    threshold : float, optional
        The minimum test value that makes an item relevant. By default anything above 0; if `train`
        is a model, as for `evaluate`.
    **list_options
        As for `evaluate`. They apply to relevance and the baselines; the lists are scored as given.
    """
    if (cutoffs := validate_cutoffs(k)) is None:
        raise ParameterError(Parameter("k", is_subject=True), " must hold at least one cutoff")
    _validate_threshold(threshold)
    options, test, notes = _create_list_options(list_options), read_test_data(test), list[str]()
    if train is None:
        _require_relevant_value(test.values, threshold)
        relevant = RelevantPairs.from_rows(test, mask_relevant_values(test.values, threshold))
        test_set, counts = TestSetSummary.from_test_data(test), Counts(len(test))
        catalog, baselines = None, {}
    else:
        if isinstance(train, Model):
            held_out = HeldOutData(train.state_, test, train.thread_count)
            threshold = _resolve_threshold(held_out, threshold)
        else:
            held_out = HeldOutData(_index_training_data(train), test, None)
        relevant = _find_relevant_pairs(held_out, threshold, options, notes)
        test_set, counts = TestSetSummary.from_held_out(held_out), held_out.count_rows()
        catalog = held_out.state.items
        baselines = _measure_baselines(held_out, test_set, relevant, cutoffs, options)

    entries = read_list_entries(recommendations, relevant)
    listed_user_count = len(np.unique(entries.user_index))
    if missing_count := np.count_nonzero(relevant.user_pair_counts) - listed_user_count:
        notes.append(f"Without a list, and scored 0: {format_count(int(missing_count), 'user')}.")
    batches = [entries] if len(entries.ranks) else []
    hits = ListHits.from_entries(relevant, batches, list_cutoffs(cutoffs), catalog)
    return _create_evaluation(Measurement(test_set, cutoffs, {}, hits), baselines, counts, notes)


def validate_arguments(
    model: Model, k: Any, threshold: object, list_options: dict[str, Any]
) -> tuple[Cutoffs, RecommendOptions]:
    """Validate the arguments of `evaluate`. The cutoffs are None if no lists are requested."""
    validate_model(model)
    _validate_threshold(threshold)
    cutoffs = DEFAULT_K if k is None else validate_cutoffs(k)
    if cutoffs is None and model.kind not in POINTWISE_METRICS:
        raise ParameterError(
            Parameter("k", is_subject=True), " must hold at least one cutoff for implicit feedback"
        )
    return cutoffs, _create_list_options(list_options)


def _validate_threshold(threshold: object) -> None:
    if threshold is not None:
        parameter = Parameter("threshold", is_subject=True)
        if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real):
            raise ParameterTypeError(parameter, f" must be a number, got {threshold!r}")
        if not math.isfinite(threshold):
            raise ParameterError(parameter, f" must be finite, got {threshold!r}")


def _create_list_options(keywords: dict[str, Any]) -> RecommendOptions:
    if unknown_names := keywords.keys() - LIST_OPTION_NAMES:
        raise TypeError(
            f"unexpected keyword {min(unknown_names)!r}; the list options are "
            f"{format_list(LIST_OPTION_NAMES, len(LIST_OPTION_NAMES))}, and k is the list length"
        )
    return RecommendOptions(**keywords)


def _resolve_threshold(held_out: HeldOutData, threshold: float | None) -> float | None:
    if threshold is None and held_out.state.value_policy.kind == "ratings":
        return held_out.compute_training_means()[0]
    return threshold


def _find_reason_to_skip_lists(held_out: HeldOutData, threshold: float | None) -> str | None:
    if not held_out.has_histories():
        return "the model lacks the users' histories"
    return None if mask_relevant_values(held_out.actual, threshold).any() else "no row is relevant"


def _require_relevant_value(values: Any, threshold: float | None) -> None:
    if not mask_relevant_values(values, threshold).any():
        condition = "above 0" if threshold is None else f"of at least {threshold:g}"
        raise ValueError(f"no test row has a value {condition}, so no item is relevant")


def _find_relevant_pairs(
    held_out: HeldOutData, threshold: float | None, options: RecommendOptions, notes: list[str]
) -> RelevantPairs:
    """Return the relevant pairs, and append their definition to `notes`."""
    _require_relevant_value(held_out.actual, threshold)
    if threshold is not None:
        notes.append(f"An item is relevant if its test value is at least {threshold:.4g}.")
    if options.exclude_seen and held_out.is_seen.any():
        notes.append(
            "Lists exclude seen items, so test rows that repeat a training pair are not relevant; "
            "exclude_seen=False (--include-seen) scores them."
        )
    return held_out.find_relevant_pairs(threshold, exclude_seen=bool(options.exclude_seen))


class _RelevanceValuePolicy(ValuePolicy):
    """Accepts any values or none, because they are only compared with the threshold."""

    kind = "relevance"
    data_requires_values = False


def _index_training_data(train: Any) -> ModelState:
    """Return the state of a popularity model that has the events of `train` as its histories."""
    train = as_interactions(train)
    data = build_training_data(train, np.ones(len(train), np.float32), "sum", None)
    assert isinstance(data.ratings, _core.Ratings)
    return ModelState(
        core=_core.create_baseline(data.ratings, "popularity", None),
        users=data.users,
        items=data.items,
        value_policy=_RelevanceValuePolicy(),
        cost_history=np.empty(0),
        settings={},
        duplicate_count=0,
    )


def _measure_baselines(
    held_out: HeldOutData,
    test_set: TestSetSummary,
    relevant: RelevantPairs,
    k: Cutoffs,
    options: RecommendOptions,
) -> dict[str, Measurement]:
    return {
        name: Measurement(
            test_set, k, {}, held_out.find_hits(relevant, list_cutoffs(k), options, name)
        )
        for name in held_out.list_baselines(bool(options.exclude_seen))
    }


def _create_evaluation(
    measurement: Measurement, baselines: dict[str, Measurement], counts: Counts, notes: list[str]
) -> Evaluation:
    return Evaluation(
        _metrics=MetricDict(compute_means(measurement.metrics), measurement.k),
        _measurement=measurement,
        _extra_notes=tuple(notes),
        baselines={
            name: _create_evaluation(baseline, {}, counts, [])
            for name, baseline in baselines.items()
        },
        k=measurement.k,
        horizon=None,
        counts=counts,
    )
