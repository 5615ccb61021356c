"""`cross_validate` and its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cofi_rs.data import as_interactions, splitting
from cofi_rs.evaluation.evaluator import LIST_OPTION_NAMES, evaluate, validate_arguments
from cofi_rs.evaluation.naming import MetricDict
from cofi_rs.evaluation.report import Evaluation
from cofi_rs.metrics import Counts
from cofi_rs.models import Model
from cofi_rs.results.text import format_count
from cofi_rs.validation import validate_integer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Evaluation):
    """An `Evaluation` whose metrics are means over the folds, and whose counts are sums.

    Only the folds have per-user results and confidence intervals.

    Attributes
    ----------
    std : dict
        Each metric's sample standard deviation between the folds.
    folds : tuple of Evaluation
    """

    std: dict[str, float]
    folds: tuple[Evaluation, ...]

    @classmethod
    def from_folds(cls, folds: Sequence[Evaluation]) -> CrossValidation:
        """The result has the metrics and the baselines that every fold has."""
        first = folds[0]
        values = {
            name: [fold[name] for fold in folds]
            for name in first
            if all(name in fold for fold in folds)
        }
        notes = tuple(
            f"Fold {fold_number}: {note}"
            for fold_number, fold in enumerate(folds, 1)
            for note in fold._extra_notes
            if not all(note in other._extra_notes for other in folds)
        )
        shared_notes = [
            note for note in first._extra_notes if all(note in fold._extra_notes for fold in folds)
        ]
        return cls(
            _metrics=MetricDict({name: float(np.mean(values[name])) for name in values}, first.k),
            _measurement=None,
            _extra_notes=(*shared_notes, *notes),
            baselines={
                name: cls.from_folds([fold.baselines[name] for fold in folds])
                for name in first.baselines
                if all(name in fold.baselines for fold in folds)
            },
            k=first.k,
            horizon=first.horizon if len({fold.horizon for fold in folds}) == 1 else None,
            counts=Counts(*map(sum, zip(*(fold.counts for fold in folds), strict=True))),
            std=MetricDict({name: float(np.std(values[name], ddof=1)) for name in values}, first.k),
            folds=tuple(folds),
        )

    def _format_size_note(self) -> str:
        return (
            f"Means over {len(self.folds)} folds of {format_count(self.counts.rows, 'row')} in all."
        )

    def _get_metric_columns(self) -> dict[str, Mapping[str, float]]:
        return {"model": self._metrics, "std": self.std, **super()._get_metric_columns()}


def cross_validate(
    model: Model,
    data: Any,
    folds: int = 5,
    *,
    by: splitting.FoldMethod = "random",
    test: float | None = None,
    k: int | Sequence[int] | None = None,
    threshold: float | None = None,
    seed: int = 0,
    item_metadata: Any = None,
    **keywords: Any,
) -> CrossValidation:
    """`evaluate` on each of `folds` folds of the data, after a fit to the fold's training set.

    Parameters
    ----------
    model : RatingModel, BinaryModel or ImplicitModel
        Only its keywords are used, and it stays unchanged.
    data : Interactions, path or dataframe
    folds : int
    by, test, seed : optional
        As for `cofi_rs.folds`. With ``by="time"``, the folds are the last periods of the data.
    k, threshold : optional
        As for `evaluate`.
    item_metadata : dataframe, optional
        As for `Model.update_item_metadata`: the attributes for ``where`` and the like.
    **keywords
        List options, such as ``exclude_seen``, go to `evaluate`. The others, such as
        ``item_features``, go to each `fit`.

    Returns
    -------
    CrossValidation
        The means over the folds, with their standard deviations and each fold's `Evaluation`.
    """
    list_options = {name: keywords.pop(name) for name in LIST_OPTION_NAMES if name in keywords}
    _, options = validate_arguments(model, k, threshold, list_options)
    # The validated values can be read once for each fold, even if they were iterators.
    list_options = {name: getattr(options, name) for name in list_options}
    data = as_interactions(data)
    folds = validate_integer("folds", folds, 2, max(2, len(data)))
    shared_threshold = threshold
    if threshold is None and model.kind == "ratings" and len(data):
        # Per-fold means could fall on different sides of a rating level, so all folds share one.
        shared_threshold = float(data.values.mean(dtype=np.float64))
    fold_model: Any = type(model)(**model.get_params())
    results = []
    for train, fold_test in splitting.folds(data, folds, seed, by=by, test=test):
        fold_model.fit(train, **keywords)
        if item_metadata is not None:
            fold_model.update_item_metadata(item_metadata)
        results.append(
            evaluate(fold_model, fold_test, k, threshold=shared_threshold, **list_options)
        )
    return CrossValidation.from_folds(results)
