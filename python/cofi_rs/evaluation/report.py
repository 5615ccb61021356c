"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cofi_rs.data.columns import Array, to_polars
from cofi_rs.evaluation.measurement import Measurement
from cofi_rs.evaluation.naming import (
    BASELINE_LABELS,
    POINTWISE_LABELS,
    Cutoffs,
    MetricDict,
    format_label,
    format_metric,
)
from cofi_rs.metrics import Counts
from cofi_rs.metrics.user_totals import compute_interval, resample_metrics
from cofi_rs.results import Table
from cofi_rs.results.display import Displayable, DisplayTable
from cofi_rs.results.text import DisplayColumn, format_count
from cofi_rs.state.horizon import Horizon

if TYPE_CHECKING:
    import pandas
    import polars


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Displayable, Mapping[str, float]):
    """Metrics by name: ``result["rmse"]``, ``dict(result)``. It prints as a table.

    The names are rmse and mae; log_loss and auc; and precision, recall, ndcg, map, hit_rate, mrr
    and coverage. With a list of cutoffs, the ranking metrics end in theirs, as in "ndcg@5".

    Attributes
    ----------
    baselines : dict of Evaluation
        The results of "popularity" and, on data with times, of "recent_popularity" and, if lists
        may hold seen items, of "buy_again". "popularity" predicts each item's mean value.
    k : int, tuple of int or None
        The cutoffs of the ranking metrics.
    horizon : str or None
        The horizon of the model's lists.
    counts : Counts
    """

    _metrics: MetricDict[float]
    _measurement: Measurement | None
    _extra_notes: tuple[str, ...]
    baselines: dict[str, Evaluation]
    k: Cutoffs
    horizon: Horizon | None
    counts: Counts

    def __getitem__(self, name: str) -> float:
        return self._metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)

    @property
    def baseline(self) -> dict[str, float]:
        """The metrics of each item's mean, and of lists of the most popular items."""
        return MetricDict(self.baselines.get("popularity", {}), self.k)

    @cached_property
    def confidence_intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% bootstrap interval over users of each metric but auc and coverage."""
        samples = resample_metrics(self.require_measurement().user_totals)
        return MetricDict({key: compute_interval(samples[key]) for key in samples}, self.k)

    @cached_property
    def per_user_metrics(self) -> Table:
        """A row for each user. Beside RMSE or log loss, no relevant item means NaN for a list."""
        return self.require_measurement().tabulate_users()

    @cached_property
    def by_user_activity(self) -> Table:
        """The metrics for each range of the users' number of training items."""
        return self.require_measurement().tabulate_user_activity()

    @cached_property
    def by_item_popularity(self) -> Table:
        """Recall and share of the list entries for each range of the items' training users."""
        return self.require_measurement().tabulate_item_popularity()

    def require_measurement(self) -> Measurement:
        """Return the per-user and per-pair results. This is not a public interface."""
        if self._measurement is None:
            raise ValueError("a cross-validation has no per-user results: use each of its folds")
        return self._measurement

    def to_columns(self) -> dict[str, Array]:
        """Return a row for each metric, as NumPy arrays. A metric that a baseline lacks is NaN."""
        metric_columns = {
            name: np.array([values.get(key, np.nan) for key in self])
            for name, values in self._get_metric_columns().items()
        }
        return {"metric": np.array(list(self), object), **metric_columns}

    def to_pandas(self) -> pandas.DataFrame:
        """Return `to_columns` as a frame, with the notes in ``frame.attrs["notes"]``."""
        import pandas

        frame = pandas.DataFrame(self.to_columns())
        frame.attrs["notes"] = self.notes
        return frame

    def to_polars(self) -> polars.DataFrame:
        return to_polars(self.to_columns())

    @property
    def notes(self) -> list[str]:
        """The size of the test set, and caveats about the metrics."""
        counts, notes = self.counts, [self._format_size_note(), *self._extra_notes]
        if counts.unknown_rows:
            notes.append(
                f"Scored with the rest: {format_count(counts.unknown_rows, 'row')} with ids that "
                f"the model has never seen ({format_count(counts.unknown_users, 'user')}, "
                f"{format_count(counts.unknown_items, 'item')})."
            )
        if counts.rows_in_training:
            note = f"Also in the training data: {counts.rows_in_training:,} of the test rows."
            is_inflated = bool(POINTWISE_LABELS.keys() & self)
            notes.append(f"{note} Each inflates the pointwise accuracy." if is_inflated else note)
        return notes

    def _format_size_note(self) -> str:
        return f"{format_count(self.counts.rows, 'test row')}."

    def _get_metric_columns(self) -> dict[str, Mapping[str, float]]:
        return {"model": self._metrics} | {
            "baseline" if name == "popularity" else name: metrics
            for name, metrics in self.baselines.items()
        }

    def _build_display_table(self) -> DisplayTable:
        columns: list[DisplayColumn] = [("metric", [format_label(key, self.k) for key in self])]
        for name, values in self._get_metric_columns().items():
            cells = [format_metric(values.get(key)) for key in self]
            columns.append((BASELINE_LABELS.get(name, name), cells))
            if name == "baseline":
                labels = [
                    "item mean" if key in POINTWISE_LABELS else "most popular" for key in self
                ]
                columns.append(("", labels))
        return DisplayTable(columns, self.notes)
