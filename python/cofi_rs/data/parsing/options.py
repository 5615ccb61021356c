"""The keywords of `read`, validated once and shared by every source."""

from __future__ import annotations

import codecs
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

from cofi_rs.data.column_detection import ColumnChoice
from cofi_rs.data.columns import is_missing, is_single
from cofi_rs.errors import Parameter, ParameterError, ParameterTypeError
from cofi_rs.validation import validate_choice

LAYOUTS = {"items-by-users": ("item", "user"), "users-by-items": ("user", "item")}
"""For each wide layout, the role of its rows and of its columns."""
CHOICES: dict[str, tuple[str | None, ...]] = {
    "layout": ("long", *LAYOUTS, None),
    "decimal": (".", ",", None),
    "on_missing_id": ("error", "drop", "keep"),
    "on_negative_value": ("keep", "drop", "subtract"),
}
_TYPES = {"header": bool, "dayfirst": bool, "event_weights": Mapping} | dict.fromkeys(
    ("sep", "encoding", "sheet", "date_format", "timezone"), str
)


@dataclass(frozen=True)
class ReadOptions:
    """`cofi_rs.read` documents the fields. None means "detect"."""

    user: ColumnChoice = None
    item: ColumnChoice = None
    value: ColumnChoice = None
    time: Any = None
    title: str | int | bool = False
    layout: str | None = None
    ignore: Any = None
    missing_values: Any = None
    on_missing_id: str = "error"
    on_negative_value: str = "keep"
    event_weights: Mapping[Any, float] | None = None
    header: bool | None = None
    sep: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name, expected_type in _TYPES.items():
            if not isinstance(value := getattr(self, name), (expected_type, type(None))):
                problem = f" must be a {expected_type.__name__} or None, got {value!r}"
                raise ParameterTypeError(Parameter(name, is_subject=True), problem)
        for name, choices in CHOICES.items():
            validate_choice(name, getattr(self, name), choices)
        if self.sep is not None and (not self.sep or set(self.sep) & set('"\r\n')):
            self._reject_option("sep", "must be non-empty, without quotes or line ends")
        if self.ignore is not None and self.layout not in LAYOUTS:
            self._reject_option("ignore", "applies only to a wide table")
        if isinstance(self.time, (list, tuple)) and len(self.time) != 2:
            self._reject_option("time", "must be one column, or a date and a time-of-day column")
        if not all(isinstance(w, Real) and math.isfinite(w) for w in self.weight_by_event.values()):
            self._reject_option("event_weights", "must map each event to a finite number")
        if not all(isinstance(code, (str, Real)) for code in self.missing_codes):
            self._reject_option("missing_values", "must be a number, a string or a list of them")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            self._reject_option("encoding", "is not a known encoding")

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> ReadOptions:
        """Pick the options from the ``locals()`` of a public function, whose keywords they are."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    def _reject_option(self, name: str, problem: str) -> None:
        raise ParameterError(Parameter(name, getattr(self, name)), f" {problem}")

    @cached_property
    def missing_codes(self) -> list[Any]:
        """`missing_values` as a list, in which None and NaN are the empty string."""
        codes = [] if self.missing_values is None else self.missing_values
        return [
            "" if is_missing(code) else code for code in ([codes] if is_single(codes) else codes)
        ]

    @cached_property
    def weight_by_event(self) -> dict[str, Any]:
        return {str(event): weight for event, weight in (self.event_weights or {}).items()}
