"""The decomposition of a score over a user's history."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.results.table import Table
from cofi_rs.results.text import format_printable


class Explanation(Table):
    """The items of a user's history, with their values and contributions, strongest first.

    ``baseline + sum(contribution) + remainder == score``.

    Attributes
    ----------
    user, item
        The pair that is explained.
    score : float
        Before clipping; the logit for binary labels.
    baseline : float
        The part of the score that no item of the history causes.
    baseline_terms : dict
        The named parts of `baseline`. Under the horizons "next_period" and "next_event" they are
        "popularity", "trend", "repeat" if the user already has the item, "user_features" for a
        user who has nothing else, and the user's "offset". For the default solver of ratings and
        labels they are "mean", "user_bias" and "item_bias", and for relevance also "popularity".
    relevance_explanation : Explanation or None
        The same for the score that orders the lists, if the model ranks by relevance.
    remainder : float
        The residual, because the stored user row is not the exact solution for the history.
    """

    columns = ("item", "value", "contribution")

    def __init__(
        self,
        user: Any,
        item: Any,
        score: float,
        baseline: float,
        history_items: Array,
        history_values: Array,
        contributions: Array,
        baseline_terms: dict[str, float],
        titles: Mapping[str, str] | None,
    ) -> None:
        self.user, self.item, self._titles = user, item, titles
        self.score, self.baseline = score, baseline
        self.baseline_terms = baseline_terms
        self.relevance_explanation: Explanation | None = None
        self.remainder = score - baseline - float(contributions.sum())
        order = np.argsort(-np.abs(contributions), kind="stable")
        columns = (column[order] for column in (history_items, history_values, contributions))
        self._columns = dict(zip(self.columns, columns, strict=True))

    def __len__(self) -> int:
        return len(self._columns["item"])

    def _get_column(self, name: str, rows: slice) -> Array:
        return self._columns[name][rows]

    def _format_notes(self) -> list[str]:
        history_total = float(self["contribution"].sum())
        terms = ", ".join(f"{name} {value:.4g}" for name, value in self.baseline_terms.items())
        title = self._titles and self._titles.get(str(self.item))
        label = format_printable(f"{title} (id {self.item})" if title else self.item)
        return [
            f"score {self.score:.4g} for {label} = baseline {self.baseline:.4g} "
            f"+ history {history_total:.4g} + remainder {self.remainder:.2g}",
            *([f"baseline: {terms}"] if terms else []),
        ]
