"""How each kind of model validates, converts and merges interaction values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from cofi_rs.data import Interactions
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.values import validate_explicit_values, warn_if_implicit_feedback
from cofi_rs.errors import ApiName, Parameter, ParameterError
from cofi_rs.state.rating_range import (
    check_isolated_outliers,
    check_near_range,
    check_within_scale,
    validate_rating_scale,
)

OnDuplicate: TypeAlias = Literal["latest", "sum", "count", "signed"]

MAX_ABSOLUTE_VALUE = 1e12
"""Sums of squares of larger values could overflow float32."""
_MIN_POSITIVE_VALUE = float(np.finfo(np.float32).smallest_normal)
"""Smaller weights, such as decayed counts, are raised to this so that they remain events."""


class ValuePolicy:
    """The rules for the `value` column. It is immutable and picklable, so workers can apply it."""

    kind: ClassVar[str]
    """The `Model.kind` that the policy belongs to."""
    model_name: ClassVar[str]
    on_duplicate: OnDuplicate = "latest"
    """How rows with the same user and item are merged."""
    max_duplicate_fraction: float = 1.0
    """A fit that would discard a larger fraction of its rows as duplicates is an error."""
    data_requires_values: ClassVar[bool] = True
    history_requires_values: ClassVar[bool] = False
    """Whether a fold-in history must be a mapping rather than a list of items."""

    def apply_settings(
        self, settings: Mapping[str, Any], value_range: tuple[float, float] | None = None
    ) -> ValuePolicy:
        """Return the policy of a fit with `settings`, or of its model given its `value_range`."""
        return self

    def check_fit_values(self, values: Array) -> None:
        """Apply the checks that compare the converted `values` of a fit with each other."""

    def convert_values(self, values: Array) -> Array:
        """Validate `values` and return them in the solver's encoding."""
        return values

    def get_training_values(self, data: Interactions) -> Array:
        """Apply `convert_values` to the value column of `data`."""
        if self.data_requires_values and len(data) and not data.has_values:
            raise ParameterError(
                f"{self.model_name} needs a value for each row, and the data has none; name the "
                "column with ",
                Parameter("value"),
                ", or use ",
                ApiName("ImplicitModel"),
                " for implicit feedback",
            )
        if self.data_requires_values:
            validate_explicit_values(data.values, data.report)
        return self.convert_values(data.values)

    def warn_if_wrong_kind(self, data: Interactions) -> None:
        """Check the data of a fit. The rows of an update or a test set can all have one value."""
        if self.data_requires_values:
            warn_if_implicit_feedback(data.values, data.report)


@dataclass(frozen=True)
class RatingValuePolicy(ValuePolicy):
    """Ratings within `rating_scale`, or else on any scale but without isolated outliers."""

    kind = "ratings"
    model_name = "RatingModel"
    history_requires_values = True

    rating_scale: tuple[float, float] | None = None
    fitted_range: tuple[float, float] | None = None

    def apply_settings(
        self, settings: Mapping[str, Any], value_range: tuple[float, float] | None = None
    ) -> ValuePolicy:
        if (scale := settings.get("rating_scale")) is None:
            return RatingValuePolicy(fitted_range=value_range)
        return RatingValuePolicy(validate_rating_scale(scale, MAX_ABSOLUTE_VALUE))

    def check_fit_values(self, values: Array) -> None:
        if self.rating_scale is None and len(values):
            validate_value_range(values)
            check_isolated_outliers(values)

    def convert_values(self, values: Array) -> Array:
        if self.rating_scale is not None:
            check_within_scale(values, self.rating_scale)
        elif self.fitted_range is not None and len(values):
            validate_value_range(values)
            check_near_range(values, self.fitted_range)
        return values


@dataclass(frozen=True)
class BinaryValuePolicy(ValuePolicy):
    """Labels in {0, 1} or {-1, 1}, converted to {0, 1}."""

    kind = "binary"
    model_name = "BinaryModel"

    on_duplicate: OnDuplicate = "latest"
    max_duplicate_fraction: float = 0.05

    def apply_settings(
        self, settings: Mapping[str, Any], value_range: tuple[float, float] | None = None
    ) -> ValuePolicy:
        if (on_duplicate := settings.get("on_duplicate")) is None:
            return self
        return BinaryValuePolicy(on_duplicate, max_duplicate_fraction=1.0)

    def convert_values(self, values: Array) -> Array:
        is_positive: Array = values == 1
        if not is_positive.all():
            negative_label = values[is_positive.argmin()]
            is_negative = (values == negative_label) & (negative_label in (0, -1))
            if (is_invalid := ~is_positive & ~is_negative).any():
                row = is_invalid.argmax()
                raise ValueError(
                    f"labels must be 0 and 1, or -1 and 1, but row {row} holds {values[row]:g}"
                )
        return is_positive.astype(np.float32)


class ImplicitValuePolicy(ValuePolicy):
    """Non-negative counts or weights, summed over duplicate pairs."""

    kind = "implicit"
    model_name = "ImplicitModel"
    on_duplicate: OnDuplicate = "sum"
    data_requires_values = False

    def apply_settings(
        self, settings: Mapping[str, Any], value_range: tuple[float, float] | None = None
    ) -> ValuePolicy:
        return SignedValuePolicy() if settings.get("allow_dislikes") else ImplicitValuePolicy()

    def convert_values(self, values: Array) -> Array:
        minimum = values.min(initial=1)
        if minimum < 0:
            row = (values < 0).argmax()
            raise ParameterError(
                f"implicit values must not be negative, but row {row} holds {values[row]:g}; "
                "for returns read the data with ",
                Parameter("on_negative_value", "subtract"),
                ", and for dislikes fit with ",
                Parameter("allow_dislikes", True),
            )
        if minimum < _MIN_POSITIVE_VALUE:
            is_subnormal = (values > 0) & (values < _MIN_POSITIVE_VALUE)
            if is_subnormal.any():
                return np.where(is_subnormal, _MIN_POSITIVE_VALUE, values)
        return values


class SignedValuePolicy(ImplicitValuePolicy):
    """Negative values are dislikes. A value replaces its pair's sum if that has the other sign."""

    on_duplicate = "signed"

    def convert_values(self, values: Array) -> Array:
        signed_values: Array = np.copysign(super().convert_values(np.abs(values)), values)
        return signed_values


VALUE_POLICIES = {
    policy.kind: policy
    for policy in (RatingValuePolicy(), BinaryValuePolicy(), ImplicitValuePolicy())
}


def validate_value_range(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, which must be within `MAX_ABSOLUTE_VALUE`."""
    minimum, maximum = float(values.min()), float(values.max())
    if max(-minimum, maximum) > MAX_ABSOLUTE_VALUE:
        row = np.abs(values).argmax()
        raise ValueError(
            f"values must lie within ±{MAX_ABSOLUTE_VALUE:g}, but row {row} holds {values[row]:g}"
        )
    return minimum, maximum
