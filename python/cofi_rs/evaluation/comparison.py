"""Paired differences between two systems on one test set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cofi_rs.data.columns import Array, to_polars
from cofi_rs.errors import Parameter, ParameterTypeError
from cofi_rs.evaluation.measurement import Measurement
from cofi_rs.evaluation.naming import Cutoffs, MetricDict, format_label, format_metric, list_cutoffs
from cofi_rs.evaluation.report import Evaluation
from cofi_rs.metrics.user_totals import compute_interval, resample_metrics
from cofi_rs.results.display import Displayable, DisplayTable
from cofi_rs.results.text import DisplayColumn, format_count

if TYPE_CHECKING:
    import pandas
    import polars


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Displayable, Mapping[str, float]):
    """The first result minus the second, by metric. It prints as a table.

    Attributes
    ----------
    result, other : dict
        The metrics of the two systems.
    confidence_intervals : dict
        The 95% interval of each difference, from a paired bootstrap over users.
    k : int, tuple of int or None
    notes : list of str
    """

    result: dict[str, float]
    other: dict[str, float]
    confidence_intervals: dict[str, tuple[float, float]]
    k: Cutoffs
    notes: list[str]

    def __getitem__(self, name: str) -> float:
        return self.result[name] - self.other[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.result)

    def __len__(self) -> int:
        return len(self.result)

    def to_columns(self) -> dict[str, Array]:
        """Return the columns metric, model, other, difference, low and high."""
        low, high = np.array([*self.confidence_intervals.values()]).T
        values = {"model": self.result, "other": self.other, "difference": self}
        columns = {name: np.array([*metrics.values()]) for name, metrics in values.items()}
        return {"metric": np.array(list(self), object), **columns, "low": low, "high": high}

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self.to_columns())

    def to_polars(self) -> polars.DataFrame:
        return to_polars(self.to_columns())

    def _build_display_table(self) -> DisplayTable:
        intervals = self.confidence_intervals.values()
        columns: list[DisplayColumn] = [
            ("metric", [format_label(key, self.k) for key in self]),
            ("model", [*map(format_metric, self.result.values())]),
            ("other", [*map(format_metric, self.other.values())]),
            ("difference", [f"{difference:+.4f}" for difference in self.values()]),
            ("95% interval", [f"{low:+.4f} to {high:+.4f}" for low, high in intervals]),
        ]
        return DisplayTable(columns, self.notes)


def compare_evaluations(result: Evaluation, other: Evaluation) -> Comparison:
    """Return `result` minus `other` for each metric that both have per user, with an interval.

    An interval that excludes 0 shows a difference that the sample of users does not explain. If
    the two results define relevance differently, both are scored on the pairs relevant in both.

    Parameters
    ----------
    result, other : Evaluation
        From `evaluate` or `evaluate_recommendations`, or a baseline of one, on the same test set.
    """
    for name, value in (("result", result), ("other", other)):
        if not isinstance(value, Evaluation):
            raise ParameterTypeError(
                Parameter(name, is_subject=True),
                f" must be an Evaluation, got {type(value).__name__}",
            )
    first, second = result.require_measurement(), other.require_measurement()
    if not first.test_set.has_same_pairs(second.test_set):
        raise ValueError(
            f"the results must be of the same test set, but their {result.counts.rows:,} and "
            f"{other.counts.rows:,} rows have different (user, item) pairs"
        )
    first, second, notes = _align_measurements(first, second)
    keys = [key for key in first.user_totals if key in second.user_totals]
    if not keys:
        raise ValueError(
            f"the results have no metric in common: their cutoffs are k={result.k} and k={other.k}"
        )
    totals = [{key: side.user_totals[key] for key in keys} for side in (first, second)]
    first_means, second_means = (
        MetricDict({key: side[key].compute_mean() for key in keys}, first.k) for side in totals
    )
    first_samples, second_samples = map(resample_metrics, totals)
    intervals = {key: compute_interval(first_samples[key] - second_samples[key]) for key in keys}
    return Comparison(
        result=first_means,
        other=second_means,
        confidence_intervals=MetricDict(intervals, first.k),
        k=first.k,
        notes=notes,
    )


def _align_measurements(
    first: Measurement, second: Measurement
) -> tuple[Measurement, Measurement, list[str]]:
    """Restrict both to their common cutoffs and relevant pairs, and return notes about that."""
    cutoffs = tuple(cutoff for cutoff in list_cutoffs(first.k) if cutoff in list_cutoffs(second.k))
    k = cutoffs[0] if isinstance(first.k, int) and first.k == second.k else cutoffs or None
    first_hits, second_hits, notes = first.hits, second.hits, []
    if first_hits and second_hits:
        key_sets = first_hits.relevant.keys, second_hits.relevant.keys
        keys = np.intersect1d(*key_sets, assume_unique=True)
        first_hits, second_hits = first_hits.select_pairs(keys), second_hits.select_pairs(keys)
        user_count = int(np.count_nonzero(first_hits.relevant.user_pair_counts))
        notes.append(f"The lists of {format_count(user_count, 'user')} are compared.")
        if len(keys) < max(map(len, key_sets)):
            notes.append(
                f"The results have {len(key_sets[0]):,} and {len(key_sets[1]):,} relevant pairs; "
                f"both are scored here on the {len(keys):,} that they share."
            )
    return (
        Measurement(first.test_set, k, first.pointwise_metrics, first_hits),
        Measurement(second.test_set, k, second.pointwise_metrics, second_hits),
        notes,
    )
