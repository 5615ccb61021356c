"""Limits and validation of the hyperparameters that all solvers share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from cofi_rs.validation import validate_integer

Loss: TypeAlias = Literal["squared", "logistic"]

MAX_FACTORS = 1024
MAX_ITERATIONS = 2**31 - 1


def validate_optional(
    keywords: dict[str, Any], name: str, default: Any, validate: Callable[..., Any], *limits: Any
) -> Any:
    """Return `validate(name, keywords[name], *limits)`, or `default` if the keyword is None."""
    return default if keywords[name] is None else validate(name, keywords[name], *limits)


def validate_seed(value: object) -> int:
    return validate_integer("seed", value, 0, 2**64 - 1)
