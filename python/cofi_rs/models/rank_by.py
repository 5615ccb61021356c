"""The `rank_by` keyword of the rating and binary models."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from cofi_rs.errors import Parameter, ParameterError
from cofi_rs.validation import validate_choice

RankBy: TypeAlias = Literal["relevance", "prediction"]
RANK_BY_CHOICES: tuple[RankBy, ...] = get_args(RankBy)


def resolve_rank_by(rank_by: object, solver: str) -> RankBy:
    """Return the order that a fit uses: by default relevance, where the solver supports it."""
    if rank_by is not None:
        validate_choice("rank_by", rank_by, RANK_BY_CHOICES)
    if rank_by == "prediction" or (rank_by is None and solver != "bayes"):
        return "prediction"
    if solver != "bayes":
        raise ParameterError(
            Parameter("rank_by", rank_by),
            " needs ",
            Parameter("solver", "bayes"),
            ", but the keywords select ",
            Parameter("solver", solver),
        )
    return "relevance"
